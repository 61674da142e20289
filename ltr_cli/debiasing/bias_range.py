"""The position biases that a log allows: a posterior given exploration, or else an envelope."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import Floats, divide_or_default
from ltr_cli.debiasing.smoothing import CurveEstimate, fit_power_law, smooth_curve

CENTRAL_FRACTION = 0.65
"""The part of the fall in click rate by rank that the point estimate attributes to position."""
MAX_FRACTION, MIN_EXPONENT_MARGIN = 1.1, 0.1
TRUST_FRACTIONS = (0.5, 0.85)
"""The parts of the click rate at rank 1 that the trust scenarios attribute to trust."""
_GRID_SIZE, _TRUST_GRID_SIZE = 12, 5
_SCALING_ITERATIONS = 8


@dataclass(frozen=True)
class BiasRange:
    central: Bias
    """The bias of the point estimates."""
    alternatives: Sequence[Bias]
    is_sample: bool
    """Whether `alternatives` are equally probable draws, or scenarios that must each be covered."""
    description: str
    is_identified: bool = True


class ClickRateCurve(NamedTuple):
    """The fall of the click rate with rank, which position and relevance cause together."""

    curve: Floats
    """Smoothed, non-increasing and relative to rank 1."""
    exponent: float
    exponent_error: float
    top_rate: float


def fit_click_rate_curve(log: ClickLog, depth: int) -> ClickRateCurve:
    """Fits clicks ~ impressions * query effect * rank effect on the unshuffled pages."""
    is_included = ~log.randomised if log.clicks[~log.randomised].any() else log.ranks > 0
    clicks, impressions = log.clicks * is_included, log.impressions * is_included
    rank_clicks, query_clicks = log.sum_by_rank(clicks), np.bincount(log.queries, clicks)
    log_ranks = np.log(np.arange(1, log.depth + 1))
    effects: Floats = np.ones(log.depth)
    for _ in range(_SCALING_ITERATIONS):
        exposure = np.bincount(log.queries, impressions * effects[log.ranks - 1])
        unbiased_cell_clicks = impressions * divide_or_default(query_clicks, exposure)[log.queries]
        unbiased_clicks = log.sum_by_rank(unbiased_cell_clicks)
        effects = divide_or_default(rank_clicks, unbiased_clicks)
    slope, intercept = fit_power_law(log_ranks, rank_clicks, unbiased_clicks)
    expected = unbiased_cell_clicks * np.exp(slope * log_ranks + intercept)[log.ranks - 1]
    centred = (log_ranks - np.average(log_ranks, weights=rank_clicks))[log.ranks - 1]
    query_scores = np.bincount(log.queries, (clicks - expected) * centred)
    error = divide_or_default(np.linalg.norm(query_scores), expected @ centred**2, np.inf)
    curve = smooth_curve(CurveEstimate(effects, rank_clicks, unbiased_clicks), "shrunk")
    curve = np.minimum.accumulate(np.maximum(curve / (curve[0] or 1.0), 1e-6))
    top_rate = divide_or_default(clicks.sum(), impressions @ curve[log.ranks - 1])
    curve = np.pad(curve, (0, depth - log.depth), mode="edge")
    return ClickRateCurve(curve, float(np.clip(-slope, 0, 5)), float(error), float(top_rate))


def _build_trust_scenarios(steepest_curve: Floats, top_rate: float) -> list[Bias]:
    """P(click) = e_k * (g + (1 - g) * trust / k), for every e from flat to the steepest allowed."""
    scenarios = []
    for trust in np.multiply(TRUST_FRACTIONS, min(top_rate, 0.99)):
        relevance = (top_rate - trust) / (1 - trust)
        offsets = trust / np.arange(1, len(steepest_curve) + 1)
        steepest = steepest_curve * top_rate / (relevance + (1 - relevance) * offsets)
        if steepest[-1] > 1:  # Trust alone would exceed the observed fall.
            continue
        for fraction in np.linspace(0, 1, _TRUST_GRID_SIZE):
            examination = np.minimum.accumulate(steepest) ** fraction
            scenarios.append(Bias("trust", examination * (1 - offsets), examination * offsets))
    return scenarios


def build_bias_envelope(
    click_rates: ClickRateCurve, estimated_curve: Floats | None = None
) -> BiasRange:
    """Spans every split of the fall in click rate between position, trust and relevance.

    The steepest curve slightly exceeds the click rate's, as if production were no better than a
    random order, or `estimated_curve` if the features indicate that production is worse.
    """
    ranks, exponent = np.arange(1.0, len(click_rates.curve) + 1), click_rates.exponent
    max_exponent = max(MAX_FRACTION * exponent, exponent + MIN_EXPONENT_MARGIN)
    if estimated_curve is not None and len(indices := np.flatnonzero(estimated_curve > 0)) > 1:
        log_ranks = np.log(indices + 1)
        estimated_exponent = -np.log(estimated_curve[indices]) @ log_ranks / (log_ranks @ log_ranks)
        max_exponent = max(max_exponent, min(estimated_exponent, 5) + MIN_EXPONENT_MARGIN)
    shapes = ranks**-max_exponent, click_rates.curve**MAX_FRACTION
    scenarios = [
        Bias.from_curve("envelope", shape**fraction)
        for shape in shapes
        for fraction in np.linspace(0, 1, _GRID_SIZE)
    ]
    scenarios += _build_trust_scenarios(shapes[1], click_rates.top_rate)
    central = Bias.from_curve("not identified", ranks ** (-CENTRAL_FRACTION * exponent))
    description = (
        "No exploration separates position from relevance, so each range spans every examination "
        f"curve from flat to 1/rank^{max_exponent:.2f}, with and without trust bias"
    )
    return BiasRange(central, scenarios, False, description, is_identified=False)
