"""Fuses BM25 with embedding models over the whole corpus, with pseudo-relevance feedback."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ltr_cli.core.arrays import Bools, Floats, Ints, split_row_blocks
from ltr_cli.core.progress import log_status
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.options import FeedbackOptions
from ltr_cli.weak_supervision.sparse import Sparse, stack_rows

MIN_STANDARDISATION_DEPTH = 1000
_SCORES_PER_BLOCK = 1 << 24


@dataclass(frozen=True)
class EmbeddingSpace:
    """One model's vectors, shaped (texts, dimensions), and its weight; BM25's weight is 1."""

    queries: Floats
    documents: Floats
    weight: float = 1.0

    def compute_scores(self) -> Floats:
        return self.queries @ self.documents.T


def standardise_scores(scores: Floats, depth: int) -> Floats:
    """Returns z-scores by each row's top `depth` values. Lower values get the lowest of those."""
    depth = min(depth, scores.shape[1])
    top_scores = np.partition(scores, -depth, axis=1)[:, -depth:]
    floor = top_scores[:, :1]
    mean = (top_scores - floor).mean(axis=1, keepdims=True)
    deviation = (top_scores - floor).std(axis=1, keepdims=True)
    return np.asarray(((scores - floor).clip(min=0) - mean) / np.where(deviation, deviation, 1))


def _select_top_columns(scores: Floats, depth: int) -> Ints:
    """Returns the columns of the `depth` highest scores in a row, best first, then lowest first."""
    depth = min(depth, len(scores))
    columns = np.flatnonzero(scores >= np.partition(scores, -depth)[-depth])
    return columns[np.argsort(-scores[columns], kind="stable")[:depth]]


def _iterate_query_blocks(query_count: int, doc_count: int) -> Iterator[slice]:
    for block in split_row_blocks(query_count, 1 + _SCORES_PER_BLOCK // doc_count):
        log_status(f"query {block.start:,} of {query_count:,}")
        yield block


def _select_top_documents(scores: Floats, is_empty: Bools, depth: int) -> list[tuple[Ints, Floats]]:
    rows = []
    for row, is_empty_query in zip(scores, is_empty, strict=True):
        docs = np.zeros(0, np.int64) if is_empty_query else _select_top_columns(row, depth)
        rows.append((docs, row[docs]))
    return rows


def rank_by_cosine(space: EmbeddingSpace, depth: int) -> Sparse:
    """Exact search. A query with a zero vector gets no documents."""
    rows = []
    for block in _iterate_query_blocks(len(space.queries), len(space.documents)):
        queries = space.queries[block]
        rows += _select_top_documents(queries @ space.documents.T, ~queries.any(axis=1), depth)
    return stack_rows(rows, len(space.documents))


def _fuse_scores(
    index: Index, queries: Sparse, spaces: Sequence[EmbeddingSpace], depth: int
) -> Floats:
    depth = max(depth, MIN_STANDARDISATION_DEPTH)
    scores = standardise_scores((queries @ index.postings).toarray(), depth)
    for space in spaces:
        scores += space.weight * standardise_scores(space.compute_scores(), depth)
    return scores


def _compute_feedback_weights(scores: Floats, doc_count: int) -> Sparse:
    """Weights each query's top `doc_count` documents by 1 / rank, normalised to sum to 1."""
    weights = 1 / np.arange(1, min(doc_count, scores.shape[1]) + 1)
    rows = [(_select_top_columns(row, doc_count), weights / weights.sum()) for row in scores]
    return stack_rows(rows, scores.shape[1])


def rank_by_fusion(
    index: Index,
    queries: Sparse,
    spaces: Sequence[EmbeddingSpace],
    depth: int,
    feedback: FeedbackOptions | None = None,
) -> Sparse:
    """Scores by z(BM25) + sum over `spaces` of weight * z(cosine), best first.

    With `feedback`, the top documents of that ranking expand the query in every space: by RM3 for
    BM25, and by adding their weighted mean vector (Rocchio) elsewhere. The sum is then recomputed.
    """
    rows = []
    for block in _iterate_query_blocks(queries.shape[0], len(index.doc_ids)):
        counts = queries[block]
        block_spaces = [replace(space, queries=space.queries[block]) for space in spaces]
        is_empty = ~block_spaces[0].queries.any(axis=1)
        scores = _fuse_scores(index, counts, block_spaces, depth)
        if feedback:
            doc_weights = _compute_feedback_weights(scores, feedback.documents)
            counts = index.expand_queries(counts, doc_weights, feedback)
            block_spaces = [
                replace(space, queries=space.queries + doc_weights @ space.documents)
                for space in block_spaces
            ]
            scores = _fuse_scores(index, counts, block_spaces, depth)
        rows += _select_top_documents(scores, is_empty, depth)
    return stack_rows(rows, len(index.doc_ids))
