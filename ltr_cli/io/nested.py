"""Expands list and struct columns of features into scalar columns."""

from dataclasses import replace

import polars as pl

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.io.delimited import SAMPLE_ROW_COUNT
from ltr_cli.io.frames import validate_unique_names
from ltr_cli.io.tables import LINE_COLUMN, MAX_COLUMN_COUNT, Table

MIN_VECTOR_FRACTION = 0.9
"""A list column is a feature vector if at least this fraction of its rows have one length."""
_LIST_PATTERN = r"^\[(?:[-+\d.,eE\s]|nan|NaN|None|null)+\]$"


def expand_nested_columns(table: Table) -> Table:
    """Expands a numeric list `x` to `x_0`, `x_1`, ..., and a struct `x` to `x.field`.

    A list may be text such as `[1.5, 2]`, as pandas writes it in CSV. Lists of words, and lists
    whose length varies (such as category ids), stay as they are.
    """
    text_names = [name for name, dtype in table.schema.items() if dtype == pl.String]
    head = table.collect(table.rows.head(SAMPLE_ROW_COUNT).select(text_names))
    list_names = {
        column.name
        for column in head
        if column.str.contains(_LIST_PATTERN).all(ignore_nulls=True) and column.count()
    }
    while True:
        expansions = {
            name: columns
            for name, dtype in table.schema.items()
            if (dtype.is_nested() or name in list_names)
            and (columns := _expand_column(table, name, dtype))
        }
        if not expansions:
            return table
        columns = [
            column for name in table.schema for column in expansions.get(name, [pl.col(name)])
        ]
        validate_unique_names((column.meta.output_name() for column in columns), table.path)
        rows = table.rows.select(LINE_COLUMN, *columns)
        table = replace(table, rows=rows, schema=dict(rows.drop(LINE_COLUMN).collect_schema()))


def _expand_column(table: Table, name: str, dtype: pl.DataType) -> list[pl.Expr]:
    if isinstance(dtype, pl.Struct):
        return [
            pl.col(name).struct.field(field.name).alias(f"{name}.{field.name}")
            for field in dtype.fields
        ]
    if dtype == pl.String:
        vectors = pl.col(name).str.extract_all(r"[^\[\],\s]+")
    elif isinstance(dtype, pl.List | pl.Array) and (
        dtype.inner.is_numeric() or dtype.inner == pl.Boolean
    ):
        vectors = pl.col(name).cast(pl.List(dtype.inner))
    else:
        return []
    lengths = table.collect(table.rows.select(LINE_COLUMN, length=vectors.list.len())).drop_nulls()
    length = lengths["length"].mode().max()
    outliers = lengths.filter(pl.col("length") != length) if length else lengths
    if not isinstance(length, int) or len(outliers) > (1 - MIN_VECTOR_FRACTION) * len(lengths):
        return []
    if len(outliers):
        line, outlier_length = outliers.row(0)
        raise UserError(
            f"{table.path}, row {line}: the list in column {name!r} has {outlier_length} values, "
            f"but most rows have {length}. Give every row the same features, with null if missing"
        )
    if length > MAX_COLUMN_COUNT:
        raise UserError(
            f"{table.path}: the lists in column {name!r} have {length:,} values, more than the "
            f"limit of {MAX_COLUMN_COUNT:,} columns"
        )
    log_info(f"{table.path}: expanded the list column {name} to {name}_0 to {name}_{length - 1}")
    return [vectors.list.get(index).alias(f"{name}_{index}") for index in range(length)]
