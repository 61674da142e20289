"""Reads a table with one row per document, from a file or a data frame."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.data.dataset import FLOAT32_MAX, Columns, Texts
from ltr_cli.data.features.encoding import (
    build_feature_expressions,
    find_input_columns,
    report_unseen_categories,
)
from ltr_cli.data.features.gains import build_gain_lookup, normalise_grade
from ltr_cli.data.features.inference import match_numbered_columns, select_table_features
from ltr_cli.data.features.precision import measure_precision
from ltr_cli.data.features.rows import MAX_ID_BYTES, ParsedRows, find_run_starts
from ltr_cli.data.options import ColumnOptions
from ltr_cli.io.feature_logs import expand_feature_logs
from ltr_cli.io.ids import validate_ids
from ltr_cli.io.nested import expand_nested_columns
from ltr_cli.io.roles import describe_roles, resolve_roles
from ltr_cli.io.streams import compute_checksum
from ltr_cli.io.tables import LINE_COLUMN, Table, normalise_column_name, open_table

ROLES = ("query", "label", "doc")


def open_feature_table(source: object) -> Table:
    return expand_nested_columns(expand_feature_logs(open_table(source))[0])


def read_feature_table(
    path: Path, options: ColumnOptions, stored: Columns | None, gains: dict[str, float]
) -> ParsedRows:
    """Reads the `stored` columns, in their order, or else infers the columns."""
    table = open_table(path)
    table = open_feature_table(_drop_unused_lists(table, stored) if stored else table)
    roles = _resolve_roles(table, options, stored)
    if stored is None:
        log_info(f"{path}: {describe_roles(roles)}")
        columns = replace(select_table_features(table, options, roles), weight=roles.get("weight"))
    else:
        columns = match_stored_columns(table, stored)
    rows = parse_table(table, replace(columns, gains=gains), roles)
    if not len(rows.features):
        raise UserError(f"{path} has no data rows. Check that it is the right file")
    if stored is None:
        rows = measure_precision(rows, partial(read_exact_values, table, columns))
    return replace(rows, checksum=compute_checksum(path))


def _drop_unused_lists(table: Table, stored: Columns) -> Table:
    """Drops the numeric lists, such as tokens or embeddings, that hold no `stored` feature."""
    if stored.ids is not None:
        return table
    prefixes = {normalise_column_name(name.rpartition("_")[0]) for name in stored.input_names}
    unused = [
        name
        for name, dtype in table.schema.items()
        if isinstance(dtype, pl.List | pl.Array)
        and dtype.inner.is_numeric()
        and normalise_column_name(name) not in prefixes
        and name not in stored.input_names
    ]
    schema = {name: dtype for name, dtype in table.schema.items() if name not in unused}
    return replace(table, rows=table.rows.drop(unused), schema=schema)


def _resolve_roles(table: Table, options: ColumnOptions, stored: Columns | None) -> dict[str, str]:
    """A column that `options` names must exist, but a `stored` one may be absent."""
    requested = {"weight": options.weight} if stored is None else {}
    for role in ROLES:
        stored_name = getattr(stored, role, None)
        name = getattr(options, role) or (stored_name and table.find_column(stored_name))
        if name or not (role == "label" and stored_name):  # Other grades would mean something else.
            requested[role] = name
    excluded = [*(stored.input_names if stored else options.features or []), *options.ignore]
    required = ["query"] if stored is None else []
    return resolve_roles(table, requested, "dataset.columns", required, excluded)


def match_stored_columns(table: Table, stored: Columns) -> Columns:
    """Matches by name or, where the ranker knows feature ids, by the number in each name."""
    has_names = stored.names and all(map(table.find_column, stored.input_names))
    if stored.ids is None or has_names:
        report_unseen_categories(table, stored)
        return replace(stored, ids=None)
    if stored.names and any(map(table.find_column, stored.names)):
        find_input_columns(table, stored)  # Raises an error that names the missing column.
    return Columns(None, match_numbered_columns(table, stored.ids))


def parse_table(table: Table, columns: Columns, roles: dict[str, str]) -> ParsedRows:
    try:
        numbers = build_feature_expressions(table, columns)
    except UserError as error:
        if all(map(table.find_column, columns.input_names)):
            raise UserError(f"{error}; or set dataset.columns.ignore or categorical") from error
        raise
    feature_names, label = columns.names or [], roles.get("label")
    if label:
        numbers.append(_parse_labels(table, label, columns.gains).alias(LINE_COLUMN + "label"))
    id_roles = [role for role in ("query", "doc") if role in roles]
    frame = table.collect(
        table.rows.select(
            LINE_COLUMN,
            *(number.clip(-FLOAT32_MAX, FLOAT32_MAX).cast(pl.Float32) for number in numbers),
            *(table.parse_id(roles[role]).alias(LINE_COLUMN + role) for role in id_roles),
        )
    )
    lines = frame[LINE_COLUMN]
    for name in feature_names:
        if frame[name].has_nulls():
            hint = "Write it like 1234.5, or set dataset.columns.ignore or categorical"
            problem = f"cannot be read as a number. {hint}"
            column = table.find_column(name) or name
            _validate_cells(table, column, lines.filter(frame[name].is_null()), problem)
    labels = None
    if label:
        cells = frame[LINE_COLUMN + "label"]
        is_invalid = (cells.abs() == FLOAT32_MAX).fill_null(True)
        problem = (
            "has no gain. Add it to dataset.gains"
            if columns.gains
            else "cannot be read as a number. Write grades as finite numbers, or give each a gain, "
            "as in `gains: {E: 1, S: 0.1, C: 0.01, I: 0}` under `dataset`"
        )
        _validate_cells(table, label, lines.filter(is_invalid), problem)
        empty_rows = frame.filter(cells.is_nan(), pl.all_horizontal(pl.col(feature_names).is_nan()))
        problem = "is in a row with neither label nor features. Remove the row"
        _validate_cells(table, roles.get("query", label), empty_rows[LINE_COLUMN], problem)
        labels = cells.to_numpy(writable=True)
    ids = {
        role: _convert_ids(table, roles[role], frame[LINE_COLUMN + role], lines, role == "query")
        for role in id_roles
    }
    starts = find_run_starts(ids["query"]) if "query" in ids else np.zeros(1, np.int64)
    return ParsedRows(
        frame.select(feature_names).to_numpy(order="c", writable=True),
        replace(columns, query=roles.get("query"), label=label, doc=roles.get("doc")),
        labels,
        ids["query"][starts] if "query" in ids else None,
        np.diff(starts, append=len(frame)),
        ids.get("doc"),
        checksum="",
    )


def _parse_labels(table: Table, name: str, gains: dict[str, float]) -> pl.Expr:
    """Returns each grade, or its gain. A missing label is NaN, and an invalid one null."""
    if not gains:
        return table.parse_number(name)
    grades, lookup = table.parse_text(name), build_gain_lookup(gains)
    cells = table.collect(table.rows.select(grades.drop_nulls().unique())).to_series()
    values = {cell: lookup[key] for cell in cells if (key := normalise_grade(cell)) in lookup}
    is_missing = table.parse_number(name).is_nan().fill_null(False)
    default = pl.when(is_missing).then(np.nan)
    return grades.replace_strict(values, default=None, return_dtype=pl.Float64).fill_null(default)


def read_exact_values(table: Table, columns: Columns, indices: Ints, row_count: int) -> Floats:
    """Returns the features with these `indices` as float64, for the first `row_count` rows."""
    expressions = build_feature_expressions(table, columns)
    query = table.rows.head(row_count).select(expressions[index] for index in indices)
    return table.collect(query).to_numpy()


def _validate_cells(table: Table, name: str, invalid_lines: pl.Series, problem: str) -> None:
    if len(invalid_lines):
        raise table.build_cell_error(name, invalid_lines[0], problem)


def _convert_ids(
    table: Table, name: str, ids: pl.Series, lines: pl.Series, is_required: bool
) -> Texts:
    if is_required:
        _validate_cells(
            table, name, lines.filter(ids.is_null()), "is not an id. Give every row one"
        )
    problem = f"is longer than the limit of {MAX_ID_BYTES:,} bytes for an id"
    _validate_cells(table, name, lines.filter(ids.str.len_bytes() > MAX_ID_BYTES), problem)
    validate_ids(ids, f"{table.path}, column {name!r}")
    return ids.fill_null("").to_numpy().astype(np.str_)
