"""Converts the records of one split of a log to its documents, click log and sessions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from ltr_cli.click_logs.encoding import compute_row_hashes
from ltr_cli.click_logs.records import RecordedRows
from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import ClickLog, ResultLists, aggregate_cells
from ltr_cli.core.arrays import (
    Floats,
    Ints,
    compute_offsets,
    compute_segment_ids,
    divide_or_default,
    select_segments,
    split_segment_blocks,
)
from ltr_cli.data.dataset import UNJUDGED, Documents, Split

BLOCK_SLOT_COUNT = 1 << 22


@dataclass(frozen=True)
class LogSplit:
    """Training, validation or test clicks, and the documents that they are on."""

    split: Split
    counts: ClickLog
    records: pl.DataFrame
    """The split's records, each with its `row` in `split` and its `cell` in `counts`."""
    recorded_rows: RecordedRows

    @property
    def has_sessions(self) -> bool:
        return self.recorded_rows.has_sessions or self.counts.query_sessions.max() == 1

    @cached_property
    def log(self) -> ClickLog:
        return replace(self.counts, sessions=self._iterate_blocks if self.has_sessions else None)

    @cached_property
    def time_range(self) -> tuple[float, float] | None:
        """The times of the first and the last session, if the log has any."""
        rows = self.recorded_rows
        times = rows.page_times[rows.pages[np.isin(rows.records, self.records["record"])]]
        return (float(times.min()), float(times.max())) if times.any() else None

    def _sum_cells(self, column: str) -> Floats | None:
        if column not in self.records.columns:
            return None
        records = self.records.sort(column)
        return np.bincount(records["cell"], records[column]).astype(np.float64)

    @cached_property
    def values(self) -> Floats | None:
        """The sum of `clicks.columns.value` in each cell, if the log has that column."""
        return self._sum_cells("values")

    @cached_property
    def squared_values(self) -> Floats | None:
        return self._sum_cells("squared_values")

    @cached_property
    def logged_bias(self) -> Bias | None:
        """From the log's own propensities. A cell has the mean over its impressions."""
        log, examined = self.counts, self._sum_cells("examined")
        if examined is None:
            return None
        curve = divide_or_default(
            log.sum_by_rank(examined), log.sum_by_rank(log.impressions), np.nan
        )
        return Bias("logged", curve, np.zeros(len(curve)), by_cell=examined / log.impressions)

    @cached_property
    def pooled(self) -> ClickLog:
        """The counts by query and document, even where each session is a list of its own."""
        if not self.recorded_rows.has_page_lists:
            return self.log
        lists = self.records.unique(["query", "page"]).group_by("query").agg(pl.sum("sessions"))
        records = self.records.drop("row", "sessions").join(lists, on="query")
        rows = replace(self.recorded_rows, has_page_lists=False)
        return build_log_split(*build_shown_documents(records, rows), rows).counts

    @cached_property
    def segment_values(self) -> dict[str, list[str]]:
        """The sorted values in this split of each column of `clicks.segments`."""
        segments = self.recorded_rows.segments
        if segments.is_empty():
            return {}
        present = segments[self.records["segment"].unique()]
        return {column.name: column.unique().sort().to_list() for column in present}

    def select_segment(self, column: str, value: str) -> LogSplit:
        """Returns the clicks where `column` is `value`, on the same documents."""
        codes = (self.recorded_rows.segments[column] == value).arg_true().cast(pl.Int32)
        records = self.records.filter(pl.col("segment").is_in(codes.implode()))
        keys = self.recorded_rows.list_keys
        lists = records.unique([*keys, "segment"]).group_by(keys).agg(pl.sum("segment_sessions"))
        sessions = pl.min_horizontal("sessions", "segment_sessions_right")
        records = records.join(lists, on=keys).with_columns(sessions=sessions)
        records = records.drop("segment_sessions_right")
        return build_log_split(self.split, records, self.recorded_rows)

    @cached_property
    def pages(self) -> ResultLists:
        """One list for each session, ordered by query, time, user and content."""
        return self.build_pages()[0]

    def build_pages(self) -> tuple[ResultLists, Ints]:
        """Returns `pages`, and the index of each session in the arrays of `recorded_rows`."""
        rows, log = self.recorded_rows, self.counts
        if not rows.has_sessions:  # Each query was issued once.
            cells = np.lexsort((log.ranks, log.queries)).astype(np.int32)
            sizes = np.unique_counts(log.queries).counts
            clicks = log.clicks[cells].astype(np.int8)
            return ResultLists(compute_offsets(sizes), cells, clicks), np.empty(0, np.int64)
        record_cells = np.full(rows.records.max() + 1, -1, np.int32)
        record_cells[self.records["record"]] = self.records["cell"]
        cells = record_cells[rows.records]
        is_selected = cells >= 0
        cells, row_pages = cells[is_selected], rows.pages[is_selected]
        clicks = rows.clicks[is_selected].astype(np.int8)
        starts = np.flatnonzero(np.append(True, row_pages[1:] != row_pages[:-1]))
        pages = row_pages[starts]
        contents = np.add.reduceat(compute_row_hashes(cells, clicks), starts)
        order = np.lexsort(
            (contents, rows.page_users[pages], rows.page_times[pages], log.queries[cells[starts]])
        )
        slots, offsets = select_segments(np.append(starts, len(cells)), order)
        return ResultLists(offsets, cells[slots], clicks[slots]), pages[order]

    def _iterate_blocks(self) -> Iterator[ResultLists]:
        for slots, offsets in split_segment_blocks(self.pages.offsets, BLOCK_SLOT_COUNT):
            yield ResultLists(offsets, self.pages.cells[slots], self.pages.clicks[slots])


def build_log_split(split: Split, records: pl.DataFrame, recorded_rows: RecordedRows) -> LogSplit:
    """`records` has each record's `row` in `split`."""
    rows, query_sessions = records["row"].to_numpy(), np.zeros(len(split.query_ids), np.int64)
    query_sessions[compute_segment_ids(split.offsets)[rows]] = records["sessions"].to_numpy()
    counts = (records[name].to_numpy() for name in ("rank", "impressions", "clicks", "randomised"))
    log, cells = aggregate_cells(split.offsets, query_sessions, rows, *counts)
    return LogSplit(split, log, records.with_columns(cell=cells), recorded_rows)


def build_shown_documents(
    records: pl.DataFrame, recorded_rows: RecordedRows, features: Floats | None = None
) -> tuple[Split, pl.DataFrame]:
    """Returns a split of the documents that were shown, and `records` with their `row` in it.

    Each record's `source` is its row in `features`. Rows are in order of id, never of position,
    which would reach the rankers through ties.
    """
    list_keys, dictionaries = recorded_rows.list_keys, recorded_rows.dictionaries
    keys = [*list_keys, "doc"]
    records = records.sort(keys).with_columns(row=pl.struct(keys).rle_id().cast(pl.Int64))
    documents = records.filter(pl.col("row").is_first_distinct())
    sizes = documents.select(pl.struct(list_keys).rle().struct.field("len")).to_series().to_numpy()
    offsets = compute_offsets(sizes)
    if features is None:
        matrix: Floats = np.empty((len(documents), 0), np.float32)
    else:
        matrix = features[documents["source"].to_numpy()]
    query_ids = dictionaries["query"].gather(documents["query"].gather(offsets[:-1]))
    split = Split(
        Documents(matrix, offsets),
        np.full(len(documents), UNJUDGED, np.float32),
        query_ids.to_numpy().astype(np.str_),
        np.arange(len(documents)),
        # Not of fixed width, where one long URL would set the size of every id.
        dictionaries["doc"].gather(documents["doc"]).to_numpy(),
    )
    return split, records


def select_candidates(
    candidates: Split, records: pl.DataFrame, queries: Ints
) -> tuple[Split, pl.DataFrame]:
    """Returns all `candidates` of `queries`, unlabelled, and `records` with their new `row`."""
    rows = select_segments(candidates.offsets, queries)[0]
    split = candidates if len(queries) == len(candidates.query_ids) else candidates.take(queries)
    new_rows = np.zeros(len(candidates.labels), np.int64)
    new_rows[rows] = np.arange(len(rows))
    unlabelled = replace(split, labels=np.full(len(rows), UNJUDGED, np.float32))
    return unlabelled, records.with_columns(row=new_rows[records["source"].to_numpy()])
