"""Decides where the features of a log come from: its own columns, keyed tables or a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ltr_cli.click_logs.feature_tables import (
    KeyedFeatures,
    concatenate_columns,
    expand_vector_names,
    fit_shared_encoding,
    open_feature_table,
    read_keyed_features,
    select_feature_names,
)
from ltr_cli.click_logs.features import (
    FeatureFiles,
    load_feature_files,
    names_files,
    validate_row_numbers,
)
from ltr_cli.click_logs.log_table import LogTable
from ltr_cli.click_logs.options import JoinedDatasetOptions, LogOptions
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_warning
from ltr_cli.data.dataset import Columns
from ltr_cli.io.formats import is_table_file
from ltr_cli.io.tables import open_table


@dataclass(frozen=True)
class FeaturePlan:
    columns: Columns
    """All features."""
    log_columns: Columns = field(default_factory=lambda: Columns(None, []))
    """The features that are read from the log itself."""
    keyed_features: list[KeyedFeatures] = field(default_factory=list)
    keyed_paths: list[Path] = field(default_factory=list)
    feature_files: FeatureFiles | None = None
    """A dataset whose rows are the candidates. It excludes the other sources."""
    added_names: list[str] = field(default_factory=list)
    """The columns that were read on request, although the spec does not choose them."""


def plan_required_features(
    tables: list[LogTable],
    options: LogOptions,
    dataset: JoinedDatasetOptions | None,
    required_names: Sequence[str],
) -> FeaturePlan:
    """Plans the spec's features, and the `required_names` that the log or a keyed table has.

    A dataset of candidates is left as it is, since its features determine the order of its rows.
    """
    plan, log_table = plan_features(tables, options, dataset), tables[0]
    chosen_names = {name.casefold() for name in plan.columns.input_names}
    names = [name for name in dict.fromkeys(required_names) if name.casefold() not in chosen_names]
    log_names = [name for name in names if log_table.table.find_column(name)]
    log_table.validate_feature_names(log_names, "`baselines` or `tiers`")
    if log_names:
        features = [*plan.log_columns.input_names, *log_names]
        options = options.model_copy(update={"features": features})
    names, file_names = [name for name in names if name not in log_names], []
    has_keyed_tables = not plan.feature_files or (log_names and plan.columns.ids is None)
    if names and dataset and names_files(dataset) and has_keyed_tables:
        paths = [dataset.path] if dataset.path else dataset.train
        file_tables = list(map(open_table, paths))
        file_names = [name for name in names if any(t.find_column(name) for t in file_tables)]
        features = [n for n in plan.columns.input_names if n not in plan.log_columns.input_names]
        ignore = [name for name in dataset.columns.ignore if name not in file_names]
        update = {"features": features + file_names, "ignore": ignore}
        dataset = dataset.model_copy(update={"columns": dataset.columns.model_copy(update=update)})
    if not (log_names or file_names) or not plan.columns.feature_count:
        return plan
    return replace(plan_features(tables, options, dataset), added_names=log_names + file_names)


def plan_features(
    tables: list[LogTable], options: LogOptions, dataset: JoinedDatasetOptions | None
) -> FeaturePlan:
    log_table, paths, feature_tables = tables[0], [], []
    if dataset and dataset.has_features:
        paths = [dataset.path] if dataset.path else dataset.train
        if names_files(dataset) and all(map(is_table_file, paths)):
            features = dataset.columns.features or []
            log_table.validate_feature_names(features, "dataset.columns.features")
            feature_tables = [open_feature_table(p, dataset.columns, log_table) for p in paths]
        if not feature_tables or _is_plain_dataset(feature_tables, options, dataset):
            return _plan_dataset(tables, feature_tables, options, dataset)
        if dataset.valid:
            raise UserError(
                "dataset.valid needs features that are keyed by query and document alone. List "
                "all feature tables in dataset.train"
            )
    if options.columns.row and feature_tables:
        raise UserError("clicks.columns.row needs features by query. Name clicks.columns.doc")
    names = expand_vector_names(log_table.table, options.features or log_table.logged_features)
    log_columns = Columns(None, [])
    if names:
        log_columns = fit_shared_encoding([t.table for t in tables], names, "clicks.features")
    keyed = read_keyed_features(feature_tables, dataset.columns) if dataset else []
    if options.average_features and not (names or keyed):
        log_warning("clicks.average_features does nothing without clicks.features")
    columns = concatenate_columns([log_columns, *(source.columns for source in keyed)])
    key_names = {role: log_table.columns[role] for role in ("query", "doc")}
    for table in feature_tables:  # Candidates to be scored will look like the feature tables.
        key_names |= {role: table.columns[role] for role in key_names.keys() & table.columns.keys()}
    columns = replace(columns, query=key_names["query"], doc=key_names["doc"])
    return FeaturePlan(columns, log_columns, keyed, paths)


def _is_plain_dataset(
    feature_tables: list[LogTable], options: LogOptions, dataset: JoinedDatasetOptions
) -> bool:
    """Returns whether the tables are the rows of one dataset, by query and document."""
    names = select_feature_names(feature_tables, dataset.columns)
    keys = ({"query", "doc"}, *([{"query"}] if options.columns.row else []))
    return (
        not options.features
        and all(table.columns.keys() in keys for table in feature_tables)
        and not any(table.logged_features for table in feature_tables)
        and all(table_names == names[0] for table_names in names)
    )


def _plan_dataset(
    tables: list[LogTable],
    feature_tables: list[LogTable],
    options: LogOptions,
    dataset: JoinedDatasetOptions,
) -> FeaturePlan:
    if options.features:
        raise UserError(
            "features come from either clicks.features or a dataset that is not a table, not "
            "both. Remove one; dataset.test may stay"
        )
    if options.average_features:
        log_warning("clicks.average_features does nothing without clicks.features")
    if feature_tables:
        columns = dataset.columns.model_copy(update=feature_tables[0].columns)
        dataset = dataset.model_copy(update={"columns": columns})
    feature_files = load_feature_files(dataset, tables[0])
    if feature_files.splits["train"].doc_ids is None and not options.columns.row:
        validate_row_numbers(tables, feature_files)
    return FeaturePlan(feature_files.columns, feature_files=feature_files)
