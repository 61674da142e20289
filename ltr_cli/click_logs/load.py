"""Imports a real log: from the `clicks` and `dataset` sections to click logs and their features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from ltr_cli.click_logs import checks, holdout, overlap, plausibility, positions, splits
from ltr_cli.click_logs.benchmark_specs import validate_benchmark_added
from ltr_cli.click_logs.daily_rates import report_daily_click_rates
from ltr_cli.click_logs.encoding import group_rows
from ltr_cli.click_logs.events import join_events
from ltr_cli.click_logs.feature_plan import FeaturePlan, plan_required_features
from ltr_cli.click_logs.feature_tables import join_keyed_features
from ltr_cli.click_logs.features import FeatureFiles, drop_unmatched, join_feature_rows
from ltr_cli.click_logs.impressions import Impressions
from ltr_cli.click_logs.log_table import SPLIT_NAMES, TRAIN
from ltr_cli.click_logs.opening import open_log_tables
from ltr_cli.click_logs.options import JoinedDatasetOptions, LogOptions, SplitLogOptions
from ltr_cli.click_logs.reading import read_impressions
from ltr_cli.click_logs.records import build_records
from ltr_cli.click_logs.repeats import resolve_repeats
from ltr_cli.click_logs.splits import LogSplit
from ltr_cli.click_logs.statistics import ImportStatistics
from ltr_cli.core.arrays import compute_segment_ids
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_warning
from ltr_cli.data.dataset import Columns, Split
from ltr_cli.data.features.leakage import Overlap, validate_no_leakage
from ltr_cli.data.load import read_test_split
from ltr_cli.data.segments import QUERY_FREQUENCY
from ltr_cli.io.ids import normalise_id_series
from ltr_cli.io.streams import compute_checksum, strip_compression_suffix
from ltr_cli.io.tables import Table


@dataclass(frozen=True)
class ImportedLog:
    splits: dict[str, LogSplit]
    """`train`, and whichever of `valid` and `test` there are."""
    columns: Columns
    """With no features if the log has none."""
    labelled: Split | None
    """Test data with true labels."""
    feature_files: FeatureFiles | None
    statistics: ImportStatistics
    name: str
    """That of the joined dataset, or else of the log."""
    paths: list[Path]
    """The files that were read, apart from `feature_files`."""
    added_names: Sequence[str] = ()
    """Those of `required_names` that are in `columns`, although the spec does not choose them."""

    @cached_property
    def checksums(self) -> dict[str, str]:
        known = self.feature_files.checksums if self.feature_files else {}
        paths = [path for path in self.paths if str(path) not in known]
        return known | {str(path): compute_checksum(path) for path in paths}


def import_log(
    options: LogOptions,
    dataset: JoinedDatasetOptions | None = None,
    hold_out: bool = True,
    requires_time: bool = False,
    requires_features: bool = False,
    required_names: Sequence[str] = (),
) -> ImportedLog:
    """Without `hold_out`, or with options that have no split, all of `log` is the split `train`."""
    split_options = options if hold_out and isinstance(options, SplitLogOptions) else None
    splits_by_time = split_options is not None and split_options.split == "time"
    requires_time |= splits_by_time or bool(options.time_format)
    validate_benchmark_added(dataset.name if dataset else None, options.log)
    statistics = ImportStatistics()
    tables, event_tables = open_log_tables(options, requires_time, statistics)
    plan = plan_required_features(tables, options, dataset, required_names)
    if requires_features and not plan.columns.feature_count:
        raise UserError(
            "the spec chooses no features. List the log's feature columns in clicks.features, "
            "or name a file to join in dataset.train"
        )
    labelled = _read_labelled_split(dataset, plan) if dataset and hold_out else None
    segment_names = [
        name
        for name in dict.fromkeys(getattr(options, "segments", ()))
        if name != QUERY_FREQUENCY or tables[0].table.find_column(name)
    ]
    impressions = read_impressions(
        tables, plan.log_columns, segment_names, requires_time, statistics
    )
    _clean_impressions(impressions, event_tables, options, plan)

    expected_splits = {table.split for table in tables}
    fractions = (
        holdout.get_holdout_fractions(split_options, bool(labelled)) if split_options else {}
    )
    if split_options and splits_by_time:
        periods, held_out_splits = holdout.split_by_time(impressions, split_options, fractions)
        expected_splits, fractions = {*expected_splits, *held_out_splits}, {}
    else:
        periods = impressions.pages["split"][impressions.rows["page"]]
    records, rows, matrix = build_records(impressions, periods, options.average_features)
    del impressions, periods
    if plan.feature_files:
        records = join_feature_rows(records, rows.dictionaries, plan.feature_files, options)
    if "source" in records.columns:
        records = drop_unmatched(records, rows.dictionaries, statistics)
    if empty_splits := expected_splits - set(records["period"].unique()):
        raise _build_empty_split_error(SPLIT_NAMES[min(empty_splits)])
    records = records.with_columns(
        split=holdout.split_by_query(records, fractions, split_options.seed)
        if split_options and fractions
        else "period"
    )
    log_splits = {}
    for (split,), selected in sorted(records.partition_by("split", as_dict=True).items()):
        if plan.feature_files:
            documents = _select_candidates(selected, records, plan.feature_files)
        else:
            documents = splits.build_shown_documents(selected, rows, matrix)
        log_splits[SPLIT_NAMES[split]] = splits.build_log_split(*documents, rows)
    if dataset and labelled and not plan.feature_files:
        validate_no_leakage(_find_labelled_overlap(log_splits, labelled), dataset.allow_overlap)
    sources = [*options.list_sources(), *plan.keyed_paths, *(dataset.test if dataset else [])]
    title = dataset.name if dataset else None
    name = plan.feature_files.name if plan.feature_files else title or _format_log_name(options)
    paths = [source for source in sources if isinstance(source, Path)]
    return ImportedLog(
        log_splits,
        plan.columns,
        labelled,
        plan.feature_files,
        statistics,
        name,
        paths,
        plan.added_names,
    )


def _clean_impressions(
    impressions: Impressions, event_tables: list[Table], options: LogOptions, plan: FeaturePlan
) -> None:
    """Leaves one row for each rank of each page, with its click and its features."""
    if not event_tables and (
        options.click_events or options.event_columns.model_dump(exclude_none=True)
    ):
        raise UserError("clicks.click_events and .event_columns need clicks.events. Remove them")
    overlap.merge_file_pages(impressions)
    if _has_impression_ids(impressions):
        if event_tables:
            impressions.sort_rows()
            impressions.has_sessions = True
            join_events(impressions, event_tables, options)
            event_tables, impressions.has_sessions = [], False
        _regroup_pages(impressions)
    resolve_repeats(impressions, options.repeated_positions)
    if event_tables:
        join_events(impressions, event_tables, options)
    overlap.validate_disjoint_splits(impressions, getattr(options, "allow_overlap", False))
    if plan.keyed_features:
        join_keyed_features(impressions, plan.keyed_features)
    positions.convert_to_ranks(impressions, options.first_position)
    positions.continue_pagination(impressions)
    checks.validate_unclicked_rows(impressions)
    checks.validate_complete_pages(impressions)
    checks.validate_feature_units(impressions, plan.columns.names or [])
    checks.exclude_users(impressions, options)
    positions.apply_top_k(impressions, options.top_k)
    if not impressions.row_count:
        raise _build_empty_split_error("train")
    plausibility.report_outcome_features(impressions, plan.columns.names or [])
    plausibility.report_fixed_shuffles(impressions)
    plausibility.report_duplicated_counts(impressions)
    report_daily_click_rates(impressions)


def _has_impression_ids(impressions: Impressions) -> bool:
    """Returns whether the ids in the `page_view` column each name one result, and not a page."""
    page_positions = impressions.rows["position"]
    is_one_row_each = "page_view" in impressions.pages and impressions.page_count == len(
        page_positions
    )
    return is_one_row_each and page_positions.min() < page_positions.max()


def _regroup_pages(impressions: Impressions) -> None:
    pages = impressions.pages
    del pages["page_view"]
    pages["has_id"] = pages.get("session", np.zeros(impressions.page_count)) != 0
    keys = impressions.compute_page_keys("split", "query", "session", "user", "page", "offset")
    groups, first_pages = group_rows(keys)
    impressions.renumber_pages(groups[impressions.rows["page"]], first_pages)


def _build_empty_split_error(name: str) -> UserError:
    return UserError(
        f"the {name} part of the log has no impression left. Check its rows, and clicks.top_k"
    )


def _format_log_name(options: LogOptions) -> str:
    name = strip_compression_suffix(Path(str(options.log[0]))).stem
    return f"{name} and {len(options.log) - 1} more" if len(options.log) > 1 else name


def _read_labelled_split(dataset: JoinedDatasetOptions, plan: FeaturePlan) -> Split | None:
    test = plan.feature_files.splits.get("test") if plan.feature_files else None
    if test is None and dataset.test and plan.columns.feature_count:
        test = read_test_split(dataset, plan.columns)
    if test is not None and not (test.labels > 0).any():
        log_warning(
            "dataset.test has no grade above 0, so rankers are evaluated on held-out clicks"
        )
        return None
    return test


def _find_labelled_overlap(log_splits: dict[str, LogSplit], labelled: Split) -> list[Overlap]:
    fitted_ids = [clicks.split.query_ids for name, clicks in log_splits.items() if name != "test"]
    test_ids = normalise_id_series(pl.Series(labelled.query_ids)).to_numpy().astype(np.str_)
    shared_ids = np.intersect1d(np.concatenate(fitted_ids), test_ids)
    return [Overlap("the log", "test", shared_ids)] if len(shared_ids) else []


def _select_candidates(
    records: pl.DataFrame, all_records: pl.DataFrame, feature_files: FeatureFiles
) -> tuple[Split, pl.DataFrame]:
    """Returns every candidate of the queries in `records`, which are those of one split."""
    name = records["feature_split"][0]
    candidates = feature_files.splits[name]
    row_queries = compute_segment_ids(candidates.offsets)
    queries = np.unique(row_queries[records["source"].unique().to_numpy()])
    if records["split"][0] == TRAIN:  # Queries that nobody issued still set the features' scale.
        issued = row_queries[all_records.filter(feature_split=name)["source"].unique().to_numpy()]
        queries = np.union1d(queries, np.setdiff1d(np.arange(len(candidates.query_ids)), issued))
    return splits.select_candidates(candidates, records, queries)
