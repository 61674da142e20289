"""Solves many small pairwise ranking problems at once.

Each problem has its own weights w and minimises

    |w|^2 / 2 + sum_p cost_p * loss(base_margin_p + w . (x[preferred_p] - x[other_p]))

The dual is solved, with w = sum_p z_p * (x[preferred_p] - x[other_p]) and 0 <= z_p <= cost_p.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, repeat_segments, select_segments
from ltr_cli.core.kernels import compile_vectorised_kernel
from ltr_cli.core.threads import map_segments_parallel
from ltr_cli.rankers.losses import LOSSES, Batch, Gradient

TOLERANCE = 1e-5
"""The duality gap at which a problem is solved, as a share of its summed costs."""
_MAX_SWEEPS = 2000
_MAX_NEWTON_STEPS = 100
_EPSILON = 1e-12
_TARGET_MARGIN, _REGULARISATION, _COST, _DUAL, _MARGIN = range(5)


@dataclass(frozen=True)
class PairwiseProblems:
    """Problem e owns pairs offsets[e]:offsets[e + 1]."""

    features: Floats
    """float32."""
    offsets: Ints
    preferred: Ints
    """With `other`, a row of `features`."""
    other: Ints
    costs: Floats
    base_margins: Floats
    """Each pair's margin at w = 0."""


class Solution(NamedTuple):
    weights: Floats
    duals: Floats


@compile_vectorised_kernel
def _run_coordinate_ascent(
    features: Floats,
    preferred: Ints,
    other: Ints,
    offsets: Ints,
    tolerance: float,
    state: Floats,
    order: Ints,
    weights: Floats,
) -> None:
    """Maximises sum z * (target - regularisation * z / 2) - |w|^2 / 2, one dual z at a time.

    It starts from the duals in `state`, and leaves each pair's w . x there as its margin.
    """
    feature_count = features.shape[1]
    for problem in range(len(offsets) - 1):
        start, stop, w = offsets[problem], offsets[problem + 1], weights[problem]
        max_gap, seed = 0.0, 1
        for p in range(start, stop):
            i, j, dual, norm = preferred[p], other[p], state[_DUAL, p], 0.0
            for k in range(feature_count):
                x = features[i, k] - features[j, k]
                w[k] += dual * x
                norm += x * x
            state[_MARGIN, p] = 1 / (
                norm + state[_REGULARISATION, p]
            )  # Its step size, until the end.
            order[p] = p
            max_gap += tolerance * state[_COST, p]
        for _ in range(_MAX_SWEEPS):
            gap = 0.0
            for index in range(start, stop):
                # A generator per problem keeps each solution independent of the others.
                seed = (seed * 1664525 + 1013904223) & 0xFFFFFFFF
                swap_index = index + ((seed * (stop - index)) >> 32)
                p = order[swap_index]
                order[swap_index] = order[index]
                order[index] = p
                i, j, margin = preferred[p], other[p], 0.0
                for k in range(feature_count):
                    margin += w[k] * (features[i, k] - features[j, k])
                dual, regularisation = state[_DUAL, p], state[_REGULARISATION, p]
                slope, headroom = (
                    state[_TARGET_MARGIN, p] - margin - regularisation * dual,
                    state[_COST, p] - dual,
                )
                optimal_step = min(max(slope / regularisation, -dual), headroom)
                gap += optimal_step * (slope - regularisation * optimal_step / 2)
                step = min(max(slope * state[_MARGIN, p], -dual), headroom)
                if step != 0:
                    state[_DUAL, p] = dual + step
                    for k in range(feature_count):
                        w[k] += step * (features[i, k] - features[j, k])
            if gap <= max_gap:
                break
        for p in range(start, stop):
            i, j, margin = preferred[p], other[p], 0.0
            for k in range(feature_count):
                margin += w[k] * (features[i, k] - features[j, k])
            state[_MARGIN, p] = margin


def _solve_dual(
    features: Floats, preferred: Ints, other: Ints, offsets: Ints, state: Floats, tolerance: float
) -> Floats:
    weights = np.zeros((len(offsets) - 1, features.shape[1]))
    order = np.empty(len(preferred), np.int64)

    def solve_range(start: int, stop: int) -> None:
        _run_coordinate_ascent(
            features,
            preferred,
            other,
            offsets[start : stop + 1],
            tolerance,
            state,
            order,
            weights[start:stop],
        )

    map_segments_parallel(solve_range, offsets)
    return weights


def solve_hinge(problems: PairwiseProblems, tolerance: float = TOLERANCE) -> Solution:
    """RankSVM with margin rescaling: w need only supply the margin 1 - base margin."""
    state = np.zeros((5, len(problems.preferred)))
    state[_TARGET_MARGIN], state[_REGULARISATION], state[_COST] = (
        1 - problems.base_margins,
        _EPSILON,
        problems.costs,
    )
    pairs = problems.preferred, problems.other, problems.offsets
    return Solution(_solve_dual(problems.features, *pairs, state, tolerance), state[_DUAL])


def compute_pair_gradients(margins: Floats) -> Gradient:
    """RankNet's derivatives by each margin. A pair is a list of two documents."""
    scores, targets = np.zeros((2, 2 * len(margins)))
    scores[::2], targets[::2] = margins, 1
    offsets = np.arange(0, len(scores) + 1, 2)
    batch = Batch(targets, offsets, targets, targets, False, 2, 1.0, np.random.default_rng(0))
    gradient, hessian = LOSSES["ranknet"].gradients(scores, batch)
    return Gradient(gradient[::2], hessian[::2])


def solve_ranknet(problems: PairwiseProblems, tolerance: float = TOLERANCE) -> Solution:
    """Newton's method. Each quadratic model goes to the dual solver; solved problems drop out."""
    weights = np.zeros((len(problems.offsets) - 1, problems.features.shape[1]))
    duals, pair_margins = np.zeros((2, len(problems.preferred)))
    unsolved = np.flatnonzero(np.diff(problems.offsets))
    for _ in range(_MAX_NEWTON_STEPS):
        if not len(unsolved):
            break
        pairs, offsets = select_segments(problems.offsets, unsolved)
        margin, dual, costs = pair_margins[pairs], duals[pairs], problems.costs[pairs]
        gradient, hessian = compute_pair_gradients(problems.base_margins[pairs] + margin)
        hessian = np.maximum(hessian, _EPSILON)
        regularisation = 1 / (hessian * np.maximum(costs, _EPSILON))
        state = np.array([margin - gradient / hessian, regularisation, costs, dual, margin])
        rows = problems.preferred[pairs], problems.other[pairs]
        proposed = _solve_dual(problems.features, *rows, offsets, state, tolerance)
        # The loss's third derivative is bounded by its second, so these step sizes always descend.
        max_change = np.maximum.reduceat(np.abs(state[_MARGIN] - margin), offsets[:-1])
        step_sizes = np.where(max_change < 1, 1, np.log1p(max_change) / np.maximum(max_change, 1))
        weights[unsolved] += step_sizes[:, None] * (proposed - weights[unsolved])
        pair_step_sizes = repeat_segments(step_sizes, offsets)
        duals[pairs] = dual + pair_step_sizes * (state[_DUAL] - dual)
        pair_margins[pairs] = margin + pair_step_sizes * (state[_MARGIN] - margin)
        unsolved = unsolved[max_change > 3 * tolerance**0.25]
    return Solution(weights, duals)
