"""Converts a caller's arrays and data frames to splits, by the same steps as files."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import FLOAT32_MAX, UNJUDGED, Columns, Documents, Split, Texts
from ltr_cli.data.features.cleaning import drop_duplicate_rows, resolve_negative_labels
from ltr_cli.data.features.holdout import build_splits
from ltr_cli.data.features.label_leakage import report_label_leakage
from ltr_cli.data.features.precision import measure_precision, validate_precision
from ltr_cli.data.features.query_index import ParsedFile, QueryIndex
from ltr_cli.data.features.rows import ParsedRows, find_run_starts, normalise_id_array

VALID_FRACTION = 0.2

type LabelledArrays = tuple[Any, ArrayLike, ArrayLike]
"""Features, labels and query ids."""


def build_training_splits(
    features: Any, labels: ArrayLike, queries: ArrayLike, valid: LabelledArrays | None, seed: int
) -> tuple[Split, Split, Columns]:
    """Returns the training split, the validation split and the columns for `ltr_cli.fit`."""
    indices = {"train": _index_labelled_rows("`features`", (features, labels, queries), None)}
    columns = indices["train"].columns
    if valid is not None:
        if len(valid) != 3:
            raise UserError("`valid` must be a tuple (features, labels, queries)")
        indices["valid"] = _index_labelled_rows("`valid`", valid, columns)
    elif len(indices["train"].query_ids) < 2:
        raise UserError("one query leaves none to hold out. Pass more queries, or `valid`")
    indices = resolve_negative_labels(indices, None)
    splits = build_splits(indices, {"valid": VALID_FRACTION} if valid is None else {}, seed)
    report_label_leakage(splits["train"], columns)
    return splits["train"], splits["valid"], columns


def build_prediction_split(features: Any, queries: ArrayLike | None, columns: Columns) -> Split:
    """Groups unlabelled rows by query. Without `queries`, each row is a query."""
    rows = _parse_features(features, columns)
    row_count, feature_count = rows.features.shape
    if feature_count != columns.feature_count:
        raise UserError(
            f"the ranker takes {columns.feature_count} features, but was given {feature_count}"
        )
    if queries is None or not row_count:
        indices, labels = np.arange(row_count), np.full(row_count, UNJUDGED, np.float32)
        documents = Documents(rows.features, np.arange(row_count + 1))
        return Split(documents, labels, indices.astype(np.str_), indices)
    rows, run_ids = _assign_queries(rows, queries)
    return QueryIndex([ParsedFile("`features`", rows, run_ids)], rows.columns).build_split()


def _index_labelled_rows(name: str, arrays: LabelledArrays, stored: Columns | None) -> QueryIndex:
    features, labels, queries = arrays
    rows = _parse_features(features, stored)
    row_count, feature_count = rows.features.shape
    if not row_count:
        raise UserError(f"{name} has no rows")
    if stored and feature_count != stored.feature_count:
        raise UserError(
            f"`valid` must have the same {stored.feature_count} features as the training rows; "
            f"got {feature_count}"
        )
    rows, run_ids = _assign_queries(replace(rows, labels=_parse_labels(labels, row_count)), queries)
    if stored is None:
        rows = measure_precision(rows, lambda *block: _read_exact(features, rows.columns, *block))
        validate_precision(name, rows, rows.columns)
    index = QueryIndex([ParsedFile(name, rows, run_ids)], rows.columns)
    # Without document ids, repeated rows may be the caller's way to weight them.
    return index if rows.doc_ids is None else drop_duplicate_rows(index, None)


def _has_named_columns(features: Any) -> bool:
    """A pandas frame whose columns are the default 0, 1, 2, ... is an array."""
    if isinstance(features, np.ndarray):
        return features.dtype.names is not None
    from ltr_cli.io.frames import is_data_frame

    if hasattr(features, "iloc") and hasattr(features, "columns"):
        return list(features.columns) != list(range(features.shape[1]))
    return is_data_frame(features)


def _parse_features(features: Any, stored: Columns | None) -> ParsedRows:
    if _has_named_columns(features):
        from ltr_cli.data.features.frames import parse_frame

        return parse_frame(features, stored)
    matrix = _convert_to_floats(features, np.float32, "features")
    if stored and matrix.shape in ((0,), (0, 0)):
        matrix = matrix.reshape(0, stored.feature_count)
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise UserError(f"features must have the shape (rows, features); got {matrix.shape}")
    if matrix.size and np.isinf([np.fmin.reduce(matrix, None), np.fmax.reduce(matrix, None)]).any():
        matrix = np.clip(matrix, -FLOAT32_MAX, FLOAT32_MAX)
    columns = Columns(list(range(1, matrix.shape[1] + 1)), None)
    return ParsedRows(matrix, columns, None, None, np.array([len(matrix)]), None, checksum="")


def _read_exact(features: Any, columns: Columns, indices: Any, row_count: int) -> Floats:
    if _has_named_columns(features):
        from ltr_cli.data.features.frames import read_exact_frame

        return read_exact_frame(features, columns, indices, row_count)
    head = features.tocsr()[:row_count] if hasattr(features, "tocsr") else features[:row_count]
    return _convert_to_floats(head, np.float64, "features")[:, indices]


def _convert_to_floats(values: Any, dtype: type[np.floating[Any]], name: str) -> Floats:
    """Returns a writable C-ordered array. None, `pd.NA` and masked entries become NaN."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if array.dtype == object:
            is_missing = np.frompyfunc(lambda value: type(value).__name__ == "NAType", 1, 1)
            array = np.where(np.asarray(is_missing(array), bool), np.nan, array)
        with np.errstate(over="ignore"):
            return np.require(array, dtype, ["C", "W"])
    except (TypeError, ValueError) as error:
        hint = ", or a data frame for categorical columns" if name == "features" else ""
        raise UserError(f"{name} must be an array of numbers{hint}: {error}") from error


def _validate_length(name: str, shape: tuple[int, ...], row_count: int) -> None:
    if shape != (row_count,):
        raise UserError(
            f"{name} must hold one value for each of the {row_count} rows of features, but has the "
            f"shape {shape}"
        )


def _parse_labels(labels: ArrayLike, row_count: int) -> Floats:
    values = _convert_to_floats(labels, np.float32, "labels")
    _validate_length("labels", values.shape, row_count)
    if np.isinf(values).any():
        raise UserError("labels must be finite; mark an unjudged document with -1 or NaN")
    return values


def _assign_queries(rows: ParsedRows, queries: ArrayLike) -> tuple[ParsedRows, Texts]:
    # NumPy would round a list that mixes large integers with floats, and turn NaN into text.
    ids = np.asarray(queries, object if isinstance(queries, list | tuple) else None)
    _validate_length("queries", ids.shape, len(rows.features))
    if ids.dtype.kind not in "iuU":
        from ltr_cli.data.features.frames import parse_query_ids

        ids = parse_query_ids(ids)
    starts = find_run_starts(ids)
    run_ids = normalise_id_array(ids[starts].astype(np.str_), "queries")
    if (run_ids == "").any():
        raise UserError("a query id is missing; give every row one")
    return replace(rows, run_ids=run_ids, run_sizes=np.diff(starts, append=len(ids))), run_ids
