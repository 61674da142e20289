"""Differentiable approximations of NDCG."""

import numpy as np

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.kernels import compile_vectorised_kernel
from ltr_cli.core.threads import map_segments_parallel
from ltr_cli.evaluation.ordering import compute_rank_discounts
from ltr_cli.rankers.losses.batch import (
    Batch,
    Gradient,
    build_first_order_gradient,
    compute_shifted_exponentials,
)

MAX_SINKHORN_ROUNDS = 50
SINKHORN_TOLERANCE = 1e-6
MAX_PERMUTATION_SIZE = 2000


@compile_vectorised_kernel
def _accumulate_approx_ndcg_gradient(
    exponentials: Floats, gains: Floats, offsets: Ints, first: Floats
) -> None:
    for query in range(len(offsets) - 1):
        start, stop = offsets[query], offsets[query + 1]
        weights, gradient = exponentials[start:stop], first[start:stop]
        for i in range(len(weights)):
            if gains[start + i] == 0:
                continue
            weight, rank = weights[i], 0.5  # The sum below counts i itself as one half.
            for j in range(len(weights)):
                rank += weights[j] / (weight + weights[j])
            rank_gradient = gains[start + i] * np.log(2.0) / ((1 + rank) * np.log(1 + rank) ** 2)
            total = 0.0
            for j in range(len(weights)):
                probability = weights[j] / (weight + weights[j])
                gradient[j] += rank_gradient * probability * (1 - probability)
                total += rank_gradient * probability * (1 - probability)
            gradient[i] -= total


def compute_approx_ndcg_gradient(scores: Floats, batch: Batch) -> Gradient:
    """ApproxNDCG: -sum_i G_i / log2(1 + r_i) (Qin, Liu and Li 2010).

    The smoothed rank r_i is 1 + sum_{j != i} sigmoid((s_j - s_i) / `batch.temperature`).
    `scores` (s), `batch.gains` (G) and both results are (rows,).
    """
    offsets, first = batch.offsets, np.zeros(len(scores))
    exponentials = compute_shifted_exponentials(scores / batch.temperature, offsets)
    map_segments_parallel(
        lambda start, stop: _accumulate_approx_ndcg_gradient(
            exponentials, batch.gains, offsets[start : stop + 1], first
        ),
        offsets,
    )
    return build_first_order_gradient(first / batch.temperature, offsets)


@compile_vectorised_kernel
def _backpropagate_sinkhorn(
    matrix: Floats, gains: Floats, discounts: Floats
) -> tuple[Floats, Floats]:
    """Returns the derivative of -discounts' P gains by `matrix`, factorised as left' right.

    Sinkhorn's P is diag(rows) matrix diag(columns), so each round costs two vector products.
    """
    size = len(gains)
    rows, columns = (
        np.ones((MAX_SINKHORN_ROUNDS + 1, size)),
        np.ones((MAX_SINKHORN_ROUNDS + 1, size)),
    )
    round_count = 0
    while round_count < MAX_SINKHORN_ROUNDS:
        totals, error = np.dot(rows[round_count], matrix), 0.0
        for i in range(size):
            error = max(error, abs(totals[i] * columns[round_count, i] - 1))
        if round_count and error < SINKHORN_TOLERANCE:
            break
        round_count += 1
        for i in range(size):
            columns[round_count, i] = 1 / max(totals[i], 1e-30)
        totals = np.dot(matrix, columns[round_count])
        for i in range(size):
            rows[round_count, i] = 1 / totals[i]
    left, right = np.empty((2 * round_count + 1, size)), np.empty((2 * round_count + 1, size))
    for i in range(size):
        left[0, i], right[0, i] = (
            -discounts[i] * rows[round_count, i],
            gains[i] * columns[round_count, i],
        )
    row_gradients, direct_gradients = np.dot(matrix, right[0]), np.dot(left[0], matrix)
    for i in range(size):
        row_gradients[i] *= -discounts[i]
    for step in range(round_count, 0, -1):
        odd, even = 2 * step - 1, 2 * step
        for i in range(size):
            left[odd, i], right[odd, i] = -row_gradients[i] * rows[step, i] ** 2, columns[step, i]
        column_gradients = np.dot(left[odd], matrix)
        for i in range(size):
            column_gradient = column_gradients[i] + (
                direct_gradients[i] * gains[i] if step == round_count else 0.0
            )
            left[even, i], right[even, i] = (
                rows[step - 1, i],
                -column_gradient * columns[step, i] ** 2,
            )
        row_gradients = np.dot(matrix, right[even])
    return left, right


def _compute_neural_sort_gradient(scores: Floats, gains: Floats, cutoff: int) -> Floats:
    ranks = np.arange(1, len(scores) + 1)
    rank_coefficients, differences = len(scores) + 1.0 - 2 * ranks, scores[:, None] - scores
    logits = np.outer(rank_coefficients, scores) - np.abs(differences).sum(axis=1)
    matrix = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -60))
    matrix /= matrix.sum(axis=1, keepdims=True)
    left, right = _backpropagate_sinkhorn(
        matrix, gains, compute_rank_discounts(ranks) * (ranks <= cutoff)
    )
    logit_gradients = (left.T @ right) * matrix
    logit_gradients -= matrix * logit_gradients.sum(axis=1, keepdims=True)
    difference_gradients, signs = -logit_gradients.sum(axis=0), np.sign(differences)
    return np.asarray(
        rank_coefficients @ logit_gradients
        + difference_gradients * signs.sum(axis=1)
        - difference_gradients @ signs
    )


def compute_neural_ndcg_gradient(scores: Floats, batch: Batch) -> Gradient:
    """NeuralNDCG: -sum_{k <= cutoff} (P G)_k / log2(1 + k) (Pobrotyn and Bialobrzeski 2021).

    P is NeuralSort's relaxed permutation of s / `batch.temperature`, after Sinkhorn scaling. It is
    square, so only a query's `MAX_PERMUTATION_SIZE` highest-scored documents take part.
    `scores` (s), `batch.gains` (G) and both results are (rows,).
    """
    first, scaled_scores = np.zeros(len(scores)), scores / batch.temperature

    def fill_gradient(first_query: int, stop_query: int) -> None:
        for query in range(first_query, stop_query):
            start, stop = batch.offsets[query : query + 2]
            rows = start + np.argsort(-scores[start:stop])[:MAX_PERMUTATION_SIZE]
            if batch.gains[rows].any():
                first[rows] = _compute_neural_sort_gradient(
                    scaled_scores[rows], batch.gains[rows], batch.cutoff
                )

    map_segments_parallel(fill_gradient, batch.offsets)
    return build_first_order_gradient(first / batch.temperature, batch.offsets)
