"""Evaluates a run against judgments, joining queries and documents by id."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from ltr_cli.core.arrays import Ints, compute_offsets
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.data.trec import read_qrels, read_run
from ltr_cli.evaluation.convention import Convention
from ltr_cli.evaluation.evaluate import Evaluation, evaluate
from ltr_cli.evaluation.matching import validate_doc_ids, validate_query_ids, validate_zero_padding
from ltr_cli.io.ids import strip_leading_zeros

_MIN_SELF_MATCH_FRACTION = 0.1
"""Numeric query and document ids can coincide, but rarely for this fraction of top documents."""


def evaluate_run(
    run: Any,
    qrels: Any,
    metrics: Sequence[str],
    convention: Convention,
    *,
    leading_zeros: Literal["ignore", "keep"] | None = None,
    passage_separator: str | None = None,
) -> tuple[list[str], Evaluation]:
    """Returns the judged query ids, in the order of `qrels`, and their evaluation.

    `run` and `qrels` are the results of `read_run` and `read_qrels`, or anything that those
    accept. A judged query that the run lacks scores 0. Ids that match only
    without leading zeros are refused unless `leading_zeros` is set. With `passage_separator`, the
    run's ids end at its last occurrence, and each document takes its highest score.
    """
    if not _is_normalised(run, "score"):
        run = read_run(run)
    if not _is_normalised(qrels, "grade"):
        qrels = read_qrels(qrels)
    if passage_separator:
        run = _aggregate_passages(run, passage_separator)
    if leading_zeros == "ignore":
        run, qrels = _strip_zero_padding(run, "run"), _strip_zero_padding(qrels, "judgments")
    elif leading_zeros is None:
        validate_zero_padding(run, qrels)
    validate_query_ids(run, qrels, keep_zeros=leading_zeros == "keep")
    run = _apply_self_match_rule(run, qrels, convention)

    query_ids = qrels["query"].unique(maintain_order=True)
    query_index = pl.col("query").cast(pl.Enum(query_ids), strict=False).to_physical()
    judgments = qrels.select(query_index, "doc", "grade").sort("query")
    ranking = run.select(query_index, "doc", "score").drop_nulls("query")
    run_rows, judgment_rows = _match_judgments(ranking, judgments)
    grades, is_judged = np.full(len(ranking), -1, np.float32), np.zeros(len(ranking), bool)
    grades[run_rows], is_judged[run_rows] = judgments["grade"].to_numpy()[judgment_rows], True
    is_unretrieved = np.ones(len(judgments), bool)
    is_unretrieved[judgment_rows] = False
    if len(judgment_rows) + is_unretrieved.sum() > len(judgments):
        raise UserError("the run holds a document twice for one query. Keep one of the rows")
    if is_judged.sum() < len(run_rows):
        raise UserError("the judgments hold a document twice for one query. Keep one of the rows")
    unretrieved = judgments.filter(is_unretrieved)
    if len(unretrieved):
        validate_doc_ids(ranking, unretrieved, pl.Series(is_judged))

    keys = ["query", "score"]
    if convention.ties == "doc_id":  # polars sorts text much faster than NumPy does.
        keys.append("doc")
        convention = convention.model_copy(update={"ties": "input"})
    ranking = ranking.select(*keys, grade=grades).sort(
        keys, descending=[key != "query" for key in keys], maintain_order=True
    )
    unretrieved_offsets = _compute_query_offsets(unretrieved, len(query_ids))
    evaluation = evaluate(
        ranking["score"].to_numpy(),
        ranking["grade"].to_numpy(),
        _compute_query_offsets(ranking, len(query_ids)),
        metrics,
        convention,
        unretrieved=(unretrieved["grade"].to_numpy(), unretrieved_offsets),
    )
    return query_ids.to_list(), evaluation


def _is_normalised(rows: object, value_column: str) -> bool:
    """Returns whether `rows` has the columns and types that `ltr_cli.data.trec` returns."""
    if not isinstance(rows, pl.DataFrame) or value_column not in rows.columns:
        return False
    has_text_ids = all(rows.schema.get(name) == pl.String for name in ("query", "doc"))
    return has_text_ids and rows.schema[value_column].is_numeric()


def _aggregate_passages(run: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Scores each document by its best passage (MaxP; Dai and Callan 2019)."""
    if not run["doc"].str.contains(separator, literal=True).any():
        raise UserError(f"no document id of the run contains the passage separator {separator!r}")
    doc = pl.col("doc").str.replace(rf"^(.+){pl.escape_regex(separator)}.*$", "$1")
    return run.group_by("query", doc, maintain_order=True).agg(pl.col("score").max())


def _strip_zero_padding(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    stripped = rows.with_columns(strip_leading_zeros(pl.col("query", "doc")))
    if any(stripped[key].n_unique() < rows[key].n_unique() for key in ("query", "doc")):
        raise UserError(
            f"ids in the {name} differ only in leading zeros, so these cannot be ignored"
        )
    return stripped


def _apply_self_match_rule(
    run: pl.DataFrame, qrels: pl.DataFrame, convention: Convention
) -> pl.DataFrame:
    is_self_match = run["query"] == run["doc"]
    if not is_self_match.any():
        return run
    if convention.self_matches == "removed":
        log_info(f"documents with their query's id were removed: {is_self_match.sum():,}")
        return run.filter(~is_self_match)
    top_scores = run.group_by("query").agg(pl.col("score").max())
    self_matches = (
        run.filter(is_self_match)
        .join(top_scores, on=["query", "score"], how="semi")
        .join(qrels.filter(pl.col("grade") > 0), on=["query", "doc"], how="anti")
    )
    if len(self_matches) >= _MIN_SELF_MATCH_FRACTION * len(top_scores):
        log_warning(
            f"{len(self_matches):,} queries retrieve a document with their own id first, and it "
            "counts as irrelevant. The convention `beir` removes such documents, as BEIR does"
        )
    return run


def _match_judgments(ranking: pl.DataFrame, judgments: pl.DataFrame) -> tuple[Ints, Ints]:
    """Returns the row indices of each frame that have the same query and document."""
    # Most ranked documents are unjudged. A Bloom filter removes them before the costly join.
    slot_count = 16 * len(judgments)
    slot = (pl.col("doc").hash() ^ pl.col("query").hash()) % slot_count
    is_occupied = np.zeros(slot_count, bool)
    is_occupied[judgments.select(slot).to_series().to_numpy()] = True
    is_candidate = is_occupied[ranking.select(slot).to_series().to_numpy()]
    candidates = ranking.with_row_index("row").filter(is_candidate)
    pairs = candidates.join(judgments.with_row_index("judgment"), on=["query", "doc"])
    return pairs["row"].to_numpy(), pairs["judgment"].to_numpy()


def _compute_query_offsets(rows: pl.DataFrame, query_count: int) -> Ints:
    return compute_offsets(np.bincount(rows["query"].to_numpy(), minlength=query_count))
