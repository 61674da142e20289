"""The personalisation pipeline: fit the global ranker, tune on some users, test on the others."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.threads import limit_blas_threads
from ltr_cli.data.dataset import Documents
from ltr_cli.debiasing.curves import serialize_curve
from ltr_cli.experiments.personal.fitting import FittedLearner, LearnerFitter
from ltr_cli.experiments.personal.results import (
    EvaluationPages,
    MetricChanges,
    build_curve_chart,
    build_gain_table,
)
from ltr_cli.experiments.personal.spec import GLOBAL, PersonalSpec
from ltr_cli.experiments.personal.users import load_population, simulate_population
from ltr_cli.personalisation.context import AdaptationContext
from ltr_cli.personalisation.groups import SourceData
from ltr_cli.personalisation.histories import (
    PROTOCOLS,
    Episodes,
    split_tuning_episodes,
)
from ltr_cli.personalisation.options import AdapterOptions, PageOptions
from ltr_cli.personalisation.tuning import (
    VALIDATION_METRIC_NAME,
    UserGainMetric,
)
from ltr_cli.rankers.models.linear import Linear
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.runs.baselines import (
    Baseline,
    attribute_errors,
    gather_documents,
    load_baselines,
    merge_checksums,
    report_test_overlap,
)
from ltr_cli.runs.results import (
    Chart,
    ExperimentResult,
    RankerResult,
    RunContext,
)

MAX_CURVE_QUERIES = 10
"""The most adaptation queries on the batch curve."""
MAX_CURVE_USERS = 20_000


@dataclass
class PersonalPipeline:
    """One run's stages. Each names the options that it depends on, so that a sweep can share it."""

    spec: PersonalSpec
    run_context: RunContext

    def __post_init__(self) -> None:
        spec, run_context = self.spec, self.run_context
        self.inputs = spec.model_dump(exclude={"name", "learners", "baselines", "trec_files"})
        if isinstance(spec.clicks, PageOptions):
            self.population_data = simulate_population(spec, spec.clicks, run_context)
        else:
            self.population_data = load_population(spec, spec.clicks, run_context)
        self.base, self.population = self.population_data.base, self.population_data.population
        training_data = self.population_data.training_data
        self.histories = histories = self.population.histories
        linear, names = self.base.ranker.members[0][1], self.base.ranker.columns.names
        assert isinstance(linear, Linear)
        source = (
            training_data.train.normalised,
            training_data.targets.values,
            training_data.train.offsets,
        )
        self.context = AdaptationContext(
            histories, SourceData(*source, names, spec.seed), linear.weights
        )
        self.tuning_episodes = split_tuning_episodes(histories, spec.protocol)
        self.test_data = self.select_test_pages(
            PROTOCOLS[spec.protocol.kind](histories, ~histories.is_tuning, spec.protocol)
        )

    def select_test_pages(self, episodes: Episodes) -> EvaluationPages:
        grades = self.population.grades
        relevance = self.histories.clicks.astype(np.float32) if grades is None else grades
        return EvaluationPages(self.histories, relevance, episodes, self.spec.evaluation)

    @cached_property
    def fitter(self) -> LearnerFitter:
        episodes = self.tuning_episodes, self.test_data.episodes
        return LearnerFitter(self.context, self.base.ranker, self.spec.protocol, *episodes)

    def fit_learner(self, name: str, options: AdapterOptions) -> FittedLearner:
        fit = partial(self.fitter.fit_learner, options)
        return self.run_context.compute_cached(f"fit {name}", (self.inputs, options), fit)

    def score_baselines(self, baselines: dict[str, Baseline]) -> dict[str, tuple[Ranker, Floats]]:
        """Returns each baseline, and its scores on the test pages. They ignore the user."""
        slots, offsets = self.context.select_test_slots(self.test_data.episodes)
        columns, results = self.base.ranker.columns, {}
        for name, baseline in baselines.items():
            pages = Documents(self.population.raw_features[self.histories.rows[slots]], offsets)
            with attribute_errors(name):
                ranker = baseline.bind_columns(columns, columns)
                results[name] = (
                    ranker,
                    ranker.score(gather_documents(pages, columns, ranker.columns)),
                )
        return results

    def build_batch_curve(self, learners: dict[str, FittedLearner]) -> list[Chart]:
        """Every point has the same users and test pages, so only the history's length varies."""
        episodes, metric = self.test_data.episodes, self.spec.evaluation.metrics[0]
        history_lengths = episodes.test_start - episodes.history_start
        max_history = min(MAX_CURVE_QUERIES, int(np.quantile(history_lengths, 0.9)))
        cohort = episodes.take(history_lengths >= max_history)
        cohort = cohort.take(slice(None, None, 1 + len(cohort) // MAX_CURVE_USERS))
        test_data = self.select_test_pages(cohort)
        max_relevance = test_data.relevance[test_data.slots[0]].max()
        if max_relevance <= 0 or max_relevance < (self.spec.evaluation.convention.threshold or 0):
            return []
        global_scores = self.context.global_scores[self.context.select_test_rows(cohort)]
        global_values = test_data.evaluate_pages(global_scores).per_query[metric]

        def compute_changes(scores: Floats) -> Floats:
            page_values = test_data.evaluate_pages(scores).per_query[metric]
            return test_data.average_by_user(page_values - global_values)

        lengths = range(1, max_history + 1)
        series = [
            test_data.build_series(
                name,
                [compute_changes(compute_scores(cohort.limit_history(n))) for n in lengths],
                list(map(float, lengths)),
            )
            for name, learner in learners.items()
            if (compute_scores := learner.compute_scores)
        ]
        title = f"Batch adaptation, for {len(cohort):,} users with {max_history}+ earlier queries"
        return [build_curve_chart(title, "adaptation queries", metric, series)]

    def build_notes(self) -> list[str]:
        spec, users = self.spec, len(self.test_data.users[0])
        relevance_note = (
            "Clicks count as relevant, so these figures favour the order shown and do not measure "
            "relevance."
            if self.population.grades is None
            else "Judged by each user's own grades, which no learner sees."
        )
        return [
            *self.population_data.notes,
            f"{spec.protocol.kind.title()} protocol, adapting on up to "
            f"{spec.protocol.adapt_queries} queries. {relevance_note}",
            f"Means, intervals and tests are over {users:,} users, each averaged over their test "
            f"queries. Settings were chosen on {len(self.tuning_episodes):,} other users.",
        ]

    def write_users(self, path: Path) -> None:
        import polars as pl

        histories = self.histories
        users = {
            "user": histories.user_ids,
            "role": np.where(histories.is_tuning, "tuning", "test"),
            "queries": np.diff(histories.user_offsets),
        }
        pl.DataFrame(users).write_parquet(path)


def run_experiment(spec: PersonalSpec, run_context: RunContext) -> ExperimentResult:
    with limit_blas_threads():
        return _build_result(PersonalPipeline(spec, run_context))


def _build_result(pipeline: PersonalPipeline) -> ExperimentResult:
    spec, test_data, base = pipeline.spec, pipeline.test_data, pipeline.base
    context, baselines = pipeline.context, load_baselines(spec.baselines)
    baseline_results = pipeline.score_baselines(baselines)
    learners = {
        name: pipeline.fit_learner(name, options) for name, options in spec.learners.items()
    }
    scores = {GLOBAL: context.global_scores[context.select_test_rows(test_data.episodes)]}
    scores |= {name: learner.scores for name, learner in learners.items()}
    scores |= {name: values for name, (_, values) in baseline_results.items()}
    pages = {name: test_data.evaluate_pages(values) for name, values in scores.items()}
    users = {name: test_data.aggregate_users(evaluation) for name, evaluation in pages.items()}
    rankers = {
        GLOBAL: RankerResult(users[GLOBAL], base.validation, base.curve, base.ranker, base.details)
    }
    is_simulated = isinstance(spec.clicks, PageOptions)
    for name, learner in learners.items():
        details = learner.details | ({"propensity": "known"} if is_simulated else {})
        validation = {VALIDATION_METRIC_NAME: learner.validation_gain}
        rankers[name] = RankerResult(users[name], validation, [], learner.model, details)
    for name, (ranker, _) in baseline_results.items():
        rankers[name] = RankerResult(users[name], model=ranker, details=baselines[name].details)
    with pipeline.run_context.time_stage("breakdowns"):
        changes = MetricChanges(test_data, pages)
        tables, charts = changes.build_breakdowns()
        if pipeline.population.grades is None:
            metric = UserGainMetric(context, test_data.episodes)
            tables.append(
                build_gain_table({name: metric.compute_gains(scores[name]) for name in learners})
            )
        if spec.protocol.kind == "online":
            charts = [changes.build_online_curve(), *charts]
        elif any(learner.compute_scores for learner in learners.values()):
            charts = [*pipeline.build_batch_curve(learners), *charts]
    unadapted_names = [name for name, learner in learners.items() if learner.equals_global]
    unadapted_note = (
        f"Left equal to {GLOBAL}, since no setting clearly helped: {', '.join(unadapted_names)}."
    )
    test_digest, checksums = test_data.compute_digest(), pipeline.population_data.checksums
    notes = pipeline.build_notes() + report_test_overlap(baselines, test_digest, checksums)
    return ExperimentResult(
        dataset=pipeline.population_data.name,
        synthetic=is_simulated,
        query_ids=pipeline.histories.user_ids[test_data.users[0]],
        test_digest=test_digest,
        rankers=rankers,
        floor=GLOBAL,
        checksums=merge_checksums(checksums, baselines),
        notes=notes + [unadapted_note] * bool(unadapted_names),
        tables=tables,
        details={"examination": serialize_curve(pipeline.histories.examination)},
        charts=charts,
        files={"users.parquet": pipeline.write_users}
        | (test_data.build_trec_writers(scores) if spec.trec_files else {}),
    )
