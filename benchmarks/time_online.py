"""Online learning: PDGD beside a NumPy version, and the default's growth with the sessions."""

from functools import partial

import numpy as np

from benchmarks.measure import Row, get_public_data_directory, measure_best_time
from benchmarks.peers.pdgd import run_numpy_pdgd
from ltr_cli.evaluation.evaluate import evaluate
from ltr_cli.evaluation.options import Convention
from ltr_cli.experiments.kinds import read_spec
from ltr_cli.experiments.online.pipeline import OnlinePipeline
from ltr_cli.runs.results import RunContext


def create_pipeline(dataset, learner, sessions):
    spec = {"dataset": dataset, "clicks": {"sessions": sessions}, "learners": {"learner": learner}}
    return OnlinePipeline(read_spec(spec | {"online_learning": {"start": "scratch"}}), RunContext())


def time_learner(pipeline):
    """Includes simulating the clicks, scoring the shown lists and testing at each checkpoint."""
    return measure_best_time(partial(pipeline.run_learner, pipeline.spec.learners["learner"]))


def compare_pdgd(dataset, session_count):
    pipeline = create_pipeline(dataset, {"method": "pdgd"}, session_count)
    train, test = pipeline.data.train, pipeline.data.test
    features, results = pipeline.create_context().build_unit_features(), []
    arguments = features.values.astype(np.float64), train.labels, train.offsets, session_count
    peer_seconds = measure_best_time(
        lambda: results.append(run_numpy_pdgd(*arguments, np.random.default_rng(0))), repeats=1
    )
    scores = pipeline.normaliser.transform(test.documents.features) @ (results[0] * features.scale)
    peer_ndcg = evaluate(scores, test.labels, test.offsets, ["ndcg@10"], Convention()).means
    ndcg = pipeline.run_learner(pipeline.spec.learners["learner"])[0].test.means
    return Row(
        f"Linear PDGD, {session_count:,} sessions, {pipeline.data.name}",
        time_learner(pipeline),
        "NumPy",
        peer_seconds,
        f"test NDCG@10 {ndcg['ndcg@10']:.3f}; NumPy {peer_ndcg['ndcg@10']:.3f}",
    )


def run_benchmark(full):
    dataset = (
        {"path": get_public_data_directory() / "mq2008"}
        if get_public_data_directory()
        else {"name": "synthetic"}
    )
    yield compare_pdgd(dataset, 10**6 if full else 200_000)
    for propensity in ("known", "estimated"):
        baseline_seconds, seconds = (
            time_learner(create_pipeline(dataset, {"propensity": propensity}, sessions))
            for sessions in (10**4, 10**6)
        )
        description = f"The default, 10^6 sessions, {propensity} bias"
        note = f"{seconds / baseline_seconds:.1f} times the cost"
        yield Row(description, seconds, "ltr, 10^4 sessions", baseline_seconds, note)
