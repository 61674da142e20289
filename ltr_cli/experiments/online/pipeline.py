"""The online pipeline: each ranker serves the same queries, and is tested at checkpoints."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.progress import log_status, log_warning
from ltr_cli.core.rng import create_rng
from ltr_cli.evaluation.evaluate import evaluate
from ltr_cli.experiments import feature_results
from ltr_cli.experiments.online.results import OnlineTrace, add_online_results
from ltr_cli.experiments.online.spec import OnlineSpec
from ltr_cli.experiments.ranking.pipeline import RankingPipeline
from ltr_cli.experiments.ranking.spec import INITIAL, SKYLINE
from ltr_cli.learners.training import LearnerResult
from ltr_cli.online_learning.context import OnlineContext
from ltr_cli.online_learning.dueling_bandit import run_dueling_bandit
from ltr_cli.online_learning.options import (
    DuelingBanditOptions,
    OnlineLearnerOptions,
    PDGDOptions,
    PosteriorSamplingOptions,
    RedeploymentOptions,
)
from ltr_cli.online_learning.pdgd import run_pdgd
from ltr_cli.online_learning.posterior_sampling import run_posterior_sampling
from ltr_cli.online_learning.redeployment import run_redeployment
from ltr_cli.online_learning.traffic import Traffic, list_checkpoints
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.runs.results import ExperimentResult, RankerResult, RunContext

LEARNERS: dict[type, Callable[..., Iterator[LearnerResult]]] = {
    PosteriorSamplingOptions: run_posterior_sampling,
    PDGDOptions: run_pdgd,
    DuelingBanditOptions: run_dueling_bandit,
    RedeploymentOptions: run_redeployment,
}


class OnlinePipeline(RankingPipeline):
    spec: OnlineSpec

    def create_traffic(self, split_name: str) -> Traffic:
        """Validation queries get the same mean number of sessions as training queries."""
        spec, split = self.spec, getattr(self.data, split_name)
        ratio = split.documents.query_count / self.data.train.documents.query_count
        period_sizes = np.diff(list_checkpoints(spec.clicks.sessions), prepend=0)
        return Traffic(
            split,
            self.top_grade,
            spec.clicks,
            spec.evaluation.convention,
            np.ceil(period_sizes * ratio).astype(np.int64).tolist(),
            create_rng(spec.seed, f"{split_name} traffic"),
        )

    def create_context(self) -> OnlineContext:
        traffics = {name: self.create_traffic(name) for name in ("train", "valid")}
        has_initial = self.spec.online_learning.start == "initial"
        train_scores, valid_scores = (
            [scores[traffic.rows] for scores in self.compute_production_scores(name)]
            if has_initial
            else [np.zeros(len(traffic.rows))]
            for name, traffic in traffics.items()
        )
        return OnlineContext(
            traffics["train"],
            traffics["valid"],
            self.normaliser,
            self.data.columns,
            self.initial_rankers[0] if has_initial else None,
            (train_scores, valid_scores),
            self.spec.seed,
        )

    def run_learner(self, options: OnlineLearnerOptions) -> tuple[RankerResult, OnlineTrace]:
        context, test, evaluation = self.create_context(), self.data.test, self.spec.evaluation
        trace, metric = OnlineTrace(), evaluation.metrics[0]
        for result in LEARNERS[type(options)](context, options):
            log_status(f"{context.traffic.query_sessions.sum():,} sessions")
            means = evaluate(
                result.ranker.score(test.documents),
                test.labels,
                test.offsets,
                [metric],
                evaluation.convention,
                doc_ids=test.doc_ids,
            ).means
            trace.record_checkpoint(context.traffic, means[metric])
        return feature_results.evaluate_learner(test, result, evaluation), trace

    def serve_fixed_ranker(
        self, result: RankerResult, scores: list[Floats], apply_policy: bool
    ) -> OnlineTrace:
        traffic, trace = self.create_traffic("train"), OnlineTrace()
        scores, rng = (
            [row[traffic.rows] for row in scores],
            create_rng(self.spec.seed, "online learner"),
        )
        for query_sessions in traffic.periods:
            traffic.serve_rankers(scores, query_sessions, rng, apply_policy)
            trace.record_checkpoint(traffic, result.test.means[self.spec.evaluation.metrics[0]])
        return trace


def run_experiment(spec: OnlineSpec, context: RunContext) -> ExperimentResult:
    pipeline = OnlinePipeline(spec, context)
    has_redeployment = RedeploymentOptions in map(type, spec.learners.values())
    if spec.clicks.policy != "fixed" and not has_redeployment:
        log_warning(
            f"`clicks.policy` affects only `{INITIAL}`: online methods do their own exploration"
        )
    rankers = {INITIAL: pipeline.evaluate_initial_ranker()}
    initial_scores = pipeline.compute_production_scores("train")
    traces = {INITIAL: pipeline.serve_fixed_ranker(rankers[INITIAL], initial_scores, True)}
    rankers |= pipeline.evaluate_baselines()
    for name, (ranker, _) in pipeline.baseline_inputs.items():
        train = pipeline.baseline_reader.build_documents(
            ranker.columns, pipeline.data.train, "train"
        )
        traces[name] = pipeline.serve_fixed_ranker(rankers[name], [ranker.score(train)], False)
    for name, options in spec.learners.items():
        cache_key = pipeline.click_cache_key, spec.online_learning, options, spec.evaluation
        run_learner = partial(pipeline.run_learner, options)
        rankers[name], traces[name] = context.compute_cached(f"run {name}", cache_key, run_learner)
    rankers |= pipeline.fit_on_labels()
    if spec.skyline:
        scores = cast(Ranker, rankers[SKYLINE].model).score(pipeline.data.train.documents)
        traces[SKYLINE] = pipeline.serve_fixed_ranker(rankers[SKYLINE], [scores], False)
    result = add_online_results(pipeline.build_result(rankers), traces, spec.evaluation.metrics[0])
    start = "the initial ranker" if spec.online_learning.start == "initial" else "scratch"
    note = (
        f"Each learner served {spec.clicks.sessions:,} simulated {spec.clicks.model} sessions, "
        f"starting from {start}. online_ndcg@10 is the mean over the lists that were shown."
    )
    return replace(result, notes=[note, *result.notes])
