"""Maps svmlight feature ids to the columns of one feature matrix."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ltr_cli.core.arrays import Ints
from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.data.benchmarks.feature_names import FEATURE_NAMES
from ltr_cli.data.dataset import Columns
from ltr_cli.data.options import ColumnOptions

MIN_COVERAGE_ROWS = 20
"""A shorter sparse file may lack the highest feature ids by chance."""


def merge_columns(columns_by_source: Sequence[tuple[object, Columns]]) -> Columns:
    """Returns every feature id of any svmlight file, or the columns of the first table."""
    _, first = columns_by_source[0]
    if len({columns.ids is None for _, columns in columns_by_source}) > 1:
        raise UserError(
            f"{', '.join(str(source) for source, _ in columns_by_source)} mix tables with svmlight "
            "files. Save them all in one of the two formats"
        )
    if first.ids is None:
        return first
    sources_by_range = {
        (columns.ids[0], columns.ids[-1]): source
        for source, columns in columns_by_source
        if columns.ids
    }
    if not sources_by_range:
        return first
    # The widest file that counts from 0, and the widest that counts from 1.
    widest = {
        low: (sources_by_range[low, high], low, high) for low, high in sorted(sources_by_range)
    }
    if len(widest) > 1:
        _validate_first_id(*widest.values())
    return replace(
        first, ids=list(range(min(widest), max(high for *_, high in widest.values()) + 1))
    )


def _validate_first_id(*id_ranges: tuple[object, int, int]) -> None:
    """Refuses two (source, first id, last id) ranges that look shifted against each other."""
    zero_based, one_based = sorted(id_ranges, key=lambda id_range: id_range[1])
    if (zero_based[1], one_based[1]) == (0, 1) and zero_based[2] < one_based[2]:
        raise UserError(
            f"{zero_based[0]} numbers its features from 0 to {zero_based[2]}, but {one_based[0]} "
            f"from 1 to {one_based[2]}, so their ids appear shifted by one. Renumber one of them. "
            f"If equal ids are the same feature, write both `0:0` and `{one_based[2]}:0` where "
            "they are absent from a file's first row"
        )


def validate_stored_ids(
    source: object, file_ids: list[int], row_count: int, stored: Columns
) -> None:
    """Checks an svmlight file that a ranker with the `stored` columns is about to score."""
    known_ids = stored.ids or list(range(1, stored.feature_count + 1))
    if stored.ids is None:
        log_info(
            f"{source}: feature ids 1 to {len(known_ids)} are read as "
            f"{format_truncated(stored.names or [], 8)}"
        )
    if not file_ids:
        return
    low, high = min(known_ids), max(known_ids)
    _validate_first_id((source, file_ids[0], file_ids[-1]), ("the ranker", low, high))
    if file_ids[-1] < high and row_count >= MIN_COVERAGE_ROWS:
        log_warning(
            f"{source} has no feature id above {file_ids[-1]}, but the ranker takes ids up to "
            f"{high}. The absent features are read as 0"
        )
    if unknown_ids := [id_ for id_ in file_ids if not low <= id_ <= high]:
        log_warning(
            f"{source} has feature ids that the ranker does not know, which are ignored: "
            f"{format_truncated(unknown_ids)}. It knows {low} to {high}"
        )


def map_columns(file_columns: Columns, columns: Columns) -> tuple[Ints, Ints]:
    """Returns the indices of a file's columns that are used, and their indices in `columns`."""
    if file_columns.ids is None:  # A table is read in the order of `columns`.
        return np.arange(columns.feature_count), np.arange(columns.feature_count)
    ids = columns.ids or range(1, columns.feature_count + 1)
    _, sources, targets = np.intersect1d(file_columns.ids, ids, return_indices=True)
    return sources, targets


def assign_feature_names(columns: Columns, names: list[str]) -> Columns:
    """Applies `dataset.feature_names`: one name for each id, or a key of `FEATURE_NAMES`."""
    names = FEATURE_NAMES.get(" ".join(names), names)
    if columns.ids is None:
        raise UserError("a table's header names its features. Remove dataset.feature_names")
    if len(names) != columns.feature_count or len(set(names)) < len(names):
        raise UserError(
            f"dataset.feature_names has {len(set(names))} distinct names in {len(names)}, but the "
            f"data has {columns.feature_count} features. Give each feature id a distinct name, in "
            "order"
        )
    return replace(columns, names=names)


def select_features(columns: Columns, options: ColumnOptions) -> Columns:
    """Applies `options` to numbered features. The table reader applies them to a table."""
    if columns.ids is None:
        return columns
    for key in ("query", "label", "doc", "weight", "categorical"):
        if getattr(options, key):
            raise UserError(
                f"dataset.columns.{key} applies only to tables, but the data has numbered "
                "(svmlight) features. Remove it"
            )
    if options.features is None and not options.ignore:
        return columns
    indices = _find_features(columns, options.features or [], "features")
    if len(set(indices)) < len(indices):
        raise UserError("dataset.columns.features lists a feature twice. List it once")
    ignored = set(_find_features(columns, options.ignore, "ignore"))
    candidates = range(columns.feature_count) if options.features is None else indices
    indices = [index for index in candidates if index not in ignored]
    if not indices:
        raise UserError("dataset.columns leaves no features. Keep at least one")
    names = columns.names and [columns.names[index] for index in indices]
    ids = [columns.ids[index] for index in indices]
    log_info(
        f"Using {len(ids):,} of {columns.feature_count:,} features: "
        f"{format_truncated(names or ids, 20)}"
    )
    return replace(columns, ids=ids, names=names)


def _find_features(columns: Columns, entries: list[str], key: str) -> list[int]:
    """Returns the column indices for `entries`: names, ids, or ranges of ids such as `21-25`."""
    ids = columns.ids or []
    indices_by_name = {str(id_): index for index, id_ in enumerate(ids)}
    indices_by_name |= {name: index for index, name in enumerate(columns.names or [])}
    indices = []
    for entry in entries:
        match = re.fullmatch(r"(\d+)-(\d+)", entry)
        if entry in indices_by_name:
            indices.append(indices_by_name[entry])
        elif match and ids[0] <= int(match[1]) <= int(match[2]) <= ids[-1]:
            indices.extend(range(int(match[1]) - ids[0], int(match[2]) - ids[0] + 1))
        elif columns.names:
            error = build_unknown_name_error("feature", entry, columns.names)
            raise UserError(f"dataset.columns.{key}: {error}")
        else:
            raise UserError(
                f"dataset.columns.{key}: {entry!r} is not a feature id from {ids[0]} to {ids[-1]}. "
                "To use names, set dataset.feature_names"
            )
    return indices
