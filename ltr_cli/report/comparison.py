"""Compares the rankers of runs and sweeps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_warning
from ltr_cli.evaluation.names import expand_metric_names
from ltr_cli.report.baselines import (
    assign_default_baselines,
    assign_selected_baselines,
    describe_incomparability,
)
from ltr_cli.report.entries import MISSING, RunEntry, group_by, list_keys, load_entries
from ltr_cli.report.estimates import Estimate, compute_estimates, compute_mean, get_paired_test
from ltr_cli.report.labels import (
    ORACLE_NOTE,
    SIGNIFICANCE_LEVEL,
    get_sample_unit,
    is_offline_estimate,
    is_ranking_metric,
)
from ltr_cli.report.rows import Row, pool_entries
from ltr_cli.report.variants import SELECTION_NOTE, select_best_variants
from ltr_cli.sweeps.grid import format_point

_MAX_LISTED_NAMES = 5
_MAX_LOGGED_WARNINGS = 5
OFFLINE_ESTIMATE_NOTE = (
    "These are estimates from a log under one assumed position bias, so they have no interval or "
    "test here. `ltr show` gives each run's range and conclusion."
)


@dataclass(frozen=True)
class Comparison:
    name: str
    dataset: str
    rows: list[Row]
    baselines: dict[Row, Row]
    """Only for the rows that are tested."""
    test_name: str
    tested_metrics: list[str]
    estimates: dict[str, dict[Row, Estimate]]
    """By metric, the tested ones first."""
    notes: list[str]

    @property
    def title(self) -> str:
        return f"{self.name}: {self.dataset}"

    def format_baseline(self, row: Row) -> str | None:
        if (baseline := self.baselines.get(row)) is None:
            return None
        differences = {
            key: value
            for key, value in baseline.run_settings.items()
            if row.run_settings.get(key, MISSING) != value
        }
        return f"{baseline.label} at {format_point(differences)}" if differences else baseline.label


def format_names(names: Iterable[str], separator: str = ", ") -> str:
    return format_truncated(dict.fromkeys(names), _MAX_LISTED_NAMES, separator)


def select_metrics(rows: list[Row], requested: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the metrics to test, and those for which only the mean is shown."""
    stored_means = [row.first_run.metrics[row.ranker] for row in rows]
    common = [metric for metric in stored_means[0] if all(metric in m for m in stored_means)]
    if not common:
        raise UserError("these runs have no metric in common. Give them one `evaluation.metrics`")
    if not requested:
        return common[:1], common[1:]
    metrics = list_keys(
        [name] if name in common else expand_metric_names([name]) for name in requested
    )
    for metric in metrics:
        if metric not in common:
            raise UserError(f"not every run stored {metric}. Choose from: {', '.join(common)}")
    return metrics, []


def _format_count_range(counts: Sequence[int], unit: str) -> str:
    lowest, highest = min(counts), max(counts)
    return f"{lowest:,} to {highest:,} {unit}" if highest > lowest else f"{lowest:,} {unit}"


def describe_sample(estimates: dict[Row, Estimate], metric: str) -> str:
    """Returns the numbers of queries, seeds and folds, and the convention."""
    rows = list(estimates)
    query_counts = [estimate.query_count or 0 for estimate in estimates.values()]
    seed_counts, fold_counts = [len(row.seeds) for row in rows], [len(row.folds) for row in rows]
    parts = [
        _format_count_range(query_counts, get_sample_unit(rows[0].first_run, metric)),
        _format_count_range(seed_counts, "seeds" if max(seed_counts) > 1 else "seed"),
    ]
    if max(fold_counts) > 1:
        parts.append(_format_count_range(fold_counts, "folds pooled"))
    if not is_ranking_metric(metric):
        return f"{', '.join(parts)}."
    groups = group_by(rows, lambda row: row.comparability_key)
    conventions = format_names(group[0].convention.describe() for group in groups)
    return f"{', '.join(parts)}; convention {conventions}."


def _build_notes(comparison: Comparison, entries: list[RunEntry]) -> list[str]:
    rows, metrics = comparison.rows, comparison.tested_metrics
    notes = [describe_sample(comparison.estimates[metrics[0]], metrics[0])]
    baselines = format_names(filter(None, map(comparison.format_baseline, rows)), "; ")
    if comparison.baselines and all(map(is_offline_estimate, metrics)):
        notes.append(f"Differences are from {baselines}.")
    elif comparison.baselines:
        notes.append(
            f"Tested against {baselines}: paired {comparison.test_name} test, with Holm's "
            "correction for each baseline. + and -: above and below it at "
            f"p < {SIGNIFICANCE_LEVEL}."
        )
    if any(map(is_offline_estimate, metrics)):
        notes.append(OFFLINE_ESTIMATE_NOTE)
    if any(row.is_oracle for row in rows):
        notes.append(ORACLE_NOTE)
    if len({row.comparability_key for row in rows}) > 1:
        notes.append("Rows that differ in test data or conventions are not tested together.")
    if len({str(entry.run.provenance["versions"]) for entry in entries}) > 1:
        notes.append("These runs were made with different versions of ltr or its libraries.")
    return notes


def _format_dataset_title(rows: list[Row]) -> str:
    groups = group_by(rows, lambda row: row.comparability_key)
    title = format_names(name for group in groups for name in group[0].dataset_names)
    if "synthetic" not in title and any(row.first_run.summary["synthetic"] for row in rows):
        title += " (some synthetic)"
    return title


def log_run_warnings(rows: list[Row]) -> None:
    """Repeats the distinct stored warnings, which apply to any table of these runs."""
    paths_by_text: dict[str, Path] = {}
    for run in dict.fromkeys(entry.run for row in rows for entry in row.entries):
        for level, text in run.messages:
            if level == "warning":
                paths_by_text.setdefault(text, run.path)
    for text, path in list(paths_by_text.items())[:_MAX_LOGGED_WARNINGS]:
        log_warning(f"{path}: {text}")
    if len(paths_by_text) > _MAX_LOGGED_WARNINGS:
        log_warning(f"these runs have {len(paths_by_text):,} warnings; `ltr show RUN` lists them")


def compare_runs(
    paths: Sequence[Path],
    metrics: Sequence[str] = (),
    baseline_selectors: Sequence[str] = (),
    test_name: str = "t",
    select_variants: bool = False,
    allow_mixed_data: bool = False,
) -> Comparison:
    """Runs with different test data are refused, unless they belong to one sweep."""
    paired_test = get_paired_test(test_name)
    entries, notes = load_entries(paths)
    rows = pool_entries(entries)
    if not allow_mixed_data and len({entry.source for entry in entries}) > 1:
        for row in rows:
            if row.comparability_key != rows[0].comparability_key:
                raise UserError(
                    f"{describe_incomparability(rows[0], row)}, so their results cannot be "
                    "compared. Leave one out, or add --apart to list them untested"
                )
    if select_variants:
        rows = select_best_variants(rows)
        notes.append(SELECTION_NOTE)
    if baseline_selectors:
        baselines = assign_selected_baselines(rows, baseline_selectors)
    else:
        baselines = assign_default_baselines(rows)
    baselines = {row: baseline for row, baseline in baselines.items() if row is not baseline}
    tested_metrics, other_metrics = select_metrics(rows, metrics)
    estimates = {
        metric: compute_estimates(rows, baselines, metric, paired_test) for metric in tested_metrics
    }
    for metric in other_metrics:
        estimates[metric] = {row: Estimate(compute_mean(row, metric)) for row in rows}
    name = format_names(entry.run.spec["name"] for entry in entries)
    dataset = _format_dataset_title(rows)
    comparison = Comparison(
        name, dataset, rows, baselines, test_name, tested_metrics, estimates, notes
    )
    notes[:0] = _build_notes(comparison, entries)
    return comparison
