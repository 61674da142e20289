"""Evaluates the stored rankers of a run on newer labels or a newer log, without training."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_warning
from ltr_cli.data.dataset import Texts
from ltr_cli.data.load import read_test_split
from ltr_cli.data.options import DatasetOptions
from ltr_cli.evaluation.convention import Convention
from ltr_cli.evaluation.evaluate import Evaluation
from ltr_cli.experiments.feature_results import evaluate_scores
from ltr_cli.experiments.logged.biases import BiasResolver
from ltr_cli.experiments.logged.offline_evaluation import OfflineEvaluation, evaluate_offline
from ltr_cli.experiments.logged.pipeline import LoggedPipeline
from ltr_cli.experiments.logged.spec import LoggedSpec
from ltr_cli.io.streams import compute_checksum
from ltr_cli.rankers.drift import report_drift
from ltr_cli.runs.baselines import Baseline, load_baseline, replace_features, report_test_overlap
from ltr_cli.runs.directory import Run
from ltr_cli.runs.results import RunContext
from ltr_cli.specs.baseline_options import BaselineOptions
from ltr_cli.specs.raw_spec import RawSpec

_LABEL_KEYS = ("query_ids", "duplicates", "negative_labels", "gains")
"""The keys of `dataset` that say how to read any labelled file."""
_HOLDOUT_KEYS = frozenset(
    {
        "valid",
        "test",
        "split",
        "test_fraction",
        "test_from",
        "test_days",
        "valid_fraction",
        "seed",
        "refit",
    }
)


def load_stored_rankers(run: Run, names: Sequence[str], plugins: list[str]) -> dict[str, Baseline]:
    """Returns the rankers `names`, or by default all that have a model."""
    if run.summary["kind"] in ("text", "personal"):
        raise UserError(
            f"{run.path} holds text or per-user rankers. Write a TREC run with `ltr predict "
            "--format trec`, and evaluate it with --run and --qrels"
        )
    return {
        name: load_baseline(BaselineOptions(run=run.path, ranker=name, plugins=plugins))
        for name in names or run.list_stored_rankers()
    }


def evaluate_on_labels(
    run: Run,
    rankers: Mapping[str, Baseline],
    paths: list[Path],
    metrics: list[str],
    convention: Convention,
) -> dict[str, tuple[Texts, Evaluation]]:
    """Returns the query ids and the evaluation of each ranker."""
    stored = run.spec.get("dataset") or {}
    options = DatasetOptions.model_validate(
        {key: stored[key] for key in _LABEL_KEYS if key in stored} | {"train": paths, "test": paths}
    )
    results, split, columns = {}, None, None
    roles = next(iter(rankers.values())).ranker.columns  # So that all get the same labels.
    for name, baseline in rankers.items():
        ranker = baseline.ranker
        if split is None or replace_features(roles, ranker.columns) != columns:
            columns = replace_features(roles, ranker.columns)
            split = read_test_split(options, columns)
            report_drift(ranker.profile, columns, split.documents, paths[0])
        scores = ranker.score(ranker.validate_split(split).documents)
        results[name] = split.query_ids, evaluate_scores(scores, split, metrics, convention)
    test_paths = [] if run.details.get("refit") or stored.get("folds") else stored.get("test", [])
    fitted = {c for path, c in run.provenance["checksums"].items() if path not in test_paths}
    if known_paths := [path for path in paths if compute_checksum(path) in fitted]:
        log_warning(f"the run read {known_paths[0]}, so its rankers may have been trained on it")
    return results


def evaluate_on_log(
    run: Run,
    rankers: dict[str, Baseline],
    log_paths: list[Path],
    event_paths: list[Path],
    feature_paths: list[Path],
) -> OfflineEvaluation:
    """Runs the offline test on the whole log, which is read as the run's own log was."""
    content: dict[str, Any] = {
        "clicks": {"features": next(iter(rankers.values())).input_names},
        "dataset": None,
    }
    if run.summary["kind"] == "logged":
        content = {key: run.spec.get(key) for key in ("seed", "clicks", "dataset", "offline")}
    clicks = {key: value for key, value in content["clicks"].items() if key not in _HOLDOUT_KEYS}
    if clicks.get("events") and not event_paths:
        raise UserError(f"{run.path} joined events to its log. Name the newer ones with --events")
    content["clicks"] = clicks | {"log": log_paths, "events": event_paths}
    if feature_paths:
        stored = content["dataset"] or {"columns": {"features": clicks.get("features") or None}}
        content["clicks"]["features"] = clicks.get("features", []) if content["dataset"] else []
        keys = {key: stored[key] for key in ("columns", "feature_names") if key in stored}
        content["dataset"] = keys | {"train": feature_paths}
    spec = RawSpec(content, str(run.path)).validate(LoggedSpec)
    pipeline = LoggedPipeline(spec, RunContext(), rankers, uses_whole_log=True)
    clicks_split, learners = pipeline.splits["train"], pipeline.bind_baselines()
    start = clicks_split.time_range[0] if clicks_split.time_range else None
    report_test_overlap(rankers, "", pipeline.imported.checksums, start)
    inputs = pipeline.gather_inputs(learners, "train")
    for name, documents in inputs.items():
        ranker = learners[name].ranker
        if documents.features.shape[1] == ranker.feature_count:
            report_drift(ranker.profile, ranker.columns, documents, "the log")
    click_data = {"test": pipeline.click_data["train"]}
    resolver = BiasResolver(spec, {"test": clicks_split}, click_data, pipeline.data_builder)
    return evaluate_offline(resolver, {name: b.ranker for name, b in rankers.items()}, inputs)
