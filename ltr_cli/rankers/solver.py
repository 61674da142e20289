"""Minimises an L2-regularised objective over linear scores, from gradients alone."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from ltr_cli.core.arrays import (
    Floats,
    Ints,
    divide_or_default,
    repeat_segments,
    select_segments,
    split_row_blocks,
    split_segment_blocks,
    sum_segments,
)
from ltr_cli.core.threads import limit_blas_threads, map_parallel
from ltr_cli.rankers.objective import Objective

TOLERANCE = 1e-8
_VALUES_PER_BLOCK = 1 << 20
_PRECONDITIONER_SAMPLE_SIZE = 20_000
_MAX_DENSE_PRECONDITIONER_SIZE = 2000
_HISTORY_SIZE = 30
_MAX_LINE_SEARCH_STEPS = 12


def _split_blocks(features: Floats) -> list[slice]:
    """Returns fixed row blocks, so that sums do not depend on the thread count."""
    return split_row_blocks(len(features), max(1, _VALUES_PER_BLOCK // features.shape[1]))


def compute_linear_scores(features: Floats, weights: Floats) -> Floats:
    """Returns `features @ weights[:-1] + weights[-1]`. Unlike in BLAS, equal rows score equally."""
    coefficients = weights[:-1].astype(np.float32)
    parts = map_parallel(
        lambda rows: np.einsum("ij,j->i", features[rows], coefficients), _split_blocks(features)
    )
    return np.asarray(np.concatenate(parts, dtype=np.float64) + weights[-1])


def _compute_weight_gradient(features: Floats, score_gradient: Floats) -> Floats:
    """Applies the chain rule: maps the gradient by score to the gradient by weight."""
    gradient_float32 = score_gradient.astype(np.float32)
    parts = map_parallel(
        lambda rows: gradient_float32[rows] @ features[rows], _split_blocks(features)
    )
    return np.append(np.sum(parts, axis=0, dtype=np.float64), score_gradient.sum())


def _build_preconditioner(
    features: Floats, objective: Objective, total_curvature: float, penalty: Floats
) -> Callable[[Floats], Floats]:
    """Returns the product with the inverse Hessian at zero, estimated from sampled queries."""
    active_queries = np.flatnonzero(sum_segments(objective.initial_curvature, objective.offsets))
    stride = max(
        1, int(np.diff(objective.offsets)[active_queries].sum()) // _PRECONDITIONER_SAMPLE_SIZE
    )
    rows, offsets = select_segments(objective.offsets, active_queries[::stride])
    curvature = objective.initial_curvature[rows][:, None]
    row_scales = np.sqrt(curvature * total_curvature / curvature.sum()).astype(np.float32)
    sample = np.ones((len(rows), len(penalty)), np.float32)

    def fill_block(block_rows: slice, block_offsets: Ints) -> None:
        block, block_curvature = sample[block_rows], curvature[block_rows]
        block[:, :-1] = features[rows[block_rows]]
        if objective.shift_invariant:
            means = divide_or_default(
                sum_segments(block * block_curvature.astype(np.float32), block_offsets),
                sum_segments(block_curvature, block_offsets),
            )
            block -= repeat_segments(means.astype(np.float32), block_offsets)
        block *= row_scales[block_rows]

    blocks = split_segment_blocks(offsets, 1 + _VALUES_PER_BLOCK // len(penalty))
    map_parallel(lambda block: fill_block(*block), blocks)
    diagonal = np.einsum("ij,ij->j", sample, sample)
    if len(penalty) > _MAX_DENSE_PRECONDITIONER_SIZE:
        return lambda vector: vector / (diagonal + penalty)
    # The diagonal jitter exceeds float32's rounding error, and keeps the matrix positive definite.
    inverse = np.linalg.inv(sample.T @ sample + np.diag(penalty + 1e-5 * diagonal))
    return lambda vector: inverse @ vector


def _compute_descent_direction(
    gradient: Floats,
    history: deque[tuple[Floats, Floats]],
    precondition: Callable[[Floats], Floats],
) -> Floats:
    """Applies the two-loop recursion of L-BFGS to `history`, (step, gradient change) pairs."""
    direction, alphas = -gradient, []
    for step, change in reversed(history):
        alphas.append(step @ direction / (step @ change))
        direction = direction - alphas[-1] * change
    direction = precondition(direction)
    if history:
        step, change = history[-1]
        direction *= step @ change / (change @ precondition(change))
    for (step, change), alpha in zip(history, reversed(alphas), strict=True):
        direction = direction + (alpha - change @ direction / (step @ change)) * step
    return direction


def iterate_lbfgs(features: Floats, objective: Objective, c: float) -> Iterator[Floats]:
    """Yields the weights after each L-BFGS step on |w|^2 / 2 + c * Q * loss / H.

    Q is the number of queries and H the loss's total curvature at zero scores. Objectives return
    no loss value, so the line search tests only the directional derivative.
    """
    data_weight = c * (len(objective.offsets) - 1)
    scale = data_weight / objective.initial_curvature.sum()
    penalty = np.append(np.ones(features.shape[1]), 1.0 if objective.shift_invariant else 1e-6)
    precondition = _build_preconditioner(features, objective, data_weight, penalty)
    weights, scores = np.zeros(len(penalty)), np.zeros(len(features))
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_HISTORY_SIZE)
    gradient = scale * _compute_weight_gradient(features, objective.compute_gradients(scores).first)
    initial_decrement = gradient @ precondition(gradient)
    while True:
        direction = _compute_descent_direction(gradient, history, precondition)
        decrement = -gradient @ direction
        if decrement <= (TOLERANCE * initial_decrement if objective.convex else 0):
            yield weights
            return
        score_direction = compute_linear_scores(features, direction)
        # `lower` and `upper` bracket the minimum, as (step_size, slope).
        step_size, lower, upper = 1.0, (0.0, -decrement), None
        for attempt in range(1, _MAX_LINE_SEARCH_STEPS + 1):
            score_gradient = (
                scale * objective.compute_gradients(scores + step_size * score_direction).first
            )
            slope = (
                score_gradient @ score_direction
                + (penalty * (weights + step_size * direction)) @ direction
            )
            if abs(slope) <= 0.7 * decrement or attempt == _MAX_LINE_SEARCH_STEPS:
                break
            lower, upper = ((step_size, slope), upper) if slope < 0 else (lower, (step_size, slope))
            if upper is None:
                step_size *= 3
            else:
                secant = np.clip(lower[1] / (lower[1] - upper[1]), 0.1, 0.9)
                step_size = lower[0] + secant * (upper[0] - lower[0])
        weights, scores = weights + step_size * direction, scores + step_size * score_direction
        if not objective.convex:
            objective.end_round()
            score_gradient = scale * objective.compute_gradients(scores).first
        previous_gradient, gradient = (
            gradient,
            _compute_weight_gradient(features, score_gradient) + penalty * weights,
        )
        # The history does not estimate the curvature of an objective that changes between steps.
        if objective.convex and (gradient - previous_gradient) @ direction > 0:
            history.append((step_size * direction, gradient - previous_gradient))
        yield weights


def solve_linear(features: Floats, objective: Objective, c: float, steps: int = 200) -> Floats:
    """Returns the optimal weights for a convex `objective`, after at most `steps` steps."""
    with limit_blas_threads():
        return deque(islice(iterate_lbfgs(features, objective, c), steps), maxlen=1)[0]
