"""Finds queries that two splits share, under the same id or as copies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ltr_cli.core.arrays import compute_segment_ids
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.data.dataset import Texts
from ltr_cli.data.features.copies import find_copies
from ltr_cli.data.features.hashing import Hashes, hash_ids, mix_hashes
from ltr_cli.data.features.query_index import QueryIndex

MIN_COMMON_ID_FRACTION = 0.9
MIN_QUERY_COUNT = 5
MIN_LIST_LENGTH_RATIO = 1.4
COPY_NOTE = "They have the same feature vectors, whatever their ids"
ROW_SPLIT_NOTE = (
    "Both number the same queries from 0 or 1, with different documents, as a split by row does. "
    "If the numbers are unrelated, set dataset.query_ids: per_file"
)


@dataclass(frozen=True)
class Overlap:
    first_split: str
    second_split: str
    query_ids: Texts
    """The ids in `second_split`."""
    note: str = ""

    def __str__(self) -> str:
        summary = (
            f"{self.first_split} and {self.second_split} share {len(self.query_ids):,} of their "
            f"queries ({format_truncated(self.query_ids.tolist())})"
        )
        return f"{summary}. {self.note}" if self.note else summary


def _has_ordinal_ids(index: QueryIndex) -> bool:
    return all(file.has_ordinal_ids for file in index.files)


def _has_generated_ids(index: QueryIndex) -> bool:
    return any(file.rows.has_generated_ids for file in index.files)


def _hash_documents(index: QueryIndex, doc_ids: Texts) -> Hashes:
    return mix_hashes(hash_ids(index.query_ids))[compute_segment_ids(index.offsets)] + hash_ids(
        doc_ids
    )


def is_row_split(first: QueryIndex, second: QueryIndex) -> bool:
    """Returns whether two sets of ordinal query ids appear to name the same queries."""
    if not all(
        _has_ordinal_ids(index) and not _has_generated_ids(index) for index in (first, second)
    ):
        return False
    common_ids, *queries = np.intersect1d(first.query_ids, second.query_ids, return_indices=True)
    if len(common_ids) < MIN_COMMON_ID_FRACTION * max(len(first.query_ids), len(second.query_ids)):
        return False
    if first.doc_ids is not None and second.doc_ids is not None:
        keys = _hash_documents(first, first.doc_ids)
        return bool(np.isin(_hash_documents(second, second.doc_ids), keys).mean() < 0.5)
    if len(common_ids) < MIN_QUERY_COUNT:
        return False
    smaller, larger = sorted((len(first.rows), len(second.rows)))
    if larger >= MIN_LIST_LENGTH_RATIO * smaller:
        return True
    # A query-level feature with many values identifies the query in both files.
    values, other_values = (
        index.gather_features(index.rows[index.offsets[selected]])
        for index, selected in zip((first, second), queries, strict=True)
    )
    equal_columns = np.flatnonzero((values == other_values).all(axis=0))
    return any(2 * len(np.unique(values[:, column])) > len(values) for column in equal_columns)


def validate_file_ids(file_indices: Sequence[QueryIndex]) -> None:
    """Refuses two files of one split whose ordinal ids may or may not name the same queries."""
    for first, second in combinations(file_indices, 2):
        if is_row_split(first, second):
            raise UserError(
                f"{first.source} and {second.source} number the same queries from 0 or 1, with "
                "different documents. Set dataset.query_ids to shared if equal numbers are the "
                "same query, or else to per_file"
            )


def find_overlaps(indices: Mapping[str, QueryIndex], id_scope: str | None = None) -> list[Overlap]:
    """Matches queries by content, and by id unless the ids are local to each file."""
    overlaps, independent_splits = [], set[str]()
    for (name, first), (second_name, second) in combinations(indices.items(), 2):
        has_equal_id = np.isin(second.query_ids, first.query_ids)
        note = ""
        if id_scope == "per_file" or _has_generated_ids(first) or _has_generated_ids(second):
            has_equal_id[:] = False
        elif id_scope is None and _has_ordinal_ids(first) and _has_ordinal_ids(second):
            if {name, second_name}.isdisjoint(independent_splits) and is_row_split(first, second):
                note = ROW_SPLIT_NOTE
            else:
                if has_equal_id.any():
                    log_info(
                        f"{name} and {second_name} each number their queries from 0 or 1, so they "
                        "are compared by content. To compare ids, set dataset.query_ids: shared"
                    )
                has_equal_id[:] = False
                independent_splits.add(second_name)
        if has_equal_id.any():
            overlaps.append(Overlap(name, second_name, second.query_ids[has_equal_id], note))
        if (is_copy := find_copies(first, second) & ~has_equal_id).any():
            overlaps.append(Overlap(name, second_name, second.query_ids[is_copy], COPY_NOTE))
    return overlaps


def validate_no_leakage(overlaps: list[Overlap], allowed: bool) -> None:
    """Refuses overlap with the test split. Other overlap only weakens validation."""
    for overlap in overlaps:
        if overlap.second_split == "test" and not allowed:
            raise UserError(
                f"leakage: {overlap}. Remove them from one of the files; or, if it is intended, "
                "set dataset.allow_overlap: true"
            )
        log_warning(f"leakage: {overlap}")
