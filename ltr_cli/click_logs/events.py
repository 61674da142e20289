"""Joins a table of events, such as clicks and purchases, to the impressions of a log."""

import numpy as np
import polars as pl

from ltr_cli.click_logs.encoding import HashIndex, combine_keys
from ltr_cli.click_logs.event_tables import ANY_DOCUMENT, Events, open_event_tables, read_events
from ltr_cli.click_logs.impressions import Impressions
from ltr_cli.click_logs.options import LogOptions
from ltr_cli.core.arrays import Floats, Ints, compute_offsets
from ltr_cli.core.errors import UserError
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.io.tables import Table

NO_PAGE, NO_DOCUMENT, AMBIGUOUS = -1, -2, -3
MAX_AMBIGUOUS_SHARE = 0.01
WARNING_UNMATCHED_SHARE = 0.01
_FALLBACK_KEYS = (("session", "query"), ("session",), ("user", "query"), ("user",), ("query",))


@compile_kernel
def _match_events(
    event_columns: tuple[Ints, Ints, Ints],
    event_times: Floats,
    key_offsets: Ints,
    key_pages: Ints,
    page_times: Floats,
    page_offsets: Ints,
    docs: Ints,
    positions: Ints,
    matches: Ints,
) -> None:
    """Finds the row of each event on the latest page before it, or else the earliest after it.

    Key k has the pages key_pages[key_offsets[k]:key_offsets[k + 1]], sorted by `page_times`. Among
    pages of equal time, one that shows the document at the event's position wins.
    """
    event_keys, event_docs, event_positions = event_columns
    for event in range(len(event_keys)):
        if event_keys[event] >= len(key_offsets) - 1:
            continue
        start, stop = key_offsets[event_keys[event]], key_offsets[event_keys[event] + 1]
        earlier_count = np.searchsorted(page_times[start:stop], event_times[event], side="right")
        best_row, best_score, best_index = NO_DOCUMENT, 0, -1
        for step in range(stop - start):
            index = start + (earlier_count - 1 - step if step < earlier_count else step)
            if best_score and page_times[index] != page_times[best_index]:
                break
            first_row, end_row = page_offsets[key_pages[index]], page_offsets[key_pages[index] + 1]
            is_only_row = end_row == first_row + 1 and event_positions[event] < 0
            for row in range(first_row, end_row):
                is_at_position = positions[row] == event_positions[event]
                is_implied = event_docs[event] == ANY_DOCUMENT and (is_at_position or is_only_row)
                if docs[row] == event_docs[event] or is_implied:
                    if 1 + is_at_position > best_score:
                        best_row, best_score, best_index = row, 1 + is_at_position, index
                    elif 1 + is_at_position == best_score and index != best_index:
                        best_row = AMBIGUOUS
        matches[event] = best_row


def join_events(impressions: Impressions, sources: list[Table], options: LogOptions) -> None:
    """Sets `click`, and `value` if the events have one. The rows must be sorted."""
    tables = open_event_tables(sources, impressions, options)
    if not impressions.has_sessions:
        raise UserError(
            f"events cannot be joined to {impressions.tables[0].table.path}, because it does not "
            "identify result pages. Name the column with a page's id in clicks.columns.page_view"
        )
    events = read_events(tables, impressions, options)
    matches = _find_rows(impressions, events)
    _report_matches(impressions, events, matches)
    rows, statistics = impressions.rows, impressions.statistics
    clicked_rows = matches[(matches >= 0) & events["is_click"]]
    click_count = np.count_nonzero(rows["click"])
    rows["click"][clicked_rows] = 1
    new_click_count = int(np.count_nonzero(rows["click"]) - click_count)
    statistics.repeated_clicks = len(clicked_rows) - new_click_count
    statistics.add_note(
        f"Joined {len(clicked_rows):,} click events to their impressions; "
        f"{statistics.repeated_clicks:,} of them repeat a click, and count once."
    )
    if "value" in events:
        valued = pl.DataFrame({"row": matches, "value": events["value"]})
        if "time" in events:  # An event that was delivered twice counts once.
            valued = valued.with_columns(time=events["time"]).unique()
        valued = valued.filter(pl.col("row") >= 0).sort("value")
        rows["value"] = np.zeros(impressions.row_count)
        np.add.at(rows["value"], valued["row"].to_numpy(), valued["value"].to_numpy())


def _find_rows(impressions: Impressions, events: Events) -> Ints:
    """Returns the row of each event, or a negative code. Each event uses its most specific ids."""
    event_count, pages = len(events["doc"]), impressions.pages
    has_times = "time" in events and "time" in impressions.rows
    page_times = impressions.compute_page_times() if has_times else np.zeros(impressions.page_count)
    event_times = events["time"] if has_times else np.zeros(event_count)
    page_offsets = impressions.compute_page_offsets()
    matches, is_pending = np.full(event_count, NO_PAGE, np.int64), np.ones(event_count, bool)
    for roles in [("page_view",)] if "page_view" in events else _FALLBACK_KEYS:
        if not events.keys() >= set(roles):
            continue
        is_selected = np.logical_and.reduce([is_pending, *(events[f"has_{r}"] for r in roles)])
        selected = slice(None) if is_selected.all() else is_selected
        is_pending &= ~is_selected
        index = HashIndex()
        page_keys = index.encode(combine_keys(*(pages[role] for role in roles)))[0]
        key_offsets = compute_offsets(np.bincount(page_keys))
        has_unique_keys = index.count == len(page_keys)
        key_pages = (
            page_keys.astype(int) if has_unique_keys else np.lexsort((page_times, page_keys))
        )
        event_keys = index.encode(combine_keys(*(events[role][selected] for role in roles)))[0]
        rows = np.full(len(event_keys), NO_PAGE, np.int64)
        _match_events(
            (event_keys, events["doc"][selected], events["position"][selected]),
            event_times[selected],
            key_offsets,
            key_pages,
            page_times[key_pages],
            page_offsets,
            impressions.rows["doc"],
            impressions.rows["position"],
            rows,
        )
        matches[selected] = rows
    return matches


def _report_matches(impressions: Impressions, events: Events, matches: Ints) -> None:
    statistics = impressions.statistics
    page_miss_count, document_miss_count, ambiguous_count = (
        int(np.count_nonzero(matches == code)) for code in (NO_PAGE, NO_DOCUMENT, AMBIGUOUS)
    )
    statistics.events_without_page = page_miss_count
    statistics.events_without_document = document_miss_count
    misses = (
        f"{page_miss_count:,} have no page in the log, and {document_miss_count:,} are for a "
        "document that the page did not show"
    )
    if ambiguous_count > MAX_AMBIGUOUS_SHARE * len(matches):
        raise UserError(
            f"{ambiguous_count:,} of {len(matches):,} events match several pages that show their "
            "document. Give the log and the events a page id or exact times, and name them in "
            "clicks.columns and clicks.event_columns (page_view, time)"
        )
    if not (matches[events["is_click"]] >= 0).any():
        raise UserError(
            f"no click event matches the log: of {len(matches):,} events, {misses}. Check "
            "clicks.events and clicks.event_columns"
        )
    if miss_count := page_miss_count + document_miss_count + ambiguous_count:
        ambiguous = f"; {ambiguous_count:,} match several pages" if ambiguous_count else ""
        statistics.add_note(
            f"{miss_count:,} of {len(matches):,} events are unmatched, and are left out: "
            f"{misses}{ambiguous}.",
            is_warning=miss_count > WARNING_UNMATCHED_SHARE * len(matches),
        )
