"""Propensities from a fixed ranking, by regression on the counts.

Only the features separate rank from relevance, so the curve is too steep if the logging ranker uses
signals that the features lack.
"""

from collections.abc import Callable

import numpy as np

from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import Floats, Ints, divide_or_default, split_row_blocks
from ltr_cli.debiasing.cascade_correction import compute_clicks_above, compute_relative_reach
from ltr_cli.debiasing.smoothing import CurveEstimate
from ltr_cli.rankers.losses import Gradient
from ltr_cli.rankers.objective import Objective
from ltr_cli.rankers.solver import compute_linear_scores, solve_linear

_DATA_WEIGHT = 1.0
_MAX_SOLVER_STEPS = 25
_BLOCK_ROWS = 4096
_STOP_PROBABILITIES = (0.0, 0.25, 0.5, 0.7, 0.85, 0.95, 1.0)
_MIN_LIKELIHOOD_GAIN = 5.0
"""The gain in log-likelihood, over the dispersion, at which users are assumed to stop at clicks."""


class _PoissonCounts(Objective):
    """clicks ~ Poisson(exposure * effect[rank] * exp(score)), with the effects profiled out."""

    convex, shift_invariant = True, False

    def __init__(self, log: ClickLog, reach: Floats | float = 1.0) -> None:
        self.log, self.offsets, self.exposure = log, log.offsets, log.impressions * reach
        self.rank_clicks, self.row_clicks = log.sum_by_rank(log.clicks), log.by_row(log.clicks)

    def compute_rates(self, scores: Floats) -> Floats:
        """Returns each cell's expected clicks without its rank effect."""
        return np.asarray(self.exposure * np.exp(scores - scores.max())[self.log.rows])

    def fit_effects(self, scores: Floats) -> tuple[Floats, Floats]:
        """Returns each rank's effect, and each cell's expected clicks."""
        rates = self.compute_rates(scores)
        effects = divide_or_default(self.rank_clicks, self.log.sum_by_rank(rates))
        return effects, rates * effects[self.log.ranks - 1]

    def compute_gradients(self, scores: Floats, queries: object = None) -> Gradient:
        expected = self.log.by_row(self.fit_effects(scores)[1])
        return Gradient(expected - self.row_clicks, expected)

    def fit_scores(self, features: Floats) -> Floats:
        return compute_linear_scores(
            features, solve_linear(features, self, _DATA_WEIGHT, _MAX_SOLVER_STEPS)
        )

    def compute_deviance(self, scores: Floats) -> float:
        clicks = self.log.clicks
        expected = np.maximum(self.fit_effects(scores)[1][clicks > 0], 1e-300)
        return 2 * float((clicks[clicks > 0] * np.log(clicks[clicks > 0] / expected)).sum())


def _fit_model(log: ClickLog, features: Floats) -> tuple[_PoissonCounts, Floats]:
    """Returns the fitted model and its scores.

    Users who stop after a click examine fewer results below a relevant one, which would be
    attributed to low relevance. So the stop probability is fitted too, and kept if significant.
    """
    clicks_above, scores = compute_clicks_above(log), _PoissonCounts(log).fit_scores(features)
    models = [
        _PoissonCounts(log, compute_relative_reach(log, clicks_above, p))
        for p in _STOP_PROBABILITIES
    ]
    deviances = np.array([model.compute_deviance(scores) for model in models])
    best_index = int(deviances.argmin())
    dispersion = max(1.0, deviances[best_index] / len(log.rows))
    if deviances[0] - deviances[best_index] < 2 * _MIN_LIKELIHOOD_GAIN * dispersion:
        return models[0], scores
    return models[best_index], models[best_index].fit_scores(features)


def _build_estimate(clicks: Floats, rates: Floats) -> CurveEstimate:
    """`clicks` and `rates` are sums by rank."""
    effects = divide_or_default(clicks, rates)
    curve = divide_or_default(effects, effects[:1])
    return CurveEstimate(np.where(curve > 0, curve, np.nan), clicks, rates * effects[0])


def estimate_by_regression(log: ClickLog, features: Floats) -> CurveEstimate:
    """Fits c_dk ~ Poisson(n_dk * theta_k * exp(w . x_d)); returns theta with shape (ranks,).

    This is the click model of regression EM (Wang 2018) with a log link, which makes the fit
    convex. `features` holds the normalised x_d, with shape (shown rows, features).
    """
    model, scores = _fit_model(log.select_shown_rows(), features)
    return _build_estimate(model.rank_clicks, log.sum_by_rank(model.compute_rates(scores)))


def linearise_regression(log: ClickLog, features: Floats) -> Callable[[Ints], CurveEstimate]:
    """Returns a function from query multiplicities to the estimate, by one Newton step.

    `log` holds only shown rows. The step matches a refit if rows far outnumber features.
    """
    from scipy.sparse import csr_array

    model, scores = _fit_model(log, features)
    rates, expected = model.compute_rates(scores), model.fit_effects(scores)[1]
    ranks, queries = log.ranks - 1, len(log.query_sessions)

    def sum_features(per_cell: Floats, groups: Ints, group_count: int) -> Floats:
        weights = csr_array(
            (per_cell, (groups, log.rows)), (group_count, len(features)), np.float32
        )
        return np.asarray(weights @ features, np.float64)

    mean_features = divide_or_default(
        sum_features(rates, ranks, log.depth), log.sum_by_rank(rates)[:, None]
    )
    hessian = np.eye(features.shape[1]) * log.clicks.sum() / (_DATA_WEIGHT * queries)
    hessian -= (
        mean_features.T * model.rank_clicks @ mean_features
    )  # The rank effects move with the weights.
    roots = np.sqrt(log.by_row(expected))[:, None]
    for rows in split_row_blocks(len(features), _BLOCK_ROWS):
        block = features[rows] * roots[rows]
        hessian += block.T @ block
    residuals = log.clicks - expected
    rank_residuals = csr_array((residuals, (log.queries, ranks)), (queries, log.depth))
    query_gradients = sum_features(residuals, log.queries, queries) - rank_residuals @ mean_features
    response = np.linalg.solve(hessian, mean_features.T)

    def update_estimate(multiplicities: Ints) -> CurveEstimate:
        clicks, weighted_rates = (
            log.sum_by_rank(multiplicities[log.queries] * values) for values in (log.clicks, rates)
        )
        return _build_estimate(
            clicks, weighted_rates * np.exp((multiplicities - 1) @ query_gradients @ response)
        )

    return update_estimate
