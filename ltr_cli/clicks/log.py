"""The click log: counts per (document, rank), whether simulated or imported."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    compute_segment_ids,
    divide_or_default,
    select_rows,
    select_segments,
)
from ltr_cli.core.errors import UserError


@dataclass(frozen=True)
class ResultLists:
    """Result lists as shown, best rank first. List i has the slots offsets[i]:offsets[i + 1]."""

    offsets: Ints
    cells: Ints
    """Each slot's cell in the log."""
    clicks: Ints
    """Each slot's clicks, over all the sessions that saw the list."""


@dataclass(frozen=True)
class ClickLog:
    """One cell for each (row, rank, randomised) that was shown, sorted in that order."""

    offsets: Ints
    """Query q's candidates are the split's rows offsets[q]:offsets[q + 1], shown or not."""
    query_sessions: Ints
    """Each query's sessions, clickless ones included."""
    rows: Ints
    ranks: Ints
    """From 1."""
    impressions: Ints
    clicks: Ints
    randomised: Bools
    """Whether the cell counts sessions whose list was uniformly shuffled."""
    lists: ResultLists | None = None
    """The same clicks by displayed list."""
    sessions: Callable[[], Iterator[ResultLists]] | None = None
    """Yields the same clicks in blocks, one list per session."""

    @cached_property
    def depth(self) -> int:
        return int(self.ranks.max(initial=0))

    @cached_property
    def queries(self) -> Ints:
        """Each cell's query."""
        return compute_segment_ids(self.offsets)[self.rows]

    @cached_property
    def shown(self) -> Bools:
        """For each row, whether it was ever displayed."""
        return np.bincount(self.rows, minlength=self.offsets[-1]) > 0

    def by_row(self, cell_values: Floats | Ints) -> Floats:
        return np.bincount(self.rows, cell_values, minlength=self.offsets[-1]).astype(np.float64)

    def sum_by_rank(self, cell_values: Floats | Ints) -> Floats:
        return np.bincount(self.ranks - 1, cell_values, minlength=self.depth).astype(np.float64)

    def compute_click_rates(self) -> Floats:
        """Returns clicks per impression by rank; NaN at a rank with no impression."""
        return divide_or_default(
            self.sum_by_rank(self.clicks), self.sum_by_rank(self.impressions), np.nan
        )

    def mark_distinct_placements(self) -> Bools:
        """Marks the first cell of each (row, rank), whose shuffled sessions may have a second."""
        return np.append(True, (np.diff(self.rows) > 0) | (np.diff(self.ranks) > 0))

    def iterate_session_blocks(self) -> Iterator[ResultLists]:
        if self.sessions is None:
            raise UserError(
                "this estimator needs single sessions, but the log holds only counts; name the "
                "log's session column, or choose an estimator such as ips"
            )
        return self.sessions()

    def select_shown_rows(self) -> ClickLog:
        """Returns the same cells, with rows and queries renumbered to omit those never shown."""
        queries, offsets = select_rows(self.offsets, self.shown)
        rows = (np.cumsum(self.shown) - 1)[self.rows]
        return replace(
            self, offsets=offsets, query_sessions=self.query_sessions[queries], rows=rows
        )

    def take(self, queries: Ints) -> tuple[ClickLog, Ints]:
        """Returns the counts of `queries`, which may repeat, and their rows in the split."""
        rows, offsets = select_segments(self.offsets, queries)
        cells, row_cells = select_segments(self.cell_offsets, rows)
        counts = (self.ranks, self.impressions, self.clicks)
        ranks, impressions, clicks = (column[cells] for column in counts)
        sessions, randomised = self.query_sessions[queries], self.randomised[cells]
        log = ClickLog(
            offsets,
            sessions,
            compute_segment_ids(row_cells),
            ranks,
            impressions,
            clicks,
            randomised,
        )
        return log, rows

    @cached_property
    def cell_offsets(self) -> Ints:
        """Row r has the cells cell_offsets[r]:cell_offsets[r + 1]."""
        return compute_offsets(np.bincount(self.rows, minlength=self.offsets[-1]))


def aggregate_cells(
    offsets: Ints,
    query_sessions: Ints,
    rows: Ints,
    ranks: Ints,
    impressions: Ints,
    clicks: Ints,
    randomised: Bools,
) -> tuple[ClickLog, Ints]:
    """Returns the log that sums these records, in any order, and each record's cell."""
    keys = (rows.astype(np.int64) * (int(ranks.max(initial=0)) + 1) + ranks) * 2 + randomised
    _, first_records, cells = np.unique(keys, return_index=True, return_inverse=True)
    log = ClickLog(
        offsets,
        query_sessions,
        rows[first_records].astype(np.int64),
        ranks[first_records].astype(np.int64),
        np.bincount(cells, impressions).astype(np.int64),
        np.bincount(cells, clicks).astype(np.int64),
        randomised[first_records],
    )
    return log, cells
