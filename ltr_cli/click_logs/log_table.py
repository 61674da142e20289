"""One flat table of a log: the column of each role, and the values that each role accepts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import polars as pl

from ltr_cli.click_logs.shapes import CLICKED_DOCS, CLICKED_POSITIONS, LIST_INDEX
from ltr_cli.core.errors import UserError
from ltr_cli.io.ids import normalise_ids
from ltr_cli.io.tables import LINE_COLUMN, Table, normalise_column_name

TRAIN, VALID, TEST = range(3)
SPLIT_NAMES = ("train", "valid", "test")
MAX_COUNT = 1e15
MAX_ID_BYTES = 1000
BATCH_VALUE_COUNT = 1 << 22
OUTCOME_ROLES = ("click", "position", "impressions", "propensity", "value", "page", "offset")
"""The roles whose values a ranker cannot know before it ranks."""

_INVALID_ID = f"is not an id of 1 to {MAX_ID_BYTES:,} bytes. Give every row one"
_PROBLEMS = {
    "position": "is not a position. Write integers from 0 or 1, and remove rows never shown",
    "click": "is not 0 or 1. If rows hold counts, name the column in clicks.columns.impressions",
    "impressions": "is not a count. Write a non-negative integer",
    "page": "is not a page number. Write integers from 0 or 1",
    "offset": "is not an offset. Write the number of results on earlier pages",
    "propensity": "is not a probability above 0 and at most 1",
    "randomised": "is not 0 or 1",
    "value": "is not a finite number of at least 0",
    "time": "is not a time like 2024-01-31 09:30:00. Give its pattern in clicks.time_format, "
    "such as '%d/%m/%Y %H:%M'",
}


@dataclass(frozen=True)
class LogTable:
    table: Table
    columns: dict[str, str]
    """The column of each role that has one."""
    split: int = TRAIN
    """The split for which the file was listed."""
    time_parser: pl.Expr | None = None
    logged_features: tuple[str, ...] = ()
    """The columns that came from a search engine's feature log."""

    @property
    def has_page_rows(self) -> bool:
        """Whether each row of the file was a whole page."""
        return LIST_INDEX in self.table.schema

    def parse_role(self, role: str) -> pl.Expr:
        """Returns text for an id role and numbers otherwise; null where a cell is invalid."""
        name = self.columns[role]
        if role == "time":
            assert self.time_parser is not None
            return self.time_parser.alias(role)
        if role not in _PROBLEMS:
            ids = self.table.parse_id(name)
            return pl.when(ids.str.len_bytes() <= MAX_ID_BYTES).then(ids).alias(role)
        if name in (CLICKED_DOCS, CLICKED_POSITIONS):
            clicked = pl.col(name).list.eval(normalise_ids(pl.element()))
            key = self.table.parse_id(self.columns["doc" if name == CLICKED_DOCS else "position"])
            return clicked.list.contains(key).fill_null(False).cast(pl.Int8).alias(role)
        is_integer = self.table.schema[name].is_integer()
        values = pl.col(name) if is_integer else self.table.parse_number(name)
        if role in ("click", "randomised") and not is_integer:
            values = self.table.parse_flag(name)
        if role in ("value", "page", "offset"):  # These are often empty where they do not apply.
            default = -1 if role == "page" else 0
            values = self.table.parse_number(name).fill_nan(default)
        is_count = values >= (-1 if role == "page" else 0)
        is_count &= values <= MAX_COUNT
        if role != "value" and not is_integer:
            is_count &= values == values.floor()
        is_valid = is_count
        if role == "propensity":
            is_valid = (values > 0) & (values <= 1)
        elif role == "click" and "impressions" in self.columns:
            is_valid &= values <= self.parse_role("impressions")
        elif role in ("click", "randomised"):
            is_valid = (values == 0) | (values == 1)
        return pl.when(is_valid).then(values).alias(role)

    def iterate_batches(self, extra_columns: Iterable[str] = ()) -> Iterator[pl.DataFrame]:
        """Yields the unparsed role columns and `extra_columns`, with `LINE_COLUMN`."""
        names = dict.fromkeys([LINE_COLUMN, *self.columns.values(), *extra_columns])
        batch_size = 1 + BATCH_VALUE_COUNT // len(names)
        return filter(len, self.table.iterate_batches(list(names), batch_size))

    def parse_valid(self, batch: pl.DataFrame, role: str) -> pl.Series:
        """Returns the values of `role` in `batch`. Raises `UserError` for an invalid cell."""
        values = batch.select(self.parse_role(role)).to_series()
        if values.has_nulls():
            problem = _PROBLEMS.get(role, _INVALID_ID)
            if role == "click" and "impressions" in self.columns:
                problem = f"is not a count from 0 to the row's {self.columns['impressions']!r}"
            raise self.build_cell_error(batch.filter(values.is_null()), self.columns[role], problem)
        return values

    def build_cell_error(self, invalid_rows: pl.DataFrame, name: str, problem: str) -> UserError:
        """Quotes the first of `invalid_rows`; one line of the file may have become several."""
        row = invalid_rows.head(1)
        table = replace(self.table, rows=row.lazy())
        return table.build_cell_error(name, row[LINE_COLUMN].item(), problem)

    def validate_feature_names(self, feature_names: Iterable[str], key: str) -> None:
        roles = {
            normalise_column_name(self.columns[role]): role
            for role in OUTCOME_ROLES
            if role in self.columns
        }
        for name in feature_names:
            if role := roles.get(normalise_column_name(name)):
                raise UserError(
                    f"{name!r} is the log's {role} column, which no ranker knows before it ranks, "
                    f"so it cannot be a feature. Remove it from {key}"
                )
