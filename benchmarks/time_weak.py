"""Text ranking on synthetic corpora: labelling, the cost of a step, and a full large run."""

import json
import tempfile
from pathlib import Path

import bm25s
import numpy as np
import Stemmer

from benchmarks.measure import LTR, WORK_DIRECTORY, Row, measure_best_time, run_process
from ltr_cli.core.threads import get_thread_count
from ltr_cli.data.corpora.collection import load_collection
from ltr_cli.data.corpora.options import CollectionOptions
from ltr_cli.weak_supervision.batches import BatchSampler
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.labels import build_weak_labels
from ltr_cli.weak_supervision.options import BM25Options, TextLearnerOptions, WeakLabelOptions
from ltr_cli.weak_supervision.queries import sample_term_queries

QUERY_COUNT = 5000
STEP_COUNT = 50


def _build_corpus(documents):
    texts = load_collection(CollectionOptions(name="synthetic", documents=documents)).documents
    index = Index.build(texts, BM25Options())
    return index, sample_term_queries(
        index, WeakLabelOptions(count=QUERY_COUNT), np.random.default_rng(0)
    )


def _time_indexing(document_count):
    options = CollectionOptions(name="synthetic", documents=document_count)
    texts = load_collection(options).documents

    def index_with_bm25s():
        stemmer = Stemmer.Stemmer("english")
        tokens = bm25s.tokenize(
            list(texts.iterate_texts()), stopwords="en_plus", stemmer=stemmer, show_progress=False
        )
        bm25s.BM25(k1=1.2, b=0.75).index(tokens, show_progress=False)

    return Row(
        f"Tokenise and index {document_count:,} synthetic documents",
        measure_best_time(lambda: Index.build(texts, BM25Options()), 2),
        "bm25s",
        measure_best_time(index_with_bm25s, 2),
    )


def _time_labelling(index, queries):
    """bm25s searches the same index, with its compiled backend and the same threads."""
    reference = bm25s.BM25(k1=1.2, b=0.75, backend="numba")
    tokens = [
        np.repeat(row.indices, row.data.astype(int)).tolist()
        for row in (index.counts[start : start + 1] for start in range(len(index.doc_ids)))
    ]
    reference.index((tokens, dict(index.columns)), show_progress=False)
    query_texts = [
        [index.terms[t] for t in row] for row in np.split(queries.indices, queries.indptr[1:-1])
    ]
    for depth in (10, 1000):
        options = {"k": depth, "n_threads": get_thread_count(), "show_progress": False}
        yield Row(
            f"Label {QUERY_COUNT:,} queries to depth {depth:,}, "
            f"{len(tokens):,} synthetic documents",
            measure_best_time(lambda depth=depth: index.search_documents(queries, depth), 2),
            "bm25s (numba)",
            measure_best_time(
                lambda options=options: reference.retrieve(query_texts, **options), 2
            ),
        )


def _time_step(index, queries):
    from ltr_cli.weak_supervision.networks import build_network
    from ltr_cli.weak_supervision.training import build_optimisers

    options = TextLearnerOptions()
    splits = build_weak_labels(
        queries, index.search_documents(queries, options.positives), options, 0
    )
    sampler = BatchSampler(splits.train, options.batch_queries, np.random.default_rng(0))
    network = build_network(index, options)
    (optimiser,) = build_optimisers(network)

    def run_steps():
        for _ in range(STEP_COUNT):
            network.zero_grad()
            network.compute_loss(sampler).backward()
            optimiser.step()

    terms = np.mean(
        [
            len(np.unique(index.counts[sampler.sample_softmax_batch().docs].indices))
            for _ in range(9)
        ]
    )
    return Row(
        f"One training step, {len(index.doc_ids):,} synthetic documents",
        measure_best_time(run_steps) / STEP_COUNT,
        note=f"a batch's documents use {terms:,.0f} of {len(index.terms):,} terms",
    )


def _time_full_run(documents, queries):
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        spec = Path(directory, "spec.yaml")
        dataset = {"name": "synthetic", "documents": documents, "words": 120}
        learners = {"default": {"rounds": 2}}
        content = {"dataset": dataset, "weak_labels": {"count": queries}, "learners": learners}
        spec.write_text(json.dumps(content))
        process = run_process(
            LTR, "run", spec, "--out", Path(directory, "run"), LTR_CACHE=directory
        )
    description = (
        f"Index {documents:,} synthetic 120-word documents, label {queries:,} queries, train"
    )
    return Row(
        description, process.seconds, note=f"400 steps; peak memory {process.gigabytes:.1f} GB"
    )


def run_benchmark(full):
    if full:
        yield _time_full_run(500_000, 20_000)
    small, large = (
        _build_corpus(10_000 if full else 3000),
        _build_corpus(100_000 if full else 30_000),
    )
    yield _time_indexing(100_000 if full else 30_000)
    yield from _time_labelling(*large)
    yield _time_step(*small)
    yield _time_step(*large)
