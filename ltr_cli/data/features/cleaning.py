"""Removes or refuses rows that are not documents, and interprets negative labels."""

import re
from collections.abc import Collection
from copy import copy

import numpy as np

from ltr_cli.core.arrays import compute_segment_ids, repeat_segments, select_segments
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.data.features.hashing import (
    Hashes,
    count_distinct,
    hash_ids,
    hash_labels,
    mix_hashes,
)
from ltr_cli.data.features.query_index import QueryIndex

_SUMMARY_PATTERN = re.compile(
    r"(.* )?((sub|grand ?)?totals?|totale|totaal|sum|summe|somme|gesamt\w*|average|avg|mean|count"
    r"|итого|всего|合计|总计|合計):?",
    re.IGNORECASE,
)
MIN_DOUBLED_QUERY_FRACTION = 0.1
MIN_QUERY_SPECIFIC_FRACTION = 0.5


def drop_summary_rows(index: QueryIndex) -> QueryIndex:
    """Drops a spreadsheet's total and average rows, which have no document id or no valid grade."""
    labels, doc_ids = np.nan_to_num(index.labels).astype(np.float64), index.doc_ids
    singletons = index.offsets[:-1][np.diff(index.offsets) == 1]
    candidates = singletons
    if doc_ids is not None:  # A subtotal may share its query's id, and have the highest label.
        query_sums = repeat_segments(np.add.reduceat(labels, index.offsets[:-1]), index.offsets)
        candidates = np.union1d(
            singletons, np.flatnonzero((2 * labels == query_sums) & (labels > 0))
        )
    if not len(candidates):
        return index
    grades = np.unique(np.delete(labels, candidates))
    query_ids = index.query_ids[np.searchsorted(index.offsets, candidates, "right") - 1]
    is_grade = np.isin(labels[candidates], grades) & ~np.isnan(index.labels[candidates])
    is_singleton = np.isin(candidates, singletons)
    is_grand_total = np.isclose(2 * labels[candidates], labels.sum()) & is_singleton
    is_grand_total &= labels[candidates] > 4 * max(1, grades.max(initial=0))
    is_summary = np.zeros(len(labels), bool)
    is_only_anonymous = doc_ids is not None and np.count_nonzero(doc_ids == "") == 1
    for number, row in enumerate(candidates.tolist()):
        doc_id = None if doc_ids is None else doc_ids[row]
        is_named = is_singleton[number] and _SUMMARY_PATTERN.fullmatch(query_ids[number])
        is_summary[row] = bool(
            is_grand_total[number]
            or (is_named and (doc_id == "" or not is_grade[number]))
            or (
                is_only_anonymous and doc_id == "" and is_singleton[number] and not is_grade[number]
            )
            or (doc_id and " " not in doc_id and _SUMMARY_PATTERN.fullmatch(doc_id))
        )
    if not is_summary.any() or is_summary.all():
        return index
    names = query_ids[is_summary[candidates]].tolist()
    log_info(
        f"{index.source}: dropped summary rows, such as a spreadsheet's total: {len(names):,} "
        f"({format_truncated(names)})"
    )
    return index.drop_rows(is_summary)


def drop_duplicate_rows(index: QueryIndex, policy: str | None) -> QueryIndex:
    """Applies `dataset.duplicates` to the rows that repeat within a query."""
    if policy == "keep":
        return index
    has_doc_ids = index.doc_ids is not None and (index.doc_ids != "").all()
    if not has_doc_ids and policy is None:
        _validate_not_doubled(index)
        return index
    query_keys = mix_hashes(compute_segment_ids(index.offsets).astype(np.uint64))
    doc_keys = None
    if has_doc_ids and index.doc_ids is not None:
        doc_keys = query_keys + hash_ids(index.doc_ids)
        if count_distinct(doc_keys) == len(doc_keys):
            return index
    keys = mix_hashes(query_keys if doc_keys is None else doc_keys) + _hash_content(index)
    is_copy = np.ones(len(keys), bool)
    is_copy[np.unique(keys, return_index=True)[1]] = False
    if doc_keys is not None:
        _validate_no_conflicts(index.drop_rows(is_copy), doc_keys[~is_copy])
    if is_copy.any():
        log_info(
            f"{index.source}: dropped {is_copy.sum():,} duplicate rows. To keep them, set "
            "dataset.duplicates: keep"
        )
    return index.drop_rows(is_copy)


def _hash_content(index: QueryIndex) -> Hashes:
    return mix_hashes(index.hashes + hash_labels(index.labels))


def _validate_no_conflicts(index: QueryIndex, doc_keys: Hashes) -> None:
    order = np.argsort(doc_keys, kind="stable")
    repeats = np.flatnonzero(doc_keys[order[1:]] == doc_keys[order[:-1]])
    if len(repeats) and index.doc_ids is not None:
        rows = order[repeats[0] : repeats[0] + 2]
        query_id = index.query_ids[compute_segment_ids(index.offsets)[rows[0]]]
        first, second = sorted(index.input_rows[rows] + 1)
        raise UserError(
            f"{index.source}: document {str(index.doc_ids[rows[0]])!r} occurs twice in query "
            f"{str(query_id)!r} with different labels or features (data rows {first} and {second}; "
            f"{len(repeats):,} such duplicates). Keep one row of each, or set dataset.duplicates: "
            "keep to treat them as separate documents"
        )


def _validate_not_doubled(index: QueryIndex) -> None:
    """Without ids, equal rows can be distinct documents, unless whole queries are repeated."""
    hashes, starts = _hash_content(index), index.offsets[:-1]
    # If every row of a query occurs at least twice, so do its smallest and largest hashes.
    low, high = np.minimum.reduceat(hashes, starts), np.maximum.reduceat(hashes, starts)
    is_candidate = low != high
    for extreme in (low, high):
        is_extreme = hashes == repeat_segments(extreme, index.offsets)
        is_candidate &= np.add.reduceat(is_extreme, starts, dtype=np.int32) > 1
    if is_candidate.mean() < MIN_DOUBLED_QUERY_FRACTION:
        return
    rows, offsets = select_segments(index.offsets, np.flatnonzero(is_candidate))
    queries = compute_segment_ids(offsets)
    keys = hashes[rows] + mix_hashes(queries.astype(np.uint64))
    _, first_rows, counts = np.unique(keys, return_index=True, return_counts=True)
    doubled_count = is_candidate.sum() - len(np.unique(queries[first_rows[counts == 1]]))
    # Features with few values repeat by chance, and then also across queries.
    is_query_specific = count_distinct(hashes[rows]) > MIN_QUERY_SPECIFIC_FRACTION * len(counts)
    if is_query_specific and doubled_count >= max(3, MIN_DOUBLED_QUERY_FRACTION * len(starts)):
        raise UserError(
            f"{index.source}: in {doubled_count:,} of {len(starts):,} queries every row has a "
            "duplicate, as if the data was written twice. Set dataset.duplicates to drop or keep"
        )


def _compute_label_shift(indices: Collection[QueryIndex], policy: str | None) -> float:
    """Applies `dataset.negative_labels`. Returns the lowest label if it is to become 0, else 0."""
    labels = np.concatenate([index.labels for index in indices])
    source, is_negative = next(iter(indices)).source, labels < 0
    if missing_count := int(np.isnan(labels).sum()):
        log_info(f"{source}: {missing_count:,} rows have no label, and are unjudged")
    if not is_negative.any():
        return 0.0
    grades = np.unique(labels[~np.isnan(labels)])
    if policy == "grades" or (policy is None and grades.tolist() == [-1, 1]):
        log_info(
            f"{source}: negative labels are read as grades, and the lowest, {grades[0]:g}, becomes "
            "0. To read them as unjudged, set dataset.negative_labels: unjudged"
        )
        return float(grades[0])
    (log_info if policy else log_warning)(
        f"{source}: {is_negative.sum():,} of {len(labels):,} rows ({is_negative.mean():.0%}) have "
        "a negative label, so they are unjudged and not trained on. To read them as grades, set "
        "dataset.negative_labels: grades"
    )
    return 0.0


def resolve_negative_labels(
    indices: dict[str, QueryIndex], policy: str | None
) -> dict[str, QueryIndex]:
    """Shifts the labels of every split by the same amount. -1 and +1 become 0 and 1."""
    lowest = _compute_label_shift(indices.values(), policy)
    if not lowest:
        return indices
    is_binary = all((np.abs(np.nan_to_num(i.labels, nan=1)) == 1).all() for i in indices.values())
    shifted = {name: copy(index) for name, index in indices.items()}
    for index in shifted.values():
        index.labels = (index.labels - np.float32(lowest)) / np.float32(2 if is_binary else 1)
    return shifted
