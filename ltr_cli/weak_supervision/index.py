"""A corpus as term counts, BM25 weights and optional embeddings, and lexical search over it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from importlib.metadata import version

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, repeat_segments
from ltr_cli.core.errors import UserError, validate_format_version
from ltr_cli.core.npz import Arrays, Storable
from ltr_cli.data.corpora.texts import TextSet
from ltr_cli.weak_supervision import storage
from ltr_cli.weak_supervision.analyser import ANALYSER_VERSION, Analyser
from ltr_cli.weak_supervision.encoder import Encoder
from ltr_cli.weak_supervision.options import BM25Options, FeedbackOptions
from ltr_cli.weak_supervision.sparse import (
    Sparse,
    build_csr,
    compute_top_products,
    divide_by_row_sum,
    replace_values,
)


def _map_columns(counts: Sparse, columns: Ints, column_count: int) -> Sparse:
    """Moves column t of `counts` to `columns[t]`, or drops it if that is negative."""
    new_columns = columns.astype(np.int32)[counts.indices]
    values = counts.data * (new_columns >= 0)
    result = build_csr(values, new_columns.clip(min=0), counts.indptr, column_count)
    result.eliminate_zeros()
    result.sort_indices()
    return result


def _compute_idf(doc_frequencies: Ints, doc_count: int) -> Floats:
    odds = (doc_count - doc_frequencies + 0.5) / (doc_frequencies + 0.5)
    return np.log1p(odds, dtype=np.float32)


def _compute_postings(counts: Sparse, options: BM25Options) -> Sparse:
    """Lucene's BM25: idf * tf / (tf + k1 * (1 - b + b * length / mean length))."""
    lengths, postings = counts.sum(axis=1), counts.T.tocsr()
    norms = options.k1 * (1 - options.b + options.b * lengths / lengths.mean(dtype=np.float64))
    postings.data /= postings.data + norms.astype(np.float32)[postings.indices]
    idf = _compute_idf(np.diff(postings.indptr), len(lengths))
    return replace_values(postings, postings.data * repeat_segments(idf, postings.indptr))


@dataclass(frozen=True, eq=False)
class Index(Storable):
    """The field names are stored keys."""

    is_compressible = False
    options: BM25Options
    doc_ids: list[str]
    terms: list[str]
    """By descending document frequency, so that a model's vocabulary is a prefix."""
    counts: Sparse
    """Shaped (documents, terms)."""
    postings: Sparse
    """Shaped (terms, documents): what one occurrence in a query adds to the BM25 score."""
    analyser_version: int = 1
    encoder: Encoder | None = None
    embeddings: Floats | None = None
    """The encoder's unit vectors, shaped (documents, dimensions)."""

    @classmethod
    def build(cls, documents: TextSet, options: BM25Options) -> Index:
        counts, terms = Analyser(options).count_terms(documents.iterate_texts())
        if not terms:
            raise UserError("the documents hold no word to index. Check dataset.corpus")
        frequencies = np.bincount(counts.indices, minlength=len(terms)).tolist()
        order = sorted(range(len(terms)), key=lambda term: (-frequencies[term], terms[term]))
        counts = _map_columns(counts, np.argsort(order), len(terms))
        postings = _compute_postings(counts, options)
        terms = [terms[term] for term in order]
        return cls(options, documents.ids, terms, counts, postings, ANALYSER_VERSION)

    @classmethod
    def load_cached(cls, documents: TextSet, options: BM25Options, corpus_digest: str) -> Index:
        versions = ANALYSER_VERSION, *map(version, ("bm25s", "pystemmer", "regex"))
        content = storage.load_cached_content(
            "indexes",
            (corpus_digest, options, versions),
            lambda: cls.build(documents, options)._to_content(),
        )
        return cls._from_content(content)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Index:
        return cls._from_content(storage.decode_content(arrays))

    def to_arrays(self) -> Arrays:
        return storage.encode_content(self._to_content())

    @classmethod
    def _from_content(cls, content: storage.Content) -> Index:
        validate_format_version(content.get("analyser_version", 1), ANALYSER_VERSION, "the index")
        options, encoder = BM25Options(**content.pop("options")), content.pop("encoder", None)
        return cls(options, encoder=encoder and Encoder(**encoder), **content)

    def _to_content(self) -> storage.Content:
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        encoder = asdict(self.encoder) if self.encoder else None
        return content | {"options": self.options.model_dump(), "encoder": encoder}

    @cached_property
    def columns(self) -> dict[str, int]:
        return {term: column for column, term in enumerate(self.terms)}

    @cached_property
    def doc_frequencies(self) -> Ints:
        return np.asarray(np.diff(self.postings.indptr))

    @cached_property
    def idf(self) -> Floats:
        return _compute_idf(self.doc_frequencies, len(self.doc_ids))

    def apply_idf(self, counts: Sparse) -> Sparse:
        return replace_values(counts, counts.data * self.idf[counts.indices])

    def count_terms(self, texts: Iterable[str]) -> Sparse:
        """Returns counts shaped (texts, terms). Terms that the corpus lacks are dropped."""
        counts, terms = Analyser(self.options, self.analyser_version).count_terms(texts)
        columns = np.array([self.columns.get(term, -1) for term in terms])
        return _map_columns(counts, columns, len(self.terms))

    def search_documents(
        self, queries: Sparse, depth: int, feedback: FeedbackOptions | None = None
    ) -> Sparse:
        """Returns each query's top `depth` documents that share a term with it, best first."""
        if feedback:
            top_documents = self.search_documents(queries, feedback.documents)
            queries = self.expand_queries(queries, top_documents, feedback)
        return compute_top_products(queries, self.postings, depth)

    def expand_queries(
        self, queries: Sparse, doc_weights: Sparse, options: FeedbackOptions
    ) -> Sparse:
        """RM3 (Abdul-Jaleel et al. 2004). `doc_weights` is shaped (queries, documents)."""
        docs, columns = np.unique(doc_weights.indices, return_inverse=True)
        counts = self.apply_idf(self.counts[docs]) if options.idf else self.counts[docs]
        doc_weights = build_csr(doc_weights.data, columns, doc_weights.indptr, len(docs))
        top_terms = compute_top_products(doc_weights, divide_by_row_sum(counts), options.terms)
        expansion = (1 - options.query_weight) * divide_by_row_sum(top_terms)
        return options.query_weight * divide_by_row_sum(queries) + expansion
