"""Warns of days whose click rate is far from the log's usual one, as after a tracking outage."""

from itertools import groupby

import numpy as np

from ltr_cli.click_logs.encoding import BLOCK_ROW_COUNT
from ltr_cli.click_logs.impressions import Impressions
from ltr_cli.core.arrays import Floats, Ints, split_row_blocks
from ltr_cli.core.formatting import format_truncated
from ltr_cli.io.times import MAX_EPOCH_SECONDS, MIN_EPOCH_SECONDS, SECONDS_PER_DAY

MIN_RATE_RATIO = 3.0
MIN_EVIDENCE = 15.0
"""The negative logarithm of a Chernoff bound on the probability of a Poisson count of clicks."""


def _count_by_day(impressions: Impressions) -> tuple[Ints, Floats, Floats]:
    """Returns the days since 1970 that have impressions, and their impressions and clicks."""
    rows = impressions.rows
    first_day, last_day = (
        int(t // SECONDS_PER_DAY) for t in (rows["time"].min(), rows["time"].max())
    )
    day_count = last_day - first_day + 1
    shown, clicks = np.zeros(day_count), np.zeros(day_count)
    for block in split_row_blocks(impressions.row_count, BLOCK_ROW_COUNT):
        days = (rows["time"][block] / SECONDS_PER_DAY).astype(np.int64) - first_day
        weights = rows["impressions"][block] if "impressions" in rows else None
        shown += np.bincount(days, weights, day_count)
        clicks += np.bincount(days, rows["click"][block], day_count)
    days = np.flatnonzero(shown)
    return days + first_day, shown[days], clicks[days]


def report_daily_click_rates(impressions: Impressions) -> None:
    """Tests each run of consecutive days that are all far above, or all far below, the median."""
    times = impressions.rows.get("time")
    if times is None or not MIN_EPOCH_SECONDS <= times.min() <= times.max() < MAX_EPOCH_SECONDS:
        return
    days, shown, clicks = _count_by_day(impressions)
    if not clicks.any():
        return
    rates, weights = clicks / shown, shown * (clicks > 0)
    median_rate = float(np.quantile(rates, 0.5, weights=weights, method="inverted_cdf"))
    is_high, is_low = rates > median_rate * MIN_RATE_RATIO, rates < median_rate / MIN_RATE_RATIO
    directions, descriptions = is_high.astype(int) - is_low, []
    for direction, group in groupby(range(len(days)), directions.__getitem__):
        if not direction:
            continue
        run = list(group)
        actual, run_shown = float(clicks[run].sum()), float(shown[run].sum())
        # The median of the days with clicks overstates the rate of a sparse log.
        other_rate = float(clicks.sum() - actual) / max(float(shown.sum() - run_shown), 1.0)
        expected = run_shown * (min(median_rate, other_rate) if direction < 0 else median_rate)
        evidence = actual * np.log(max(actual, 1) / expected) - actual + expected
        if evidence >= MIN_EVIDENCE:
            dates = dict.fromkeys(str(np.datetime64(int(days[run[i]]), "D")) for i in (0, -1))
            count = f"{actual:,.0f} clicks" if actual else "no clicks"
            descriptions.append(f"{' to '.join(dates)} ({count} in {run_shown:,.0f} impressions)")
    if descriptions:
        impressions.statistics.add_note(
            f"The click rate is {median_rate:.2%} on the median day, but far from it on "
            f"{format_truncated(descriptions, 5)}. If click tracking failed, remove those days "
            "from the log.",
            is_warning=True,
        )
