"""Results by segment on labelled test queries, for `evaluation.segments`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ltr_cli.core.arrays import Bools, Floats, compute_segment_ids
from ltr_cli.core.errors import UserError
from ltr_cli.core.files import write_json
from ltr_cli.core.progress import log_info
from ltr_cli.data.dataset import Dataset, Texts
from ltr_cli.data.load import locate_files
from ltr_cli.data.options import DatasetOptions
from ltr_cli.data.segments import (
    FREQUENCY_CLASSES,
    MISSING_SEGMENT,
    QUERY_FREQUENCY,
    classify_frequencies,
    validate_segment_count,
)
from ltr_cli.debiasing.change_interval import ALPHA, Change, combine_intervals, estimate_ratio
from ltr_cli.evaluation.evaluate import WEIGHTED_PREFIX, is_higher_better
from ltr_cli.evaluation.variance import TOLERANCE
from ltr_cli.runs.results import ExperimentResult, ReportTable

KEY = "evaluation.segments"
_OPPOSITE_CONCLUSIONS = {"better": "worse", "worse": "better", "inconclusive": "inconclusive"}

type Segments = dict[tuple[str, str], Bools]
"""A mask of the test queries for each (column, value)."""


def _read_table_column(options: DatasetOptions, data: Dataset, name: str) -> Texts | None:
    """Reads the test files again, so that the column need not be a feature."""
    import polars as pl

    from ltr_cli.data.features.tables import open_feature_table

    paths = locate_files(options)[0]
    files = list(chain(*paths.values())) if options.folds else paths.get("test", paths["train"])
    parts = []
    for table in map(open_feature_table, files):
        if name == QUERY_FREQUENCY and not table.find_column(name):
            return None
        column = table.require_column("", name, (), KEY)
        parts.append(table.collect(table.rows.select(value=table.parse_id(column)))["value"])
    role = "also a feature" if column in data.columns.input_names else "not a feature"
    log_info(f"The segment column {column!r} is {role}; dataset.columns selects the features")
    return pl.concat(parts).gather(data.test.input_rows).fill_null("").to_numpy().astype(np.str_)


def _read_feature_column(data: Dataset, name: str) -> Texts | None:
    for names in (data.columns.names or [], list(map(str, data.columns.ids or []))):
        if name in names:
            values = data.test.documents.features[:, names.index(name)]
            texts = np.array([text.removesuffix(".0") for text in values.astype(np.str_)])
            return np.where(np.isnan(values), "", texts)
    if name == QUERY_FREQUENCY:
        return None
    raise UserError(
        f"{KEY}: {data.name} has no feature {name!r}. Outside tables, a segment is the id or the "
        "name of a feature that is not in dataset.columns.ignore"
    )


def _reduce_to_queries(data: Dataset, name: str, row_values: Texts) -> Texts:
    """Returns each query's one non-empty value."""
    queries, is_set = compute_segment_ids(data.test.offsets), row_values != ""
    values = np.full(len(data.test.query_ids), "", row_values.dtype)
    values[queries[is_set]] = row_values[is_set]
    if len(conflicts := np.flatnonzero(is_set & (row_values != values[queries]))):
        row, query = conflicts[0], queries[conflicts[0]]
        raise UserError(
            f"{KEY}: {name!r} is both {str(row_values[row])!r} and {str(values[query])!r} in query "
            f"{data.test.query_ids[query]}, but a metric scores whole queries. Choose a column "
            "that is constant within a query, or give each list its own query id"
        )
    return np.where(values == "", MISSING_SEGMENT, values)


def read_segments(options: DatasetOptions, data: Dataset, names: list[str]) -> Segments:
    segments: Segments = {}
    is_table = data.columns.ids is None and not data.synthetic
    for name in dict.fromkeys(names):
        rows = (
            _read_table_column(options, data, name)
            if is_table
            else _read_feature_column(data, name)
        )
        if rows is not None:
            values = _reduce_to_queries(data, name, rows)
            distinct_values = np.unique(values).tolist()
        elif data.test.query_weights is not None:
            values = classify_frequencies(data.test.query_weights, "weight")
            distinct_values = [value for value in FREQUENCY_CLASSES if value in values]
        else:
            raise UserError(
                f"{KEY}: {QUERY_FREQUENCY} needs query weights that differ. Name the column of "
                "each query's traffic in dataset.columns.weight"
            )
        validate_segment_count(len(segments) + len(distinct_values), KEY)
        segments |= {(name, value): values == value for value in distinct_values}
    return segments


def estimate_paired_change(
    values: Floats, baseline: Floats, weights: Floats, alpha: float
) -> Change | None:
    """Returns the relative change in the weighted mean, or None if it has no interval.

    The range includes 0 unless enough queries differ for a sign test to reach `alpha`.
    """
    if len(values) < 2 or weights @ baseline <= 0:
        return None
    ratio = estimate_ratio([weights * values] * 3, [weights * baseline] * 3, weights, alpha)
    change = combine_intervals([ratio], False, alpha)
    if 2 * 0.5 ** np.count_nonzero(np.abs(values - baseline) > TOLERANCE) > alpha:
        return change.extend_to(Change(0.0, 0.0, 0.0))
    return change


@dataclass(frozen=True)
class _PairedValues:
    metric: str
    values: Floats
    baseline: Floats
    weights: Floats

    def describe_subset(self, mask: Bools, alpha: float) -> dict[str, Any]:
        mask = mask & ~np.isnan(self.values + self.baseline) & (self.weights > 0)
        values, weights = self.values[mask], self.weights[mask]
        change = estimate_paired_change(values, self.baseline[mask], weights, alpha)
        entry = dict.fromkeys(Change._fields) | {"conclusion": "inconclusive"}
        if change is not None:
            entry = change.to_dict()
            if not is_higher_better(self.metric):
                entry["conclusion"] = _OPPOSITE_CONCLUSIONS[change.conclusion]
        mean = float(np.average(values, weights=weights)) if mask.any() else None
        return entry | {"mean": mean, "queries": len(values)}


def _build_table(entries: Mapping[str, Any], metric: str, baseline: str) -> ReportTable:
    rows: list[list[str | float | int | None]] = []
    for name, entry in entries.items():
        for column, segments in entry["segments"].items():
            for value, segment in segments.items():
                cells: list[str | None] = [None, None, None]
                if name != baseline and segment["relative_change"] is not None:
                    templates = "{relative_change:+.1%}", "{lower_bound:+.1%} to {upper_bound:+.1%}"
                    cells = [text.format(**segment) for text in (*templates, "{conclusion}")]
                rows.append(
                    [name, f"{column}={value}", segment["queries"], segment["mean"], *cells]
                )
    header = ["ranker", "segment", "queries", metric, "change", "joint 95% range", "conclusion"]
    if len(entries) == 1:
        return ReportTable(f"{metric} by segment", header[:4], [row[:4] for row in rows], 2)
    return ReportTable(f"{metric} by segment, against {baseline}", header, rows, 2)


def add_segment_results(
    result: ExperimentResult, segments: Segments, metric: str, weights: Floats | None, baseline: str
) -> ExperimentResult:
    """Adds a table and offline_evaluation.json, which compare each ranker with `baseline`."""
    title = metric if weights is None else WEIGHTED_PREFIX + metric
    weights = np.ones(len(result.query_ids)) if weights is None else weights.astype(np.float64)
    baseline_values = result.rankers[baseline].test.per_query[metric]
    entries: dict[str, Any] = {}
    for name, ranker in result.rankers.items():
        pair = _PairedValues(metric, ranker.test.per_query[metric], baseline_values, weights)
        entry = entries[name] = pair.describe_subset(weights > 0, ALPHA) | {"segments": {}}
        for (column, value), mask in segments.items():
            subset = pair.describe_subset(mask, ALPHA / len(segments))  # Bonferroni.
            entry["segments"].setdefault(column, {})[value] = subset
    content = {"metric": title, "against": baseline, "rankers": entries}
    return replace(
        result,
        tables=[*result.tables, _build_table(entries, title, baseline)],
        files=result.files | {"offline_evaluation.json": partial(write_json, content=content)},
    )
