"""Converts positions to ranks from 1: infers their origin, continues pagination, applies top_k."""

import numpy as np
import polars as pl

from ltr_cli.click_logs.encoding import group_rows, sum_groups
from ltr_cli.click_logs.impressions import Impressions
from ltr_cli.click_logs.options import MAX_PAGE_LENGTH
from ltr_cli.click_logs.reading import MAX_STORED_POSITION
from ltr_cli.click_logs.shapes import LIST_INDEX
from ltr_cli.core.arrays import Bools, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info

MAX_MISSING_TOP_SHARE = 0.1
"""In a log that counts from 0, the share of pages that may start at position 1."""
MIN_DISJOINT_SHARE = 0.9
"""If this share of the lists that share an id have no document in common, they are paginated."""


def _mark_list_ordered_files(impressions: Impressions) -> Bools:
    return np.array([table.columns["position"] == LIST_INDEX for table in impressions.tables])


def convert_to_ranks(impressions: Impressions, first_position: int | str | None) -> None:
    """Shifts the positions so that the top result has 1. Sets `pages["shift"]`."""
    rows, files = impressions.rows, impressions.pages["file"]
    tops = np.ones(impressions.page_count, np.int16)  # Only a position 0 makes them matter.
    if rows["position"].min() == 0:
        tops = impressions.reduce_pages(np.minimum, rows["position"], MAX_STORED_POSITION)
    is_list_ordered = _mark_list_ordered_files(impressions)
    if first_position is not None and is_list_ordered.all():
        raise UserError("clicks.first_position is set, but the log has no positions. Remove it")
    if first_position == "mixed":
        if not impressions.has_sessions:
            raise UserError("`first_position: mixed` needs page ids. Name clicks.columns.session")
        shifts = tops == 0
        log_info(f"Positions count from 0 on {shifts.sum():,} pages, and from 1 on the others")
    else:
        if first_position is None:
            origins = _infer_origins(impressions, tops)
        else:
            origins = np.where(is_list_ordered, 1, first_position)
            for file in np.setdiff1d(np.flatnonzero(origins == 0), files[tops == 0]):
                impressions.statistics.add_note(
                    f"clicks.first_position is 0, but {impressions.tables[file].table.path} has no "
                    "position 0, so its results start at rank 2.",
                    is_warning=True,
                )
        shifts = origins[files] == 0
    impressions.pages["shift"] = shifts.astype(np.int64)
    if shifts.any():
        rows["position"] += impressions.mark_rows(shifts)
    if first_position == 1 and (row_count := np.count_nonzero(rows["position"] == 0)):
        if row_count == impressions.row_count:
            raise UserError("clicks.first_position is 1, but every position is 0. Remove the key")
        impressions.select_rows(rows["position"] > 0)
        impressions.statistics.add_note(
            f"{row_count:,} rows at position 0 are above clicks.first_position, and are left out.",
            is_warning=True,
        )


def _infer_origins(impressions: Impressions, tops: Ints) -> Ints:
    """Returns the first position of each file."""
    files, origins = impressions.pages["file"], np.ones(len(impressions.tables), np.int64)
    if (tops > 0).all():
        log_info("Positions count from 1")
        return origins
    rows = impressions.rows
    zero_counts, one_counts = (
        sum_groups(
            rows["page"],
            (rows["position"] == position) * rows.get("impressions", np.True_),
            impressions.page_count,
        )
        for position in (0, 1)
    )
    from_one_counts = np.maximum(one_counts - zero_counts, 0)
    depths = impressions.reduce_pages(np.maximum, rows["position"], 0)
    origins[np.unique(files[tops == 0])] = 0
    for file in np.flatnonzero(origins == 0):
        in_file = files == file
        zero_count, one_count = zero_counts[in_file].sum(), from_one_counts[in_file].sum()
        # A page that only lacks its top row ends where the others do; one from 1 ends later.
        is_deeper = in_file & (tops == 1) & (depths > depths[in_file & (tops == 0)].max())
        has_deeper_pages = one_count and 2 * from_one_counts[is_deeper].sum() >= one_count
        if has_deeper_pages or one_count > max(1, MAX_MISSING_TOP_SHARE * zero_count):
            raise UserError(
                f"{impressions.tables[file].table.path}: {zero_count:,} lists start at position 0 "
                f"and {one_count:,} at position 1, so the top position is ambiguous. Set "
                "clicks.first_position to 1 (leaves out position 0), 0 (the other lists lack "
                "their top result) or mixed (each page counts from its own top)"
            )
        if one_count:
            impressions.statistics.add_note(f"{one_count:,} lists lack a result at position 0.")
    files_from_one = np.intersect1d(np.flatnonzero(origins), files[tops == 1])
    if len(files_from_one):
        paths = [impressions.tables[file].table.path for file in files_from_one]
        impressions.statistics.add_note(
            f"Positions count from 1 in {format_truncated(paths)}, and from 0 in the other files."
        )
        return origins
    log_info("Positions count from 0")
    return np.zeros_like(origins)


def continue_pagination(impressions: Impressions) -> None:
    """Makes the ranks on later pages follow those on earlier ones, and joins a search's pages."""
    rows, pages = impressions.rows, impressions.pages
    numbers = _get_page_numbers(impressions)
    if numbers is None or not numbers.any():
        return
    is_later = numbers > 0
    tops = impressions.reduce_pages(np.minimum, rows["position"], MAX_STORED_POSITION)
    depths = impressions.reduce_pages(np.maximum, rows["position"], 0).astype(np.int64)
    parents = _find_first_pages(impressions, numbers)
    if "offset" in pages:
        offsets = numbers
    elif is_later.all():
        raise UserError(
            "the log has no first page to show the page size. Name clicks.columns.offset"
        )
    else:
        modal_page_size = np.bincount(depths[~is_later]).argmax()
        offsets = numbers * np.where(parents >= 0, depths[parents], modal_page_size)
    # A log either restarts its positions on each page or continues them.
    restarts = tops == 1
    if 2 * (restarts & is_later).sum() >= is_later.sum():
        restarts |= tops <= offsets
    ranks = rows["position"] + np.where(restarts, offsets, 0)[rows["page"]]
    rows["position"] = np.minimum(ranks, MAX_STORED_POSITION).astype(np.int16)
    pages["is_continuation"] = is_later
    impressions.statistics.add_note(
        f"{is_later.sum():,} later pages continue the ranks of their searches."
    )
    if impressions.has_sessions:
        # A page that was viewed twice joins its search once, and overlapping ranks do not join.
        first_ranks = tops + np.where(restarts, offsets, 0)
        order = np.lexsort(
            (impressions.compute_page_fingerprints(), impressions.compute_page_times())
        )
        joined = order[group_rows(parents[order], numbers[order])[1]]
        joined = joined[(parents[joined] >= 0) & (first_ranks[joined] > depths[parents[joined]])]
        targets = np.arange(impressions.page_count, dtype=np.int32)
        targets[joined] = parents[joined]
        rows["page"] = targets[rows["page"]]
        impressions.sort_rows()


def _get_page_numbers(impressions: Impressions) -> Ints | None:
    """Returns each page's offset if the log has offsets, or else its number from 0."""
    pages = impressions.pages
    if "offset" in pages:
        return pages["offset"]
    if "page" in pages:
        counts_from_zero = np.isin(pages["file"], pages["file"][pages["page"] == 0])
        return np.asarray(np.maximum(pages["page"] - ~counts_from_zero, 0))
    if not (pages.keys() & {"page_view", "session"} and "time" in impressions.rows):
        return None
    keys = impressions.compute_page_keys("split", "query", "page_view", "session", "user")
    searches, first_pages = group_rows(keys)
    if len(first_pages) == impressions.page_count:
        return None
    frame = pl.DataFrame({"search": searches, "time": impressions.compute_page_times()})
    numbers = frame.select(pl.col("time").rank("dense").over("search") - 1).to_series().to_numpy()
    row_searches = searches[impressions.rows["page"]]
    documents, first_rows = group_rows(row_searches, impressions.rows["doc"])
    overlapping = row_searches[first_rows[np.bincount(documents) > 1]]
    is_list = np.diff(impressions.compute_page_offsets()) > 1
    repeated = np.unique(searches[(numbers > 0) & pages["has_id"] & is_list])
    disjoint = np.setdiff1d(repeated, overlapping)
    if len(disjoint) < MIN_DISJOINT_SHARE * len(repeated):
        return None
    return np.where(np.isin(searches, disjoint), numbers, 0).astype(np.int64)


def _find_first_pages(impressions: Impressions, numbers: Ints) -> Ints:
    """Returns the first page of each later page's search: the latest before it, or -1."""
    parents = np.full(impressions.page_count, -1)
    id_choices = [["page_view"], ["session", "user"]] if impressions.has_sessions else []
    for roles in id_choices:
        if not impressions.pages.keys() & set(roles):
            continue
        frame = pl.DataFrame(
            {
                "search": impressions.compute_page_keys("split", "query", *roles),
                "time": impressions.compute_page_times(),
                "content": impressions.compute_page_fingerprints(),
                "is_later": numbers > 0,
            }
        ).with_row_index("page")
        first_page = pl.when(~pl.col("is_later")).then("page").forward_fill().over("search")
        frame = frame.sort("time", "is_later", "content").with_columns(parent=first_page)
        linked = frame.filter("is_later", pl.col("parent").is_not_null())
        later_pages = linked["page"].to_numpy()
        is_new = parents[later_pages] < 0
        parents[later_pages[is_new]] = linked["parent"].to_numpy()[is_new]
    return parents


def apply_top_k(impressions: Impressions, top_k: int | None) -> None:
    """Leaves out the ranks below `top_k`. Without it, refuses ranks past `MAX_PAGE_LENGTH`."""
    is_below = impressions.rows["position"] > (top_k or MAX_PAGE_LENGTH)
    if top_k:
        impressions.statistics.below_top_k = row_count = int(is_below.sum())
        impressions.statistics.add_note(f"{row_count:,} rows below rank {top_k} are left out.")
        impressions.select_rows(~is_below)
    elif is_below.any():
        page = impressions.rows["page"][is_below.argmax()]
        log_table = impressions.tables[impressions.pages["file"][page]]
        problem = f"is past the limit of {MAX_PAGE_LENGTH:,} ranks. Set clicks.top_k"
        last_position = MAX_PAGE_LENGTH - impressions.pages["shift"][page]
        for batch in log_table.iterate_batches():
            if len(invalid_rows := batch.filter(log_table.parse_role("position") > last_position)):
                name = log_table.columns["position"]
                raise log_table.build_cell_error(invalid_rows, name, problem)
        raise UserError(f"{impressions.describe_page(page)}: a result {problem}")
