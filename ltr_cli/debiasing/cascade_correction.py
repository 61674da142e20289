"""The effect on examination of users who stop after a click, from aggregated counts."""

import numpy as np

from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import Floats, divide_or_default


def compute_clicks_above(log: ClickLog) -> Floats:
    """Returns, for each cell, its query's clicks per session at higher ranks."""
    keys = log.queries * (log.depth + 1) + log.ranks
    order = np.argsort(keys, kind="stable")
    cumulative_clicks = np.append(0, np.cumsum(log.clicks[order]))
    starts, stops = np.searchsorted(keys[order], [keys - log.ranks, keys])
    return divide_or_default(
        cumulative_clicks[stops] - cumulative_clicks[starts], log.query_sessions[log.queries]
    )


def compute_relative_reach(log: ClickLog, clicks_above: Floats, stop_probability: float) -> Floats:
    """Returns the fraction of sessions that reach each cell, over the mean at its rank.

    reach = 1 - `stop_probability` * `clicks_above`. `stop_probability` is the probability of
    leaving after a click: 0 under PBM, 1 under the cascade model.
    """
    reach = np.maximum(1 - stop_probability * clicks_above, (1 - stop_probability) ** 2)
    mean_reach = divide_or_default(
        log.sum_by_rank(reach * log.impressions), log.sum_by_rank(log.impressions)
    )
    return divide_or_default(reach, mean_reach[log.ranks - 1])
