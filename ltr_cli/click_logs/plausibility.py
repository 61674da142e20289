"""Warns of columns whose values contradict their role. Each also has a valid, rarer reading."""

import numpy as np
import polars as pl

from ltr_cli.click_logs.encoding import compute_row_hashes
from ltr_cli.click_logs.impressions import Impressions
from ltr_cli.core.formatting import format_truncated

MAX_SAMPLE_CELL_COUNT = 2_000_000
MIN_EVIDENCE_COUNT = 20
"""The fewest rows or documents that support a warning."""
MIN_LEAK_PRECISION = 0.995
MIN_SHUFFLED_IMPRESSIONS = 5
MIN_FIXED_FRACTION = 0.9


def report_outcome_features(impressions: Impressions, names: list[str]) -> None:
    """Warns of a feature, such as dwell time, that a document has only when it is clicked."""
    rows, vectors = impressions.rows, impressions.features
    if vectors is None or "impressions" in rows:
        return
    step = 1 + impressions.row_count * len(names) // MAX_SAMPLE_CELL_COUNT
    sample = np.arange(0, impressions.row_count, step)
    sample = sample[rows["features"][sample] >= 0]
    is_clicked = rows["click"][sample] > 0
    is_set = np.nan_to_num(vectors[rows["features"][sample]]) != 0
    clicked_counts = is_set[is_clicked].sum(axis=0)
    min_counts = np.maximum(MIN_EVIDENCE_COUNT, MIN_LEAK_PRECISION * is_set.sum(axis=0))
    queries = impressions.pages["query"][rows["page"][sample]]
    documents = compute_row_hashes(queries, rows["doc"][sample])
    leaks = [
        names[index]
        for index in np.flatnonzero(clicked_counts >= min_counts)
        if np.isin(documents[is_set[:, index]], documents[~is_clicked]).any()
    ]
    if leaks:
        impressions.statistics.add_note(
            f"Possible click leakage: {format_truncated(leaks)} is set only on clicked results. "
            "Remove a feature that is recorded after ranking.",
            is_warning=True,
        )


def report_fixed_shuffles(impressions: Impressions) -> None:
    """Warns if results that are flagged as shuffled always have the same position."""
    rows = impressions.rows
    if "randomised" not in rows or "impressions" in rows:
        return
    sample = np.flatnonzero(rows["randomised"])[:MAX_SAMPLE_CELL_COUNT]
    columns = {name: rows[name][sample] for name in ("doc", "position")}
    documents = (
        pl.DataFrame(columns | {"query": impressions.pages["query"][rows["page"][sample]]})
        .group_by("query", "doc")
        .agg(count=pl.len(), is_fixed=pl.min("position") == pl.max("position"))
        .filter(pl.col("count") >= MIN_SHUFFLED_IMPRESSIONS)
    )
    fixed_count = documents["is_fixed"].sum()
    if fixed_count >= max(MIN_EVIDENCE_COUNT, MIN_FIXED_FRACTION * len(documents)):
        impressions.statistics.add_note(
            f"{fixed_count:,} of {len(documents):,} documents that are flagged as randomised "
            "always have the same position. Unless each query was shuffled once, the examination "
            "curve is wrong: check clicks.columns.randomised.",
            is_warning=True,
        )


def report_duplicated_counts(impressions: Impressions) -> None:
    """Warns of a log of counts in which every row has an exact copy."""
    rows = impressions.rows
    if "impressions" not in rows:
        return
    pages = impressions.compute_page_keys("split", "query")[rows["page"]]
    hashes = compute_row_hashes(pages, *(rows[name] for name in sorted(rows.keys() - {"page"})))
    counts = np.unique(hashes, return_counts=True)[1]
    if len(counts) >= MIN_EVIDENCE_COUNT and counts.min() > 1 and rows["impressions"].max() > 1:
        impressions.statistics.add_note(
            "Every row of counts has an exact copy, and the copies are added up. If the log was "
            "exported twice, remove them.",
            is_warning=True,
        )
