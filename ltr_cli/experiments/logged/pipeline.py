"""The pipeline for a real click log: import, fit, and evaluate on held-out clicks or labels."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ltr_cli.click_logs.load import import_log
from ltr_cli.core.arrays import Ints, compute_local_indices
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.data.dataset import Documents, Split
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.data.segments import validate_segment_count
from ltr_cli.debiasing.click_training_data import ClickDataBuilder
from ltr_cli.debiasing.evidence import ClickData, Evidence
from ltr_cli.debiasing.exploration import compute_production_ranks
from ltr_cli.debiasing.logged_order import build_logged_order
from ltr_cli.evaluation.options import EvaluationOptions
from ltr_cli.evaluation.ordering import sort_by_score
from ltr_cli.experiments import feature_results
from ltr_cli.experiments.baseline_inputs import BaselineInputs
from ltr_cli.experiments.logged import results
from ltr_cli.experiments.logged.baselines import get_input_columns, hide_columns, is_reranker
from ltr_cli.experiments.logged.biases import BiasResolver
from ltr_cli.experiments.logged.offline_evaluation import (
    evaluate_offline,
    get_evaluated_split_name,
)
from ltr_cli.experiments.logged.segment_biases import SegmentBiases
from ltr_cli.experiments.logged.spec import LOGGED, NAIVE, RERANKER, LoggedSpec
from ltr_cli.learners.click_blend import fit_logging_policy
from ltr_cli.learners.reranker import append_rank_column, train_reranker
from ltr_cli.learners.training import LearnerResult, train_learner
from ltr_cli.rankers.drift import report_split_drift
from ltr_cli.rankers.ranker import PRODUCTION_RANK, Ranker
from ltr_cli.rankers.training_data import Selection
from ltr_cli.runs.baselines import (
    Baseline,
    attribute_errors,
    gather_documents,
    load_baselines,
    merge_checksums,
    report_test_overlap,
)
from ltr_cli.runs.results import ExperimentResult, RunContext, compute_digest


@dataclass
class LoggedPipeline:
    spec: LoggedSpec
    context: RunContext
    baselines: dict[str, Baseline] = field(default_factory=dict)
    uses_whole_log: bool = False
    """Holds nothing out: the only split is `train`."""

    def __post_init__(self) -> None:
        compute_cached = self.context.compute_cached
        spec, tier_names = self.spec, self.spec.merged_rules.tiers
        names = [name for baseline in self.baselines.values() for name in baseline.input_names]
        names = [name for name in [*tier_names, *names] if name != PRODUCTION_RANK]
        score_names = [options.column for options in spec.baselines.values() if options.column]
        self.inputs = spec.clicks, spec.dataset, names, tier_names, score_names, self.uses_whole_log
        import_inputs = partial(
            import_log,
            spec.clicks,
            spec.dataset,
            hold_out=not self.uses_whole_log,
            requires_time=spec.clicks.split == "time",
            requires_features=True,
            required_names=names,
        )
        self.all_columns = compute_cached("import", self.inputs, import_inputs)
        hidden_names = [name for name in self.all_columns.added_names if name not in tier_names]
        self.imported = hide_columns(self.all_columns, dict.fromkeys(hidden_names + score_names))
        self.splits = self.imported.splits
        self.fitted_names = "train", "train" if self.uses_whole_log else "valid"
        self._validate_log()
        compute_cached("drift", self.inputs, self._report_drift)
        features = self.splits["train"].split.documents.features
        self.normaliser = compute_cached("normalise", self.inputs, lambda: Normaliser.fit(features))
        self.click_data = {
            name: ClickData(split.split.documents, self.normaliser, split.log, split.values)
            for name, split in self.splits.items()
        }

    def _report_drift(self) -> None:
        documents = {name: clicks.split.documents for name, clicks in self.splits.items()}
        if labelled := self.imported.labelled:
            documents["labelled test"] = labelled.documents
        report_split_drift(self.imported.columns, documents)

    def _validate_log(self) -> None:
        columns = self.imported.columns
        if PRODUCTION_RANK in (columns.names or []):
            raise UserError(
                f"{PRODUCTION_RANK!r} cannot be a feature: `{RERANKER}` derives that column "
                "from the logged positions. Remove it from the features, or rename it"
            )
        for name, split in self.splits.items():
            if not split.log.clicks.any():
                raise UserError(f"the {name} part of the log has no click. Use a longer log")
            if split.values is not None and split.values.sum() <= 0:
                raise UserError(
                    f"clicks.columns.value has no positive total in the {name} part of the log. "
                    "Use a longer log, or remove that key"
                )
        for split in self.splits.values():
            validate_segment_count(sum(map(len, split.segment_values.values())), "clicks.segments")
        if "test" in self.splits and len(np.unique(self.splits["test"].split.query_ids)) < 2:
            raise UserError("one test query gives no interval. Raise clicks.test_fraction")

    @cached_property
    def data_builder(self) -> ClickDataBuilder:
        train_bias, valid_bias = (self.splits[name].logged_bias for name in self.fitted_names)
        known = (train_bias, valid_bias) if train_bias and valid_bias else None
        train, valid = (self.click_data[name] for name in self.fitted_names)
        return ClickDataBuilder(train, valid, known, pooled=self.splits["train"].pooled)

    @cached_property
    def bias_resolver(self) -> BiasResolver:
        return BiasResolver(self.spec, self.splits, self.click_data, self.data_builder)

    @cached_property
    def segment_biases(self) -> SegmentBiases:
        return SegmentBiases(self.bias_resolver)

    def fit_learner(self, name: str, selection: Selection | None = None) -> LearnerResult:
        spec, compute_cached = self.spec, self.context.compute_cached
        if name == RERANKER:
            inputs = self.inputs, spec.seed, spec.offline, spec.merged_rules
            return compute_cached(f"fit {name}", inputs, partial(self._fit_reranker, selection))
        options, build_data = spec.learners[name], self.segment_biases.build_training_data
        fit = partial(
            train_learner, options, build_data, self.imported.columns, spec.seed, selection
        )
        return compute_cached(f"fit {name}", (self.inputs, spec.seed, options), fit)

    def fit_learners(self) -> dict[str, LearnerResult]:
        """Fits the spec's learners, without `reranker`."""
        return {name: self.fit_learner(name) for name in self.spec.learners}

    def _fit_reranker(self, selection: Selection | None) -> LearnerResult:
        resolver = self.bias_resolver

        def build_inputs(name: str) -> tuple[Evidence, Ints]:
            evidence = Evidence(
                self.click_data[name], self.segment_biases.resolve_reranker_bias(name)
            )
            ranks = compute_production_ranks(evidence.log, resolver.training_evidence.pattern)
            return evidence, ranks

        train, valid = map(build_inputs, self.fitted_names)
        spec = self.spec
        return train_reranker(
            train, valid, self.imported.columns, spec.seed, spec.merged_rules, selection
        )

    def refit_rankers(self, learners: dict[str, LearnerResult]) -> dict[str, Ranker]:
        """Fits each learner on the whole log, with what validation chose for it in `learners`."""
        clicks, dataset = self.spec.clicks, self.spec.dataset
        sources = list(clicks.log)
        for name in ("valid", "test"):
            if (
                getattr(clicks, name)
                and dataset
                and dataset.has_features
                and getattr(dataset, name)
            ):
                log_warning(f"the refit omits clicks.{name}, which is joined to dataset.{name}")
            else:
                sources += getattr(clicks, name)
        clicks = clicks.model_copy(update={"log": sources, "valid": [], "test": []})
        spec = self.spec.model_copy(update={"clicks": clicks})
        log_info("Reading the whole log again, to refit the rankers on it")
        with self.context.time_stage("refit"):
            pipeline = LoggedPipeline(spec, RunContext(), self.baselines, uses_whole_log=True)
            return {
                name: pipeline.fit_learner(name, learners[name].selection).ranker
                for name in [*spec.learners, RERANKER]
            }

    def get_training_end(self) -> float | None:
        """Returns the time of the last session that the stored rankers learned from, if known."""
        spec, valid = self.spec, self.splits["valid"]
        if (spec.clicks.split == "time" or spec.clicks.test) and not spec.should_refit:
            return valid.time_range[1] if valid.time_range else None
        return float(valid.recorded_rows.page_times.max(initial=0)) or None

    def bind_baselines(self) -> dict[str, LearnerResult]:
        results = {}
        objective = "value" if self.spec.clicks.columns.value else "clicks"
        for name, baseline in self.baselines.items():
            with attribute_errors(name):
                ranker = baseline.bind_columns(self.imported.columns, self.all_columns.columns)
            results[name] = LearnerResult(
                ranker, {}, [], baseline.details | {"objective": objective}
            )
        return results

    def gather_inputs(
        self, learners: dict[str, LearnerResult], split_name: str | None
    ) -> dict[str, Documents]:
        """Returns each ranker's features of a split of the log, or else of the labelled data."""
        imported, dataset, inputs = self.all_columns, self.spec.dataset, {}
        clicks = imported.splits[split_name] if split_name else None
        split, files = clicks.split if clicks else imported.labelled, imported.feature_files
        assert split is not None
        for name, learner in learners.items():
            columns = get_input_columns(learner.ranker)
            with attribute_errors(name):
                if files and dataset:
                    source_name = clicks.records["feature_split"][0] if clicks else "test"
                    reader = BaselineInputs(dataset, files.columns, files.synthetic)
                    inputs[name] = reader.build_documents(columns, split, source_name)
                else:
                    inputs[name] = gather_documents(split.documents, imported.columns, columns)
        return inputs

    def add_imitated_ranks(self, split: Split, inputs: Documents) -> Split:
        """Appends `production_rank`, by a linear model of the logged order, to `inputs`."""
        policy = fit_logging_policy(*build_logged_order(self.click_data["train"]))
        scores = Ranker([(1.0, policy)], self.normaliser, self.imported.columns).score(
            split.documents
        )
        ranks = np.empty(len(scores))
        ranks[sort_by_score(scores, split.offsets)] = compute_local_indices(split.offsets) + 1
        documents = append_rank_column(inputs.features, ranks, split.offsets)
        return replace(split, documents=documents)


def _validate_keys_apply(spec: LoggedSpec, has_labels: bool) -> None:
    if spec.trec_files and not has_labels:
        raise UserError("`trec_files` needs labelled test data. Remove it, or name dataset.test")
    if spec.evaluation != EvaluationOptions() and not has_labels:
        raise UserError("`evaluation` needs labelled test data. Remove it, or name dataset.test")
    if spec.clicks.columns.propensity and not spec.uses_logged_propensities:
        raise UserError(
            "nothing uses clicks.columns.propensity. Remove it, or set `propensity: known` under "
            "`offline` or on a learner"
        )


def run_experiment(spec: LoggedSpec, context: RunContext) -> ExperimentResult:
    pipeline = LoggedPipeline(spec, context, load_baselines(spec.baselines))
    imported, splits = pipeline.imported, pipeline.splits
    labelled, joined, log = imported.labelled, imported.feature_files, splits["train"].log
    _validate_keys_apply(spec, labelled is not None)
    baselines, split_name = pipeline.bind_baselines(), get_evaluated_split_name(splits)
    evaluated, inputs = splits[split_name], pipeline.gather_inputs(baselines, split_name)
    learners = pipeline.fit_learners() | {RERANKER: pipeline.fit_learner(RERANKER)} | baselines
    with context.time_stage("offline test"):
        rankers = {name: learner.ranker for name, learner in learners.items()}
        evaluation = evaluate_offline(pipeline.bias_resolver, rankers, inputs)
    files = results.build_file_writers(evaluation) | feature_results.build_click_writers(
        {name: (split.log, split.split) for name, split in splits.items()}
    )
    conflicts = results.describe_conflicts(evaluation)
    for conflict in conflicts:
        log_warning(conflict)
    floor: str | None = LOGGED
    notes = [*conflicts, results.describe_splits(splits), *imported.statistics.notes]
    if labelled is None:
        test = splits[evaluation.split_name].log
        rows = results.build_ranker_results(evaluation, learners)
        query_ids = np.unique(splits[evaluation.split_name].split.query_ids)
        counts = test.rows, test.ranks, test.impressions, test.clicks
        test_digest = compute_digest(np.array(query_ids.tolist()), *counts)
    else:
        floor = NAIVE if NAIVE in learners else None
        test_splits = {
            name: pipeline.add_imitated_ranks(labelled, documents)
            if is_reranker(rankers[name])
            else replace(labelled, documents=documents)
            for name, documents in pipeline.gather_inputs(learners, None).items()
        }
        rows = {
            name: feature_results.evaluate_learner(test_splits[name], learner, spec.evaluation)
            for name, learner in learners.items()
        }
        notes.append(
            f"Labelled data has no {PRODUCTION_RANK}, so on it {RERANKER} reorders a linear "
            "model of the logged order."
        )
        query_ids, test_digest = labelled.query_ids, feature_results.compute_split_digest(labelled)
        if spec.trec_files:
            files |= feature_results.build_split_trec_writers(labelled, rows, test_splits)
    details: dict[str, Any] = feature_results.describe_clicks(log, None)
    details["refit"] = spec.should_refit
    if spec.should_refit:
        rankers = pipeline.refit_rankers(learners)
        rows |= {name: replace(rows[name], model=ranker) for name, ranker in rankers.items()}
        notes.append(feature_results.describe_refit("clicks"))
    details["training_end"] = pipeline.get_training_end()
    checksums = context.compute_cached("checksums", pipeline.inputs, lambda: imported.checksums)
    test_start = evaluated.time_range[0] if baselines and evaluated.time_range else None
    notes += report_test_overlap(pipeline.baselines, test_digest, checksums, test_start)
    details["log"] = {
        key: value for key, value in vars(imported.statistics).items() if key != "notes"
    }
    details["offline"] = results.build_details(evaluation)
    return ExperimentResult(
        dataset=imported.name,
        synthetic=bool(joined and joined.synthetic),
        query_ids=query_ids,
        test_digest=test_digest,
        rankers=rows,
        floor=floor,
        checksums=merge_checksums(checksums, pipeline.baselines),
        notes=notes + results.build_notes(evaluation),
        tables=results.build_tables(evaluation),
        charts=feature_results.build_click_charts(log, None, rows),
        details=details,
        files=files,
    )
