"""Detects users who stop after a click. For them, a better order adds fewer clicks."""

import numpy as np

from ltr_cli.clicks.log import ClickLog, ResultLists
from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    divide_or_default,
    repeat_segments,
)

MIN_STOP_PROBABILITY, MIN_Z_SCORE = 0.1, 3.0
MIN_EXPECTED_CLICKS = 20
MIN_REACH = 0.02
MAX_MARGINAL_RATIO = 3.0


def _compare_click_rates(
    strata: Ints, clicks: Ints, is_exposed: Bools, is_control: Bools
) -> tuple[float, float, float]:
    """Returns the Mantel-Haenszel risk ratio, its z score, and the exposed clicks expected at 1."""
    exposed, controls, exposed_clicks, control_clicks = (
        np.bincount(strata, values)
        for values in (is_exposed, is_control, is_exposed * clicks, is_control * clicks)
    )
    weights = divide_or_default(1, exposed + controls)
    observed, expected = exposed_clicks * controls @ weights, control_clicks * exposed @ weights
    variance = (exposed_clicks + control_clicks) * exposed * controls @ weights**2
    z_score = divide_or_default(expected - observed, np.sqrt(variance))
    return float(divide_or_default(observed, expected, 1.0)), float(z_score), float(expected)


def estimate_stop_probability(log: ClickLog, sessions: ResultLists) -> float:
    """Returns the probability of leaving after a click, or 0 if it is not significant.

    It is 1 - P(click | first result clicked) / P(click | first result skipped), within the same
    document and rank, or within the same rank if too few documents repeat. Only the first result
    is used, because a click on a later one also reveals that the user had not yet left.
    """
    clicks, starts = np.minimum(sessions.clicks, 1).astype(np.int64), sessions.offsets[:-1]
    is_exposed = repeat_segments(clicks[starts] == 1, sessions.offsets)
    is_control = ~is_exposed
    is_exposed[starts] = is_control[starts] = False
    for strata in (sessions.cells, log.ranks[sessions.cells]):
        ratio, z_score, expected = _compare_click_rates(strata, clicks, is_exposed, is_control)
        if expected >= MIN_EXPECTED_CLICKS:
            break
    return 1 - ratio if z_score > MIN_Z_SCORE and 1 - ratio > MIN_STOP_PROBABILITY else 0.0


def compute_page_effects(log: ClickLog, stop_probability: float) -> list[Floats]:
    """Returns factors by rank from a result's own clicks to its effect on the page's clicks.

    With stop probability s, a fraction r_k = 1 - s * (clicks above k) of the sessions reach rank k.
    If a user stops after an additional click there with probability t, the page gains
    1 - t * (clicks from k down) / r_k clicks for each. The result holds three cases: t = s, as in
    DCM; t = 0, as in PBM; and a higher t, as in DBN, where relevant results satisfy more often.
    """
    rates = log.sum_by_rank(log.clicks) / log.query_sessions.sum()
    # A user stops at most once, whatever the error in `stop_probability`.
    rates /= max(1.0, stop_probability * rates.sum() / (1 - MIN_REACH))
    clicks_above = np.cumsum(rates) - rates
    reach = 1 - stop_probability * clicks_above
    cases = stop_probability, 0.0, min(1.0, MAX_MARGINAL_RATIO * stop_probability)
    return [1 - t * (rates.sum() - clicks_above) / reach for t in dict.fromkeys(cases)]
