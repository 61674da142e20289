"""Objectives: the gradients that a model is trained on, from a loss or from an estimator."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, repeat_segments, select_segments
from ltr_cli.core.plugins import resolve_component
from ltr_cli.rankers.losses import LOSSES, Batch, Gradient, Loss
from ltr_cli.rankers.losses.batch import compute_normalised_gains
from ltr_cli.rankers.options import TrainingOptions
from ltr_cli.rankers.plugins import bind_params, get_argument_count, is_torch_loss


class Objective(ABC):
    offsets: Ints
    convex = False
    """Whether the objective is convex and does not change between rounds."""
    shift_invariant = True
    """Whether adding a constant to one query's scores leaves the objective unchanged."""

    @abstractmethod
    def compute_gradients(self, scores: Floats, queries: Ints | None = None) -> Gradient:
        """`scores` holds the concatenated float64 scores of `queries`; by default of all."""

    def end_round(self) -> None:  # noqa: B027
        """Updates the objective's parameters, if any, after an epoch, tree or solver step."""

    def get_examination(self) -> Floats | None:
        """Returns the learned examination probability by rank, if the objective has one."""
        return None

    @cached_property
    def initial_curvature(self) -> Floats:
        """The Hessian at zero scores. Models scale by it, so settings suit any loss and labels."""
        return self.compute_gradients(np.zeros(self.offsets[-1])).second

    def select_batch_rows(self, queries: Ints | None) -> tuple[Ints | slice, Ints]:
        """Returns the rows of `queries`, and the offsets into those rows."""
        return (
            (slice(None), self.offsets)
            if queries is None
            else select_segments(self.offsets, queries)
        )


@dataclass(frozen=True)
class Targets:
    """One float64 value per document: a label, or a corrected click rate."""

    values: Floats
    offsets: Ints
    precision: Floats
    query_weights: Floats
    corrected: bool
    are_gains: bool = False
    """Whether labels are already gains, to which a learner's `gain` does not apply."""

    @classmethod
    def from_labels(cls, labels: Floats, offsets: Ints) -> Targets:
        return cls(
            labels.astype(np.float64),
            offsets,
            np.ones(len(labels)),
            np.ones(len(offsets) - 1),
            False,
        )


def resolve_loss(options: TrainingOptions) -> Loss:
    """Returns the built-in or plug-in loss `options.loss`, with `options.params` bound."""
    loss = resolve_component("loss", options.loss, LOSSES)
    if options.loss in LOSSES:
        return loss
    loss = loss if isinstance(loss, Loss) else Loss(loss, shift_invariant=False)
    argument_count = get_argument_count("loss", loss.gradients, options.params)
    function: Callable[..., Any] = bind_params(loss.gradients, options.params, argument_count)
    if is_torch_loss(loss.gradients, options.params):
        from ltr_cli.rankers.losses.autograd import AutogradLoss

        function = AutogradLoss(function, options.loss)
    return replace(loss, gradients=function)


class LossObjective(Objective):
    """A loss against fixed targets."""

    def __init__(self, targets: Targets, options: TrainingOptions, rng: np.random.Generator):
        self.loss = resolve_loss(options)
        self.targets, self.options, self.rng = targets, options, rng
        self.offsets = targets.offsets
        self.shift_invariant = self.loss.shift_invariant
        # Negative targets can leave a pairwise or listwise loss with no minimum.
        self.convex = self.loss.convex and (self.loss.pointwise or bool(targets.values.min() >= 0))
        self.gains = targets.values
        if "gain" in self.loss.keys and not targets.corrected:
            cutoff = options.cutoff if "cutoff" in self.loss.keys else len(self.gains)
            self.gains = compute_normalised_gains(
                targets.values,
                self.offsets,
                "linear" if targets.are_gains else options.gain,
                cutoff,
            )
        is_weighted = np.ptp(targets.query_weights) > 0 and not self.loss.pointwise
        self.weights = repeat_segments(targets.query_weights, self.offsets) if is_weighted else None

    def compute_gradients(self, scores: Floats, queries: Ints | None = None) -> Gradient:
        rows, offsets = self.select_batch_rows(queries)
        batch = Batch(
            self.targets.values[rows],
            offsets,
            self.targets.precision[rows],
            self.gains[rows],
            self.targets.corrected,
            self.options.cutoff,
            self.options.temperature,
            self.rng,
        )
        first, second = self.loss.gradients(scores, batch)
        if self.weights is None:
            return Gradient(first, second)
        return Gradient(first * self.weights[rows], second * self.weights[rows])
