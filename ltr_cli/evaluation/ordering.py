"""Sorts the documents of every query by score, and finds the ties."""

from collections.abc import Callable
from functools import cache

import numpy as np

from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_local_indices,
    compute_offsets,
    repeat_segments,
)
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.core.threads import map_segments_parallel

# Counting the higher scores is quadratic, but has no branches and vectorises.
_MAX_CHUNK_SIZE = 192


@compile_kernel
def _sort_by_counting(scores: Floats, chunk_offsets: Ints, order: Ints, tie_counts: Ints) -> None:
    for chunk in range(len(chunk_offsets) - 1):
        start = chunk_offsets[chunk]
        chunk_scores = scores[start : chunk_offsets[chunk + 1]]
        for row in range(len(chunk_scores)):
            score = chunk_scores[row]
            index = start
            for other in range(len(chunk_scores)):
                index += chunk_scores[other] > score
            order[index + tie_counts[index]] = start + row
            tie_counts[index] += 1


@compile_kernel
def _merge_chunks(scores: Floats, offsets: Ints, order: Ints, buffer: Ints) -> None:
    for query in range(len(offsets) - 1):
        stop = offsets[query + 1]
        width = _MAX_CHUNK_SIZE
        while offsets[query] + width < stop:
            start = offsets[query]
            while start + width < stop:
                middle = start + width
                end = middle + width if middle + width < stop else stop
                for row in range(start, middle):
                    buffer[row] = order[row]
                left, right = start, middle
                while left < middle:
                    takes_right = right < end and scores[order[right]] > scores[buffer[left]]
                    order[left + right - middle] = order[right] if takes_right else buffer[left]
                    right += takes_right
                    left += 1 - takes_right
                start = end
            width *= 2


def sort_by_score(scores: Floats, offsets: Ints) -> Ints:
    """Returns row indices by query, then by descending score. Stable; NaN counts as -inf."""
    scores = np.fmax(scores, -np.inf, dtype=np.float64)
    offsets = np.array(offsets, np.int64)
    order = np.empty(len(scores), np.int64)
    scratch = np.zeros(len(scores), np.int64)

    def sort_queries(first: int, stop: int) -> None:
        query_offsets = offsets[first : stop + 1]
        extra_chunk_counts = np.maximum(np.diff(query_offsets) - 1, 0) // _MAX_CHUNK_SIZE
        if not extra_chunk_counts.any():
            _sort_by_counting(scores, query_offsets, order, scratch)
            return
        first_chunks = compute_offsets(extra_chunk_counts + 1)
        chunk_offsets = np.append(
            repeat_segments(query_offsets[:-1], first_chunks)
            + compute_local_indices(first_chunks) * _MAX_CHUNK_SIZE,
            query_offsets[-1],
        )
        _sort_by_counting(scores, chunk_offsets, order, scratch)
        _merge_chunks(scores, query_offsets, order, scratch)

    map_segments_parallel(sort_queries, offsets)
    return order


def sort_with_random_ties(scores: Floats, offsets: Ints, rng: np.random.Generator) -> Ints:
    """Like `sort_by_score`, but breaks ties at random, because files are often sorted by label."""
    shuffled = sort_by_score(rng.random(len(scores)), offsets)
    return shuffled[sort_by_score(scores[shuffled], offsets)]


def mark_tie_starts(ranked_scores: Floats | Ints, offsets: Ints) -> Bools:
    """Marks the rows whose query or score differs from the row before, and the end of the rows."""
    starts = np.ones(len(ranked_scores) + 1, bool)
    np.not_equal(ranked_scores[1:], ranked_scores[:-1], out=starts[1:-1])
    starts[offsets] = True
    return starts


def compute_rank_discounts(ranks: Ints) -> Floats:
    """Returns 1 / log2(1 + rank), for ranks from 1."""
    return np.asarray(1 / np.log2(1.0 + ranks))


RANK_WEIGHTS: dict[str, Callable[[Ints], Floats]] = {
    "log2": compute_rank_discounts,
    "letor": lambda ranks: 1 / np.log2(np.maximum(ranks, 2)),
    "reciprocal": lambda ranks: 1 / ranks,
}


@cache
def _compute_cumulative_weights(weight: str, bit_count: int) -> Floats:
    return np.append(0, np.cumsum(RANK_WEIGHTS[weight](np.arange(1, 2**bit_count))))


def sum_rank_weights(weight: str, rank_start: Ints, rank_stop: Ints) -> Floats:
    """Sums `RANK_WEIGHTS[weight]` over the ranks from `rank_start` + 1 to `rank_stop`."""
    cumulative = _compute_cumulative_weights(weight, int(rank_stop.max(initial=0)).bit_length())
    return cumulative[rank_stop] - cumulative[rank_start]


def compute_discounts(scores: Floats, offsets: Ints, cutoff: int | None = None) -> Floats:
    """Returns each row's 1 / log2(1 + rank), or 0 beyond `cutoff`, averaged over tie orders."""
    order = sort_by_score(scores, offsets)
    tie_offsets = np.flatnonzero(mark_tie_starts(scores[order], offsets))
    rank_start = tie_offsets[:-1] - repeat_segments(
        offsets[:-1], np.searchsorted(tie_offsets, offsets)
    )
    sizes = np.diff(tie_offsets)
    depth = len(scores) if cutoff is None else cutoff
    discount_sums = sum_rank_weights(
        "log2", np.minimum(rank_start, depth), np.minimum(rank_start + sizes, depth)
    )
    discounts = np.empty(len(scores))
    discounts[order] = repeat_segments(discount_sums / sizes, tie_offsets)
    return discounts
