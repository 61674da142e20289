"""The inputs and outputs of a loss, and functions that several losses share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ltr_cli.core.arrays import (
    Floats,
    Ints,
    compute_local_indices,
    divide_or_default,
    repeat_segments,
    sum_segments,
)
from ltr_cli.core.errors import UserError
from ltr_cli.evaluation.ordering import compute_rank_discounts, sort_by_score

MAX_EXPONENTIAL_GRADE = 60


class Gradient(NamedTuple):
    first: Floats
    """The derivative of the loss with respect to each score, (rows,)."""
    second: Floats
    """The diagonal of the Hessian, or a non-negative approximation of it, (rows,)."""


@dataclass(frozen=True)
class Batch:
    """Whole queries. Query q has rows offsets[q]:offsets[q + 1] of every (rows,) array."""

    targets: Floats
    offsets: Ints
    precision: Floats
    """The relative inverse variance of each target; 1 for relevance labels."""
    gains: Floats
    """Targets on NDCG's scale: gain / ideal DCG for labels, unchanged for corrected clicks."""
    corrected: bool
    """Whether targets are corrected click rates, in which a loss must be affine to be unbiased."""
    cutoff: int
    temperature: float
    rng: np.random.Generator


@dataclass(frozen=True)
class Loss:
    gradients: Callable[[Floats, Batch], Gradient]
    keys: tuple[str, ...] = ()
    """The learner keys that the loss reads."""
    convex: bool = False
    """Whether a linear model can be solved to its optimum, rather than stopped early."""
    pointwise: bool = False
    """Whether it weighs rows by `precision` itself, in place of the query's weight."""
    shift_invariant: bool = True
    """Whether adding a constant to one query's scores leaves the loss unchanged."""
    affine: bool = True
    """Whether the gradient is affine in corrected click rates, and so unbiased if they are."""


def compute_normalised_gains(labels: Floats, offsets: Ints, gain: str, cutoff: int) -> Floats:
    """Returns each row's gain divided by its query's ideal DCG@`cutoff`."""
    gains = labels
    if gain == "exponential":
        if labels.max(initial=0) > MAX_EXPONENTIAL_GRADE:
            raise UserError(
                f"the label {labels.max():g} is too large for exponential gain; "
                "set `gain: linear` on the learner"
            )
        gains = np.exp2(labels) - 1
    ranks = compute_local_indices(offsets) + 1
    sorted_gains = gains[sort_by_score(gains, offsets)]
    ideal = sum_segments(sorted_gains * compute_rank_discounts(ranks) * (ranks <= cutoff), offsets)
    return divide_or_default(gains, repeat_segments(ideal, offsets))


def compute_shifted_exponentials(scores: Floats, offsets: Ints) -> Floats:
    """Returns exp(score - the query's maximum score), clipped to be positive."""
    shifted = scores - repeat_segments(np.maximum.reduceat(scores, offsets[:-1]), offsets)
    return np.asarray(np.exp(np.maximum(shifted, -300.0)))


def softmax(scores: Floats, offsets: Ints) -> Floats:
    exponentials = compute_shifted_exponentials(scores, offsets)
    return np.asarray(exponentials / repeat_segments(sum_segments(exponentials, offsets), offsets))


def sigmoid(scores: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.clip(scores, -30, 30))))


def build_first_order_gradient(first: Floats, offsets: Ints) -> Gradient:
    """For a loss with no usable Hessian: substitutes each query's mean absolute gradient."""
    return Gradient(
        first, repeat_segments(sum_segments(np.abs(first), offsets) / np.diff(offsets), offsets)
    )
