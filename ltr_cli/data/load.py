"""Loads ranking data from the `dataset` section of a spec, or from file names."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_warning
from ltr_cli.data.benchmarks.catalogue import (
    BENCHMARKS,
    describe_missing_benchmark,
    get_benchmark_directory,
)
from ltr_cli.data.benchmarks.layouts import SPLITS, find_split_files, find_weight_file
from ltr_cli.data.benchmarks.shapes import validate_benchmark_shape
from ltr_cli.data.dataset import Columns, Dataset, Split
from ltr_cli.data.features.cleaning import (
    drop_duplicate_rows,
    drop_summary_rows,
    resolve_negative_labels,
)
from ltr_cli.data.features.holdout import build_splits
from ltr_cli.data.features.indexing import index_dataset_files, validate_trainable
from ltr_cli.data.features.label_leakage import report_label_leakage
from ltr_cli.data.features.layout import merge_columns
from ltr_cli.data.features.leakage import COPY_NOTE, find_overlaps, validate_no_leakage
from ltr_cli.data.features.query_index import QueryIndex
from ltr_cli.data.features.readers import read_feature_files
from ltr_cli.data.features.synthetic import generate_synthetic_dataset
from ltr_cli.data.features.weights import attach_query_weights, read_row_weights
from ltr_cli.data.options import SYNTHETIC, ColumnOptions, DatasetOptions
from ltr_cli.io.streams import compute_checksum, strip_compression_suffix


def read_split(
    paths: Path | str | Sequence[Path | str],
    columns: Columns | None = None,
    options: ColumnOptions | None = None,
) -> tuple[Split, Columns]:
    """Reads every row of one or more files of any format. Without labels, rows are unjudged.

    `columns` orders the features as a stored ranker expects; `options` names a table's columns.
    Queries are in order of first appearance, and their rows in file order.
    """
    paths = [paths] if isinstance(paths, Path | str) else paths
    files = read_feature_files(list(map(Path, paths)), options or ColumnOptions(), columns)
    if columns is not None:
        return QueryIndex(files, columns).build_split(), columns
    index = QueryIndex(files, merge_columns([(file.path, file.rows.columns) for file in files]))
    if all(file.rows.labels is not None for file in files):
        index = resolve_negative_labels({"": index}, None)[""]
    return index.build_split(), index.columns


def read_test_split(options: DatasetOptions, columns: Columns) -> Split:
    """Reads `options.test` with known `columns`, and cleans its rows as `load_dataset` does."""
    files = read_feature_files(options.test, options.columns, columns)
    for file in files:
        validate_trainable(file)
    index = drop_summary_rows(QueryIndex(files, columns, options.query_ids))
    indices = {"test": drop_duplicate_rows(index, options.duplicates)}
    index = resolve_negative_labels(indices, options.negative_labels)["test"]
    return index.sort_by_query_id().build_split()


def load_dataset(options: DatasetOptions) -> Dataset:
    if options.name == SYNTHETIC:
        return generate_synthetic_dataset(options)
    if options.stand_in and (message := _describe_missing_benchmark(options)):
        log_warning(f"this run uses synthetic data, because {message}")
        return generate_synthetic_dataset(options)
    paths, name, fold_suffix = locate_files(options)
    if options.folds:
        paths = {"train": list(chain(*paths.values()))}
    if options.splits_by_time:
        indices = _index_by_time(options, paths, name)
        fractions = {} if "valid" in indices else {"valid": options.valid_fraction}
        files = list(indices["train"].files)
    else:
        fractions = _get_holdout_fractions(options, paths)
        indices = index_dataset(options, paths, name)
        files = [file for index in indices.values() for file in index.files]
    for file in files:
        validate_trainable(file)
    fold = (options.fold, options.folds) if options.folds else None
    splits = build_splits(indices, fractions, options.seed, fold)
    columns = indices["train"].columns
    if columns.ids is None and options.columns.features is None:
        report_label_leakage(splits["train"], columns)
    checksums = {str(file.path): file.rows.checksum for file in files}
    weight_paths = filter(None, (find_weight_file(Path(file.path)) for file in files))
    checksums |= {str(path): compute_checksum(path) for path in weight_paths}
    sources = {split: indices[split if split in paths else "train"] for split in SPLITS}
    row_weights = {split: read_row_weights(indices[split].files, columns.weight) for split in paths}
    train, valid, test = (
        attach_query_weights(
            splits[split],
            row_weights.get(split, row_weights["train"]),
            f"{sources[split].source} ({split})",
        )
        for split in SPLITS
    )
    return Dataset(name + fold_suffix, train, valid, test, columns, checksums)


def _index_by_time(
    options: DatasetOptions, paths: Mapping[str, Sequence[Path]], name: str
) -> dict[str, QueryIndex]:
    from ltr_cli.data.features.time_split import read_row_times, split_by_time  # Imports polars.

    if len(paths) > 1:
        raise UserError(f"{name} has its own splits. Remove dataset.test_from or test_days")
    row_times, time_column = read_row_times(paths["train"], options)
    if options.columns.features is None:  # Every test time lies outside the training range.
        columns = options.columns.model_copy(
            update={"ignore": [*options.columns.ignore, time_column]}
        )
        options = options.model_copy(update={"columns": columns})
    return split_by_time(index_dataset(options, paths, name)["train"], row_times, options)


def index_dataset(
    options: DatasetOptions, paths: Mapping[str, Sequence[Path]], name: str
) -> dict[str, QueryIndex]:
    """Reads and cleans the files of each split, and checks them for leakage. Holds nothing out."""
    indices = index_dataset_files(paths, options, name)
    is_benchmark = (options.name or "").lower() in BENCHMARKS
    if is_benchmark:
        train = indices["train"]
        query_count = sum(len(index.query_ids) for index in indices.values())
        widest = max(max(file.rows.columns.ids or [0]) for file in train.files)
        if widest:
            source = train.files[0].path
            validate_benchmark_shape(name.lower(), source, widest, len(train.rows), query_count)
    for overlap in find_overlaps(indices, options.query_ids):
        # Published results on a benchmark include whatever copies its official splits have.
        is_official = is_benchmark and overlap.note == COPY_NOTE and not options.train
        validate_no_leakage([overlap], options.allow_overlap or is_official)
    return indices


def _get_holdout_fractions(
    options: DatasetOptions, paths: Mapping[str, Sequence[Path]]
) -> dict[str, float]:
    """Also refuses the keys that have no effect, because their split is not held out."""
    fractions = {}
    if options.folds:
        options.validate_defaults(["test_fraction"], "has no effect beside `folds`")
    elif "test" in paths:
        options.validate_defaults(["test_fraction"], f"has no effect beside {paths['test'][0]}")
    else:
        fractions["test"] = options.test_fraction
    if "valid" in paths:
        options.validate_defaults(["valid_fraction"], f"has no effect beside {paths['valid'][0]}")
    else:
        fractions["valid"] = options.valid_fraction
    if not fractions and not options.stand_in:
        options.validate_defaults(["seed"], "has no effect, since every split has its own files")
    return fractions


def _describe_missing_benchmark(options: DatasetOptions) -> str | None:
    """Returns an error message if `options` names only a benchmark, which has not been added."""
    name = (options.name or "").lower()
    if options.path or options.train or get_benchmark_directory(name).exists():
        return None
    return describe_missing_benchmark(name)


def locate_files(options: DatasetOptions) -> tuple[dict[str, list[Path]], str, str]:
    """Returns the files of each split that has any, the dataset's name, and its fold's suffix."""
    if message := _describe_missing_benchmark(options):
        raise UserError(message)
    path, benchmark = options.path, BENCHMARKS.get((options.name or "").lower())
    if benchmark and benchmark.has_clicks and not options.train:
        raise UserError(
            f"{options.name} is a click log, not labelled training data. Run a spec with "
            f"`dataset: {{name: {options.name}}}`, or `ltr clicks check {options.name}`"
        )
    if not path and not options.train:
        path = get_benchmark_directory((options.name or "").lower())
    if path and path.is_dir():
        name = options.name or path.resolve().name
        name = name.lower() if name.lower() in BENCHMARKS else name
        fold = 1 if options.folds else options.fold
        paths, has_folds = find_split_files(path, BENCHMARKS.get(name), fold)
    else:
        listed = ([path] if path else options.train, options.valid, options.test)
        paths = {split: files for split, files in zip(SPLITS, listed, strict=True) if files}
        stems = [strip_compression_suffix(path).stem for path in paths["train"]]
        name = options.name or "+".join(stems[:3] + (["more"] if len(stems) > 3 else []))
        has_folds = False
    if options.fold > 1 and not options.folds and not has_folds:
        raise UserError(
            f"dataset.fold is {options.fold}, but {name} has no folds. Set dataset.folds to "
            "cross-validate"
        )
    for files in [list(chain(*paths.values()))] if options.folds else paths.values():
        if len({file.resolve() for file in files}) < len(files):
            raise UserError(f"a file is listed twice in {', '.join(map(str, files))}. List it once")
    fold_suffix = f"-fold{options.fold}" if has_folds else ""
    if options.folds:
        fold_suffix = f"-fold{options.fold}of{options.folds}"
    return paths, name.replace("\\", "-"), fold_suffix
