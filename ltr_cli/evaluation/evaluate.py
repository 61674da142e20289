"""Evaluates rankings held in arrays, for training, runs and `ltr eval`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ltr_cli.core.arrays import Bools, Floats, Ints, divide_or_default
from ltr_cli.core.errors import UserError
from ltr_cli.evaluation.convention import Convention
from ltr_cli.evaluation.names import parse_metric
from ltr_cli.evaluation.ordering import mark_tie_starts, sort_by_score
from ltr_cli.evaluation.ranking import Ranking

WEIGHTED_PREFIX = "weighted_"
"""Marks a metric whose mean follows the query weights."""
_MIN_GEOMETRIC_MEAN_TERM = 1e-5  # trec_eval's


@dataclass(frozen=True)
class Evaluation:
    per_query: dict[str, Floats]
    """Each metric's value for every query; NaN where the query is skipped."""
    means: dict[str, float]
    scored: int
    """The number of queries that count in the first metric. The others are `skipped`."""
    skipped: int


def is_higher_better(metric: str) -> bool:
    return parse_metric(metric).definition.higher_is_better


def evaluate(
    scores: Floats,
    labels: Floats,
    offsets: Ints,
    metrics: Sequence[str],
    convention: Convention,
    *,
    unretrieved: tuple[Floats, Ints] | None = None,
    doc_ids: NDArray[np.str_] | None = None,
) -> Evaluation:
    """Query q owns rows offsets[q]:offsets[q + 1]. A negative label means unjudged.

    `unretrieved` holds the labels and offsets, over the same queries, of judged documents that have
    no score. `doc_ids` break ties under `ties: doc_id`.
    """
    if isinstance(metrics, str) or not metrics:
        raise UserError(f"`metrics` must be a non-empty list of names; got {metrics!r}")
    scores, labels = np.asarray(scores), np.asarray(labels, np.float32)
    offsets = np.asarray(offsets, np.int64)
    _validate_arrays(scores, labels, offsets)
    if convention.unjudged == "removed":
        judged_rows = np.flatnonzero(labels >= 0)
        scores, labels, offsets = (
            scores[judged_rows],
            labels[judged_rows],
            np.searchsorted(judged_rows, offsets),
        )
        doc_ids = None if doc_ids is None else doc_ids[judged_rows]
    if unretrieved is not None:
        unretrieved = np.asarray(unretrieved[0], np.float32), unretrieved[1]
    order, ties = _rank_rows(scores, offsets, convention, doc_ids)
    ranking = Ranking(labels[order], offsets, ties, unretrieved, convention)
    per_query = {name: _compute_metric(name, ranking) for name in metrics}
    means = {name: _aggregate_values(name, values) for name, values in per_query.items()}
    skipped = int(np.isnan(per_query[metrics[0]]).sum())
    return Evaluation(per_query, means, len(offsets) - 1 - skipped, skipped)


def weight_query_values(values: Floats, weights: Floats) -> Floats:
    """Scales per-query `values`, so that their mean without NaN is the weighted mean."""
    return values * divide_or_default(weights, weights[~np.isnan(values)].mean())


def _validate_arrays(scores: Floats, labels: Floats, offsets: Ints) -> None:
    if offsets.ndim != 1 or not len(offsets) or offsets[0] != 0 or (np.diff(offsets) < 0).any():
        raise UserError("`offsets` must start at 0 and never decrease; it is not the query sizes")
    if not scores.shape == labels.shape == (offsets[-1],):
        raise UserError(
            f"expected one score and one label for each of {offsets[-1]} rows, but their shapes "
            f"are {scores.shape} and {labels.shape}"
        )
    if np.isnan(scores).any():
        raise UserError(
            f"{np.isnan(scores).sum()} of {len(scores)} scores are NaN, so they cannot be ranked"
        )
    if not np.isfinite(labels).all():
        raise UserError("a label is NaN or infinite. Give unjudged documents the label -1")


def _rank_rows(
    scores: Floats, offsets: Ints, convention: Convention, doc_ids: NDArray[np.str_] | None
) -> tuple[Ints, Bools | None]:
    """Returns the rows in ranked order, and the starts of the ties that `convention` averages."""
    is_ascending = np.zeros(len(scores) + 1, bool)
    np.greater(scores[1:], scores[:-1], out=is_ascending[1:-1])
    is_ascending[offsets] = False
    # Sorted input, such as a run, avoids the cost of loading the compiled sort.
    order = sort_by_score(scores, offsets) if is_ascending.any() else np.arange(len(scores))
    if convention.ties == "input":
        return order, None
    starts = mark_tie_starts(scores[order], offsets)
    if starts.all():
        return order, None
    if convention.ties == "average" or doc_ids is None:
        return order, starts
    tied_rows = np.flatnonzero(~(starts[:-1] & starts[1:]))
    ascending_order = np.lexsort(
        (doc_ids[order[tied_rows]], -np.cumsum(starts[tied_rows], dtype=np.int64))
    )
    order[tied_rows] = order[tied_rows][ascending_order[::-1]]
    return order, None


def _compute_metric(name: str, ranking: Ranking) -> Floats:
    metric = parse_metric(name)
    definition = metric.definition
    values = definition.compute(ranking, **metric.arguments)
    empty = (ranking.graded_count if definition.is_graded else ranking.relevant_count) == 0
    if ranking.convention.empty == "skip":
        values[empty] = np.nan
    elif ranking.convention.empty == "one" and definition.one_if_empty:
        values[empty] = 1
    return values


def _aggregate_values(name: str, values: Floats) -> float:
    values = values[~np.isnan(values)]
    if not len(values):
        raise UserError(
            f"{name} cannot be computed, because no query has a relevant document. Check the "
            "labels and the convention's relevance threshold"
        )
    aggregation = parse_metric(name).definition.aggregation
    if aggregation == "geometric":
        return float(np.exp(np.log(np.maximum(values, _MIN_GEOMETRIC_MEAN_TERM)).mean()))
    return round(values.sum()) if aggregation == "sum" else float(values.mean())
