"""A run's stages, for benchmarks that share its data and clicks with a peer."""

from ltr_cli.evaluation.evaluate import evaluate
from ltr_cli.evaluation.options import Convention
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.experiments.ranking.pipeline import RankingPipeline
from ltr_cli.runs.results import RunContext


def create_pipeline(**spec):
    return RankingPipeline(read_spec(spec), RunContext())


def build_dataset_section(files):
    return files._asdict()


def compute_ndcg(scores, split):
    return evaluate(scores, split.labels, split.offsets, ["ndcg@10"], Convention()).means["ndcg@10"]
