"""Streams the tables of a log, once, into dictionary-encoded impressions."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ltr_cli.click_logs.encoding import Hashes, HashIndex, ValueEncoder, combine_keys
from ltr_cli.click_logs.impressions import PAGE_ID_ROLES, ColumnArrays, Impressions
from ltr_cli.click_logs.log_table import LogTable
from ltr_cli.click_logs.precision import validate_feature_precision
from ltr_cli.click_logs.statistics import ImportStatistics
from ltr_cli.core.arrays import Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_warning
from ltr_cli.data.dataset import FLOAT32_MAX, Columns
from ltr_cli.data.features.encoding import build_feature_expressions
from ltr_cli.data.segments import MISSING_SEGMENT
from ltr_cli.io.ids import validate_ids
from ltr_cli.io.tables import LINE_COLUMN
from ltr_cli.io.times import MIN_EPOCH_SECONDS

MAX_STORED_POSITION = 30_000
"""Positions are clipped to this, far past the limit on ranks, so that they fit 16 bits."""
_NUMERIC_ROLES = {
    "impressions": np.int64,
    "randomised": np.bool_,
    "propensity": np.float64,
    "value": np.float64,
}


def compress_runs(batch: pl.DataFrame, names: list[str]) -> tuple[pl.DataFrame, Ints]:
    """Returns the first row and the length of each run of rows with equal values in `names`."""
    is_start = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in names)
    mask = batch.select(is_start).to_series().scatter(0, True)
    starts = mask.arg_true().to_numpy().astype(np.int64)
    return batch.select(*dict.fromkeys([LINE_COLUMN, *names])).filter(mask), np.diff(
        starts, append=len(batch)
    )


def hash_ids(ids: pl.Series, source: object) -> Hashes:
    """Returns the hash of each id, and 0 for a missing one."""
    validate_ids(ids, source)
    return np.where(ids.is_null().to_numpy(), np.uint64(0), ids.hash().to_numpy())


def parse_features(log_table: LogTable, columns: Columns, batch: pl.DataFrame) -> pl.DataFrame:
    """Returns the float32 feature matrix of `batch`. Raises `UserError` for an invalid cell."""
    table = log_table.table
    values = batch.select(build_feature_expressions(table, columns))
    for column in values:
        if column.has_nulls():
            name, problem = table.find_column(column.name), "is not a number. Write it like 1234.5"
            raise log_table.build_cell_error(batch.filter(column.is_null()), str(name), problem)
    return values.select(pl.all().clip(-FLOAT32_MAX, FLOAT32_MAX).cast(pl.Float32))


@dataclass
class _Reader:
    feature_columns: Columns
    segment_names: Sequence[str]
    requires_time: bool
    rows: dict[str, list[NDArray[Any]]] = field(default_factory=lambda: defaultdict(list))
    pages: dict[str, list[NDArray[Any]]] = field(default_factory=lambda: defaultdict(list))
    encoders: dict[str, ValueEncoder] = field(default_factory=lambda: defaultdict(ValueEncoder))
    page_count: int = 0
    time_error: UserError | None = None

    def read_table(self, file: int, log_table: LogTable) -> None:
        table, page_index = log_table.table, HashIndex()
        features, segments = (
            [table.require_column("", name, (), f"clicks.{key}") for name in names]
            for key, names in (
                ("features", self.feature_columns.input_names),
                ("segments", self.segment_names),
            )
        )
        segment_values = [
            table.parse_id(column).fill_null(MISSING_SEGMENT).alias(name)
            for column, name in zip(segments, self.segment_names, strict=True)
        ]
        for batch_index, batch in enumerate(log_table.iterate_batches([*features, *segments])):
            with ThreadPoolExecutor(1) as executor:
                row_pages = executor.submit(self._parse_pages, file, log_table, batch, page_index)
                rows = self._parse_rows(file, log_table, batch) | {"page": row_pages.result()}
            if features:
                parse = partial(parse_features, log_table, self.feature_columns)
                rows["features"] = self.encoders["features"].encode(file, batch, features, parse)
                if file == batch_index == 0:
                    validate_feature_precision(log_table, self.feature_columns, batch)
            if segments:
                rows["segment"] = self.encoders["segment"].encode(
                    file, batch, segments, lambda new_rows: new_rows.select(segment_values)
                )
            for name, values in rows.items():
                self.rows[name].append(values)
        self.page_count += page_index.count

    def _encode_ids(self, file: int, log_table: LogTable, batch: pl.DataFrame, role: str) -> Ints:
        def parse_ids(new_rows: pl.DataFrame) -> pl.DataFrame:
            if role == "user":  # Anonymous users have no id.
                ids = new_rows.select(log_table.parse_role(role)).to_series()
            else:
                ids = log_table.parse_valid(new_rows, role)
            validate_ids(ids, f"{log_table.table.path}, column {log_table.columns[role]!r}")
            return ids.to_frame()

        return self.encoders[role].encode(file, batch, [log_table.columns[role]], parse_ids)

    def _parse_rows(self, file: int, log_table: LogTable, batch: pl.DataFrame) -> ColumnArrays:
        columns = log_table.columns
        rows: ColumnArrays = {"doc": self._encode_ids(file, log_table, batch, "doc")}
        positions = log_table.parse_valid(batch, "position").cast(pl.Int64)
        rows["position"] = positions.clip(upper_bound=MAX_STORED_POSITION).cast(pl.Int16).to_numpy()
        click_type = np.int64 if "impressions" in columns else np.int8
        for role, dtype in (_NUMERIC_ROLES | {"click": click_type}).items():
            if role in columns:
                rows[role] = log_table.parse_valid(batch, role).to_numpy().astype(dtype)
        rows.setdefault("click", np.zeros(len(batch), click_type))
        if log_table.has_page_rows:
            rows["line"] = batch[LINE_COLUMN].to_numpy().copy()
        if self.requires_time and "time" not in columns:  # A file of held-out clicks.
            rows["time"] = np.full(len(batch), np.nan)
        if "time" in columns and not self.time_error:
            runs, run_lengths = compress_runs(batch, [columns["time"]])
            try:
                times = log_table.parse_valid(runs, "time").to_numpy()
                rows["time"] = np.repeat(times, run_lengths)
            except UserError as error:
                if self.requires_time:
                    raise
                self.time_error = error
        return rows

    def _parse_pages(
        self, file: int, log_table: LogTable, batch: pl.DataFrame, page_index: HashIndex
    ) -> Ints:
        """Returns each row's page. Ids are parsed once for each run of rows that share them."""
        columns = log_table.columns
        roles = [role for role in (*PAGE_ID_ROLES, "query", "page", "offset") if role in columns]
        is_line_the_id = log_table.has_page_rows and not columns.keys() & {"page_view", "session"}
        names = [columns[role] for role in roles] + ([LINE_COLUMN] if is_line_the_id else [])
        runs, run_lengths = compress_runs(batch, names)
        pages: ColumnArrays = {}
        has_id = np.zeros(len(runs), bool)
        for role in roles:
            if role in ("query", "user"):
                pages[role] = self._encode_ids(file, log_table, runs, role)
            elif role in ("page", "offset"):
                pages[role] = log_table.parse_valid(runs, role).cast(pl.Int64).to_numpy()
            else:
                ids = runs.select(log_table.table.parse_id(columns[role])).to_series()
                pages[role] = hash_ids(ids, f"{log_table.table.path}, column {columns[role]!r}")
                has_id |= pages[role] != 0
        lines = runs[LINE_COLUMN].to_numpy()
        keys = combine_keys(*pages.values(), *([lines] if is_line_the_id else []))
        codes, new_runs = page_index.encode(keys)
        for name, values in (pages | {"line": lines, "has_id": has_id}).items():
            self.pages[name].append(values[new_runs])
        self.pages["file"].append(np.full(len(new_runs), file, np.int32))
        self.pages["split"].append(np.full(len(new_runs), log_table.split, np.int8))
        return np.repeat(codes + np.int32(self.page_count), run_lengths)


def _concatenate(batches: dict[str, list[NDArray[Any]]], length_column: str) -> ColumnArrays:
    """Frees each column's batches as it goes. Drops the columns that only some files have."""
    length = sum(map(len, batches[length_column]))
    columns = ((name, np.concatenate(batches.pop(name))) for name in list(batches))
    return {name: values for name, values in columns if len(values) == length}


def read_impressions(
    tables: list[LogTable],
    feature_columns: Columns,
    segment_names: Sequence[str],
    requires_time: bool,
    statistics: ImportStatistics,
) -> Impressions:
    """Each file gets pages of its own. Unless `requires_time`, unreadable times are dropped."""
    reader = _Reader(feature_columns, segment_names, requires_time)
    for file, log_table in enumerate(tables):
        page_count = reader.page_count
        reader.read_table(file, log_table)
        if reader.page_count == page_count:
            if len(tables) == 1:
                raise UserError(f"{log_table.table.path} has no data rows. Check the file name")
            log_warning(f"{log_table.table.path} has no data rows")
    if not reader.page_count:
        raise UserError("the log has no data rows. Check clicks.log")
    rows, pages = _concatenate(reader.rows, "page"), _concatenate(reader.pages, "file")
    if requires_time:
        np.nan_to_num(rows["time"], copy=False, nan=np.ceil(np.nanmax(rows["time"])))
    impressions = Impressions(tables, rows, pages, {}, statistics)
    statistics.rows = impressions.row_count
    # Codes follow the order of the ids, so that nothing depends on the order of the rows.
    for name, encoder in reader.encoders.items():
        columns = pages if name in ("query", "user") else rows
        values, sorted_codes = encoder.sort_values()
        columns[name] = sorted_codes[columns[name]]
        if name == "features":
            impressions.features = values.to_numpy(order="c")
        elif name == "segment":
            impressions.segments = values
        else:
            impressions.dictionaries[name] = values.to_series()
    if error := reader.time_error or _find_time_unit_error(rows):
        if requires_time:
            raise error
        rows.pop("time", None)
        log_warning(f"times are not used, because {error}")
    return impressions


def _find_time_unit_error(rows: ColumnArrays) -> UserError | None:
    if "time" not in rows:
        return None
    earliest, latest = rows["time"].min(), rows["time"].max()
    is_epoch = (rows["time"] >= MIN_EPOCH_SECONDS) & (rows["time"] < 10 * MIN_EPOCH_SECONDS)
    # A counter passes through the range of epoch times; dates with a few other numbers do not.
    others = rows["time"][~is_epoch]
    if len(others) in (0, len(is_epoch)) or (abs(np.log10(abs(others) + 1) - 9.3) < 1).any():
        return None
    return UserError(
        f"the time column mixes dates or epoch times with other numbers (from {earliest:.0f} to "
        f"{latest:.0f} seconds). Write every time in one unit"
    )
