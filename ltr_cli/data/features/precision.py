"""Detects features whose values float32 cannot tell apart, such as timestamps seconds apart."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.data.dataset import Columns
from ltr_cli.data.features.layout import map_columns
from ltr_cli.data.features.rows import ParsedRows

MAX_SAMPLE_ROWS = 20_000
MIN_LARGE_VALUE, MAX_LARGE_VALUE = 2.0**16, 1e30
MAX_NARROW_RANGE = 1e-3
"""Relative to the magnitude of the values."""
FLOAT64_NOISE = 1e-14
"""A smaller relative difference is a rounding error, as between 0.1 + 0.2 and 0.3."""
MIN_REPORTED_FRACTION, MIN_REFUSED_FRACTION = 0.01, 0.1


def measure_precision(rows: ParsedRows, read_exact: Callable[[Ints, int], Floats]) -> ParsedRows:
    """Returns `rows` with its `merged_values`.

    `read_exact(columns, row_count)` returns those columns as float64, for at most the first
    `row_count` rows. It is called only for columns with large values or a narrow range.
    """
    sample = rows.features[:MAX_SAMPLE_ROWS]
    low, high = (reduce(sample).astype(np.float64) for reduce in (np.fmin.reduce, np.fmax.reduce))
    magnitude = np.maximum(np.abs(low), np.abs(high))
    is_large = (magnitude >= MIN_LARGE_VALUE) & (magnitude < MAX_LARGE_VALUE)
    candidates = np.flatnonzero(is_large | (high - low < MAX_NARROW_RANGE * magnitude))
    if rows.run_ids is None or not len(candidates):
        return rows
    exact = read_exact(candidates, len(sample))
    run_queries = np.unique(rows.run_ids[: len(exact)], return_inverse=True)[1]
    queries = np.repeat(run_queries, rows.run_sizes[: len(exact)])[: len(exact)]
    records = []
    for index, values in zip(candidates, exact.T, strict=True):
        fraction, pair = find_merged_values(values, queries)
        if fraction >= MIN_REPORTED_FRACTION:
            records.append([index, fraction, *pair, np.nanmin(values)])
    return replace(rows, merged_values=np.array(records) if records else None)


def validate_precision(source: object, rows: ParsedRows, columns: Columns) -> None:
    """Refuses a feature of `columns` if float32 merges a tenth of its adjacent distinct values."""
    if rows.merged_values is None:
        return
    targets = dict(zip(*map_columns(rows.columns, columns), strict=True))
    names: Sequence[object] = columns.names or columns.ids or []
    for index, fraction, first, second, minimum in rows.merged_values.tolist():
        if int(index) not in targets:
            continue
        message = (
            f"{source}: float32 merges {fraction:.0%} of the adjacent values of feature "
            f"{names[targets[int(index)]]!r} within queries, such as {first:.16g} and {second:.16g}"
        )
        if fraction >= MIN_REFUSED_FRACTION:
            raise UserError(
                f"{message}. Subtract a constant such as {minimum:.16g} from it, here and at "
                "prediction, or exclude it (dataset.columns.ignore)"
            )
        log_info(message)


def find_merged_values(values: Floats, queries: Ints) -> tuple[float, Floats]:
    """Returns the fraction of adjacent distinct pairs that float32 merges, and one such pair."""
    is_finite = np.abs(values) < MAX_LARGE_VALUE
    values, queries = values[is_finite], queries[is_finite]
    if (values.astype(np.float32) == values).all():
        return 0.0, values[:0]
    order = np.lexsort((values, queries))
    values, rounded = values[order], values[order].astype(np.float32)
    is_distinct = np.diff(values) > FLOAT64_NOISE * np.abs(values[1:])
    is_distinct &= np.diff(queries[order]) == 0
    merged = np.flatnonzero(is_distinct & (rounded[1:] == rounded[:-1]))
    if not len(merged):
        return 0.0, values[:0]
    return len(merged) / int(is_distinct.sum()), values[merged[0] : merged[0] + 2]
