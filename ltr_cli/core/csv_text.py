"""Prevents formula injection: user text in a CSV or TSV file stays text in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    import polars as pl

# Both patterns are valid for Python's `re` and for polars.
_FORMULA_PATTERN = r"^\s*[-+=@]"
_NUMBER_PATTERN = r"^[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$"
_ESCAPE_PREFIX = "'"


def escape_csv_text(text: str) -> str:
    """Prefixes an apostrophe if a spreadsheet would evaluate `text`. A signed number is kept."""
    is_formula = re.match(_FORMULA_PATTERN, text) and not re.fullmatch(_NUMBER_PATTERN, text)
    return _ESCAPE_PREFIX + text if is_formula else text


def escape_csv_frame(frame: pl.DataFrame) -> pl.DataFrame:
    """Applies `escape_csv_text` to the column names and to every text column of `frame`."""
    import polars as pl
    import polars.selectors as selectors

    def escape_column(column: pl.Series) -> pl.Series:
        text = column.cast(pl.String)
        is_formula = text.str.contains(_FORMULA_PATTERN)
        if not is_formula.any():
            return column
        is_formula &= ~text.str.contains(_NUMBER_PATTERN)
        return (_ESCAPE_PREFIX + text).zip_with(is_formula, text).alias(column.name)

    text_columns = frame.select(selectors.string() | selectors.categorical() | selectors.enum())
    return frame.with_columns(map(escape_column, text_columns)).rename(escape_csv_text)


def write_csv_rows(rows: Iterable[Sequence[Any]], file: TextIO) -> None:
    """Writes `rows` with `escape_csv_text` applied to each string."""
    csv.writer(file, lineterminator="\n").writerows(
        [escape_csv_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
