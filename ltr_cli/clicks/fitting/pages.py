"""A log as its distinct (result list, click pattern) pairs, each with a session count."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ltr_cli.clicks.log import ClickLog, ResultLists
from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    compute_segment_ids,
    repeat_segments,
    select_rows,
    select_segments,
)
from ltr_cli.core.rng import create_rng


@dataclass(frozen=True)
class PageCounts:
    """Page i has the slots offsets[i]:offsets[i + 1]. A cell is a distinct (document, rank)."""

    document_count: int
    cell_documents: Ints
    """Ascending. A document is a (query, document) pair."""
    cell_ranks: Ints
    offsets: Ints
    cells: Ints
    """Each slot's cell."""
    clicks: Bools
    """Whether each slot was clicked."""
    session_counts: Ints
    """The number of sessions with each page."""
    has_sessions: bool = True
    """False for a log of counts, in which each impression is a page with one slot."""

    @property
    def depth(self) -> int:
        return int(self.cell_ranks.max())

    @cached_property
    def slot_weights(self) -> Floats:
        return repeat_segments(self.session_counts.astype(np.float64), self.offsets)

    @cached_property
    def cell_counts(self) -> tuple[Floats, Floats]:
        """Each cell's clicks and impressions."""
        return self.count_clicks(self.cells, len(self.cell_ranks))

    @cached_property
    def previous_click_ranks(self) -> Ints:
        """For each slot, the rank of the nearest click above it, or 0."""
        baseline = compute_segment_ids(self.offsets) * (self.depth + 1)
        running_max = np.maximum.accumulate(baseline + self.clicks * self.cell_ranks[self.cells])
        return np.asarray((np.append(0, running_max[:-1]) - baseline).clip(0))

    def count_clicks(self, slot_groups: Ints, group_count: int) -> tuple[Floats, Floats]:
        """Returns the clicks and the impressions of each group of slots."""
        return (
            sum_by_group(slot_groups, self.slot_weights * self.clicks, group_count),
            sum_by_group(slot_groups, self.slot_weights, group_count),
        )

    def select_slots(self, mask: Bools) -> PageCounts:
        """Returns the pages reduced to the slots in `mask`; equal pages are merged."""
        pages, offsets = select_rows(self.offsets, mask)
        lists = ResultLists(offsets, self.cells[mask], self.clicks[mask].view(np.int8))
        return self.with_pages(
            *_merge_pages(lists, self.session_counts[pages], len(self.cell_ranks))
        )

    def with_pages(self, lists: ResultLists, session_counts: Ints) -> PageCounts:
        return replace(
            self,
            offsets=lists.offsets,
            cells=lists.cells,
            clicks=lists.clicks > 0,
            session_counts=session_counts,
        )

    def with_session_counts(self, session_counts: Ints) -> PageCounts:
        """Returns the same pages with other counts, without those whose count is 0."""
        pages = np.flatnonzero(session_counts)
        slots, offsets = select_segments(self.offsets, pages)
        lists = ResultLists(offsets, self.cells[slots], self.clicks[slots].view(np.int8))
        return self.with_pages(lists, session_counts[pages])


def sum_by_group(groups: Ints, values: Floats, group_count: int) -> Floats:
    return np.bincount(groups, values, group_count).astype(np.float64, copy=False)


def _merge_pages(
    lists: ResultLists, session_counts: Ints, cell_count: int
) -> tuple[ResultLists, Ints]:
    """Merges equal pages, identified by a 64-bit hash. The result ignores the input order."""
    slot_hashes = create_rng(0, "page hashes").integers(2**64, size=2 * cell_count, dtype=np.uint64)
    hashes = np.add.reduceat(slot_hashes[2 * lists.cells + (lists.clicks > 0)], lists.offsets[:-1])
    distinct_hashes, groups = np.unique(hashes, return_inverse=True)
    pages = np.empty(len(distinct_hashes), np.int64)
    pages[groups] = np.arange(len(groups))
    # Grouping pages by their first cell keeps later passes within the CPU cache.
    order = np.argsort(lists.cells[lists.offsets[pages]], kind="stable")
    slots, offsets = select_segments(lists.offsets, pages[order])
    merged_counts = np.bincount(groups, session_counts)[order].astype(np.int64)
    return ResultLists(offsets, lists.cells[slots], lists.clicks[slots]), merged_counts


def count_pages(log: ClickLog, row_documents: Ints) -> PageCounts:
    """Aggregates `log`. `row_documents` maps each row to a document index; rows may share one."""
    keys, log_cells = np.unique(
        row_documents[log.rows] * log.depth + log.ranks - 1, return_inverse=True
    )
    cell_documents, rank_indices = np.divmod(keys, log.depth)
    if log.sessions is None:
        counts = np.append(log.clicks, log.impressions - log.clicks)
        clicks = np.repeat(np.array([1, 0], np.int8), len(log_cells))
        is_present = counts > 0
        offsets = np.arange(is_present.sum() + 1)
        lists = ResultLists(offsets, np.tile(log_cells, 2)[is_present], clicks[is_present])
        counts = counts[is_present]
    else:
        blocks = [
            _merge_pages(
                replace(block, cells=log_cells[block.cells]),
                np.ones(len(block.offsets) - 1, np.int64),
                len(keys),
            )
            for block in log.iterate_session_blocks()
        ]
        lists = ResultLists(
            compute_offsets(np.concatenate([np.diff(block.offsets) for block, _ in blocks])),
            np.concatenate([block.cells for block, _ in blocks]),
            np.concatenate([block.clicks for block, _ in blocks]),
        )
        counts = np.concatenate([block_counts for _, block_counts in blocks])
    lists, counts = _merge_pages(lists, counts, len(keys))
    return PageCounts(
        int(row_documents.max()) + 1,
        cell_documents,
        rank_indices + 1,
        lists.offsets,
        lists.cells,
        lists.clicks > 0,
        counts,
        log.sessions is not None,
    )
