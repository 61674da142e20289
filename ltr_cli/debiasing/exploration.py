"""Finds the exploration in a log, and the ranking that production would have shown without it.

A document's *home rank* is its most frequent rank on pages that are not flagged as shuffled. Other
ranks identify position bias only if they were assigned at random. A production ranker that moves a
document because its relevance changed makes the bias look steeper than it is, so unflagged moves
count as exploration only if their pattern is that of neighbour swaps or of uniform shuffles.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    divide_or_default,
    repeat_segments,
)

type MovePattern = Literal["fixed", "swaps", "shuffles", "uniform", "observational"]
"""How documents change rank on unflagged pages. Under `uniform` no ranking predominates."""

MIN_ADJACENT_FRACTION = 0.9
MAX_SWAPPED_FRACTION = 0.25
MIN_FREQUENT_IMPRESSIONS = 10
MAX_DISPERSION = 1.5
MIN_UNIFORMITY = 0.85


def concatenate_logs(logs: Sequence[ClickLog]) -> ClickLog:
    """Returns one log with the queries of all `logs`, in order."""
    row_starts = compute_offsets(np.array([log.offsets[-1] for log in logs]))
    return ClickLog(
        compute_offsets(np.concatenate([np.diff(log.offsets) for log in logs])),
        np.concatenate([log.query_sessions for log in logs]),
        np.concatenate([log.rows + start for log, start in zip(logs, row_starts, strict=False)]),
        np.concatenate([log.ranks for log in logs]),
        np.concatenate([log.impressions for log in logs]),
        np.concatenate([log.clicks for log in logs]),
        np.concatenate([log.randomised for log in logs]),
    )


def compute_home_ranks(log: ClickLog) -> Ints:
    """Returns shape (rows,): the highest of the most frequent ranks, or 0 for a row with none."""
    keys = np.zeros(log.offsets[-1], np.int64)
    base = log.depth + 1
    np.maximum.at(keys, log.rows, (log.impressions * base + base - log.ranks) * ~log.randomised)
    return np.asarray(-keys % base)


def compute_page_lengths(log: ClickLog) -> Ints:
    """Returns each query's lowest shown rank, shape (queries,)."""
    lengths = np.zeros(len(log.query_sessions), np.int64)
    np.maximum.at(lengths, log.queries, log.ranks)
    return lengths


def _are_moves_independent(
    log: ClickLog, home_ranks: Ints, is_moved: Bools, row_impressions: Floats
) -> bool:
    """Whether all documents with the same home rank and page length move alike.

    Compares the pairs of a document's impressions that share a rank other than its home rank with
    the number expected if each impression moved independently.
    """
    base = log.depth + 1
    lengths = repeat_segments(compute_page_lengths(log), log.offsets)
    strata = np.unique(lengths * base + home_ranks, return_inverse=True)[1]
    moved = log.impressions[is_moved].astype(np.float64)
    moves, move_ids = np.unique(
        strata[log.rows[is_moved]] * base + log.ranks[is_moved], return_inverse=True
    )
    probabilities = (
        np.bincount(move_ids, moved) / np.bincount(strata, row_impressions)[moves // base]
    )
    pair_counts = np.bincount(strata, row_impressions * (row_impressions - 1))[moves // base]
    expected = pair_counts @ probabilities**2
    return bool(moved @ (moved - 1) <= MAX_DISPERSION * expected + 3 * np.sqrt(expected))


def classify_moves(log: ClickLog) -> MovePattern:
    home_ranks = compute_home_ranks(log)
    impressions = log.impressions * ~log.randomised
    distances = np.abs(log.ranks - home_ranks[log.rows])
    moved = impressions * (distances > 0)
    if not moved.any():
        return "fixed"
    row_impressions = log.by_row(impressions)
    row_impressions[row_impressions < MIN_FREQUENT_IMPRESSIONS] = 0
    is_frequent_move = (moved > 0) & (row_impressions[log.rows] > 0)
    is_independent = _are_moves_independent(log, home_ranks, is_frequent_move, row_impressions)
    if moved[distances == 1].sum() >= MIN_ADJACENT_FRACTION * moved.sum():
        moved_row_impressions = row_impressions[np.unique(log.rows[is_frequent_move])].sum()
        is_rare = moved[is_frequent_move].sum() <= MAX_SWAPPED_FRACTION * moved_row_impressions
        return "swaps" if is_rare or is_independent else "observational"
    # A shuffle of the top k sends the first document to each of the ranks 2 to k equally often.
    shuffle_depth = np.searchsorted(np.cumsum(log.sum_by_rank(moved)), 0.99 * moved.sum()) + 1
    depths = np.minimum(compute_page_lengths(log), shuffle_depth)[log.queries]
    from_top = moved * (home_ranks[log.rows] == 1)
    uniformity = divide_or_default(from_top @ distances, from_top @ depths / 2)
    if not is_independent or uniformity < MIN_UNIFORMITY:
        return "observational"
    return "shuffles" if moved.sum() < impressions.sum() / 2 else "uniform"


def compute_production_ranks(log: ClickLog, pattern: MovePattern) -> Ints:
    """Returns each cell's rank before exploration, shape (cells,); 0 on shuffled pages.

    If fewer than two queries have unshuffled pages, production is the shuffle itself.
    """
    query_count = len(np.unique(log.queries))
    if len(np.unique(log.queries[~log.randomised])) < min(2, query_count):
        return log.ranks
    ranks = compute_home_ranks(log)[log.rows] if pattern in ("swaps", "shuffles") else log.ranks
    return np.asarray(ranks * ~log.randomised)
