"""The regression behind the direct and doubly robust estimators."""

from collections.abc import Callable

import numpy as np

from ltr_cli.core.arrays import Floats, divide_or_default
from ltr_cli.debiasing.evidence import ClickData, Evidence
from ltr_cli.rankers.losses import Gradient
from ltr_cli.rankers.losses.batch import sigmoid
from ltr_cli.rankers.models.linear import Linear
from ltr_cli.rankers.objective import Objective
from ltr_cli.rankers.solver import solve_linear

_DATA_WEIGHT = 0.1


class _CrossEntropy(Objective):
    convex, shift_invariant = True, False

    def __init__(self, evidence: Evidence) -> None:
        is_shown = evidence.log.shown
        self.offsets = evidence.clicks.shown.offsets
        self.precision = evidence.precision[is_shown]
        row_clicks = evidence.log.by_row(evidence.adjusted_clicks)
        rates = divide_or_default(row_clicks, evidence.exposure)[is_shown]
        # Estimated propensities are relative to rank 1, so rates can exceed 1 throughout.
        self.max_rate = max(1.0, 2 * float(np.average(rates, weights=self.precision)))
        self.targets = rates / self.max_rate

    def compute_gradients(self, scores: Floats, queries: object = None) -> Gradient:
        probabilities = sigmoid(scores)
        return Gradient(
            self.precision * (probabilities - self.targets),
            self.precision * probabilities * (1 - probabilities),
        )


def fit_relevance_model(evidence: Evidence) -> Callable[[ClickData], Floats]:
    """Fits a logistic regression to the corrected click rates.

    Returns a function that predicts every candidate of a split, with shape (rows,).
    """
    if not evidence.log.clicks.any():
        return lambda split: np.zeros(split.log.offsets[-1])
    objective = _CrossEntropy(evidence)
    model = Linear(solve_linear(evidence.clicks.shown.normalised, objective, _DATA_WEIGHT))

    def predict_split(split: ClickData) -> Floats:
        logits = np.concatenate([model.score(block) for block in split.candidates.iterate_blocks()])
        return objective.max_rate * sigmoid(logits)

    return predict_split


def predict_relevance(evidence: Evidence) -> Floats:
    return fit_relevance_model(evidence)(evidence.clicks)
