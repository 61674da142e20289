"""Holds out the latest queries of labelled tables, for `dataset.test_from` and `test_days`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.data.features.query_index import QueryIndex
from ltr_cli.data.options import DatasetOptions
from ltr_cli.io.formats import is_table_file
from ltr_cli.io.roles import resolve_roles
from ltr_cli.io.tables import LINE_COLUMN, open_table
from ltr_cli.io.times import (
    compute_test_start,
    format_time,
    infer_time_parser,
    needs_all_values,
    read_distinct_times,
)


def read_row_times(paths: Sequence[Path], options: DatasetOptions) -> tuple[Floats, str]:
    """Returns the time in seconds of each data row (NaN if empty), and the name of its column."""
    for path in paths:
        if not is_table_file(path):
            raise UserError(f"a split by time needs a table with a time column, but {path} is not")
    requested, time_format = {"time": options.columns.time}, options.time_format
    columns = [
        (table, resolve_roles(table, requested, "dataset.columns", ["time"])["time"])
        for table in map(open_table, paths)
    ]
    siblings = [
        read_distinct_times(table, name)
        for table, name in columns
        if not time_format and needs_all_values(table, name)
    ]
    parts = []
    for table, name in columns:
        parser, description = infer_time_parser(
            table, name, time_format, "dataset.time_format", siblings
        )
        cells = {"time": parser.fill_nan(None), "has_text": table.parse_text(name).is_not_null()}
        frame = table.collect(table.rows.select(LINE_COLUMN, **cells))
        if len(invalid_rows := frame.filter("has_text", pl.col("time").is_null())):
            problem = "is not a time like 2026-11-23. Give its pattern in dataset.time_format"
            raise table.build_cell_error(name, invalid_rows[LINE_COLUMN][0], problem)
        log_info(f"{table.path}: time = {name} ({description})")
        parts.append(frame["time"].to_numpy())
    return np.concatenate(parts), columns[0][1]


def split_by_time(
    index: QueryIndex, row_times: Floats, options: DatasetOptions
) -> dict[str, QueryIndex]:
    """A query has the time of its latest row, so that no training row is in a later period."""
    values, starts = row_times[index.input_rows], index.offsets[:-1]
    times = np.maximum.reduceat(values, starts)
    if np.isnan(times).any():
        query_id = str(index.query_ids[np.isnan(times).argmax()])
        raise UserError(f"{index.source}: query {query_id!r} has a row with no time. Give it one")
    test_start = compute_test_start(np.sort(times), options.test_from, options.test_days, "dataset")
    distinct_times, counts = np.unique(times[times < test_start], return_counts=True)
    is_test = times >= test_start
    if spanning_count := (is_test & (np.minimum.reduceat(values, starts) < test_start)).sum():
        log_info(f"{spanning_count:,} test queries also have earlier rows, which stay with them")
    log_info(f"Held out {is_test.sum():,} queries for testing, from {format_time(test_start)}")
    masks = {"train": ~is_test, "test": is_test}
    if len(distinct_times) > 1:  # Otherwise the caller holds out random queries.
        later_shares = np.cumsum(counts[::-1])[::-1] / counts.sum()
        valid_start = distinct_times[1 + abs(later_shares[1:] - options.valid_fraction).argmin()]
        masks |= {"train": times < valid_start, "valid": (times >= valid_start) & ~is_test}
        log_info(
            f"Held out {masks['valid'].sum():,} queries for validation, from "
            f"{format_time(valid_start)}"
        )
    return {name: index.select_queries(np.flatnonzero(mask)) for name, mask in masks.items()}
