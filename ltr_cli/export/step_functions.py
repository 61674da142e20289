"""Approximates a linear model on normalised features by one step function per raw feature.

No search engine has ltr's normalisation (clipping, a logarithm, and missing values at the mean),
but a step function is a tree, which they all evaluate.

For a feature with coefficient w and density p, the mean squared error is least when steps have the
density (w^2 p)^(1/3) (Panter and Dite 1951). With C the sum of its integrals over all features,
N steps give the error C^3 / (12 N^2).
"""

from dataclasses import dataclass

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.rankers.profile import FeatureProfile, invert_normalisation

_TAIL_PROBABILITY = 1e-3
"""The probability assumed between a feature's extreme training value and its clipping bound."""


@dataclass(frozen=True)
class StepFunction:
    column: int
    thresholds: Floats
    """Increasing float32 values, (steps - 1,). Step i ends at, and includes, thresholds[i]."""
    values: Floats
    """The contribution to the score of each step, (steps,)."""
    missing_index: int
    """The step of a missing value, which contributes exactly 0."""

    def score(self, features: Floats) -> Floats:
        raw_values = features[:, self.column]
        indices = np.searchsorted(self.thresholds, raw_values)
        return self.values[np.where(np.isnan(raw_values), self.missing_index, indices)]


def build_step_functions(
    coefficients: Floats,
    normaliser: Normaliser,
    profile: FeatureProfile,
    target_error: float,
    max_steps: int,
) -> list[StepFunction]:
    """Uses enough steps for the root mean squared error `target_error`, up to about `max_steps`."""
    knots = normaliser.transform(np.vstack([normaliser.low, profile.quantiles, normaliser.high]))
    knots = np.maximum.accumulate(knots.astype(np.float64))
    probabilities = np.full(len(knots) - 1, 1 / (len(profile.quantiles) - 1))
    probabilities[[0, -1]] = _TAIL_PROBABILITY
    probabilities = probabilities[:, None] * (1 - profile.missing_fractions).clip(_TAIL_PROBABILITY)
    densities = np.cbrt(probabilities * np.square(coefficients * np.diff(knots, axis=0)))
    total = densities.sum()
    if not total:
        return []
    step_count = min(max_steps, np.sqrt(total**3 / 12) / max(target_error, 1e-30))
    cumulative_steps = np.vstack([np.zeros(len(coefficients)), densities.cumsum(axis=0)])
    cumulative_steps *= step_count / total
    # Decimals far below the error only make the file larger.
    decimals = 2 - int(np.floor(np.log10(np.sqrt(total**3 / 12) / step_count)))
    functions = []
    for column in np.flatnonzero(densities.any(axis=0)).tolist():
        levels = _select_levels(knots[:, column], cumulative_steps[:, column])
        thresholds = invert_normalisation(normaliser, (levels[:-1] + levels[1:]) / 2, column)
        values = np.round(coefficients[column] * levels, decimals)
        functions.append(StepFunction(column, thresholds, values, int(np.searchsorted(levels, 0))))
    return functions


def _select_levels(knots: Floats, cumulative_steps: Floats) -> Floats:
    """Returns the normalised values that the steps represent exactly, in increasing order.

    They include 0, which is a missing value, and each value that spans two quantiles.
    """
    targets = np.linspace(0, cumulative_steps[-1], max(2, round(cumulative_steps[-1])))
    levels = np.interp(targets, cumulative_steps, knots)
    frequent_values = np.unique(knots[1:][np.diff(knots) == 0])
    levels = np.delete(levels, np.abs(levels - frequent_values[:, None]).argmin(axis=1))
    return np.unique(np.concatenate([levels, frequent_values, [0]]))
