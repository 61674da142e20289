"""A weighted sum of normalised features."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, Self

import numpy as np

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.npz import Arrays
from ltr_cli.core.progress import log_warning
from ltr_cli.rankers.options import TrainingOptions
from ltr_cli.rankers.solver import compute_linear_scores, iterate_lbfgs, solve_linear
from ltr_cli.rankers.stopping import EarlyStopping
from ltr_cli.rankers.task import FeatureView, TrainingResult, TrainingTask


def solve_with_signs(
    solve: Callable[[Floats], Floats], features: Floats, signs: Ints | None
) -> Floats:
    """Returns `solve(features)`, solved again without each column whose weight opposes `signs`.

    Normalisation never decreases, so a weight with the right sign makes the score monotone.
    """
    weights = solve(features)
    if signs is None:
        return weights
    is_dropped = np.zeros(len(signs), bool)
    while (is_opposed := weights[:-1] * signs < 0).any():
        is_dropped |= is_opposed
        weights = solve(np.where(is_dropped, np.float32(0), features))
        weights = np.where(np.append(is_dropped, False), 0.0, weights)
    return weights


@dataclass(frozen=True)
class Linear:
    kind: ClassVar[str] = "linear"
    weights: Floats
    """One coefficient per feature, followed by the intercept."""

    @staticmethod
    def build_design_matrix(inputs: FeatureView) -> Floats:
        return inputs.normalised

    def score(self, inputs: FeatureView) -> Floats:
        return compute_linear_scores(self.build_design_matrix(inputs), self.weights)

    def to_arrays(self) -> Arrays:
        return {"weights": self.weights}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["weights"])

    @classmethod
    def fit(cls, task: TrainingTask) -> TrainingResult:
        """Solves a convex objective to its optimum, and any other with early stopping."""
        options, objective = task.options, task.objective
        train, valid = cls.build_design_matrix(task.train), cls.build_design_matrix(task.valid)
        if objective.convex and options.patience != TrainingOptions().patience:
            log_warning(
                f"`patience` has no effect: a linear model with the convex loss "
                f"{options.loss} is solved to its optimum. Regularise it with `c`"
            )
        curve: list[float] = []

        def select_weights(features: Floats) -> Floats:
            iterates: Iterable[Floats] = (
                [solve_linear(features, objective, options.c, options.rounds)]
                if objective.convex
                else islice(iterate_lbfgs(features, objective, options.c), options.rounds)
            )
            stopping = EarlyStopping(options.patience)
            for weights in iterates:
                scores = compute_linear_scores(valid, weights)
                if stopping.record_score(task.validation_metric(scores)):
                    best_weights = weights
                if stopping.should_stop:
                    break
            curve[:] = stopping.curve
            return best_weights

        weights = solve_with_signs(select_weights, train, task.train.monotone_signs)
        scores = compute_linear_scores(valid, weights)
        return TrainingResult(cls(weights), scores, curve, objective.get_examination())
