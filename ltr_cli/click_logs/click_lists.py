"""Pages that name their clicked results, by id or by position, in place of a flag for each."""

from dataclasses import replace

import polars as pl

from ltr_cli.click_logs.log_table import LogTable
from ltr_cli.click_logs.shapes import CLICKED_DOCS, CLICKED_POSITIONS, LIST_INDEX, replace_rows
from ltr_cli.click_logs.statistics import ImportStatistics
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.io.tables import LINE_COLUMN


def resolve_click_list(log_table: LogTable, statistics: ImportStatistics) -> LogTable:
    """Decides whether the list holds ids or positions, and counts entries that match no result."""
    name, path = log_table.columns.get("click"), log_table.table.path
    if name not in (CLICKED_DOCS, CLICKED_POSITIONS):
        return log_table
    readings = {"ids": log_table} if name == CLICKED_DOCS else {}
    readings["positions"] = _read_as_positions(log_table, name)
    for kind, reading in readings.items():
        listed_count, matched_count = _count_matches(reading)
        # A list that is not named for positions is read as such only if all of it fits.
        required_share = 1 if kind == "positions" and name == CLICKED_DOCS else 0.5
        if matched_count >= required_share * listed_count:
            log_info(f"{path}: each page lists the {kind} of its clicked results")
            if miss_count := listed_count - matched_count:
                statistics.events_without_document += miss_count
                statistics.add_note(
                    f"{path}: {miss_count:,} clicks are on results that the page did not show, "
                    "and are left out.",
                    is_warning=True,
                )
            return reading
    raise UserError(
        f"{path}: the lists of clicks do not hold a flag for each result, nor the results' ids or "
        "positions. Check clicks.columns.click"
    )


def _read_as_positions(log_table: LogTable, name: str) -> LogTable:
    """Beside the order of a list, which counts from 1, positions count from 0 if 0 occurs."""
    table, positions = log_table.table, pl.col(name)
    has_zero = table.rows.select(positions.list.contains("0").any())
    if log_table.columns["position"] == LIST_INDEX and table.collect(has_zero).item():
        positions = positions.list.eval((pl.element().cast(int, strict=False) + 1).cast(str))
    table = replace_rows(table, table.rows.with_columns(positions.alias(CLICKED_POSITIONS)))
    return replace(log_table, table=table, columns=log_table.columns | {"click": CLICKED_POSITIONS})


def _count_matches(log_table: LogTable) -> tuple[int, int]:
    """Returns the number of distinct clicks that the pages list, and how many match a result."""
    clicks = log_table.table.rows.select(
        LINE_COLUMN,
        log_table.parse_role("click"),
        listed=pl.col(log_table.columns["click"]).list.drop_nulls().list.n_unique().fill_null(0),
    )
    pages = clicks.group_by(LINE_COLUMN).agg(pl.max("listed"), pl.sum("click"))
    totals = pages.select(pl.sum("listed"), matched=pl.min_horizontal("listed", "click").sum())
    listed_count, matched_count = log_table.table.collect(totals).row(0)
    return listed_count, matched_count
