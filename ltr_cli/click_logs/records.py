"""Aggregates impressions into records: counts by list, document, rank, arm, features and segment.

A list is a query, or one page where features change between pages. A record's `period` is the
split that its file or its time gives it.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from ltr_cli.click_logs.encoding import group_rows, sum_groups
from ltr_cli.click_logs.impressions import Impressions
from ltr_cli.core.arrays import Floats, Ints, divide_or_default


@dataclass(frozen=True)
class RecordedRows:
    """What remains of the impressions: enough to rebuild their sessions."""

    records: Ints
    """The record of each row; likewise `pages` and `clicks`. Empty if the log has no sessions."""
    pages: Ints
    clicks: Ints
    page_times: Floats
    page_users: Ints
    dictionaries: dict[str, pl.Series]
    segments: pl.DataFrame
    has_page_lists: bool
    """Whether each page is a list of its own."""

    @property
    def has_sessions(self) -> bool:
        return len(self.records) > 0

    @property
    def list_keys(self) -> list[str]:
        return ["query", "page"] if self.has_page_lists else ["query"]


def build_records(
    impressions: Impressions, periods: Ints, averages_features: bool
) -> tuple[pl.DataFrame, RecordedRows, Floats | None]:
    """Returns the records, their rows, and the feature matrix that their `source` indexes."""
    rows, pages = impressions.rows, impressions.pages
    keys = {"period": periods, "query": pages["query"][rows["page"]], "doc": rows["doc"]}
    has_page_lists = "features" in rows and _needs_page_lists(impressions, keys, averages_features)
    page_times = impressions.compute_page_times()
    page_users = pages.get("user", np.zeros(impressions.page_count, np.int32))
    if has_page_lists:
        order = np.lexsort((impressions.compute_page_fingerprints(), page_users, page_times))
        keys["page"] = np.argsort(order).astype(np.int32)[rows["page"]]
    keys |= {name: rows[name] for name in ("randomised", "features", "segment") if name in rows}
    row_records, first_rows = group_rows(rows["position"], *keys.values())
    columns = {name: values[first_rows] for name, values in keys.items()}
    del keys
    columns["rank"] = rows["position"][first_rows].astype(np.int64)
    columns.setdefault("randomised", np.zeros(len(first_rows), bool))
    records = pl.DataFrame(columns | _sum_records(impressions, row_records, len(first_rows)))
    kept = slice(None) if impressions.has_sessions else np.arange(0)
    recorded_rows = RecordedRows(
        row_records[kept],
        rows["page"][kept],
        rows["click"][kept],
        page_times,
        page_users,
        impressions.dictionaries,
        impressions.segments,
        has_page_lists,
    )
    records = records.with_row_index("record").filter(pl.col("impressions") > 0)
    list_keys = ["period", *recorded_rows.list_keys]
    records = _count_sessions(records, list_keys, "sessions")
    if "segment" in rows:
        records = _count_sessions(records, [*list_keys, "segment"], "segment_sessions")
    if impressions.features is None:
        return records, recorded_rows, None
    records, matrix = _average_features(records, [*list_keys, "doc"], impressions.features)
    return records, recorded_rows, matrix


def _needs_page_lists(
    impressions: Impressions, keys: dict[str, Ints], averages_features: bool
) -> bool:
    """Reports features that change between the impressions of a query and a document."""
    features = impressions.rows["features"]
    documents, first_rows = group_rows(*keys.values())
    varying_count = len(np.unique(documents[features != features[first_rows][documents]]))
    if not varying_count:
        return False
    change = (
        f"The features of {varying_count:,} of {len(first_rows):,} documents change between "
        "impressions"
    )
    if impressions.has_sessions and not averages_features:
        impressions.statistics.add_note(f"{change}, so each session is a list of its own.")
        return True
    hint = "" if averages_features else " Name clicks.columns.session to keep them apart."
    impressions.statistics.add_note(
        f"{change}, and are averaged within each split.{hint}", is_warning=bool(hint)
    )
    return False


def _sum_records(
    impressions: Impressions, row_records: Ints, record_count: int
) -> dict[str, Ints | Floats]:
    rows, clicked_rows = impressions.rows, np.flatnonzero(impressions.rows["click"])
    counts = rows.get("impressions")
    sums = {
        "rows": sum_groups(row_records, None, record_count),
        "clicks": sum_groups(row_records[clicked_rows], rows["click"][clicked_rows], record_count),
        "page_starts": np.zeros(record_count, np.int64),
    }
    sums["impressions"] = (
        sums["rows"] if counts is None else sum_groups(row_records, counts, record_count)
    )
    if "propensity" in rows:
        examined = rows["propensity"] * (1 if counts is None else counts)
        sums["examined"] = sum_groups(row_records, examined, record_count)
    if "value" in rows:
        # In order of value, so that rounding does not depend on the order of the rows.
        valued = np.flatnonzero(rows["value"])
        valued = valued[np.argsort(rows["value"][valued])]
        values = rows["value"][valued]
        # An aggregated row's value is taken to be spread evenly over its clicks.
        squares = values**2 / np.maximum(rows["click"][valued], 1)
        sums["values"] = sum_groups(row_records[valued], values, record_count)
        sums["squared_values"] = sum_groups(row_records[valued], squares, record_count)
    if impressions.has_sessions:
        starts = np.flatnonzero(np.append(True, rows["page"][1:] != rows["page"][:-1]))
        if "is_continuation" in impressions.pages:
            starts = starts[~impressions.pages["is_continuation"][rows["page"][starts]]]
        sums["page_starts"] = sum_groups(row_records[starts], None, record_count)
    return sums


def _count_sessions(records: pl.DataFrame, keys: list[str], name: str) -> pl.DataFrame:
    """A list has as many sessions as it has pages, or impressions at its fullest rank."""
    ranks = records.group_by(*keys, "rank").agg(pl.sum("impressions", "page_starts"))
    counts = pl.max_horizontal(pl.max("impressions"), pl.sum("page_starts")).alias(name)
    return records.join(ranks.group_by(keys).agg(counts), on=keys)


def _average_features(
    records: pl.DataFrame, keys: list[str], vectors: Floats
) -> tuple[pl.DataFrame, Floats]:
    """Adds `source`: the row of each listed document's mean features, or null if it has none."""
    codes = records["features"].to_numpy()
    matched = np.flatnonzero(codes >= 0)
    documents, first_records = group_rows(*(records[key].to_numpy()[matched] for key in keys))
    sources = np.full(len(records), -1)
    if (codes[matched] == codes[matched][first_records][documents]).all():
        sources, matrix = codes, vectors
    else:
        entries = records["impressions"].to_numpy()[matched], (documents, codes[matched])
        weights = csr_array(entries, (len(first_records), len(vectors)), np.float64)
        is_present = ~np.isnan(vectors)
        totals = weights @ np.where(is_present, vectors, 0)
        matrix = divide_or_default(totals, weights @ is_present, np.nan).astype(np.float32)
        sources[matched] = documents
    return records.with_columns(source=pl.Series(sources).replace(-1, None)), matrix
