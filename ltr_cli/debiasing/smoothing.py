"""Smooths an estimated curve, so that ranks with few clicks get finite weights."""

from typing import Literal, NamedTuple

import numpy as np

from ltr_cli.core.arrays import Floats

Smoothing = Literal["none", "monotone", "power_law", "shrunk"]

_MAX_EXPONENT = 25.0


class CurveEstimate(NamedTuple):
    curve: Floats
    """Examination at each rank, relative to rank 1. NaN where it cannot be estimated."""
    clicks: Floats
    """The clicks behind each value. The variance of its logarithm is about 1 / clicks."""
    unbiased_clicks: Floats | None = None
    """The clicks expected at each rank without bias, so that a rank with no click counts too."""


def fit_power_law(
    log_ranks: Floats, clicks: Floats, unbiased_clicks: Floats
) -> tuple[float, float]:
    """Fits clicks ~ Poisson(unbiased_clicks * exp(slope * log_ranks + intercept)).

    Returns (slope, intercept). Least squares on logarithms would flatten a sparse curve.
    """
    from scipy.optimize import brentq

    centred_log_ranks = log_ranks - np.average(log_ranks, weights=clicks)

    def compute_score(slope: float) -> float:
        return float(unbiased_clicks * np.exp(slope * centred_log_ranks) @ centred_log_ranks)

    if compute_score(-_MAX_EXPONENT) >= 0:
        slope = -_MAX_EXPONENT
    elif compute_score(_MAX_EXPONENT) <= 0:
        slope = _MAX_EXPONENT
    else:
        slope = brentq(compute_score, -_MAX_EXPONENT, _MAX_EXPONENT, maxiter=500)
    return slope, float(np.log(clicks.sum() / (unbiased_clicks @ np.exp(slope * log_ranks))))


def smooth_curve(estimate: CurveEstimate, smoothing: Smoothing) -> Floats:
    """Returns shape (ranks,). Every `smoothing` except `none` interpolates the NaN ranks.

    `monotone` is an isotonic regression of the logarithms. `shrunk` multiplies the power law by
    (1 + v * clicks) / (1 + v * expected clicks), the gamma-Poisson posterior mean, where v is the
    variance around the power law that Poisson noise does not explain.
    """
    indices = np.flatnonzero((estimate.curve > 0) & (estimate.clicks > 0))
    if smoothing == "none" or len(indices) < 2:
        return estimate.curve
    log_ranks = np.log(np.arange(1, len(estimate.curve) + 1))
    clicks = estimate.clicks[indices]
    if smoothing == "monotone":
        from scipy.optimize import isotonic_regression

        log_values = np.log(estimate.curve[indices])
        decreasing = isotonic_regression(log_values, weights=clicks, increasing=False).x
        log_curve = np.interp(log_ranks, log_ranks[indices], decreasing)
    else:
        unbiased_clicks: Floats = clicks / estimate.curve[indices]
        if estimate.unbiased_clicks is not None:
            indices = np.flatnonzero(estimate.unbiased_clicks)
            clicks, unbiased_clicks = estimate.clicks[indices], estimate.unbiased_clicks[indices]
        coefficients = fit_power_law(log_ranks[indices], clicks, unbiased_clicks)
        log_curve = np.polyval(coefficients, log_ranks)
        if smoothing == "shrunk":
            expected = unbiased_clicks * np.exp(log_curve[indices])
            excess_chi_square = ((clicks - expected) ** 2 / expected).sum() - (len(indices) - 2)
            variance = max(0.0, excess_chi_square / clicks.sum())
            log_curve[indices] += np.log((1 + variance * clicks) / (1 + variance * expected))
    return np.asarray(np.exp(log_curve - log_curve[0]))
