"""Groups the rows of one or more parsed files by query, under one feature numbering."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    repeat_segments,
    select_rows,
    select_segments,
    split_row_blocks,
)
from ltr_cli.core.progress import log_warning
from ltr_cli.data.dataset import UNJUDGED, Columns, Documents, Split, Texts
from ltr_cli.data.features.hashing import Hashes, hash_rows
from ltr_cli.data.features.layout import map_columns
from ltr_cli.data.features.ordering import compute_content_order, permute_rows
from ltr_cli.data.features.rows import ParsedRows, concatenate_ids, validate_density

BLOCK_ROW_COUNT = 8192


@dataclass(frozen=True)
class ParsedFile:
    path: Path | str
    """The file, or the name of an argument, for messages."""
    rows: ParsedRows
    run_ids: Texts

    @cached_property
    def has_ordinal_ids(self) -> bool:
        """Whether the query ids are 1, 2, 3, ... or 0, 1, 2, ..., in any order."""
        distinct_ids = set(self.run_ids.tolist())
        start = 0 if "0" in distinct_ids else 1
        is_consecutive = all(str(start + step) in distinct_ids for step in range(len(distinct_ids)))
        return is_consecutive or self.rows.has_generated_ids


def _qualify_run_ids(files: Sequence[ParsedFile], id_scope: str | None) -> Texts:
    """Appends `@FILE_NUMBER` to the ids that are local to a file, from the second such file."""
    parts, needs_suffix = [], False
    for file_number, file in enumerate(files, 1):
        ids = file.run_ids
        is_local = file.has_ordinal_ids if id_scope is None else id_scope == "per_file"
        is_local |= file.rows.has_generated_ids
        if needs_suffix and is_local:
            ids = np.strings.add(ids, f"@{file_number}")
            if id_scope is None and not file.rows.has_generated_ids:
                log_warning(
                    f"{file.path} restarts the query numbering, so its queries are read as new "
                    f"ones, with ids like {ids[0]}. To merge them, set dataset.query_ids: shared"
                )
        needs_suffix |= is_local
        parts.append(ids)
    return np.concatenate(parts)


class QueryIndex:
    """The queries of `files`, initially in order of first appearance. No features are copied.

    Query q owns the entries offsets[q]:offsets[q + 1] of `rows`, `labels`, `doc_ids`, `hashes`
    and `input_rows`. `rows` indexes the concatenation of the files' matrices.
    """

    def __init__(
        self, files: Sequence[ParsedFile], columns: Columns, id_scope: str | None = None
    ) -> None:
        self.files = files
        self.columns = columns
        parts = [file.rows for file in files]
        self._file_offsets = compute_offsets(np.array([len(part.features) for part in parts]))
        run_sizes = np.concatenate([part.run_sizes for part in parts])
        run_ids = files[0].run_ids if len(files) == 1 else _qualify_run_ids(files, id_scope)
        ids, first_runs, id_indices = np.unique(run_ids, return_index=True, return_inverse=True)
        order = np.argsort(first_runs)
        run_queries = np.argsort(order)[id_indices]
        self.query_ids: Texts = ids[order]
        self.offsets = compute_offsets(np.bincount(run_queries, run_sizes).astype(np.int64))
        runs = np.argsort(run_queries, kind="stable")
        self.rows, _ = select_segments(compute_offsets(run_sizes), runs)
        labels = [
            np.full(len(part.features), np.nan, np.float32) if part.labels is None else part.labels
            for part in parts
        ]
        self.labels: Floats = np.concatenate(labels)[self.rows]
        """NaN where a label is missing."""
        doc_ids = concatenate_ids([part.doc_ids for part in parts])
        self.doc_ids = None if doc_ids is None else doc_ids[self.rows]

    @property
    def source(self) -> str:
        return ", ".join(str(file.path) for file in self.files)

    @property
    def input_rows(self) -> Ints:
        parts = [
            np.arange(len(rows.features)) if rows.input_rows is None else rows.input_rows
            for rows in (file.rows for file in self.files)
        ]
        shifted = [part + start for part, start in zip(parts, self._file_offsets, strict=False)]
        return np.asarray(np.concatenate(shifted)[self.rows])

    @cached_property
    def hashes(self) -> Hashes:
        """`hash_rows` of each row's features."""
        parts = []
        for file, start in zip(self.files, self._file_offsets, strict=False):
            features, hashes = file.rows.features, file.rows.hashes
            if not self._has_leading_columns(file):
                rows = np.arange(start, start + len(features))
                blocks = split_row_blocks(len(rows), BLOCK_ROW_COUNT)
                parts += [hash_rows(self.gather_features(rows[block])) for block in blocks]
            else:
                parts.append(hash_rows(features) if hashes is None else hashes)
        return np.asarray(np.concatenate(parts)[self.rows])

    def _has_leading_columns(self, file: ParsedFile) -> bool:
        """Returns whether the file's columns are the first columns of the matrix, in order."""
        ids = file.rows.columns.ids
        return ids is None or ids == (self.columns.ids or [])[: len(ids)]

    def _reindex(self, entries: Ints, offsets: Ints, queries: Ints) -> QueryIndex:
        index = copy(self)
        index.offsets, index.query_ids = offsets, self.query_ids[queries]
        index.rows, index.labels = self.rows[entries], self.labels[entries]
        index.doc_ids = None if self.doc_ids is None else self.doc_ids[entries]
        if "hashes" in vars(self):
            index.hashes = self.hashes[entries]
        return index

    def select_queries(self, queries: Ints) -> QueryIndex:
        return self._reindex(*select_segments(self.offsets, queries), queries)

    def drop_rows(self, mask: Bools) -> QueryIndex:
        queries, offsets = select_rows(self.offsets, ~mask)
        return self._reindex(np.flatnonzero(~mask), offsets, queries)

    def sort_by_content(self) -> QueryIndex:
        stored = self.files[0].rows
        is_presorted = len(self.files) == 1 and stored.input_rows is not None
        if (
            is_presorted
            and self._has_leading_columns(self.files[0])
            and np.array_equal(self.rows, np.arange(len(stored.features)))
            and (stored.labels is None or self.labels.tobytes() == stored.labels.tobytes())
        ):
            return self
        queries, entries = compute_content_order(
            self.hashes, self.labels, self.offsets, self.query_ids, self.doc_ids
        )
        return self._reindex(entries, compute_offsets(np.diff(self.offsets)[queries]), queries)

    def sort_by_query_id(self) -> QueryIndex:
        """Orders queries by the length of their id, then by id; and documents as in the files."""
        index = self.select_queries(
            np.lexsort((self.query_ids, np.strings.str_len(self.query_ids)))
        )
        if all(file.rows.input_rows is None for file in self.files):
            return index
        queries = np.arange(len(index.query_ids))
        entries = np.lexsort((index.input_rows, repeat_segments(queries, index.offsets)))
        return index._reindex(entries, index.offsets, queries)

    def build_split(self, queries: Ints | None = None) -> Split:
        """Returns `queries`, or all queries. It has document ids only if every row has one."""
        index = self if queries is None else self.select_queries(queries)
        has_doc_ids = self.doc_ids is not None and (self.doc_ids != "").all()
        return Split(
            Documents(self.gather_features(index.rows), index.offsets),
            np.where(np.isnan(index.labels), np.float32(UNJUDGED), index.labels),
            index.query_ids,
            index.input_rows,
            index.doc_ids if has_doc_ids else None,
            has_gains=bool(self.columns.gains),
        )

    def gather_features(self, rows: Ints) -> Floats:
        """Returns the features of `rows`, without a copy if they are exactly the first file's."""
        feature_count, first = self.columns.feature_count, self.files[0]
        features = first.rows.features
        is_aligned = features.shape[1] == feature_count and self._has_leading_columns(first)
        if is_aligned and len(features) == len(rows) and (rows == np.arange(len(rows))).all():
            return features
        if is_aligned and len(self.files) == 1:
            return features.take(rows, axis=0)
        value_count = sum(file.rows.features.size for file in self.files)
        validate_density(first.path, len(rows), feature_count, value_count)
        matrix = np.zeros((len(rows), feature_count), np.float32)
        for file, start in zip(self.files, self._file_offsets, strict=False):
            features = file.rows.features
            sources, targets = map_columns(file.rows.columns, self.columns)
            is_leading = self._has_leading_columns(file)
            entries = np.flatnonzero((rows >= start) & (rows < start + len(features)))
            for block in split_row_blocks(len(entries), BLOCK_ROW_COUNT):
                values = features.take(rows[entries[block]] - start, axis=0)
                if is_leading:
                    matrix[entries[block], : features.shape[1]] = values
                else:
                    matrix[entries[block, None], targets] = values[:, sources]
        return matrix


def presort_rows(rows: ParsedRows, run_ids: Texts) -> ParsedRows:
    """Sorts by content, permuting `rows.features` in place, so that a split needs no copy."""
    index = QueryIndex([ParsedFile("", rows, run_ids)], rows.columns).sort_by_content()
    permute_rows(rows.features, index.rows)
    return replace(
        rows,
        labels=None if rows.labels is None else index.labels,
        run_ids=index.query_ids,
        run_sizes=np.diff(index.offsets),
        doc_ids=index.doc_ids,
        hashes=index.hashes,
        input_rows=index.rows,
    )
