"""The hinge loss's gradient in O(n log n) per list, for long lists (Joachims 2006)."""

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, compute_local_indices, repeat_segments, sum_segments
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.evaluation.ordering import mark_tie_starts, sort_by_score
from ltr_cli.rankers.losses.batch import Batch, Gradient


@compile_kernel
def _sweep_scores(
    scores: Floats, order: Ints, offsets: Ints, keys: Ints, limits: Ints, weights: Floats
) -> Floats:
    """Inserts the rows into a Fenwick tree over `keys`, by descending score."""
    sums, trees = np.zeros(len(scores)), np.zeros(len(scores))
    for query in range(len(offsets) - 1):
        rows, tree = order[offsets[query] : offsets[query + 1]], trees[offsets[query] :]
        inserted_count = 0
        for row in rows:
            while inserted_count < len(rows) and scores[row] - scores[rows[inserted_count]] < 1:
                node = keys[rows[inserted_count]]
                while node < len(rows):
                    tree[node] += weights[rows[inserted_count]]
                    node |= node + 1
                inserted_count += 1
            node = limits[row]
            while node > 0:
                sums[row] += tree[node - 1]
                node &= node - 1
    return sums


def _sum_within_margin(
    scores: Floats, offsets: Ints, keys: Ints, limits: Ints, weights: Floats
) -> Floats:
    """For each row i, sums weights_j over its query's j with s_i - s_j < 1 and key_j < limit_i."""
    return _sweep_scores(scores, sort_by_score(scores, offsets), offsets, keys, limits, weights)


def _count_higher_targets(targets: Floats, offsets: Ints) -> Ints:
    order = sort_by_score(targets, offsets)
    tie_offsets = np.flatnonzero(mark_tie_starts(targets[order], offsets))
    counts = np.empty(len(targets), np.int64)
    counts[order] = repeat_segments(compute_local_indices(offsets)[tie_offsets[:-1]], tie_offsets)
    return counts


def compute_sorted_hinge_gradient(scores: Floats, batch: Batch) -> Gradient:
    scores, targets = scores.astype(np.float64), batch.targets.astype(float)
    offsets, ones = batch.offsets, np.ones(len(scores))
    if batch.corrected:  # Every row is paired with every row; the pair with itself cancels.
        keys, magnitudes = np.zeros(len(scores), np.int64), np.abs(targets)
        wins = targets * _sum_within_margin(scores, offsets, keys, keys + 1, ones)
        losses = _sum_within_margin(-scores, offsets, keys, keys + 1, targets)
        totals = repeat_segments(sum_segments(magnitudes, offsets), offsets)
        pair_weights = totals + magnitudes * repeat_segments(np.diff(offsets) - 2, offsets)
        return Gradient(losses - wins, pair_weights / 4)
    higher, lower = (_count_higher_targets(sign * targets, offsets) for sign in (1, -1))
    wins = _sum_within_margin(scores, offsets, lower, lower, ones)
    losses = _sum_within_margin(-scores, offsets, higher, higher, ones)
    return Gradient(losses - wins, (higher + lower) / 4)
