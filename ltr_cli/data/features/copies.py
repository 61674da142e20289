"""Finds queries that are copies of one another, by content rather than by id."""

import numpy as np

from ltr_cli.core.arrays import Bools, Ints, repeat_segments, select_segments
from ltr_cli.data.features.hashing import (
    Hashes,
    count_distinct,
    hash_labels,
    mix_hashes,
    sum_hashes,
)
from ltr_cli.data.features.query_index import QueryIndex

MAX_CHANCE_PROBABILITY = 0.001
MAX_SAMPLE_ROWS = 20_000
FILTER_SIZE = 1 << 21
MIN_QUERY_SPECIFIC_FRACTION = 0.9
MIN_SHARED_ROW_FRACTION = 0.8
MIN_SHARED_ROW_COUNT = 3


def _compute_fingerprints(index: QueryIndex) -> Hashes:
    """Hashes each query's features and labels, whatever the order of its rows."""
    return sum_hashes(index.hashes + hash_labels(index.labels), index.offsets)


def _is_distinctive(index: QueryIndex, queries: Ints, comparison_count: int) -> Bools:
    """Returns whether chance cannot explain that each of `queries` has an exact copy."""
    rows, offsets = select_segments(index.offsets, queries)
    sizes, ordered, hashes = np.diff(offsets), np.sort(index.hashes), index.hashes[rows]
    other_counts = ordered.searchsorted(hashes, "right") - ordered.searchsorted(hashes) - 1
    # An upper bound on the probability of drawing these n rows, in any order: prod(n * frequency).
    probabilities = (other_counts + 0.01) / len(ordered) * repeat_segments(sizes, offsets)
    log_probabilities = np.add.reduceat(np.log(np.minimum(probabilities, 1)), offsets[:-1])
    is_improbable = log_probabilities < np.log(MAX_CHANCE_PROBABILITY / comparison_count)
    # Where features describe only the document, many queries may rank the same candidates.
    _, groups, counts = np.unique(
        sum_hashes(index.hashes, index.offsets), return_inverse=True, return_counts=True
    )
    has_distinct_candidates = (counts[groups[queries]] <= 3) & (3 * len(counts) > len(groups))
    min_size = 2 if index.columns.feature_count > 2 else 3
    return np.asarray(is_improbable & has_distinct_candidates & (sizes >= min_size))


def group_copies(index: QueryIndex) -> Ints:
    """Returns, for each query, the query with the smallest id among its exact copies."""
    order = np.argsort(index.query_ids)
    _, first_indices, groups = np.unique(
        _compute_fingerprints(index)[order], return_index=True, return_inverse=True
    )
    representatives = np.empty_like(order)
    representatives[order] = order[first_indices[groups]]
    copies = np.flatnonzero(representatives != np.arange(len(order)))
    if len(copies):
        coincidences = copies[~_is_distinctive(index, copies, len(order) ** 2 // 2)]
        representatives[coincidences] = coincidences
    return representatives


def find_copies(reference: QueryIndex, other: QueryIndex) -> Bools:
    """Returns whether each query of `other` is a complete or partial copy of one in `reference`."""
    is_copy = np.zeros(len(other.query_ids), bool)
    is_copy[_find_partial_copies(reference, other)] = True
    sums = [np.add.reduceat(index.hashes, index.offsets[:-1]) for index in (reference, other)]
    if not np.isin(sums[0], sums[1]).any():
        return is_copy
    fingerprints, other_fingerprints = map(_compute_fingerprints, (reference, other))
    matches = np.flatnonzero(np.isin(fingerprints, other_fingerprints))
    if len(matches):
        comparison_count = len(fingerprints) * len(other_fingerprints)
        matches = matches[_is_distinctive(reference, matches, comparison_count)]
    return is_copy | np.isin(other_fingerprints, fingerprints[matches])


def _find_rows(index: QueryIndex, hashes: Hashes) -> Ints:
    """Returns the rows that have one of `hashes`, without sorting all rows."""
    bloom_filter = np.zeros(FILTER_SIZE, bool)
    bloom_filter[hashes.view(np.int64) & (FILTER_SIZE - 1)] = True
    rows = np.flatnonzero(bloom_filter.take(index.hashes.view(np.int64) & (FILTER_SIZE - 1)))
    return np.asarray(rows[np.isin(index.hashes[rows], hashes)])


def _compute_extreme_hashes(index: QueryIndex) -> Hashes:
    starts = index.offsets[:-1]
    return np.concatenate([f.reduceat(index.hashes, starts) for f in (np.minimum, np.maximum)])


def _list_distinct_rows(index: QueryIndex, probes: Hashes) -> tuple[Hashes, Ints]:
    """Returns the distinct (hash, query) pairs of the queries that contain one of `probes`."""
    queries = np.unique(np.searchsorted(index.offsets, _find_rows(index, probes), "right") - 1)
    rows, offsets = select_segments(index.offsets, queries)
    hashes, row_queries = index.hashes[rows], repeat_segments(queries, offsets)
    _, first_rows = np.unique(hashes + mix_hashes(row_queries.astype(np.uint64)), return_index=True)
    return hashes[first_rows], row_queries[first_rows]


def _has_query_specific_rows(index: QueryIndex) -> bool:
    """Samples by hash, so that a feature vector is sampled in all of its queries or in none."""
    stride = 1 + len(index.rows) // MAX_SAMPLE_ROWS
    rows = np.flatnonzero(mix_hashes(index.hashes) <= np.uint64((2**64 - 1) // stride))
    queries = np.searchsorted(index.offsets, rows, "right").astype(np.uint64)
    pair_count = count_distinct(index.hashes[rows] + mix_hashes(queries))
    return count_distinct(index.hashes[rows]) >= MIN_QUERY_SPECIFIC_FRACTION * pair_count


def _find_partial_copies(reference: QueryIndex, other: QueryIndex) -> Ints:
    """Ignores labels, so it applies only where a feature vector rarely occurs in two queries."""
    # MinHash: a query that is contained in another shares its smallest and largest hash with it.
    indices = reference, other
    probes = np.concatenate(
        [
            index.hashes[_find_rows(index, _compute_extreme_hashes(counterpart))]
            for index, counterpart in (indices, indices[::-1])
        ]
    )
    if not len(probes) or not all(map(_has_query_specific_rows, indices)):
        return np.zeros(0, np.int64)
    (hashes, queries), (other_hashes, other_queries) = (
        _list_distinct_rows(index, probes) for index in indices
    )
    _, rows, other_rows = np.intersect1d(hashes, other_hashes, return_indices=True)
    pairs, shared_counts = np.unique(
        np.stack([queries[rows], other_queries[other_rows]]), axis=1, return_counts=True
    )
    sizes = np.minimum(np.bincount(queries)[pairs[0]], np.bincount(other_queries)[pairs[1]])
    is_match = shared_counts >= np.maximum(MIN_SHARED_ROW_COUNT, MIN_SHARED_ROW_FRACTION * sizes)
    return np.asarray(pairs[1, is_match])
