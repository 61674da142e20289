"""A log in memory: dictionary-encoded impressions, and the pages to which they belong."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ltr_cli.click_logs.encoding import (
    BLOCK_ROW_COUNT,
    Hashes,
    combine_keys,
    compute_row_hashes,
    sum_groups,
)
from ltr_cli.click_logs.log_table import LogTable
from ltr_cli.click_logs.statistics import ImportStatistics
from ltr_cli.core.arrays import Bools, Floats, Ints, split_row_blocks
from ltr_cli.io.tables import LINE_COLUMN
from ltr_cli.io.times import MIN_EPOCH_SECONDS

type ColumnArrays = dict[str, NDArray[Any]]

PAGE_ID_ROLES = ("page_view", "session", "user")
"""With the query, the roles that identify a page, from the most specific."""


@dataclass
class Impressions:
    """The stages of the import change it in place, so that only one copy is in memory."""

    tables: list[LogTable]
    rows: ColumnArrays
    """`page` (an index into `pages`), `doc`, `position` and `click`; and where the log has them,
    `time`, `impressions`, `randomised`, `propensity`, `value`, `features`, `segment` and `line`."""
    pages: ColumnArrays
    """`file` and `line` of its first row, `split`, `query` and `has_id`; and where the log has
    them, `user`, hashes of `page_view` and `session`, `page` (its number) and `offset`."""
    dictionaries: dict[str, pl.Series]
    """The sorted ids that the codes of `query`, `doc` and `user` index."""
    statistics: ImportStatistics
    has_sessions: bool = False
    """Whether each page is one view. Otherwise it holds all rows of a query and a user."""
    features: Floats | None = None
    """The distinct feature vectors that `rows["features"]` indexes."""
    segments: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The distinct combinations of segment values that `rows["segment"]` indexes."""

    @property
    def row_count(self) -> int:
        return len(self.rows["page"])

    @property
    def page_count(self) -> int:
        return len(self.pages["file"])

    @property
    def has_exact_times(self) -> bool:
        """Whether times are timestamps to the second, and not days, minutes or counters."""
        times = self.rows.get("time")
        return times is not None and bool(times.min() > MIN_EPOCH_SECONDS and (times % 60).any())

    def select_rows(self, selection: Bools | Ints) -> None:
        for name in self.rows:
            self.rows[name] = self.rows[name][selection]

    def mark_rows(self, page_mask: Bools) -> Bools:
        return page_mask[self.rows["page"]]

    def sort_rows(self) -> None:
        """Sorts the rows by page, then by position."""
        page, position = self.rows["page"], self.rows["position"]
        is_descent = (page[1:] == page[:-1]) & (position[1:] < position[:-1])
        if is_descent.any() or (page[1:] < page[:-1]).any():
            keys = page.astype(np.int64)
            keys <<= 16
            keys += position
            self.select_rows(np.argsort(keys))

    def compute_page_offsets(self) -> Ints:
        """Returns the offsets of each page's rows, which must be sorted."""
        return np.searchsorted(self.rows["page"], np.arange(self.page_count + 1, dtype=np.int32))

    def reduce_pages(self, ufunc: np.ufunc, values: NDArray[Any], initial: float) -> NDArray[Any]:
        """Returns, for example, the minimum of `values` over each page's rows."""
        result = np.full(self.page_count, initial, values.dtype)
        for block in split_row_blocks(self.row_count, BLOCK_ROW_COUNT):
            ufunc.at(result, self.rows["page"][block], values[block])
        return result

    def compute_page_times(self) -> Floats:
        """Returns the time of each page's earliest row, or 0 if the log has no times."""
        if "time" not in self.rows:
            return np.zeros(self.page_count)
        return self.reduce_pages(np.minimum, self.rows["time"], np.inf)

    def compute_page_keys(self, *names: str) -> Hashes:
        """Returns a hash of each page's values in those of the columns `names` that exist."""
        return combine_keys(*(self.pages[name] for name in names if name in self.pages))

    def compute_page_fingerprints(self) -> Hashes:
        """Returns a hash of each page's rows, without their times."""
        names = sorted(self.rows.keys() - {"page", "line", "time"})
        hashes = compute_row_hashes(*(self.rows[name] for name in names))
        return sum_groups(self.rows["page"], hashes, self.page_count)

    def renumber_pages(self, row_pages: Ints, source_pages: Ints) -> None:
        """Assigns rows to `row_pages`, where new page i has the attributes of `source_pages[i]`."""
        self.rows["page"] = row_pages.astype(np.int32, copy=False)
        self.pages = {name: column[source_pages] for name, column in self.pages.items()}

    def describe_page(self, page: int) -> str:
        """Returns the file and the ids of `page`, for messages."""
        log_table = self.tables[self.pages["file"][page]]
        table, columns = log_table.table, log_table.columns
        names = [columns[role] for role in (*PAGE_ID_ROLES, "query") if role in columns]
        first_row = table.rows.filter(pl.col(LINE_COLUMN) == self.pages["line"][page])
        ids = table.collect(first_row.select(names).head(1)).row(0, named=True)
        return f"{table.path}, {', '.join(f'{name} {value!r}' for name, value in ids.items())}"
