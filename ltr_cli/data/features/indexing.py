"""Reads the files of a dataset, and applies the `dataset` keys that select features and rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.data.benchmarks.catalogue import BENCHMARKS
from ltr_cli.data.benchmarks.feature_names import FEATURE_NAMES
from ltr_cli.data.benchmarks.layouts import list_sidecar_files, list_ultra_files
from ltr_cli.data.dataset import Columns
from ltr_cli.data.features.cleaning import (
    drop_duplicate_rows,
    drop_summary_rows,
    resolve_negative_labels,
)
from ltr_cli.data.features.layout import (
    MIN_COVERAGE_ROWS,
    assign_feature_names,
    merge_columns,
    select_features,
)
from ltr_cli.data.features.leakage import validate_file_ids
from ltr_cli.data.features.precision import validate_precision
from ltr_cli.data.features.query_index import ParsedFile, QueryIndex
from ltr_cli.data.features.readers import read_feature_files
from ltr_cli.data.options import DatasetOptions

COVERAGE_SAMPLE_ROWS = 1000
_UNSUPPORTED_SIDECARS = {".init": "initial scores", ".position": "positions"}


def index_dataset_files(
    paths: Mapping[str, Sequence[Path]], options: DatasetOptions, name: str
) -> dict[str, QueryIndex]:
    """Returns each split's queries. `name` selects the feature names of a benchmark."""
    presorted_paths = [path for split in paths if split != "test" for path in paths[split]]
    files = read_feature_files(
        list(chain(*paths.values())), options.columns, None, presorted_paths, options.gains
    )
    columns = merge_columns([(file.path, file.rows.columns) for file in files])
    columns = select_features(_name_features(columns, options, name), options.columns)
    for file in files:
        validate_precision(file.path, file.rows, columns)
    _validate_feature_coverage(files, columns)
    indices, remaining_files = {}, iter(files)
    for split, split_paths in paths.items():
        split_files = list(islice(remaining_files, len(split_paths)))
        ordinal_files = [
            file for file in split_files if len(split_files) > 1 and file.has_ordinal_ids
        ]
        if options.query_ids is None:
            validate_file_ids([QueryIndex([file], columns) for file in ordinal_files])
        index = drop_summary_rows(QueryIndex(split_files, columns, options.query_ids))
        indices[split] = drop_duplicate_rows(index, options.duplicates)
    if any(file.rows.labels is None for file in files):
        return indices
    return resolve_negative_labels(indices, options.negative_labels)


def _validate_feature_coverage(files: Sequence[ParsedFile], columns: Columns) -> None:
    """Refuses an svmlight file that ends before a feature which most rows of another file have."""
    if columns.ids is None:
        return
    widest = max(
        files, key=lambda file: file.rows.columns.ids[-1:] if file.rows.columns.ids else []
    )
    features = widest.rows.features
    densities = (features[:: 1 + len(features) // COVERAGE_SAMPLE_ROWS] != 0).mean(axis=0)
    dense_ids = np.intersect1d(np.array(widest.rows.columns.ids)[densities > 0.5], columns.ids)
    for file in files:
        missing_ids = dense_ids[dense_ids > max(file.rows.columns.ids or [0])].tolist()
        if missing_ids and len(file.rows.features) >= MIN_COVERAGE_ROWS:
            raise UserError(
                f"{file.path} never has the features {format_truncated(missing_ids)}, which most "
                f"rows of {widest.path} have. Add them to dataset.columns.ignore; or, if they are "
                f"0, write `{missing_ids[-1]}:0` in one row"
            )


def _name_features(columns: Columns, options: DatasetOptions, dataset_name: str) -> Columns:
    if options.feature_names:
        return assign_feature_names(columns, options.feature_names)
    benchmark = BENCHMARKS.get(dataset_name)
    names = FEATURE_NAMES.get(benchmark.feature_names or "", []) if benchmark else []
    if names and columns.ids == list(range(1, len(names) + 1)):
        return replace(columns, names=names)
    return columns


def validate_trainable(file: ParsedFile) -> None:
    """Refuses a file without labels or features, or with a LightGBM side file that is not read."""
    if file.rows.labels is None and list_ultra_files(Path(file.path)):
        raise UserError(
            f"the labels of {file.path} differ between lists of one query, so they are clicks. "
            "Name its directory in clicks.log"
        )
    if file.rows.labels is None:
        is_table = file.rows.columns.ids is None
        hint = (
            "Name their column in dataset.columns.label" if is_table else "Start each row with one"
        )
        raise UserError(f"{file.path} has no labels. {hint}")
    if not file.rows.features.size:
        raise UserError(f"{file.path} has no features. A row reads like `2 qid:7 1:0.5 2:13`")
    for path in filter(Path.is_file, list_sidecar_files(Path(file.path), [*_UNSUPPORTED_SIDECARS])):
        if len(set(path.read_bytes().split())) > 1:
            raise UserError(
                f"{path} holds {_UNSUPPORTED_SIDECARS[path.suffix]} for {file.path}, which are not "
                "supported. Rename or move it to train without them"
            )
