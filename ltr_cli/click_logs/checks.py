"""Detects traffic that would distort click rates: logs of clicks alone, and automated users."""

import numpy as np
import polars as pl

from ltr_cli.click_logs.encoding import find_codes, group_rows, sum_groups
from ltr_cli.click_logs.impressions import Impressions
from ltr_cli.click_logs.options import LogOptions
from ltr_cli.core.arrays import Bools, Ints, divide_or_default
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.io.ids import normalise_id_series

MIN_CHECKED_IMPRESSIONS = 30
MAX_CLICK_RATE = 0.9
"""A user, or a log without pages, whose click rate reaches this does not choose among results."""
MAX_PAGED_CLICK_RATE = 0.98
MIN_RANK_COVERAGE = 0.8
"""The share of the ranks above a page's last row that a mostly clicked log must contain."""
MIN_OUTLIER_SHARE = 0.01
"""An atypical user is reported only if they account for this share of the clicks."""
MIN_OUTLIER_Z_SCORE = 6
MIN_BOT_PAGE_LENGTH, MIN_BOT_PAGE_COUNT = 4, 10
MIN_DISTINCT_PAGE_LENGTHS = 3
UNIT_FACTORS = (100, 1000)
MIN_SCALED_VALUES = 5


def _count_page_impressions(impressions: Impressions) -> tuple[Ints, Ints]:
    """Returns the impressions and the clicks of each page."""
    rows, page_count = impressions.rows, impressions.page_count
    shown = sum_groups(rows["page"], rows.get("impressions"), page_count)
    clicked_rows = np.flatnonzero(rows["click"])
    return shown, sum_groups(rows["page"][clicked_rows], rows["click"][clicked_rows], page_count)


def validate_unclicked_rows(impressions: Impressions) -> None:
    """Refuses a file that has (almost) only clicked results, since it gives no click rates."""
    clicked_row_count = np.count_nonzero(impressions.rows["click"])
    if 2 * clicked_row_count < impressions.row_count and len(impressions.tables) == 1:
        return
    page_shown, page_clicks = _count_page_impressions(impressions)
    depths = impressions.reduce_pages(np.maximum, impressions.rows["position"], 0)
    files, file_count = impressions.pages["file"], len(impressions.tables)
    totals = (sum_groups(files, v, file_count) for v in (page_shown, page_clicks, depths))
    for log_table, shown, clicks, ranks in zip(impressions.tables, *totals, strict=True):
        if impressions.has_sessions:
            has_gaps = shown < MIN_RANK_COVERAGE * ranks and 2 * clicks > shown
            is_selected = has_gaps or clicks >= MAX_PAGED_CLICK_RATE * shown
        else:
            is_selected = clicks >= MAX_CLICK_RATE * shown
        is_checked = shown >= MIN_CHECKED_IMPRESSIONS or page_clicks.sum() == page_shown.sum()
        if shown and is_checked and is_selected:
            amount = "no" if clicks == shown else "almost no"
            raise UserError(
                f"{log_table.table.path} has {amount} impression without a click "
                f"({shown - clicks:,} of {shown:,}), so click rates are unknown. Log every result "
                "that was shown; a table of clicks alone belongs in clicks.events"
            )


def validate_complete_pages(impressions: Impressions) -> None:
    """Refuses pages that are truncated at their last click, which inflates lower ranks' rates."""
    if not impressions.has_sessions:
        return
    offsets = impressions.compute_page_offsets()
    sizes = np.diff(offsets)
    last_rows = offsets[1:][sizes > 0] - 1
    if len(last_rows) < MIN_CHECKED_IMPRESSIONS or not impressions.rows["click"][last_rows].all():
        return
    if len(np.unique(sizes[sizes > 0])) >= MIN_DISTINCT_PAGE_LENGTHS:
        raise UserError(
            "every page of the log ends with a click, so it seems to omit the results below the "
            "last click, and click rates are unknown. Log every result that was shown"
        )


def validate_feature_units(impressions: Impressions, names: list[str]) -> None:
    """Refuses a feature that most documents have in two units, such as euros and cents."""
    rows, vectors = impressions.rows, impressions.features
    if vectors is None:
        return
    first_rows = group_rows(rows["doc"], rows["features"])[1]
    first_rows = first_rows[rows["features"][first_rows] >= 0]
    for index, name in enumerate(names):
        values = pl.Series(vectors[rows["features"][first_rows], index]).abs().fill_nan(0)
        versions = pl.DataFrame({"doc": rows["doc"][first_rows], "value": values})
        ranges = (
            versions.filter(values > 0)
            .group_by("doc")
            .agg(low=pl.min("value"), high=pl.max("value"))
        )
        ranges = ranges.filter(pl.col("low") < pl.col("high"))
        for factor in UNIT_FACTORS:
            is_scaled = (pl.col("high") / pl.col("low")).is_between(0.8 * factor, 1.25 * factor)
            scaled = ranges.filter(is_scaled)
            if scaled["low"].n_unique() >= MIN_SCALED_VALUES and len(scaled) >= 0.8 * len(ranges):
                raise UserError(
                    f"the feature {name!r} changes by a factor of {factor:,} between the "
                    f"impressions of {len(scaled):,} documents, so it seems to be in two units. "
                    "Convert it to one unit, or remove it from the features"
                )


def exclude_users(impressions: Impressions, options: LogOptions) -> None:
    """Leaves out `options.exclude_users` and bots, and reports other atypical users."""
    if "user" not in impressions.pages:
        if options.exclude_users:
            raise UserError("clicks.exclude_users needs user ids. Name clicks.columns.user")
        _report_fully_clicked_pages(impressions)
        return
    user_ids, statistics = impressions.dictionaries["user"], impressions.statistics
    listed = find_codes(
        user_ids, normalise_id_series(pl.Series(options.exclude_users, dtype=pl.String))
    )
    if (listed < 0).any():
        unknown = [
            name for name, code in zip(options.exclude_users, listed, strict=True) if code < 0
        ]
        statistics.add_note(
            f"clicks.exclude_users names users that the log lacks: {format_truncated(unknown)}.",
            is_warning=True,
        )
    is_excluded = np.isin(np.arange(len(user_ids)), listed)
    is_bot, is_outlier = (
        mask & ~is_excluded & user_ids.is_not_null().to_numpy()
        for mask in _classify_users(impressions)
    )
    if is_bot.any():
        action = "They are left out; set clicks.exclude_bots: false to keep them"
        if not options.exclude_bots:
            action = "They are kept, because clicks.exclude_bots is false"
        statistics.add_note(
            "Users who click nearly every result look like bots: "
            f"{format_truncated(list(map(repr, user_ids.filter(is_bot))))}. {action}.",
            is_warning=True,
        )
        is_excluded |= is_bot & options.exclude_bots
    if (is_outlier := is_outlier & ~is_bot).any():
        statistics.add_note(
            "Heavy users who click far more or far less than the others may be bots: "
            f"{format_truncated(list(map(repr, user_ids.filter(is_outlier))))}. To leave them out, "
            "list them in clicks.exclude_users.",
            is_warning=True,
        )
    if is_excluded.any():
        is_dropped = impressions.mark_rows(is_excluded[impressions.pages["user"]])
        statistics.excluded_user_rows = int(is_dropped.sum())
        impressions.select_rows(~is_dropped)
        statistics.add_note(
            f"{statistics.excluded_user_rows:,} rows of {is_excluded.sum():,} users are left out."
        )


def _report_fully_clicked_pages(impressions: Impressions) -> None:
    """People click all of a page's results less often than all but one; bots do not."""
    if not impressions.has_sessions:
        return
    shown, clicks = _count_page_impressions(impressions)
    is_long = shown >= MIN_BOT_PAGE_LENGTH
    is_fully_clicked = is_long & (clicks == shown)
    page_count = int(is_fully_clicked.sum())
    all_but_one_count = (is_long & (clicks == shown - 1)).sum()
    is_heavy = clicks[is_fully_clicked].sum() >= MIN_OUTLIER_SHARE * clicks.sum()
    if is_heavy and page_count >= max(MIN_BOT_PAGE_COUNT, 3 * all_but_one_count):
        impressions.statistics.add_note(
            f"On {page_count:,} pages every result is clicked, as by a bot. To leave bots out, "
            "name the column of user ids in clicks.columns.user.",
            is_warning=True,
        )


def _classify_users(impressions: Impressions) -> tuple[Bools, Bools]:
    """Marks the users who click nearly everything, and those with an outlying click rate."""
    users, user_count = impressions.pages["user"], len(impressions.dictionaries["user"])
    shown, clicks = (sum_groups(users, v, user_count) for v in _count_page_impressions(impressions))
    clicks_all = (shown >= MIN_CHECKED_IMPRESSIONS) & (clicks >= MAX_CLICK_RATE * shown)
    other_rate = divide_or_default(clicks[~clicks_all].sum(), shown[~clicks_all].sum(), 1.0)
    expected = other_rate * shown
    is_significant = abs(clicks - expected) > MIN_OUTLIER_Z_SCORE * np.sqrt(expected + 1)
    is_heavy = np.maximum(clicks, expected) >= MIN_OUTLIER_SHARE * clicks.sum()
    is_extreme = (clicks > 2 * expected) | (clicks < expected / 10)
    # On pages of one or two results, a person may well click everything.
    depths = impressions.reduce_pages(np.maximum, impressions.rows["position"], 0)
    has_long_pages = sum_groups(users, depths > 2, user_count) > 0
    is_bot = clicks_all & has_long_pages & (clicks > 2 * expected)
    return is_bot, is_significant & is_heavy & is_extreme
