"""A stored text ranker: BM25, RM3, a student, an encoder, or a combination of them."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl

from ltr_cli.core.arrays import (
    Floats,
    Ints,
    compute_segment_ids,
    divide_or_default,
    repeat_segments,
)
from ltr_cli.core.npz import Arrays, Storable
from ltr_cli.rankers.isolation import call_with_torch
from ltr_cli.weak_supervision import storage
from ltr_cli.weak_supervision.fusion import EmbeddingSpace, rank_by_cosine, rank_by_fusion
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.options import FeedbackOptions, TextLearnerOptions
from ltr_cli.weak_supervision.sparse import (
    Sparse,
    divide_by_top_score,
    gather_values,
    replace_values,
)

TRAINING_MODULE = "ltr_cli.weak_supervision.training"


@dataclass(frozen=True)
class Student:
    options: TextLearnerOptions
    state: dict[str, Floats]
    """The network's `state_dict`."""
    curve: list[float] = field(default_factory=list)
    """The negated validation loss after each round."""


@dataclass(frozen=True)
class QueryBatch:
    counts: Sparse
    embeddings: Floats | None = None
    """The encoder's vectors, for rankers that use it."""

    def select_rows(self, rows: Ints) -> QueryBatch:
        embeddings = None if self.embeddings is None else self.embeddings[rows]
        return QueryBatch(self.counts[rows], embeddings)


def _scale_min_max(scores: Sparse) -> Floats:
    """Scales each row's values to [0, 1]."""
    sizes = np.diff(scores.indptr)
    starts, offsets = scores.indptr[:-1][sizes > 0], np.unique(scores.indptr)
    minima, maxima = (
        repeat_segments(ufunc.reduceat(scores.data, starts), offsets)
        for ufunc in (np.minimum, np.maximum)
    )
    return divide_or_default(scores.data - minima, maxima - minima)


@dataclass(frozen=True)
class TextRanker(Storable):
    is_compressible = False
    depth: int
    feedback: FeedbackOptions | None = None
    student: Student | None = None
    mix: float = 0.0
    """rerank: BM25's fraction of the score, when there is a student."""
    method: Literal["rerank", "encoder", "fusion"] = "rerank"
    """`rerank` scores BM25's or RM3's candidates. The others search with the index's encoder."""
    encoder_weight: float = 1.0
    """fusion: relative to BM25's weight, as is `student_weight`."""
    student_weight: float = 1.0

    @property
    def uses_encoder(self) -> bool:
        return self.method != "rerank"

    def rank_documents(self, index: Index, queries: QueryBatch) -> Sparse:
        """Returns at most `depth` scored documents for each query, in any order."""
        if not self.uses_encoder:
            return self._rerank_candidates(index, queries.counts)
        assert queries.embeddings is not None and index.embeddings is not None
        spaces = [EmbeddingSpace(queries.embeddings, index.embeddings, self.encoder_weight)]
        if self.method == "encoder":
            return rank_by_cosine(spaces[0], self.depth)
        if self.student:
            query_vectors, doc_vectors = call_with_torch(
                TRAINING_MODULE, "embed_with_student", self.student, index, queries.counts
            )
            spaces.append(EmbeddingSpace(query_vectors, doc_vectors, self.student_weight))
        return rank_by_fusion(index, queries.counts, spaces, self.depth, self.feedback)

    def _rerank_candidates(self, index: Index, queries: Sparse) -> Sparse:
        candidates = index.search_documents(queries, self.depth, self.feedback)
        if self.student is None or not candidates.nnz:
            return candidates
        arguments = self.student, index, queries, candidates, self.depth
        scores = call_with_torch(TRAINING_MODULE, "score_with_student", *arguments)
        if not self.mix:
            return scores
        is_cosine = self.student.options.objective == "softmax"
        student_scores = scores.data if is_cosine else _scale_min_max(scores)
        bm25_scores = gather_values(divide_by_top_score(candidates), scores)
        return replace_values(scores, (1 - self.mix) * student_scores + self.mix * bm25_scores)

    def to_arrays(self) -> Arrays:
        content: storage.Content = dict(vars(self))
        if self.feedback:
            content["feedback"] = self.feedback.model_dump()
        if self.student:
            content["student"] = self.student.options.model_dump(mode="json")
            content |= self.student.state
        return storage.encode_content(content)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> TextRanker:
        content = storage.decode_content(arrays)
        state = {name: content.pop(name) for name in arrays if name != "manifest"}
        if feedback := content.get("feedback"):
            content["feedback"] = FeedbackOptions(**feedback)
        if options := content.get("student"):  # The training device must not affect loading.
            content["student"] = Student(TextLearnerOptions(**options | {"device": "auto"}), state)
        return cls(**content)


def build_run(ranking: Sparse, query_ids: list[str], index: Index) -> pl.DataFrame:
    """Returns the columns query, doc and score."""
    queries = pl.Series(query_ids, dtype=pl.String).gather(compute_segment_ids(ranking.indptr))
    docs = pl.Series(index.doc_ids).gather(ranking.indices)
    return pl.DataFrame({"query": queries, "doc": docs, "score": ranking.data})
