"""Builds the results that experiments on feature vectors share: metrics, files and charts."""

from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import Floats, divide_or_default, repeat_segments
from ltr_cli.data.dataset import Split
from ltr_cli.debiasing.curves import serialize_curve
from ltr_cli.evaluation.convention import Convention
from ltr_cli.evaluation.evaluate import WEIGHTED_PREFIX, Evaluation, evaluate, weight_query_values
from ltr_cli.evaluation.names import add_precision_recall_metrics
from ltr_cli.evaluation.options import EvaluationOptions
from ltr_cli.learners.training import LearnerResult
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.runs.results import Chart, FileWriters, RankerResult, Series, compute_digest


def evaluate_scores(
    scores: Floats, test: Split, metrics: list[str], convention: Convention
) -> Evaluation:
    """With query weights, also gives the weighted mean of the first metric."""
    evaluation = evaluate(
        scores, test.labels, test.offsets, metrics, convention, doc_ids=test.doc_ids
    )
    if test.query_weights is not None:
        name = f"{WEIGHTED_PREFIX}{metrics[0]}"
        values = weight_query_values(evaluation.per_query[metrics[0]], test.query_weights)
        evaluation.per_query[name], evaluation.means[name] = values, float(np.nanmean(values))
    return evaluation


def evaluate_learner(
    test: Split, learner_result: LearnerResult, options: EvaluationOptions
) -> RankerResult:
    metrics = add_precision_recall_metrics(options.metrics)
    scores = learner_result.ranker.score(test.documents)
    return RankerResult(
        evaluate_scores(scores, test, metrics, options.convention),
        learner_result.validation,
        learner_result.curve,
        learner_result.ranker,
        learner_result.details,
        learner_result.selection,
    )


def describe_refit(section: str) -> str:
    return (
        "Every figure belongs to the tested fit, which saw no test data. The stored rankers were "
        f"then refitted on all the data; `{section}.refit: false` stores the tested ones."
    )


def compute_split_digest(split: Split) -> str:
    """Hashes query ids and labels, so that runs with different features remain comparable."""
    return compute_digest(np.array(split.query_ids.tolist()), split.offsets, split.labels)


def build_split_trec_writers(
    test: Split, results: dict[str, RankerResult], inputs: dict[str, Split] | None = None
) -> FileWriters:
    """`inputs` gives `test` with other feature columns, for the rankers that need them."""
    from ltr_cli.runs.trec_files import build_trec_writers_from_rows  # Only this needs polars.

    doc_ids = test.input_rows.astype(str) if test.doc_ids is None else test.doc_ids
    scores = {
        name: cast(Ranker, result.model).score((inputs or {}).get(name, test).documents)
        for name, result in results.items()
    }
    query_ids = repeat_segments(test.query_ids, test.offsets)
    return build_trec_writers_from_rows(query_ids, doc_ids, test.labels, scores)


def build_click_writers(logs: dict[str, tuple[ClickLog, Split]]) -> FileWriters:
    def write_counts(log: ClickLog, split: Split, path: Path) -> None:
        order = np.lexsort((split.query_ids, np.strings.str_len(split.query_ids)))
        np.savez(
            path,
            row=split.input_rows[log.rows],
            query=np.argsort(order)[log.queries],
            position=log.ranks,
            impressions=log.impressions,
            clicks=log.clicks,
            randomised=log.randomised,
            query_ids=split.query_ids[order],
            query_sessions=log.query_sessions[order],
        )

    return {f"clicks/{name}.npz": partial(write_counts, *pair) for name, pair in logs.items()}


def describe_clicks(log: ClickLog, truth: Bias | None) -> dict[str, Any]:
    details = {
        "sessions": int(log.query_sessions.sum()),
        "clicks": int(log.clicks.sum()),
        "share_never_shown": float(1 - log.shown.mean()),
        "click_rate": serialize_curve(log.compute_click_rates()),
    }
    if truth:
        details |= {
            "examination": serialize_curve(truth.examination),
            "offset": serialize_curve(truth.offset),
        }
    return {"clicks": details}


def build_click_charts(
    log: ClickLog, truth: Bias | None, results: dict[str, RankerResult]
) -> list[Chart]:
    def build_series(label: str, values: Floats) -> Series:
        return Series(
            label, [float(rank + 1) for rank in range(len(values))], serialize_curve(values)
        )

    curves = {"true": truth.examination} if truth else {}
    for name, result in results.items():
        if (source := result.details.get("propensity", "none")) not in ("none", "known"):
            curves[f"{name} ({source})"] = np.array(result.details["examination"], np.float64)
    relative_curves = [
        build_series(label, divide_or_default(curve, curve[:1], np.nan))
        for label, curve in curves.items()
    ]
    rates = [build_series("training clicks", log.compute_click_rates())]
    return [
        Chart("click-rate", "Click rate by rank", "rank", "clicks per impression", rates),
        Chart(
            "propensities",
            "Propensities",
            "rank",
            "examination, relative to rank 1",
            relative_curves,
        ),
    ]
