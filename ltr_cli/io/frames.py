"""Converts in-memory tables to polars, and typed columns to the types that the readers handle."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from ltr_cli.core.errors import UserError

SAMPLE_ROW_COUNT = 1000
_UUID_PATTERN = "^(.{8})(.{4})(.{4})(.{4})(.{12})$"


def is_data_frame(value: object) -> bool:
    """Returns whether `value` is an in-memory table with named columns."""
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(row, Mapping) for row in value)
    is_arrow_table = hasattr(value, "column_names")
    return isinstance(value, pl.LazyFrame | Mapping) or is_arrow_table or hasattr(value, "columns")


def convert_to_polars(source: Any) -> pl.LazyFrame:
    """Accepts a pandas, polars or Arrow table, a list of dicts or a dict of columns."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy()
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        columns = _convert_pandas_columns(source)
    elif isinstance(source, Mapping):
        columns = [_build_series(str(name), values) for name, values in source.items()]
    elif isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        names = dict.fromkeys(name for row in source for name in row)
        columns = [_build_series(str(name), [row.get(name) for row in source]) for name in names]
    elif hasattr(source, "__arrow_c_stream__"):
        return pl.DataFrame(source).lazy()
    else:
        raise UserError(
            "expected a path, a pandas, polars or Arrow table, or a list of dicts; "
            f"got {type(source).__name__}"
        )
    validate_unique_names([column.name for column in columns], "the data frame")
    return pl.DataFrame(columns).lazy()


def validate_unique_names(names: Iterable[str], source: object) -> None:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{source} has two columns called {duplicates[0]!r}. Rename one")


def _convert_pandas_columns(frame: Any) -> list[pl.Series]:
    """Converts without pyarrow, which is optional in pandas. Named index levels become columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = []
    for name, values in (frame.reset_index(levels) if levels else frame).items():
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufmM":
            columns.append(pl.Series(str(name), values.to_numpy()))
        else:
            cells = values.astype(object).where(values.notna(), None).tolist()
            columns.append(_build_series(str(name), cells))
    return columns


def _build_series(name: str, values: Any) -> pl.Series:
    """Scalars of mixed or unknown types become text, as they would be in a CSV file."""
    if isinstance(values, np.ndarray) and values.dtype != object:
        return pl.Series(name, values)
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise UserError(f"column {name!r} must be a sequence of values; got {values!r}")
    cells = [_convert_cell(value) for value in values]
    types = set(map(type, cells)) - {type(None)}
    if len(types) == 1:
        series = pl.Series(name, cells, strict=False)
        if series.dtype != pl.Object:
            return series
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)


def _convert_cell(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if type(value).__name__ in ("NAType", "NaTType") or value != value:
        return None
    if isinstance(value, list | tuple) and any(isinstance(item, float) for item in value):
        return [float(item) if isinstance(item, int) else item for item in value]
    return value


def simplify_types(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Replaces extension types by their storage, and categorical and binary columns by text."""
    schema = rows.collect_schema()
    extensions = [name for name, dtype in schema.items() if isinstance(dtype, pl.BaseExtension)]
    rows = rows.with_columns(pl.col(name).ext.storage() for name in extensions)
    conversions = []
    for name, dtype in rows.collect_schema().items():
        if dtype == pl.Binary:
            sample = rows.select(pl.col(name).drop_nulls()).head(SAMPLE_ROW_COUNT).collect()
            conversions.append(_decode_binary(pl.col(name), sample[name].to_list()))
        elif dtype in (pl.Categorical, pl.Enum, pl.Null):
            conversions.append(pl.col(name).cast(pl.String))
    return rows.with_columns(conversions)


def _decode_binary(column: pl.Expr, sample: Sequence[bytes]) -> pl.Expr:
    """Returns UTF-8 as text, 16 other bytes as a UUID, and anything else in hexadecimal."""
    try:
        if all("\0" not in value.decode() for value in sample):
            return column.cast(pl.String)
    except UnicodeDecodeError:
        pass
    return column.bin.encode("hex").str.replace(_UUID_PATTERN, "$1-$2-$3-$4-$5")
