"""Finds the pages that several files share: continued or exported twice, or leaked into a test."""

from itertools import combinations

import numpy as np
import polars as pl

from ltr_cli.click_logs.encoding import Hashes, compute_row_hashes, group_rows, sum_groups
from ltr_cli.click_logs.impressions import PAGE_ID_ROLES, Impressions
from ltr_cli.click_logs.log_table import SPLIT_NAMES, TEST
from ltr_cli.click_logs.reading import MAX_STORED_POSITION
from ltr_cli.core.arrays import Bools
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info, log_warning

MAX_CONFLICT_SHARE = 0.1
"""If more of the ids that files share name different pages, each file numbers its own pages."""
MIN_IDENTICAL_SHARE = 0.9
MIN_SINGLETON_COUNT = 30
_PAGE_KEY = (*PAGE_ID_ROLES, "query")


def merge_file_pages(impressions: Impressions) -> None:
    """Merges the pages with equal ids in the files of a split, unless the files reuse their ids."""
    if len(impressions.tables) == 1:
        return
    rows, pages = impressions.rows, impressions.pages
    has_lists = any(table.has_page_rows for table in impressions.tables)
    # Without an id, each row that lists results is a page of its own.
    row_keys = np.where(has_lists & ~pages["has_id"], np.arange(impressions.page_count), -1)
    keys = impressions.compute_page_keys("split", "page", "offset", *_PAGE_KEY)
    groups, first_pages = group_rows(keys, row_keys)
    is_shared = (np.bincount(groups) > 1)[groups] & pages["has_id"]
    if is_shared.any():
        is_selected = impressions.mark_rows(is_shared)
        frame = pl.DataFrame(
            {n: rows[n][is_selected] for n in ("page", "position", "doc", "click")}
        )
        slots = frame.with_columns(group=groups[frame["page"].to_numpy()]).group_by(
            "group", "position"
        )
        differs = {name: pl.min(name) != pl.max(name) for name in ("page", "doc", "click")}
        conflicts = slots.agg(**differs).filter("page", pl.col("doc") | pl.col("click"))
        if conflicts["group"].n_unique() > MAX_CONFLICT_SHARE * len(np.unique(groups[is_shared])):
            log_info("The files reuse ids for different pages, so each file's pages are its own")
            return
    if "line" in rows:  # Keeps the rows of different files distinct.
        rows["line"] = group_rows(rows["line"], pages["file"][rows["page"]])[0]
    impressions.renumber_pages(groups[rows["page"]], first_pages)


def validate_disjoint_splits(impressions: Impressions, allows_overlap: bool) -> None:
    """Refuses test sessions that another split has too, under their ids or under others."""
    if len(impressions.tables) == 1:
        return
    splits = impressions.pages["split"]
    overlaps = _find_copied_files(impressions)
    for first, second in combinations(np.unique(splits), 2):
        if description := _describe_shared_pages(impressions, splits == first, splits == second):
            overlaps.append((first, second, description))
    for first, second, description in overlaps:
        if first == second:
            log_warning(f"{description}, so their rows count twice. List only one of them")
            continue
        message = f"leakage between {SPLIT_NAMES[first]} and {SPLIT_NAMES[second]}: {description}"
        if second == TEST and not allows_overlap:
            raise UserError(
                f"{message}. Remove them from one of the files, or set clicks.allow_overlap: true"
            )
        impressions.statistics.add_note(f"{message}.", is_warning=True)


def _compute_content_hashes(impressions: Impressions) -> Hashes:
    """Returns a hash of each row that does not depend on the id of its page."""
    rows = impressions.rows
    names = [name for name in ("doc", "position", "click", "impressions", "time") if name in rows]
    return compute_row_hashes(impressions.pages["query"][rows["page"]], *(rows[n] for n in names))


def _find_copied_files(impressions: Impressions) -> list[tuple[int, int, str]]:
    """Returns the splits of each pair of files that have the same rows, in any order or format."""
    tables, row_files = impressions.tables, impressions.pages["file"][impressions.rows["page"]]
    fingerprints = sum_groups(row_files, _compute_content_hashes(impressions), len(tables))
    return [
        (
            tables[first].split,
            tables[second].split,
            f"{tables[second].table.path} has the same sessions as {tables[first].table.path}",
        )
        for first, second in combinations(np.flatnonzero(fingerprints), 2)
        if fingerprints[first] == fingerprints[second]
    ]


def _describe_shared_pages(impressions: Impressions, in_first: Bools, in_second: Bools) -> str:
    """Describes the pages of the second split that the first one has too; empty if it has none."""
    rows, pages = impressions.rows, impressions.pages

    def mark_shared(keys: Hashes) -> Bools:
        is_known = pl.Series(keys).is_in(pl.Series(keys[in_first]).implode()).to_numpy()
        return np.asarray(in_second & is_known)

    is_shared, times = np.zeros(impressions.page_count, bool), impressions.compute_page_times()
    has_exact_times = impressions.has_exact_times
    if pages["has_id"].any():
        keys = compute_row_hashes(impressions.compute_page_keys(*_PAGE_KEY), times)
        is_shared = mark_shared(keys) & pages["has_id"]
        shares_id = mark_shared(impressions.compute_page_keys(*PAGE_ID_ROLES))
        if not has_exact_times and 2 * shares_id.sum() >= in_second.sum():
            # A copy, pages that were split by row, or files that each number their sessions.
            contents = compute_row_hashes(keys, impressions.compute_page_fingerprints())
            is_compared = shares_id & (impressions.reduce_pages(np.maximum, rows["click"], 0) > 0)
            is_compared = is_compared if is_compared.any() else shares_id
            is_copy = mark_shared(contents)[is_compared].mean() >= MIN_IDENTICAL_SHARE
            tops = impressions.reduce_pages(np.minimum, rows["position"], MAX_STORED_POSITION)
            has_other_top = is_shared & ~mark_shared(compute_row_hashes(keys, tops))
            is_shared &= is_copy or 2 * has_other_top.sum() > shares_id.sum()
    if has_exact_times and not is_shared.any():
        hashes = pl.Series(_compute_content_hashes(impressions))
        is_known = hashes.is_in(hashes.filter(impressions.mark_rows(in_first)).implode())
        is_second_row = impressions.mark_rows(in_second)
        is_copied = is_known.to_numpy() & is_second_row
        if 2 * is_copied.sum() >= is_second_row.sum():
            is_shared[rows["page"][is_copied]] = True
    if not is_shared.any() and impressions.has_sessions:
        is_shared = in_second & _is_page_subset(impressions, in_first, in_second)
    if not is_shared.any():
        return ""
    example = impressions.describe_page(int(is_shared.argmax()))
    return f"{is_shared.sum():,} sessions occur in both, such as {example}"


def _is_page_subset(impressions: Impressions, in_first: Bools, in_second: Bools) -> bool:
    """Returns whether the second split's pages are a sample of the first's, whatever their ids.

    Popular pages recur by chance. But fresh traffic that often repeats a page which the first split
    has only once also has pages that the first split lacks.
    """
    if in_second.sum() > in_first.sum():
        return False
    hashes = _compute_content_hashes(impressions)
    contents = group_rows(sum_groups(impressions.rows["page"], hashes, impressions.page_count))[0]
    first_counts, second_counts = (
        np.bincount(contents[mask], minlength=impressions.page_count)
        for mask in (in_first, in_second)
    )
    singleton_count = second_counts[first_counts == 1].sum()
    return bool((second_counts <= first_counts).all() and singleton_count >= MIN_SINGLETON_COUNT)
