"""Opens a table from a file or from memory as a lazy frame, with one way to parse its cells.

table = open_table(path)
columns = resolve_roles(table, {"query": None}, "dataset.columns", required=["query"])
cells = [table.parse_id(columns["query"]), table.parse_number("price")]
frame = table.collect(table.rows.select(LINE_COLUMN, *cells))
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path

import polars as pl

from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info
from ltr_cli.io.delimited import SAMPLE_ROW_COUNT, detect_dialect
from ltr_cli.io.formats import FileFormat, detect_format
from ltr_cli.io.ids import normalise_ids
from ltr_cli.io.numbers import NumberFormat, infer_number_formats, parse_numbers
from ltr_cli.io.scanning import LINE_COLUMN as LINE_COLUMN
from ltr_cli.io.scanning import (
    scan_delimited,
    scan_json_lines,
    scan_typed_rows,
    translate_read_errors,
)

MAX_COLUMN_COUNT = 10_000
_FLAGS_BY_LETTER = dict.fromkeys("tTyY", 1.0) | dict.fromkeys("fFnN", 0.0)
_DECIMAL_POINT_PATTERN = r"(?m)^-?\d+\.(\d\d?|\d{4,})$"


@dataclass(frozen=True)
class Table:
    path: Path | str
    """The file, or `the data frame`, for messages."""
    file_format: FileFormat | None
    """None for an in-memory table."""
    rows: pl.LazyFrame
    """`LINE_COLUMN` and the table's columns, without empty rows. Cells of text files stay text."""
    schema: dict[str, pl.DataType]
    """The table's columns, in order."""
    separator: str | None = None
    _logged_formats: set[NumberFormat] = field(default_factory=set)

    @cached_property
    def _columns_by_key(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for name in self.schema:
            columns.setdefault(normalise_column_name(name), []).append(name)
        return columns

    def find_column(self, *names: str) -> str | None:
        """Returns the first of `names` that is a column, ignoring case, spaces and underscores."""
        for name in names:
            if name in self.schema:
                return name
            matches = self._columns_by_key.get(normalise_column_name(name), [])
            if len(matches) > 1:
                raise UserError(f"{self.path}: {name!r} could be any of {matches}. Rename one")
            if matches:
                return matches[0]
        return None

    def require_column(self, role: str, name: str | None, aliases: Sequence[str], key: str) -> str:
        """Returns the column `name` that the user set in `key`, or else the first of `aliases`."""
        if column := self.find_column(*([name] if name else aliases)):
            return column
        if name:
            error = build_unknown_name_error("column", name, self.schema)
            raise UserError(f"{self.path}: {error} ({key})")
        raise self.build_missing_column_error(role, aliases, key)

    def build_missing_column_error(
        self, role: str, aliases: Sequence[str], key: str | None
    ) -> UserError:
        hint = f"Name it in {key}" if key else "Add or rename one"
        return UserError(
            f"{self.path} has no {role} column called {' or '.join(aliases[:3])}. {hint}; "
            f"the columns are {format_truncated(self.schema, 30)}"
        )

    def parse_text(self, name: str) -> pl.Expr:
        """Returns the cells as trimmed text, so `007` stays `007`. An empty cell is null."""
        cells = pl.col(name)
        if self.schema[
            name
        ].is_float():  # pandas converts integers to floats in a column with gaps.
            return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        if self.schema[name].is_decimal():
            return cells.cast(pl.String).str.replace(r"\.0+$", "")
        return cells.cast(pl.String).str.strip_chars().replace("", None)

    def parse_id(self, name: str) -> pl.Expr:
        """Returns the cells as normalised ids (see `ids.normalise_id_series`)."""
        dtype = self.schema[name]
        if dtype.is_float():
            limit = 2**53 if dtype == pl.Float64 else 2**24
            if self.collect(
                self.rows.select((pl.col(name).fill_nan(0).abs() > limit).any())
            ).item():
                raise UserError(
                    f"{self.path}, column {name!r}: {dtype} rounds ids above {limit:,}, so "
                    "distinct ids may have merged. Export the column again as text or integers"
                )
        if dtype.is_numeric():
            return self.parse_text(name)
        return normalise_ids(pl.col(name).cast(pl.String))

    def parse_number(self, name: str) -> pl.Expr:
        """Returns the cells as Float64. A missing value is NaN, and any other non-number is null.

        Raises `UserError` if the column's notation has two readings.
        """
        if self.schema[name].is_numeric() or self.schema[name] == pl.Boolean:
            return pl.col(name).cast(pl.Float64).fill_null(float("nan"))
        formats = self._number_formats if self.schema[name] == pl.String else {}
        number_format = formats.get(name, NumberFormat())
        if number_format.ambiguity:
            raise UserError(f"{self.path}, column {name!r}: {number_format.ambiguity}")
        if number_format.describe() and number_format not in self._logged_formats:
            self._logged_formats.add(number_format)
            names = [column for column in formats if formats[column] == number_format]
            scope = f" in {format_truncated(names)}" if number_format.unit else ""
            log_info(f"{self.path}: read numbers{scope} with {number_format.describe()}")
        return parse_numbers(pl.col(name).cast(pl.String), number_format).alias(name)

    def parse_flag(self, name: str) -> pl.Expr:
        """As `parse_number`, and also reads `t`, `f`, `Y` and `N`, as databases export booleans."""
        numbers = self.parse_number(name)
        if self.schema[name] != pl.String:
            return numbers
        return numbers.fill_null(pl.col(name).replace_strict(_FLAGS_BY_LETTER, default=None))

    @cached_property
    def _number_formats(self) -> dict[str, NumberFormat]:
        names = [name for name, dtype in self.schema.items() if dtype == pl.String]
        head = self.collect(self.rows.head(SAMPLE_ROW_COUNT).select(names))
        samples = {
            column.name: [cell.strip() for cell in column.to_list() if cell] for column in head
        }
        formats = infer_number_formats(samples, self.separator)
        if self.separator != ";" or any(item.decimal_mark == "," for item in formats.values()):
            return formats
        if any(re.search(_DECIMAL_POINT_PATTERN, "\n".join(cells)) for cells in samples.values()):
            return formats
        # Semicolons imply a locale where 2.839 may be an integer. The first rows of a sorted file
        # may hide that, so sample numbers with and without a mark from the whole file.
        names = [name for name in names if re.fullmatch(r"[-\d.,]*", "".join(samples[name]))]
        cells = [
            column.filter(column.str.contains("[.,]") == has_mark)
            .unique(maintain_order=True)
            .head(SAMPLE_ROW_COUNT)
            .implode()
            .alias(f"{has_mark:d}{name}")
            for name in names
            for column in [pl.col(name).str.strip_chars()]
            for has_mark in (False, True)
        ]
        for column in self.collect(self.rows.select(cells)):
            samples[column.name[1:]] += column[0].to_list()
        return infer_number_formats(samples, self.separator)

    def build_cell_error(self, name: str, line: int, problem: str) -> UserError:
        """Returns an error that quotes a cell. `problem` continues the sentence, with the fix."""
        row = self.collect(self.rows.filter(pl.col(LINE_COLUMN) == line).select(name).head(1))
        cell = "an empty cell" if row.item() is None else repr(str(row.item())[:40])
        unit = "line" if self.file_format == "csv" else "row"
        return UserError(f"{self.path}, {unit} {line}, column {name!r}: {cell} {problem}")

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        """Runs a query on `rows` with the streaming engine. Read failures raise `UserError`."""
        with translate_read_errors(self.path, self.file_format):
            return query.collect(engine="streaming", optimizations=self._optimisations)

    def iterate_batches(self, names: Sequence[str], row_count: int) -> Iterator[pl.DataFrame]:
        """Streams the columns `names`, at most `row_count` rows at a time."""
        with translate_read_errors(self.path, self.file_format):
            yield from self.rows.select(names).collect_batches(
                chunk_size=row_count, optimizations=self._optimisations
            )

    @property
    def _optimisations(self) -> pl.QueryOptFlags:
        # Planning a filter inside the CSV reader takes time cubic in the number of columns.
        return pl.QueryOptFlags(predicate_pushdown=self.file_format != "csv")


def normalise_column_name(name: str) -> str:
    return re.sub(r"[\s_\-\u200b\ufeff]", "", name.casefold())


def open_table(source: object) -> Table:
    """Opens a path, a pandas, polars or Arrow table, a list of dicts or a dict of columns."""
    if isinstance(source, Table):
        return source
    path: Path | str = "the data frame"
    file_format = separator = None
    if isinstance(source, str | PathLike):
        source = path = Path(source)
        file_format = detect_format(path)
        if file_format in ("text", "xml", "smart"):
            file_format = "csv"
    with translate_read_errors(path, file_format):
        if file_format == "csv":
            dialect = detect_dialect(Path(path))
            rows, separator = scan_delimited(Path(path), dialect), dialect.separator
        elif file_format == "jsonl":
            rows = scan_json_lines(Path(path))
        else:
            rows = scan_typed_rows(source, file_format)
        schema = dict(rows.collect_schema())
    del schema[LINE_COLUMN]
    if len(schema) > MAX_COLUMN_COUNT:
        raise UserError(f"{path} has more than the limit of {MAX_COLUMN_COUNT:,} columns")
    # polars would interpret these names as column selectors.
    if reserved := [name for name in schema if name == "*" or re.fullmatch(r"\^.*\$", name)]:
        raise UserError(f"{path}: a column cannot be called {reserved[0]!r}. Rename it")
    return Table(path, file_format, rows, schema, separator)
