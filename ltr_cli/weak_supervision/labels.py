"""A student's training data: queries, each with some documents and their targets."""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import vstack

from ltr_cli.core.arrays import (
    Floats,
    Ints,
    compute_local_indices,
    compute_offsets,
    repeat_segments,
)
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info, log_status
from ltr_cli.data.corpora.collection import validate_references
from ltr_cli.data.splitting import split_ids
from ltr_cli.data.trec import read_run
from ltr_cli.weak_supervision import storage
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.options import FeedbackOptions, TextLearnerOptions, WeakLabelOptions
from ltr_cli.weak_supervision.queries import TrainingQueries, hash_term_sets
from ltr_cli.weak_supervision.sparse import (
    Sparse,
    build_csr,
    divide_by_top_score,
    gather_values,
    replace_values,
)

MIN_WEAK_QUERY_COUNT = 10
WEAK_VALID_FRACTION = 0.1
MAX_WEAK_VALID_COUNT = 4000
_ENTRIES_PER_BLOCK = 1 << 22


@dataclass(frozen=True)
class Labels:
    """One row per query. All but `queries` have the same entries, shaped (queries, documents)."""

    queries: Sparse
    targets: Sparse
    sampling_weights: Sparse
    """For sampling the first document of a pair, or the query's positive."""
    teacher_scores: Sparse
    """Equal to `targets`, unless those are judgments."""

    def __len__(self) -> int:
        return int(self.queries.shape[0])

    def select_rows(self, rows: Ints) -> Labels:
        """Drops the rows that have no document to sample."""
        rows = rows[self.sampling_weights.sum(axis=1)[rows] > 0]
        return Labels(*(matrix[rows] for matrix in vars(self).values()))


@dataclass(frozen=True)
class LabelSplits:
    train: Labels
    valid: Labels


def split_labels(labels: Labels, valid_fraction: float, seed: int) -> LabelSplits:
    """Queries with the same set of terms share a split."""
    rows = split_ids(hash_term_sets(labels.queries), {"valid": valid_fraction}, seed)
    return LabelSplits(labels.select_rows(rows["train"]), labels.select_rows(rows["valid"]))


def build_query_doc_matrix(
    rows: pl.DataFrame, column: str, query_ids: list[str], doc_ids: list[str]
) -> Sparse:
    """Returns `column` of a run or judgments, descending in each row, without unknown ids."""
    entries = rows.select(
        pl.col("query").cast(pl.Enum(query_ids), strict=False).to_physical(),
        pl.col("doc").cast(pl.Enum(doc_ids), strict=False).to_physical(),
        column,
    )
    entries = entries.drop_nulls().sort("query", column, "doc", descending=[False, True, False])
    offsets = compute_offsets(np.bincount(entries["query"].to_numpy(), minlength=len(query_ids)))
    return build_csr(entries[column].to_numpy(), entries["doc"].to_numpy(), offsets, len(doc_ids))


def _subsample_ranks(ranking: Sparse, depth: int, rank_count: int) -> Sparse:
    """Keeps `rank_count` of the first `depth` ranks, at geometrically growing gaps."""
    rank_count = min(rank_count, depth)
    gaps = np.geomspace(1, depth - rank_count + 1, rank_count).astype(np.int64) - 1
    mask = np.isin(compute_local_indices(ranking.indptr), np.arange(rank_count) + gaps)
    offsets = compute_offsets(mask.astype(np.int64))[ranking.indptr]
    return build_csr(ranking.data[mask], ranking.indices[mask], offsets, ranking.shape[1])


def _read_teacher_run(path: Path, queries: TrainingQueries, index: Index) -> Sparse:
    """If any score is not positive, shifts each query's scores so that all are."""
    assert queries.log is not None
    run = read_run(path)
    validate_references(path, run, queries.log.ids, index.doc_ids)
    score = pl.col("score")
    if not (run["score"].abs() < 1e30).all():
        raise UserError(f"{path} has a score that is infinite or above 1e30. Rescale the scores")
    if (run["score"] <= 0).any():
        log_info(f"{path} has scores of 0 or less, so each query's are shifted to be positive")
        run = run.with_columns((score - score.min() + 1e-6).over("query"))
    if unranked_count := len(queries.log) - run["query"].n_unique():
        log_info(f"{path} lacks {unranked_count:,} of the training queries, which are not used")
    return build_query_doc_matrix(run, "score", queries.log.ids, index.doc_ids)[queries.source_rows]


def compute_teacher_ranking(
    index: Index,
    queries: TrainingQueries,
    options: WeakLabelOptions,
    feedback: FeedbackOptions,
    learner: TextLearnerOptions,
    corpus_digest: str,
) -> Sparse:
    """Returns the documents that `learner` trains on, best first, with positive scores."""
    depth, rank_count = options.depth, options.kept
    if learner.objective == "softmax":
        depth = rank_count = learner.positives
    if isinstance(options.teacher, Path):
        ranking = _read_teacher_run(options.teacher, queries, index)
        return _subsample_ranks(ranking, depth, rank_count)
    counts, expansion = queries.counts, feedback if options.teacher == "rm3" else None

    def search_queries() -> storage.Content:
        blocks, block_size = [], 1 + _ENTRIES_PER_BLOCK // max(depth, 200)
        for start in range(0, max(counts.shape[0], 1), block_size):
            log_status(f"query {start:,} of {counts.shape[0]:,}")
            ranking = index.search_documents(counts[start : start + block_size], depth, expansion)
            blocks.append(_subsample_ranks(ranking, depth, rank_count))
        return {"ranking": vstack(blocks, format="csr")}

    query_digest = sha256(b"".join([counts.indptr, counts.indices, counts.data])).hexdigest()
    index_inputs = corpus_digest, index.options, index.analyser_version
    inputs = index_inputs, query_digest, expansion, depth, rank_count
    return storage.load_cached_content("weak-labels", inputs, search_queries)["ranking"]


def build_weak_labels(
    queries: Sparse, ranking: Sparse, learner: TextLearnerOptions, seed: int
) -> LabelSplits:
    rows = np.flatnonzero(np.diff(ranking.indptr))
    if len(rows) < MIN_WEAK_QUERY_COUNT:
        raise UserError(
            f"weak_labels: only {len(rows)} distinct training queries have a ranking and are not "
            f"evaluation queries. Give at least {MIN_WEAK_QUERY_COUNT}, or use `queries: terms`"
        )
    weights: Floats = np.ones(ranking.nnz)
    if learner.objective == "softmax":
        weights = np.exp((divide_by_top_score(ranking).data - 1) / learner.temperature)
    targets = replace_values(ranking, ranking.data / ranking.data.mean())
    labels = Labels(queries, targets, replace_values(ranking, weights), targets).select_rows(rows)
    return split_labels(labels, min(WEAK_VALID_FRACTION, MAX_WEAK_VALID_COUNT / len(rows)), seed)


def build_judged_labels(
    queries: Sparse, grades: Sparse, candidates: Sparse, learner: TextLearnerOptions
) -> Labels:
    """`grades` holds the relevant documents. Networks that rerank train on `candidates` only."""
    pattern = grades if learner.objective == "softmax" else candidates
    targets = replace_values(pattern, gather_values(grades, pattern))
    has_terms = repeat_segments(np.diff(queries.indptr) > 0, pattern.indptr)
    teacher_scores = replace_values(pattern, gather_values(candidates, pattern))
    weights = replace_values(pattern, targets.data * has_terms)
    return Labels(queries, targets, weights, teacher_scores)
