"""Training queries: sampled from the corpus or read from a log, and never an evaluation query."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ltr_cli.core.arrays import Ints, compute_offsets, compute_segment_ids
from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_info
from ltr_cli.data.corpora.options import TextFileOptions
from ltr_cli.data.corpora.texts import TextSet, read_texts
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.options import WeakLabelOptions
from ltr_cli.weak_supervision.sparse import Sparse, WeightedSampler, build_csr, replace_values


@dataclass(frozen=True)
class TrainingQueries:
    """Queries with distinct sets of terms, in random order."""

    counts: Sparse
    log: TextSet | None
    """The whole query log, if that is their source."""
    source_rows: Ints
    excluded_count: int
    """The number that were excluded for matching an evaluation query."""


def sample_term_queries(
    index: Index, options: WeakLabelOptions, rng: np.random.Generator
) -> Sparse:
    """Each query is a few terms of one document, sampled in proportion to count times IDF."""
    nonempty_docs = np.flatnonzero(np.diff(index.counts.indptr))
    docs, doc_indices = np.unique(rng.choice(nonempty_docs, options.count), return_inverse=True)
    weights = index.apply_idf(index.counts[docs])
    offsets = compute_offsets(rng.integers(options.min_terms, options.max_terms + 1, options.count))
    entries = WeightedSampler(weights).sample_entries(
        doc_indices[compute_segment_ids(offsets)], rng
    )
    queries = build_csr(np.ones(len(entries)), weights.indices[entries], offsets, len(index.terms))
    queries.sum_duplicates()
    return replace_values(queries, np.ones(queries.nnz))


def hash_term_sets(queries: Sparse) -> Ints:
    """Returns equal hashes for queries with the same set of terms, and 0 for an empty query."""
    term_hashes = np.random.default_rng(0).integers(2**64, size=queries.shape[1], dtype=np.uint64)
    hashes = np.zeros(queries.shape[0], np.uint64)
    np.add.at(hashes, compute_segment_ids(queries.indptr), term_hashes[queries.indices])
    return hashes


def build_training_queries(
    index: Index,
    documents: TextSet,
    evaluation_queries: Sparse,
    options: WeakLabelOptions,
    file_options: TextFileOptions,
    rng: np.random.Generator,
) -> TrainingQueries:
    """Excludes any query with an evaluation query's terms, whatever their order or inflection."""
    log = None
    if isinstance(options.queries, Path):
        needs_ids = isinstance(options.teacher, Path)
        log = read_texts(
            [options.queries], file_options, "queries" if needs_ids else "training queries"
        ).sort_by_content()
        counts = index.count_terms(log.iterate_texts())
    elif options.queries == "titles":
        if not any(documents.titles):
            raise UserError("weak_labels.queries: the documents have no titles. Use `terms`")
        counts = index.count_terms(documents.titles)
    else:
        counts = sample_term_queries(index, options, rng)
    hashes, rows = np.unique(hash_term_sets(counts), return_index=True)
    rows, hashes = rows[hashes != 0], hashes[hashes != 0]
    if options.queries != "terms" and len(rows) < counts.shape[0]:
        log_info(
            f"weak_labels.queries: {counts.shape[0] - len(rows):,} queries are dropped because "
            "they have the same terms as another, or no term of the corpus"
        )
    is_leaked = np.isin(hashes, hash_term_sets(evaluation_queries))
    rows = rng.permutation(rows[~is_leaked])
    if options.queries != "terms" and len(rows) > options.count:
        log_info(f"weak_labels.count: sampled {options.count:,} of {len(rows):,} queries")
    rows = rows[: options.count]
    return TrainingQueries(counts[rows], log, rows, int(is_leaked.sum()))
