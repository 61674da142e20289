"""Datasets that a log is joined to by query and document. Their rows are the candidates."""

from dataclasses import dataclass, field

import polars as pl

from ltr_cli.click_logs.encoding import find_codes
from ltr_cli.click_logs.log_table import SPLIT_NAMES, LogTable
from ltr_cli.click_logs.options import JoinedDatasetOptions, LogOptions
from ltr_cli.click_logs.statistics import ImportStatistics
from ltr_cli.core.arrays import compute_segment_ids
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.data.dataset import Columns, Split
from ltr_cli.data.load import index_dataset, load_dataset, locate_files
from ltr_cli.io.ids import normalise_id_series, validate_id_join


@dataclass(frozen=True)
class FeatureFiles:
    name: str
    splits: dict[str, Split]
    """`train`, and `valid` and `test` where they have files of their own."""
    columns: Columns
    checksums: dict[str, str] = field(default_factory=dict)
    synthetic: bool = False

    def build_keys(self, split_name: str, by_row: bool) -> pl.DataFrame:
        """Returns the `query` and `doc` by which a log names each row of a split."""
        split = self.splits[split_name]
        docs = split.input_rows if by_row or split.doc_ids is None else split.doc_ids
        queries = normalise_id_series(pl.Series("query", split.query_ids))
        keys = pl.DataFrame(
            [
                queries.gather(compute_segment_ids(split.offsets)),
                normalise_id_series(pl.Series("doc", docs).cast(pl.String)),
            ]
        )
        if len(duplicates := keys.is_duplicated().arg_true()):
            key = keys.row(duplicates[0], named=True)
            first, second = split.input_rows[keys.with_row_index().filter(**key)["index"][:2]] + 1
            raise UserError(
                f"{self.name}: data rows {first} and {second} of the {split_name} features have "
                f"the same key, {key}, so a click could belong to either. Keep one of them"
            )
        return keys


def names_files(options: JoinedDatasetOptions) -> bool:
    """Returns whether `options` lists files, and not a benchmark, a directory or folds."""
    return not options.folds and bool(options.train or (options.path and not options.path.is_dir()))


def load_feature_files(options: JoinedDatasetOptions, log_table: LogTable) -> FeatureFiles:
    if not names_files(options):
        dataset = load_dataset(options)
        log_table.validate_feature_names(dataset.columns.input_names, "dataset.columns.features")
        splits = {"train": dataset.train, "valid": dataset.valid, "test": dataset.test}
        return FeatureFiles(
            dataset.name, splits, dataset.columns, dataset.checksums, dataset.synthetic
        )
    paths, name, _ = locate_files(options)
    indices = index_dataset(options, paths, name)
    checksums = {str(f.path): f.rows.checksum for index in indices.values() for f in index.files}
    splits = {
        split: (
            index.sort_by_query_id() if split == "test" else index.sort_by_content()
        ).build_split()
        for split, index in indices.items()
    }
    return FeatureFiles(name, splits, indices["train"].columns, checksums)


def validate_row_numbers(tables: list[LogTable], features: FeatureFiles) -> None:
    """Features without ids join by row number, but only if the log says that it holds those."""
    for log_table in tables:
        table, row_column = log_table.table, log_table.table.find_column("row")
        if row_column:
            differs = table.parse_id(row_column).ne_missing(log_table.parse_role("doc"))
        if not row_column or table.collect(table.rows.select(differs.any())).item():
            raise UserError(
                f"the features of {features.name} have no document ids, so {table.path} cannot be "
                f"joined by its column {log_table.columns['doc']!r}. Give each feature row an id "
                "(`#docid = x` in svmlight), or name the log's column of 0-based row numbers in "
                "clicks.columns.row"
            )
    log_info("The features have no document ids, so they are joined by the log's column `row`")


def join_feature_rows(
    records: pl.DataFrame,
    dictionaries: dict[str, pl.Series],
    features: FeatureFiles,
    options: LogOptions,
) -> pl.DataFrame:
    """Adds each record's `feature_split` and its row there, `source`, which is null if absent."""
    # Clicks with files of their own belong to that split's features, if it has any.
    listed_splits = [name for name in features.splits if getattr(options, name, None)]
    joined = []
    for (period,), selected in sorted(records.partition_by("period", as_dict=True).items()):
        name = SPLIT_NAMES[period] if SPLIT_NAMES[period] in listed_splits else "train"
        keys = features.build_keys(name, options.columns.row is not None)
        for role in keys.columns:
            validate_id_join(dictionaries[role], keys[role], "the log", features.name)
        codes = pl.DataFrame(
            {role: find_codes(dictionaries[role], keys[role]) for role in keys.columns}
        )
        selected = selected.join(codes.with_row_index("source"), on=keys.columns, how="left")
        if selected["source"].is_null().all():
            raise UserError(
                f"no {SPLIT_NAMES[period]} row of the log matches the features of {features.name}: "
                f"the log has keys like {_get_example_key(selected, dictionaries)}, and the "
                f"features like {keys.row(0, named=True)}. Check clicks.columns and dataset.columns"
            )
        joined.append(selected.with_columns(feature_split=pl.lit(name)))
    return pl.concat(joined)


def _get_example_key(records: pl.DataFrame, dictionaries: dict[str, pl.Series]) -> dict[str, str]:
    codes = records.select("query", "doc").sort("query", "doc").row(0, named=True)
    return {role: dictionaries[role][code] for role, code in codes.items()}


def drop_unmatched(
    records: pl.DataFrame, dictionaries: dict[str, pl.Series], statistics: ImportStatistics
) -> pl.DataFrame:
    """Leaves out and counts the records whose `source` is null."""
    unmatched = records.filter(pl.col("source").is_null())
    if len(unmatched):
        statistics.unmatched = int(unmatched["rows"].sum())
        statistics.unmatched_clicks = int(unmatched["clicks"].sum())
        statistics.add_note(
            f"{statistics.unmatched:,} of the log's {statistics.rows:,} rows, with "
            f"{statistics.unmatched_clicks:,} clicks, match no features and are left out; for "
            f"example {_get_example_key(unmatched, dictionaries)}.",
            is_warning=True,
        )
    return records.drop_nulls("source")
