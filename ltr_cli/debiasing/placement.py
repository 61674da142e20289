"""Assigns the slots that a log showed to documents, in the order of a ranker's scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import (
    Floats,
    Ints,
    compute_local_indices,
    compute_offsets,
    compute_segment_ids,
    divide_or_default,
)
from ltr_cli.evaluation.ordering import mark_tie_starts, sort_by_score

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Placement(NamedTuple):
    """A ranker's impressions by item and slot, factorised through its groups of tied scores."""

    item_fractions: csr_array
    """Each item's fraction of each group, shape (items, groups)."""
    group_impressions: csr_array
    """Shape (groups, slots)."""
    is_by_cell: bool
    """Whether the items are the log's cells, or its rows."""

    def sum_by_item(self, slot_values: Floats) -> Floats:
        """Returns the sum of `slot_values` over each item's impressions."""
        return np.asarray(self.item_fractions @ (self.group_impressions @ slot_values))


@dataclass(frozen=True)
class Slots:
    """Production's impressions, sorted by list and rank. A slot is one rank of one list."""

    log: ClickLog
    production_ranks: Ints
    """Each cell's rank before exploration; 0 for a cell that is not production's traffic."""

    @cached_property
    def cells(self) -> Ints:
        """The cells of production's traffic."""
        return np.flatnonzero(self.production_ranks)

    @cached_property
    def list_sessions(self) -> Floats:
        """Each list's sessions in that traffic."""
        log = self.log
        production, total = (
            np.bincount(log.queries, impressions, len(log.query_sessions))
            for impressions in (log.impressions * (self.production_ranks > 0), log.impressions)
        )
        return np.asarray(log.query_sessions * divide_or_default(production, total))

    @cached_property
    def _index(self) -> tuple[Ints, Ints, Ints]:
        """Each slot's list, the slot of each of `cells`, and each slot's first impression."""
        log, base = self.log, self.log.depth + 1
        keys, slots = np.unique((log.queries * base + log.ranks)[self.cells], return_inverse=True)
        sizes = np.bincount(slots, log.impressions[self.cells]).astype(np.int64)
        return keys // base, slots, compute_offsets(sizes)

    def average_by_slot(self, cell_values: Floats) -> Floats:
        _, slots, starts = self._index
        totals = np.bincount(slots, (self.log.impressions * cell_values)[self.cells])
        return np.asarray(totals / np.diff(starts))

    @cached_property
    def _index_boundaries(self) -> Floats:
        """The first impression of each list's i-th document, shape (rows + 1,)."""
        offsets, (lists, _, starts) = self.log.offsets, self._index
        slot_offsets = np.searchsorted(lists, np.arange(len(offsets)))
        has_gaps = np.diff(slot_offsets) > np.diff(offsets)
        has_gaps[lists[1:][(np.diff(starts, 2) > 0) & (np.diff(lists) == 0)]] = True
        row_lists, indices = compute_segment_ids(offsets), compute_local_indices(offsets)
        first, stop = slot_offsets[row_lists], slot_offsets[row_lists + 1]
        # On pages with gaps, the i-th document gets the i-th impression of every session.
        packed = np.minimum(starts[first] + indices * self.list_sessions[row_lists], starts[stop])
        aligned = starts[np.minimum(first + indices, stop)]
        return np.append(np.where(has_gaps[row_lists], packed, aligned), starts[-1])

    def _build_placement(
        self, items: Ints, group_offsets: Ints, boundaries: Floats | Ints, is_by_cell: bool
    ) -> Placement:
        """Gives the impressions from `boundaries`[g] on to the `items` of group g."""
        from scipy.sparse import csr_array

        starts, groups = self._index[2], compute_segment_ids(group_offsets)
        weights = self.log.impressions[items] if is_by_cell else np.ones(len(items))
        item_count = len(self.log.rows) if is_by_cell else self.log.offsets[-1]
        fractions = weights / np.bincount(groups, weights)[groups]
        cuts = np.union1d(boundaries, starts)
        pieces = tuple(
            np.searchsorted(ends, cuts[:-1], "right") - 1 for ends in (boundaries, starts)
        )
        group_count = len(group_offsets) - 1
        return Placement(
            csr_array((fractions, (items, groups)), (item_count, group_count)),
            csr_array((np.diff(cuts).astype(np.float64), pieces), (group_count, len(starts) - 1)),
            is_by_cell,
        )

    def place_rows(self, scores: Floats) -> Placement:
        """Ranks every candidate in every session. `scores` has shape (rows,)."""
        order = sort_by_score(scores, self.log.offsets)
        ties = np.flatnonzero(mark_tie_starts(scores[order], self.log.offsets))
        return self._build_placement(order, ties, self._index_boundaries[ties], is_by_cell=False)

    def place_cells(self, scores: Floats) -> Placement:
        """Reorders the impressions that production showed, by `scores` for each of `cells`.

        This serves a ranker whose score depends on production's rank. It is exact on a fixed
        ranking, and otherwise treats a query's sessions as one set of impressions.
        """
        log = self.log
        offsets = compute_offsets(np.unique(log.queries[self.cells], return_counts=True)[1])
        order = sort_by_score(scores, offsets)
        ties = np.flatnonzero(mark_tie_starts(scores[order], offsets))
        boundaries = compute_offsets(log.impressions[self.cells[order]])[ties]
        return self._build_placement(self.cells[order], ties, boundaries, is_by_cell=True)

    def sum_by_row(self, placement: Placement, slot_values: Floats) -> Floats:
        totals = placement.sum_by_item(slot_values)
        return self.log.by_row(totals) if placement.is_by_cell else totals

    @cached_property
    def production(self) -> Placement:
        return self.place_cells(-self.production_ranks[self.cells].astype(np.float64))
