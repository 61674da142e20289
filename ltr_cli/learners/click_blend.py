"""The default learner on clicks: the logged ranking, corrected as far as the clicks justify.

Clicks carry no information on unshown documents, and little on rarely shown ones. So the ranker
starts from a linear model of the logged order. A ridge regression and small trees each fit its
residuals, and their corrections are averaged.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.learners.fitting import EnsembleResult
from ltr_cli.learners.members import (
    build_tree_options,
    combine_members,
    compute_weighted_dot,
    fit_regression,
)
from ltr_cli.rankers.models.linear import Linear, solve_with_signs
from ltr_cli.rankers.objective import LossObjective, Targets
from ltr_cli.rankers.options import TrainingOptions
from ltr_cli.rankers.solver import compute_linear_scores, solve_linear
from ltr_cli.rankers.task import FeatureView
from ltr_cli.rankers.training_data import TrainingData

# Targets are click rates relative to their mean, so these hold for any click model and dataset.
PRIOR_SLOPE, PRIOR_SLOPE_ERROR = 0.2, 0.1
"""The expected gain in relevance for one standard deviation of the logged order."""
RIDGE_PER_FEATURE = 40.0
EXTRA_ORDER_WEIGHT, HALF_WEIGHT_PRECISION = 0.25, 4000.0
"""The logged order's extra weight, and the total precision at which half of it remains."""
EQUAL_WEIGHT_PRECISION = 30.0
"""The precision of the prior that the two corrections have equal weights."""


def fit_logging_policy(inputs: FeatureView, order: Targets) -> Linear:
    """Fits a linear ranker to the logged order, scaled by how well it explains that order."""
    objective = LossObjective(order, TrainingOptions(loss="ranknet"), np.random.default_rng(0))
    if not objective.initial_curvature.any():
        return Linear(np.zeros(inputs.source.shape[1] + 1))
    solve = partial(solve_linear, objective=objective, c=1.0, steps=15)
    model = Linear(solve_with_signs(solve, inputs.normalised, inputs.monotone_signs))
    scores = model.score(inputs)
    explained, variance = (
        compute_weighted_dot(scores, values, order) for values in (order.values, scores)
    )
    if inputs.monotone_signs is not None:
        explained = max(explained, 0.0)
    return Linear(model.weights * (explained / variance if variance else 0.0))


def _fit_slope_and_ridge(data: TrainingData, rates: Floats, order: Floats) -> tuple[float, Linear]:
    """Fits rates = slope * order + ridge(features) jointly.

    The slope then covers only what the features do not explain at a lower penalty.
    """
    train = data.targets
    dispersion = max(1.0, compute_weighted_dot(rates, rates, train) / len(rates))
    varying_feature_count = int(np.count_nonzero(data.train.normaliser.scale))
    penalty = RIDGE_PER_FEATURE * max(1, varying_feature_count) * dispersion
    c = float(train.precision.sum()) / (penalty * len(train.query_weights))
    options, rng = TrainingOptions(loss="centred_regression"), np.random.default_rng(0)
    prior_precision, slope = dispersion / PRIOR_SLOPE_ERROR**2, 0.0

    def solve_jointly(features: Floats) -> Floats:
        nonlocal slope
        rate_weights, order_weights = (
            solve_linear(features, LossObjective(replace(train, values=y), options, rng), c)
            for y in (rates, order)
        )
        residuals = order - compute_linear_scores(features, order_weights)
        covariance = compute_weighted_dot(residuals, rates, train) + prior_precision * PRIOR_SLOPE
        slope = covariance / (compute_weighted_dot(residuals, order, train) + prior_precision)
        if data.train.monotone_signs is not None:  # It would reverse a monotone `order`.
            slope = max(slope, 0.0)
        return rate_weights - slope * order_weights

    weights = solve_with_signs(solve_jointly, data.train.normalised, data.train.monotone_signs)
    return slope, Linear(weights)


class OrderCorrections(NamedTuple):
    order_weight: float
    members: dict[str, tuple[float, EnsembleResult]]
    """The weighted models that are added to `order_weight` times the order."""
    curve: list[float]


def fit_order_corrections(
    data: TrainingData, order: Floats, valid_order: Floats, seed: int
) -> OrderCorrections:
    """Fits the targets as a multiple of `order`, a standardised score, plus feature models."""
    train, valid = data.targets, data.valid_targets
    mean = np.average(train.values, weights=train.precision)
    mean_magnitude = np.average(np.abs(train.values), weights=train.precision)
    rate_scale = max(float(mean), 0.1 * float(mean_magnitude)) or 1.0
    rates = train.values / rate_scale
    slope, linear = _fit_slope_and_ridge(data, rates, order)
    ridge = EnsembleResult([(1.0, linear)], linear.score(data.valid), [])
    residuals = rates - slope * order
    valid_residuals = valid.values / rate_scale - slope * valid_order
    curve: list[float] = []

    def record_metric(correction: Floats) -> None:
        curve.append(data.validation_metric(slope * valid_order + correction))

    options = build_tree_options(data)
    trees = fit_regression(
        options, data.select_member("trees"), residuals, valid_residuals, seed, record_metric
    )
    difference = trees.valid_scores - ridge.valid_scores
    covariance = compute_weighted_dot(difference, valid_residuals - ridge.valid_scores, valid)
    variance = compute_weighted_dot(difference, difference, valid)
    tree_weight = (covariance + EQUAL_WEIGHT_PRECISION / 2) / (variance + EQUAL_WEIGHT_PRECISION)
    tree_weight = float(np.clip(tree_weight, 0.25, 1))
    if data.selection:
        tree_weight = data.selection["trees"]["weight"]
    total_precision = float(train.precision.sum())
    extra_weight = (
        EXTRA_ORDER_WEIGHT * max(slope, 0.0) / (1 + total_precision / HALF_WEIGHT_PRECISION)
    )
    members = {"ridge": (1 - tree_weight, ridge), "trees": (tree_weight, trees)}
    return OrderCorrections(slope + extra_weight, members, curve)


def fit_click_blend(
    data: TrainingData, logged_order: tuple[FeatureView, Targets], seed: int
) -> EnsembleResult:
    inputs, order = logged_order
    policy = fit_logging_policy(replace(inputs, monotone_signs=data.train.monotone_signs), order)
    valid_order = policy.score(data.valid)
    corrections = fit_order_corrections(data, policy.score(data.train), valid_order, seed)
    order_member = corrections.order_weight, EnsembleResult([(1.0, policy)], valid_order, [])
    return combine_members({"logged order": order_member} | corrections.members, corrections.curve)
