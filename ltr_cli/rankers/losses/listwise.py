"""Losses on the Plackett-Luce distribution that the scores define."""

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, repeat_segments, sum_segments
from ltr_cli.core.kernels import compile_kernel, compile_vectorised_kernel
from ltr_cli.core.threads import map_segments_parallel
from ltr_cli.evaluation.ordering import compute_rank_discounts, sort_with_random_ties
from ltr_cli.rankers.losses.batch import (
    Batch,
    Gradient,
    build_first_order_gradient,
    compute_shifted_exponentials,
    softmax,
)

PL_RANK_SAMPLE_COUNT = 100
_PL_RANK_SAMPLES_PER_PASS = 20
"""Bounds the memory of the random numbers."""


def compute_softmax_gradient(scores: Floats, targets: Floats, offsets: Ints) -> Gradient:
    """Differentiates -sum_i t_i log softmax(s)_i, for `targets` t that need not sum to 1."""
    probabilities = softmax(scores, offsets)
    total = repeat_segments(sum_segments(targets, offsets), offsets)
    return Gradient(
        total * probabilities - targets, np.abs(total) * probabilities * (1 - probabilities)
    )


def compute_softmax_loss_gradient(scores: Floats, batch: Batch) -> Gradient:
    """Softmax cross-entropy: -sum_i t_i log softmax(s)_i (Bruch et al. 2019).

    `scores` (s), `batch.targets` (t) and both results are (rows,).
    """
    return compute_softmax_gradient(scores, batch.targets, batch.offsets)


def compute_listnet_gradient(scores: Floats, batch: Batch) -> Gradient:
    """ListNet: -sum_i softmax(t)_i log softmax(s)_i (Cao et al. 2007).

    `scores` (s), `batch.targets` (t) and both results are (rows,).
    """
    return compute_softmax_gradient(scores, softmax(batch.targets, batch.offsets), batch.offsets)


@compile_kernel
def _accumulate_listmle_gradient(
    exponentials: Floats, order: Ints, offsets: Ints, first: Floats, second: Floats
) -> None:
    for query in range(len(offsets) - 1):
        rows = order[offsets[query] : offsets[query + 1]]
        suffix_sum = inverse_sum = inverse_square_sum = 0.0
        for row in rows[::-1]:
            suffix_sum += exponentials[row]
            first[row] = suffix_sum
        for row in rows:
            inverse_sum += 1 / first[row]
            inverse_square_sum += 1 / (first[row] * first[row])
            first[row] = exponentials[row] * inverse_sum - 1
            second[row] = max(
                0.0, exponentials[row] * (inverse_sum - exponentials[row] * inverse_square_sum)
            )


def compute_listmle_gradient(scores: Floats, batch: Batch) -> Gradient:
    """ListMLE: -sum_i (s_i - log sum_{j >= i} exp(s_j)) (Xia et al. 2008).

    i and j index the documents by descending target, with ties broken at random.
    `scores` (s), `batch.targets` and both results are (rows,).
    """
    order = sort_with_random_ties(batch.targets, batch.offsets, batch.rng)
    gradient = Gradient(np.empty(len(scores)), np.empty(len(scores)))
    _accumulate_listmle_gradient(
        compute_shifted_exponentials(scores, batch.offsets), order, batch.offsets, *gradient
    )
    return gradient


@compile_vectorised_kernel
def _accumulate_plrank_gradient(
    exponentials: Floats,
    gains: Floats,
    offsets: Ints,
    discounts: Floats,
    uniforms: Floats,
    first: Floats,
) -> None:
    ranking = np.empty(len(discounts), np.int64)
    denominators, rewards = np.empty(len(discounts)), np.empty(len(discounts) + 1)
    for query in range(len(offsets) - 1):
        start, stop = offsets[query], offsets[query + 1]
        weights, query_gains, gradient = (
            exponentials[start:stop],
            gains[start:stop],
            first[start:stop],
        )
        depth = min(len(weights), len(discounts))
        for sample in range(uniforms.shape[1]):
            remaining_weights = weights.copy()
            for rank in range(depth):
                total = 0.0
                for i in range(len(weights)):
                    total += remaining_weights[i]
                denominators[rank] = total
                residual = uniforms[query, sample, rank] * total
                for i in range(len(weights)):
                    if remaining_weights[i] > 0:
                        ranking[rank] = i
                        residual -= remaining_weights[i]
                        if residual < 0:
                            break
                remaining_weights[ranking[rank]] = 0
            rewards[depth] = 0
            for rank in range(depth - 1, -1, -1):
                rewards[rank] = rewards[rank + 1] + discounts[rank] * query_gains[ranking[rank]]
            direct_reward = risk = 0.0
            for rank in range(depth):
                i = ranking[rank]
                direct_reward += discounts[rank] / denominators[rank]
                risk += rewards[rank] / denominators[rank]
                gradient[i] -= rewards[rank + 1] + weights[i] * (
                    query_gains[i] * direct_reward - risk
                )
            for i in range(len(weights)):
                gradient[i] -= remaining_weights[i] * (query_gains[i] * direct_reward - risk)


def compute_plrank_gradient(scores: Floats, batch: Batch) -> Gradient:
    """PL-Rank-3: -E[sum_{k <= cutoff} G_{y(k)} / log2(1 + k)] (Oosterhuis 2022).

    The expectation is over `PL_RANK_SAMPLE_COUNT` rankings y drawn from Plackett-Luce(s).
    `scores` (s), `batch.gains` (G) and both results are (rows,).
    """
    offsets, first = batch.offsets, np.zeros(len(scores))
    discounts = compute_rank_discounts(np.arange(1, min(batch.cutoff, np.diff(offsets).max()) + 1))
    uniforms = np.empty((len(offsets) - 1, _PL_RANK_SAMPLES_PER_PASS, len(discounts)))
    exponentials = compute_shifted_exponentials(scores, offsets)

    def accumulate_gradient(start: int, stop: int) -> None:
        block_offsets = offsets[start : stop + 1]
        _accumulate_plrank_gradient(
            exponentials, batch.gains, block_offsets, discounts, uniforms[start:stop], first
        )

    for _ in range(PL_RANK_SAMPLE_COUNT // _PL_RANK_SAMPLES_PER_PASS):
        batch.rng.random(out=uniforms)
        map_segments_parallel(accumulate_gradient, offsets)
    return build_first_order_gradient(first / PL_RANK_SAMPLE_COUNT, offsets)
