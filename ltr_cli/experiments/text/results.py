"""Builds a text run's metrics, notes and charts from its rankers and their rankings."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ltr_cli.core.arrays import Floats
from ltr_cli.evaluation.names import add_precision_recall_metrics
from ltr_cli.evaluation.runs import evaluate_run
from ltr_cli.experiments.text.spec import TextSpec
from ltr_cli.runs.directory import slugify
from ltr_cli.runs.results import Chart, RankerResult, Series, compute_digest
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.queries import TrainingQueries
from ltr_cli.weak_supervision.ranker import Student, TextRanker
from ltr_cli.weak_supervision.sparse import Sparse

_MAX_POINT_COUNT = 1000


@dataclass(frozen=True)
class RankerOutput:
    ranker: TextRanker
    ranking: Sparse
    """Shaped (judged queries, documents)."""


def pad_run(run: pl.DataFrame, query_ids: list[str]) -> pl.DataFrame:
    """Adds an unjudged document to each query without one, so it is not reported as missing."""
    unranked = pl.DataFrame({"query": query_ids}).join(run, on="query", how="anti")
    return pl.concat([run, unranked.with_columns(doc=pl.lit(""), score=pl.lit(0, pl.Float32))])


def _get_term_weights(student: Student | None, index: Index) -> tuple[Floats, Floats] | None:
    """Returns the terms' IDF and learned weights, if their correlation is defined."""
    if not student or (student.options.input, student.options.term_weights) != ("embed", "learned"):
        return None
    weights = student.state["input.weights"][:, 0]
    idf, weights = index.idf[: len(weights)][weights != 0], weights[weights != 0]
    return (idf, weights) if len(idf) and np.ptp(idf) and np.ptp(weights) else None


def _compute_correlation(first: Floats, second: Floats) -> float:
    return round(float(np.corrcoef(first, second)[0, 1]), 4)


def _build_details(ranker: TextRanker, index: Index) -> dict[str, float]:
    details = {"mix": ranker.mix}
    if ranker.method == "fusion":
        details = {"encoder_weight": ranker.encoder_weight, "student_weight": ranker.student_weight}
    if points := _get_term_weights(ranker.student, index):
        details["idf_correlation"] = _compute_correlation(*points)
    return details


def evaluate_rankers(
    outputs: dict[str, RankerOutput],
    runs: dict[str, pl.DataFrame],
    qrels: pl.DataFrame,
    index: Index,
    spec: TextSpec,
) -> tuple[list[str], dict[str, RankerResult]]:
    """Returns the query ids of the per-query values, and each ranker's result."""
    metrics = add_precision_recall_metrics(spec.evaluation.metrics)
    query_ids, results = qrels["query"].unique().to_list(), {}
    for name in runs:
        run = pad_run(runs[name], query_ids)
        ranker = outputs[name].ranker if name in outputs else None  # A baseline has another index.
        query_ids, evaluation = evaluate_run(
            run, qrels, metrics, spec.evaluation.convention, leading_zeros="keep"
        )
        results[name] = RankerResult(evaluation, model=ranker)
        if ranker and ranker.student:
            curve, details = ranker.student.curve, _build_details(ranker, index)
            validation = {"negated_loss": max(curve)}
            results[name] = RankerResult(evaluation, validation, curve, ranker, details)
    return query_ids, results


def build_weight_charts(outputs: dict[str, RankerOutput], index: Index) -> list[Chart]:
    """Returns a chart for each student that learned term weights, on evenly spaced terms."""
    charts: dict[int, Chart] = {}
    for name, output in outputs.items():
        if points := _get_term_weights(output.ranker.student, index):
            step = 1 + len(points[0]) // _MAX_POINT_COUNT
            idf, weights = (values[::step].astype(float).round(3).tolist() for values in points)
            correlation = _compute_correlation(*points)
            title = f"Term weights of {name} against IDF (Pearson's r = {correlation:.2f})"
            series = [Series(name, idf, weights)]
            file_stem = f"term-weights-{len(charts) + 1}-{slugify(name)}"
            chart = Chart(file_stem, title, "IDF", "learned weight", series, "scatter")
            charts.setdefault(id(output.ranker.student), chart)
    return list(charts.values())


def compute_judgments_digest(qrels: pl.DataFrame) -> str:
    return compute_digest(np.frombuffer(qrels.write_csv().encode(), np.uint8))


def build_notes(
    spec: TextSpec, index: Index, queries: Sparse, training_queries: TrainingQueries | None
) -> list[str]:
    bm25, options = spec.bm25, spec.weak_labels
    notes = [f"BM25 has k1 = {bm25.k1:g} and b = {bm25.b:g}; rankings stop at {spec.depth:,}."]
    if index.encoder:
        notes.append(f"The encoder is {index.encoder.describe()}.")
    if training_queries:
        source = "a query log" if training_queries.log else f"the corpus's {options.queries}"
        teacher = "a TREC run" if isinstance(options.teacher, Path) else options.teacher
        notes.append(
            f"Weak labels: {len(training_queries.source_rows):,} queries from {source}, ranked by "
            f"{teacher}; {training_queries.excluded_count:,} more were left out for matching an "
            "evaluation query."
        )
    if names := [name for name, learner in spec.learners.items() if learner.supervision != "weak"]:
        notes.append(f"Cross-validated on judgments, in {spec.folds} folds: {', '.join(names)}.")
    if unmatched_count := int((np.diff(queries.indptr) == 0).sum()):
        result = "score 0 without the encoder" if index.encoder else "score 0"
        notes.append(
            f"Queries that share no word with the corpus, and {result}: {unmatched_count}."
        )
    return notes
