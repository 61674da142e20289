"""Establishes one row for each position of a page.

Rows that repeat a position are clicks logged as rows of their own, duplicates, or further views of
the same query within a visit.
"""

import numpy as np
import polars as pl

from ltr_cli.click_logs.encoding import compute_row_hashes, group_rows
from ltr_cli.click_logs.impressions import PAGE_ID_ROLES, Impressions
from ltr_cli.click_logs.positions import MIN_DISJOINT_SHARE
from ltr_cli.click_logs.reading import MAX_STORED_POSITION
from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.kernels import compile_kernel

MIN_CLICK_ROW_SHARE = 0.9
"""If this share of clicks repeat an unclicked row, the log records every click as its own row."""
MIN_CLICK_ROW_COUNT = 10
MIN_DIFFERING_SHARE = 0.05
"""If this share of repeated pages differ from their first view, the ids name visits."""
MAX_UNORDERED_SHARE = 0.1
_SLOT = ("page", "position")


def resolve_repeats(impressions: Impressions, mode: str | None) -> None:
    """Sets `has_sessions`, and sorts the rows if it is true. `mode` is `repeated_positions`."""
    rows, pages = impressions.rows, impressions.pages
    has_ids = bool(pages.keys() & {"page_view", "session"}) or "line" in rows
    has_ids |= "user" in pages and "time" in rows
    if mode and "impressions" in rows:
        raise UserError("clicks.repeated_positions does not apply to a log of counts. Remove it")
    if "impressions" in rows or not (has_ids or mode or _has_few_repeats(impressions)):
        return
    impressions.sort_rows()
    impressions.has_sessions = True
    if _select_repeats(impressions).is_empty():
        return
    if mode:
        pages["has_id"] = np.full(impressions.page_count, mode != "separate")
    if mode != "separate":
        _merge_click_rows(impressions)
        _merge_duplicates(impressions, "page_view" in pages or mode == "merge")
    if mode != "merge":
        _split_views(impressions)
    repeats = _select_repeats(impressions)
    unordered_row_count = _resolve_remaining(impressions, repeats, mode) if len(repeats) else 0
    if not has_ids and unordered_row_count > MAX_UNORDERED_SHARE * impressions.row_count:
        impressions.has_sessions = False
    elif unordered_row_count:
        impressions.statistics.add_note(
            f"{unordered_row_count:,} rows repeat the positions of a page, and are read as further "
            "views of its query. If they are duplicates, set clicks.repeated_positions: merge."
        )


def _has_few_repeats(impressions: Impressions) -> bool:
    """In a log without page ids, returns whether a query (with its user) is mostly one page."""
    depths = impressions.reduce_pages(np.maximum, impressions.rows["position"], 0)
    return bool(impressions.row_count <= 2 * (depths.sum(dtype=np.int64) + len(depths)))


def _select_repeats(impressions: Impressions) -> pl.DataFrame:
    """Returns the rows of the pages that repeat a position, in an order set by their content."""
    rows = impressions.rows
    page, position = rows["page"], rows["position"]
    repeats = np.flatnonzero((page[1:] == page[:-1]) & (position[1:] == position[:-1]))
    is_affected = np.zeros(impressions.page_count, bool)
    is_affected[page[repeats[position[repeats] < MAX_STORED_POSITION]]] = True
    indices = np.flatnonzero(impressions.mark_rows(is_affected)) if len(repeats) else repeats
    columns = {"time": np.zeros(len(indices))} | {name: rows[name][indices] for name in rows}
    frame = pl.DataFrame(columns | {"has_id": impressions.pages["has_id"][page[indices]]})
    order = dict.fromkeys([*_SLOT, "doc", "time", "click", *sorted(rows.keys() - {"line"})])
    return frame.with_columns(row=indices).sort(list(order))


def _is_uniform(count: pl.Expr) -> pl.Expr:
    return count.min().over("page") == count.max().over("page")


def _varies_in_slot(name: str) -> pl.Expr:
    return pl.min(name).over(_SLOT) != pl.max(name).over(_SLOT)


def _add_page_flags(repeats: pl.DataFrame) -> pl.DataFrame:
    slots = repeats.with_columns(
        count=pl.len().over(_SLOT),
        has_conflict=_varies_in_slot("doc"),
        differs=_varies_in_slot("click") | _varies_in_slot("time"),
    )
    return slots.with_columns(
        pl.col("has_conflict", "differs").any().over("page"),
        is_conflict="has_conflict",
        is_uniform=_is_uniform(pl.col("count")),
    )


def _merge_rows(impressions: Impressions, merged: pl.DataFrame, adds_values: bool = False) -> None:
    """Merges each `row` into its `target`."""
    merged = merged.filter(pl.col("row") != pl.col("target"))
    rows, sources, targets = impressions.rows, merged["row"].to_numpy(), merged["target"].to_numpy()
    if not len(sources):
        return
    np.maximum.at(rows["click"], targets, rows["click"][sources])
    if "value" in rows:
        (np.add if adds_values else np.maximum).at(rows["value"], targets, rows["value"][sources])
    is_kept = np.ones(impressions.row_count, bool)
    is_kept[sources] = False
    impressions.select_rows(is_kept)
    impressions.statistics.merged_rows += len(sources)
    kind = "are clicks on the impression in another row" if adds_values else "repeat an impression"
    impressions.statistics.add_note(f"{len(sources):,} rows {kind}, and are merged into it.")


def _merge_click_rows(impressions: Impressions) -> None:
    if "line" in impressions.rows:
        return
    is_click, document = pl.col("click") > 0, (*_SLOT, "doc")
    impression_row = pl.when(~is_click).then("row")
    repeats = _add_page_flags(_select_repeats(impressions)).with_columns(
        target=impression_row.forward_fill().backward_fill().over(document),
        unclicked_count=(~is_click).sum().over(_SLOT),
        # The results of a page are shown at one time, and a click comes alone, later.
        is_delayed=is_click.all().over("page", "time"),
    )
    clicks = repeats.with_columns(
        is_twinned=pl.col("target").is_not_null().all().over("page"),
        # Further views would repeat all positions equally; click rows repeat only the clicked.
        is_evident=_is_uniform(pl.col("unclicked_count")) & ~pl.col("is_uniform"),
    ).filter(is_click, "is_twinned")
    click_count = int(np.count_nonzero(impressions.rows["click"]))
    is_log_wide = len(clicks) >= MIN_CLICK_ROW_SHARE * click_count
    has_page_times = repeats.filter(~is_click).select("page", "time").is_duplicated().any()
    is_evident = clicks["is_evident"] | (clicks["is_delayed"] & has_page_times)
    is_log_wide &= 2 * is_evident.sum() >= click_count
    is_merged = pl.col("has_id") & (pl.col("is_evident") | is_log_wide)
    is_merged |= pl.lit(is_log_wide and click_count >= MIN_CLICK_ROW_COUNT)
    _merge_rows(impressions, clicks.filter(is_merged), adds_values=True)


def _merge_duplicates(impressions: Impressions, ids_name_views: bool) -> None:
    """Merges the rows that an id of one page view, or an exact time, shows to be one impression."""
    if ids_name_views:
        is_duplicate = pl.col("has_id") & ~pl.col("has_conflict")
        duplicates = _add_page_flags(_select_repeats(impressions)).filter(is_duplicate)
        _merge_rows(impressions, duplicates.with_columns(target=pl.first("row").over(_SLOT)))
    if impressions.has_exact_times:
        is_identified = pl.col("has_id") | ("user" in impressions.pages)
        duplicates = _select_repeats(impressions).filter(is_identified)
        target = pl.first("row").over(*_SLOT, "doc", "time")
        _merge_rows(impressions, duplicates.with_columns(target=target))


@compile_kernel
def _number_views(pages: Ints, times: Floats, positions: Ints, docs: Ints, views: Ints) -> None:
    """The rows are sorted by page, time and position. A time that restarts the page is a view."""
    slot_views = np.full(MAX_STORED_POSITION + 1, -1)
    slot_docs = np.zeros(MAX_STORED_POSITION + 1, np.int64)
    view, view_start, start = -1, 0, 0
    while start < len(pages):
        stop, overlaps = start, False
        while stop < len(pages) and pages[stop] == pages[start] and times[stop] == times[start]:
            overlaps |= slot_views[positions[stop]] == view
            stop += 1
        if overlaps and stop == start + 1 and slot_docs[positions[start]] == docs[start]:
            # One repeated row starts a view only as the top result, with more to follow.
            is_last = stop == len(pages) or pages[stop] != pages[start]
            continues = not is_last and positions[stop] > positions[start]
            is_top = positions[start] == positions[view_start]
            overlaps = is_top and (continues or start == view_start + 1)
        if overlaps or start == 0 or pages[start] != pages[start - 1]:
            view, view_start = view + 1, start
        for row in range(start, stop):
            views[row] = view
            slot_views[positions[row]], slot_docs[positions[row]] = view, docs[row]
        start = stop


def _assign_views(impressions: Impressions, row_indices: Ints, views: Ints) -> None:
    row_views = np.zeros(impressions.row_count, np.int32)
    row_views[row_indices] = views
    new_pages, first_rows = group_rows(impressions.rows["page"], row_views)
    impressions.renumber_pages(new_pages, impressions.rows["page"][first_rows])
    impressions.sort_rows()


def _split_views(impressions: Impressions) -> None:
    """Makes a page of each view that its time, or its own row in the file, tells apart."""
    repeats = _select_repeats(impressions)
    if "line" in impressions.rows and len(repeats):
        # Without times, a copy of a row can be told from a further view only across the log.
        repeats = _add_page_flags(repeats)
        if impressions.has_exact_times or _has_differing_views(repeats):
            _assign_views(impressions, repeats["row"].to_numpy(), repeats["line"].to_numpy())
    elif "time" in impressions.rows and len(repeats):
        repeats = repeats.sort("page", "time", "position", maintain_order=True)
        names, views = ("page", "time", "position", "doc"), np.empty(len(repeats), np.int32)
        pages, times, positions, docs = (repeats[name].to_numpy(writable=True) for name in names)
        _number_views(pages, times, positions, docs, views)
        _assign_views(impressions, repeats["row"].to_numpy(), views)


def _has_differing_views(repeats: pl.DataFrame) -> bool:
    pages = repeats.unique("page")
    differing_count = (pages["has_conflict"] | pages["differs"]).sum()
    return bool(differing_count and differing_count >= MIN_DIFFERING_SHARE * len(pages))


def _resolve_remaining(impressions: Impressions, repeats: pl.DataFrame, mode: str | None) -> int:
    """Returns the number of rows in views whose rows were matched up arbitrarily."""
    repeats = _add_page_flags(repeats)
    are_visits = _has_differing_views(repeats.filter("is_uniform"))
    if mode is None:
        _validate_not_paginated(impressions, repeats)
    is_further_view = pl.col("is_uniform") & (are_visits | pl.col("has_conflict"))
    repeats = repeats.with_columns(
        is_separate=~pl.col("has_id") | (is_further_view & (mode != "merge"))
    )
    conflicts = repeats.filter(~pl.col("is_separate"), "has_conflict")
    if len(conflicts):
        if mode != "drop":
            raise _build_conflict_error(impressions, conflicts)
        impressions.statistics.add_note(
            f"{conflicts['page'].n_unique():,} pages with two documents at one position are left "
            f"out, with their {len(conflicts):,} rows."
        )
        is_kept = np.ones(impressions.row_count, bool)
        is_kept[conflicts["row"].to_numpy()] = False
        impressions.select_rows(is_kept)
        if not impressions.row_count:
            raise UserError(
                "`repeated_positions: drop` leaves no page. Name clicks.columns.session"
            )
        return _resolve_remaining(impressions, _select_repeats(impressions), mode)
    # Which rows were shown together is unknown, so a hash of their content orders them.
    views = repeats.filter("is_separate").with_columns(copy=pl.int_range(pl.len()).over(_SLOT))
    content = [views[name].to_numpy() for name in ("position", "doc", "copy")]
    query = impressions.pages["query"][views["page"].to_numpy()]
    views = views.with_columns(hash=compute_row_hashes(query, *content))
    views = views.with_columns(view=pl.col("hash").rank("ordinal").over(_SLOT))
    if len(views):
        _assign_views(impressions, views["row"].to_numpy(), views["view"].to_numpy())
    duplicates = _select_repeats(impressions).with_columns(target=pl.first("row").over(_SLOT))
    _merge_rows(impressions, duplicates)
    return len(views)


def _validate_not_paginated(impressions: Impressions, repeats: pl.DataFrame) -> None:
    """Lists under one id with no document in common are pages, whose order is unknown."""
    pages = repeats.filter("has_id", "is_uniform").group_by("page")
    disjoint = pages.agg(
        is_disjoint=(pl.n_unique("doc") == pl.len()) & (pl.n_unique("position") > 1)
    ).sort("page")
    if len(disjoint) and disjoint["is_disjoint"].sum() >= MIN_DISJOINT_SHARE * len(disjoint):
        raise UserError(
            f"{impressions.describe_page(disjoint.filter('is_disjoint')['page'][0])}: the "
            "positions start again with other documents, as on a later page of results. Name "
            "the page number in clicks.columns.page; or, if these are separate searches, set "
            "clicks.repeated_positions: separate"
        )


def _build_conflict_error(impressions: Impressions, conflicts: pl.DataFrame) -> UserError:
    example = conflicts.filter("is_conflict").row(0, named=True)
    id_roles = [role for role in PAGE_ID_ROLES if role in impressions.pages] or ["query"]
    return UserError(
        f"{impressions.describe_page(example['page'])}: position {example['position']} holds "
        f"several documents, as on {conflicts['page'].n_unique():,} pages in all. If one "
        f"{id_roles[0]} has several pages, name the column that tells them apart in "
        "clicks.columns.page_view, .page or .time. Otherwise set clicks.repeated_positions to "
        "separate (each repeat is a further view) or drop (leave these pages out)"
    )
