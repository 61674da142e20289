"""The main pipeline: load, rank, simulate clicks, fit, evaluate."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import cast

import numpy as np

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import ClickLog
from ltr_cli.clicks.simulation.options import SimulationOptions
from ltr_cli.clicks.simulation.policies import compute_production_scores
from ltr_cli.clicks.simulation.simulator import simulate_clicks
from ltr_cli.core.arrays import Floats, Ints, compute_segment_ids
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_warning
from ltr_cli.core.rng import create_rng
from ltr_cli.data.benchmarks.layouts import SPLITS
from ltr_cli.data.dataset import Dataset, Documents, Split
from ltr_cli.data.load import load_dataset
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.debiasing.click_training_data import ClickDataBuilder
from ltr_cli.debiasing.evidence import ClickData
from ltr_cli.experiments import feature_results
from ltr_cli.experiments.baseline_inputs import BaselineInputs
from ltr_cli.experiments.ranking.initial_ranker import train_initial_rankers
from ltr_cli.experiments.ranking.refit import refit_rankers
from ltr_cli.experiments.ranking.segments import add_segment_results, read_segments
from ltr_cli.experiments.ranking.spec import INITIAL, SKYLINE, InitialOptions, RankingSpec
from ltr_cli.learners.options import LearnerOptions
from ltr_cli.learners.training import LearnerResult, TrainingDataFactory, train_learner
from ltr_cli.rankers.drift import report_split_drift
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.rankers.training_data import build_label_training_data
from ltr_cli.runs.baselines import (
    attribute_errors,
    load_baselines,
    merge_checksums,
    report_test_overlap,
)
from ltr_cli.runs.results import ExperimentResult, RankerResult, RunContext


@dataclass(frozen=True)
class _FixedScores:
    """Stands in for a `Ranker` on one split, where its scores also depend on the labels."""

    scores: Floats

    def score(self, _: Documents) -> Floats:
        return self.scores


def _sort_rows_by_content(split: Split) -> Ints:
    """Orders each query's rows by a hash of their features, then by label and document id."""
    hashes = np.zeros(len(split.labels), np.uint64)
    for column in split.documents.features.T:
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + column.view(np.uint32)
    keys = [split.labels, hashes, compute_segment_ids(split.offsets)]
    return np.lexsort(keys if split.doc_ids is None else [split.doc_ids, *keys])


def _warn_of_ignored_keys(section: str, options: SimulationOptions | InitialOptions) -> None:
    """These are not errors, because a sweep may vary the method and keep the other keys."""
    changed_keys = options.model_dump(exclude_defaults=True).keys()
    for key in sorted(options.get_ignored_keys() & changed_keys):
        description = type(options).model_fields[key].description
        log_warning(
            f"`{section}.{key}` has no effect with the other `{section}` keys. {description}"
        )


@dataclass
class RankingPipeline:
    """One run's stages. Each is cached by the options that it depends on, for reuse in a sweep."""

    spec: RankingSpec
    context: RunContext

    def __post_init__(self) -> None:
        spec, compute_cached = self.spec, self.context.compute_cached
        if spec.clicks:
            _warn_of_ignored_keys("clicks", spec.clicks)
            _warn_of_ignored_keys("initial_ranker", spec.initial_ranker)
        self.baselines = load_baselines(spec.baselines)
        self.data = compute_cached("load", spec.dataset, self._load_dataset)
        if spec.clicks and self.data.train.query_weights is not None:
            log_warning("simulated clicks do not follow the query weights, which apply to labels")
        self.segments = read_segments(spec.dataset, self.data, spec.evaluation.segments)
        self.baseline_reader = BaselineInputs(spec.dataset, self.data.columns, self.data.synthetic)
        documents = {name: getattr(self.data, name).documents for name in SPLITS}
        report_drift = partial(report_split_drift, self.data.columns, documents)
        compute_cached("drift", spec.dataset, report_drift)
        fit_normaliser = partial(Normaliser.fit, self.data.train.documents.features)
        self.normaliser = compute_cached("normalise", spec.dataset, fit_normaliser)
        self.initial_cache_key = spec.dataset, spec.seed, spec.initial_ranker
        self.click_cache_key = self.initial_cache_key, spec.clicks

    def _load_dataset(self) -> Dataset:
        """Score columns are in `dataset.columns.ignore`, so an error there may be a baseline's."""
        try:
            return load_dataset(self.spec.dataset)
        except UserError as error:
            message, key = str(error), "dataset.columns.ignore"
            for name, options in self.spec.baselines.items():
                if key in message and options.column and repr(options.column) in message:
                    raise UserError(message.replace(key, f"baselines.{name}.column")) from error
            raise

    @cached_property
    def initial_rankers(self) -> list[Ranker]:
        arguments = self.data, self.normaliser, self.spec.initial_ranker, self.spec.seed
        train = partial(train_initial_rankers, *arguments)
        return self.context.compute_cached("initial ranker", self.initial_cache_key, train)

    @cached_property
    def top_grade(self) -> float:
        top_grade = float(max(self.data.train.labels.max(), self.data.valid.labels.max()))
        if top_grade <= 0:
            raise UserError(
                "no training document has a grade above 0, so no click can be simulated"
            )
        return top_grade

    def compute_production_scores(self, split_name: str) -> list[Floats]:
        """Returns each initial ranker's scores, with its hidden knowledge and noise."""
        split: Split = getattr(self.data, split_name)
        options = self.spec.initial_ranker
        rng = create_rng(self.spec.seed, f"{split_name} production noise")
        all_scores = [ranker.score(split.documents) for ranker in self.initial_rankers]
        if not options.uses_only_features:
            rows = _sort_rows_by_content(split)
            for scores in all_scores:
                scores[rows] = compute_production_scores(
                    scores[rows],
                    split.labels[rows],
                    split.offsets,
                    options.hidden_knowledge,
                    options.noise,
                    rng,
                )
        return all_scores

    def sort_test_rows(self) -> None:
        """Makes clicks on the test split independent of its file's row order, as on the others."""
        test = self.data.test
        rows = _sort_rows_by_content(test)
        test = replace(
            test,
            documents=Documents(test.documents.features[rows], test.offsets),
            labels=test.labels[rows],
            input_rows=test.input_rows[rows],
            doc_ids=None if test.doc_ids is None else test.doc_ids[rows],
        )
        self.data = replace(self.data, test=test)

    def simulate_clicks(self, split_name: str) -> tuple[ClickLog, Bias]:
        """Simulates `train`, `valid` or `test`, each with the same mean sessions per query."""
        if self.spec.clicks is None:
            raise UserError("the spec has no `clicks` to simulate. Add `clicks: {model: pbm}`")
        split: Split = getattr(self.data, split_name)
        session_count = (
            self.spec.clicks.sessions
            * split.documents.query_count
            // self.data.train.documents.query_count
        )
        options = self.spec.clicks.model_copy(update={"sessions": max(1, session_count)})
        self.initial_rankers  # noqa: B018 - Trains them first, so that each stage is timed alone.

        def simulate_split() -> tuple[ClickLog, Bias]:
            scores = self.compute_production_scores(split_name)
            rng = create_rng(self.spec.seed, f"{split_name} clicks")
            return simulate_clicks(
                scores, split.labels, split.offsets, self.top_grade, options, rng
            )

        stage = f"{split_name} clicks"
        return self.context.compute_cached(stage, self.click_cache_key, simulate_split)

    def evaluate_initial_ranker(self) -> RankerResult:
        ranker = self.initial_rankers[0]

        def evaluate_ranker() -> RankerResult:
            scorer = ranker
            if not self.spec.initial_ranker.uses_only_features:
                scorer = cast(Ranker, _FixedScores(self.compute_production_scores("test")[0]))
            result = LearnerResult(scorer, {}, [], {})
            return feature_results.evaluate_learner(self.data.test, result, self.spec.evaluation)

        cache_key = self.initial_cache_key, self.spec.evaluation
        return self.context.compute_cached("test initial ranker", cache_key, evaluate_ranker)

    @cached_property
    def baseline_inputs(self) -> dict[str, tuple[Ranker, Split]]:
        """Each baseline, and the test split with its features."""
        reader, inputs, test = self.baseline_reader, {}, self.data.test
        for name, baseline in self.baselines.items():
            with attribute_errors(name):
                ranker = reader.bind_columns(baseline)
                documents = reader.build_documents(ranker.columns, test, "test")
                inputs[name] = ranker, ranker.validate_split(replace(test, documents=documents))
        return inputs

    def evaluate_baselines(self) -> dict[str, RankerResult]:
        return {
            name: feature_results.evaluate_learner(
                test,
                LearnerResult(ranker, {}, [], self.baselines[name].details),
                self.spec.evaluation,
            )
            for name, (ranker, test) in self.baseline_inputs.items()
        }

    def fit_learner(
        self, name: str, options: LearnerOptions, factory: TrainingDataFactory, cache_key: object
    ) -> RankerResult:
        spec = self.spec

        def train_and_evaluate() -> RankerResult:
            result = train_learner(options, factory, self.data.columns, spec.seed)
            return feature_results.evaluate_learner(self.data.test, result, spec.evaluation)

        return self.context.compute_cached(
            f"fit {name}", (cache_key, options, spec.evaluation), train_and_evaluate
        )

    def fit_on_labels(self) -> dict[str, RankerResult]:
        spec, data = self.spec, self.data
        arguments = data.train, data.valid, self.normaliser, spec.evaluation
        build_data = cache(partial(build_label_training_data, *arguments))
        cache_key = spec.dataset, spec.seed
        return {
            name: self.fit_learner(
                name, options, lambda o: build_data(o.objective == "value"), cache_key
            )
            for name, options in spec.get_label_learners().items()
        }

    def create_data_builder(self) -> ClickDataBuilder:
        train_log, train_bias = self.simulate_clicks("train")
        valid_log, valid_bias = self.simulate_clicks("valid")
        return ClickDataBuilder(
            ClickData(self.data.train.documents, self.normaliser, train_log),
            ClickData(self.data.valid.documents, self.normaliser, valid_log),
            known=(train_bias, valid_bias),
        )

    def fit_on_clicks(self) -> dict[str, RankerResult]:
        factory = self.create_data_builder().build_training_data
        return {INITIAL: self.evaluate_initial_ranker()} | {
            name: self.fit_learner(name, options, factory, self.click_cache_key)
            for name, options in self.spec.learners.items()
        }

    def build_result(self, rankers: dict[str, RankerResult]) -> ExperimentResult:
        spec, data = self.spec, self.data
        files, test_digest = {}, feature_results.compute_split_digest(data.test)
        if spec.trec_files:
            inputs = {name: test for name, (_, test) in self.baseline_inputs.items()}
            files = feature_results.build_split_trec_writers(data.test, rankers, inputs)
        notes = report_test_overlap(self.baselines, test_digest, data.checksums)
        if not spec.initial_ranker.uses_only_features:
            rankers = rankers | {INITIAL: replace(rankers[INITIAL], model=None)}
            notes.append(
                f"`{INITIAL}` includes its hidden_knowledge and noise, so it has no stored model."
            )
        result = ExperimentResult(
            dataset=data.name,
            synthetic=data.synthetic,
            query_ids=data.test.query_ids,
            test_digest=test_digest,
            rankers=rankers,
            floor=INITIAL if spec.clicks else None,
            skyline=SKYLINE if spec.clicks and spec.skyline else None,
            checksums=merge_checksums(data.checksums, self.baselines),
            notes=notes,
            files=files,
        )
        if not self.segments:
            return result
        baseline = next(iter(spec.baselines), result.floor or next(iter(rankers)))
        metric, weights = spec.evaluation.metrics[0], data.test.query_weights
        return add_segment_results(result, self.segments, metric, weights, baseline)


def run_experiment(spec: RankingSpec, context: RunContext) -> ExperimentResult:
    for key in spec.list_unused_sections():
        log_warning(f"`{key}` does nothing without `clicks`. Remove it, or add `clicks`")
    pipeline = RankingPipeline(spec, context)
    baselines = pipeline.evaluate_baselines()  # An invalid one fails before training.
    if spec.clicks is None:
        result = pipeline.build_result(pipeline.fit_on_labels() | baselines)
        if not spec.should_refit:
            return result
        pipeline.sort_test_rows()
        with context.time_stage("refit"):
            return refit_rankers(spec, pipeline.data, result)
    rankers = pipeline.fit_on_clicks() | baselines | pipeline.fit_on_labels()
    result, data = pipeline.build_result(rankers), pipeline.data
    log, true_bias = pipeline.simulate_clicks("train")
    logs = {"train": (log, data.train), "valid": (pipeline.simulate_clicks("valid")[0], data.valid)}
    return replace(
        result,
        notes=[
            f"Simulated {spec.clicks.model} clicks: {log.clicks.sum():,} in "
            f"{spec.clicks.sessions:,} sessions; {1 - log.shown.mean():.0%} of the training "
            "documents were never shown.",
            *result.notes,
        ],
        charts=feature_results.build_click_charts(log, true_bias, rankers),
        details=feature_results.describe_clicks(log, true_bias),
        files=result.files | feature_results.build_click_writers(logs),
    )
