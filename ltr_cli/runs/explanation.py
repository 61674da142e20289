"""Tabulates what a stored ranker learned, for `ltr explain` and the report."""

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.rng import create_rng
from ltr_cli.data.dataset import Documents, Split
from ltr_cli.rankers.explanation import (
    FeatureEffect,
    attribute_score_difference,
    compute_effect,
    compute_importances,
)
from ltr_cli.rankers.profile import FeatureProfile
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.runs.results import ReportTable

REPORT_FEATURE_COUNT = 20
MAX_SAMPLE_ROWS = 2000
_NEGLIGIBLE_CHANGE = 0.05
"""A reversal below this fraction of an effect's range does not make it non-monotonic."""

type Row = list[str | float | int | None]


def build_explanation_tables(
    ranker: Ranker, split: Split | None = None, max_features: int | None = REPORT_FEATURE_COUNT
) -> list[ReportTable]:
    """Returns the importance and effect of the `max_features` most important features.

    They are measured on a sample of `split`, or on synthetic lists that follow the training data.
    """
    ranker = ranker.remove_tiers()  # Their steps would dwarf every learned effect.
    if split is None:
        documents, profile = ranker.generate_documents(40, 12), ranker.get_profile()
    else:
        documents = _sample_queries(split)
        profile = FeatureProfile.fit(split.documents.features, split.offsets)
    importances = compute_importances(ranker, documents)
    feature_rows: list[Row] = []
    category_rows: list[Row] = []
    for name in list(importances)[:max_features]:
        effect = compute_effect(ranker, documents, profile, name)
        values, changes = effect.values, effect.score_changes
        if name in ranker.columns.categories:
            details: Row = ["by category", None, values[effect.reference], None, None, None]
            category_rows += [
                [name, str(values[index]), change] for index, change in enumerate(changes)
            ]
        else:
            labels = [f"{value:.4g}" for value in (values[0], values[effect.reference], values[-1])]
            details = [_describe_trend(effect), *labels, changes[0], changes[-1]]
        feature_rows.append([name, importances[name], *details, effect.missing_change])
    header = ["feature", "importance", "effect", "low", "median", "high"]
    header += ["score at low", "score at high", "score if missing"]
    title = "Feature importance, and the change in score from the median value"
    tables = [ReportTable(title, header, feature_rows)]
    if category_rows:
        title = "The change in score from the most frequent category"
        tables.append(ReportTable(title, ["feature", "category", "score"], category_rows, labels=2))
    return tables


def _sample_queries(split: Split) -> Documents:
    order = create_rng(0, "explanation").permutation(split.documents.query_count)
    count = np.searchsorted(np.cumsum(np.diff(split.offsets)[order]), MAX_SAMPLE_ROWS) + 1
    return split.take(order[:count]).documents


def _describe_trend(effect: FeatureEffect) -> str:
    steps = np.diff(effect.score_changes)
    tolerance = _NEGLIGIBLE_CHANGE * np.ptp(effect.score_changes)
    rises, falls = bool((steps > tolerance).any()), bool((steps < -tolerance).any())
    if rises and falls:
        return "mixed"
    return "increasing" if rises else "decreasing" if falls else "none"


def build_comparison_table(ranker: Ranker, query: Split, doc_ids: list[str]) -> ReportTable:
    """Explains why one document of the single `query` outranks another.

    Without two `doc_ids`, the best-scored other documents complete the pair.
    """
    features, query_id = query.documents.features, str(query.query_ids[0])
    ids = (query.input_rows if query.doc_ids is None else query.doc_ids).astype(str).tolist()
    if unknown := [doc_id for doc_id in doc_ids if doc_id not in ids]:
        raise UserError(
            f"the query {query_id!r} has no document {unknown[0]!r}. "
            f"Its documents are {format_truncated(ids, 10)}"
        )
    if len(ids) < 2:
        raise UserError(f"the query {query_id!r} has one document, so there is nothing to compare")
    scores = ranker.score(query.documents)
    ranking = np.argsort(-scores, kind="stable").tolist()
    pair = list(dict.fromkeys([*map(ids.index, doc_ids), *ranking]))[:2]
    first, second = sorted(pair, key=ranking.index)
    contributions = attribute_score_difference(ranker, features, first, second)
    rows: list[Row] = [
        [name, *(_format_value(ranker, features[row], name) for row in (first, second)), value]
        for name, value in contributions.items()
        if value
    ]
    first_label, second_label = (
        f"{ids[row]} (rank {ranking.index(row) + 1}, score {scores[row]:.4f})"
        for row in (first, second)
    )
    relation = "ties with" if scores[first] == scores[second] else "is above"
    title = f"Why, for the query {query_id}, {first_label} {relation} {second_label}"
    return ReportTable(title, ["feature", ids[first], ids[second], "contribution"], rows)


def _format_value(ranker: Ranker, row: Floats, name: str) -> str:
    values = row[ranker.feature_groups[name]]
    if np.isnan(values).any():
        return "missing"
    if name in ranker.columns.categories:
        return ranker.columns.categories[name][int(values.argmax())]
    return f"{values[0]:.6g}"
