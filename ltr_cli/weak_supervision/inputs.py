"""The input representations of Dehghani et al. (2017): Dense, Sparse and Embed."""

import numpy as np
import torch
from scipy.sparse import vstack
from torch import Tensor, nn

from ltr_cli.core.arrays import Floats, Ints, compute_segment_ids, repeat_segments
from ltr_cli.weak_supervision.embedding_bag import multiply_sparse, select_used_rows
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.options import TextLearnerOptions
from ltr_cli.weak_supervision.sparse import Sparse, build_csr, gather_values, replace_values

DENSE_TERM_COUNT = 5


class InputLayer(nn.Module):
    """`forward(queries, docs)` returns a vector for each query and for each of its documents.

    `queries` holds term counts, and `docs` is shaped (queries, n). The results are shaped
    (queries, output_sizes[0]) and (queries, n, output_sizes[1]). The names of parameters and
    buffers are keys of stored models.
    """

    output_sizes: tuple[int, int]

    def __init__(self, index: Index, options: TextLearnerOptions) -> None:
        super().__init__()
        self.index = index
        self.term_count = min(options.vocabulary, len(index.terms))

    def select_vocabulary(self, counts: Sparse) -> Sparse:
        """Drops the columns of terms that are too rare for the vocabulary."""
        return counts if self.term_count == counts.shape[1] else counts[:, : self.term_count]


class DenseInput(InputLayer):
    """Logarithms of BM25's statistics, for a query's five rarest terms, padded with zeros."""

    output_sizes = (2 + DENSE_TERM_COUNT, 1 + DENSE_TERM_COUNT)
    centre: Tensor

    def __init__(self, index: Index, options: TextLearnerOptions) -> None:
        super().__init__(index, options)
        self.lengths = index.counts.sum(axis=1)
        self.corpus_statistics = np.log1p([len(self.lengths), self.lengths.mean()])
        self.register_buffer("centre", torch.tensor(self.corpus_statistics[1], dtype=torch.float32))

    def forward(self, queries: Sparse, docs: Ints) -> tuple[Tensor, Tensor]:
        queries = queries.sorted_indices()
        slots = repeat_segments(queries.indptr[1:], queries.indptr) - 1 - np.arange(queries.nnz)
        is_used = slots < DENSE_TERM_COUNT
        terms = np.full((len(docs), DENSE_TERM_COUNT), -1)
        query_rows = compute_segment_ids(queries.indptr)
        terms[query_rows[is_used], slots[is_used]] = queries.indices[is_used]
        doc_terms = np.repeat(terms, docs.shape[1], axis=0)
        offsets = np.arange(docs.size + 1) * DENSE_TERM_COUNT
        columns = doc_terms.clip(0).ravel()
        pattern = build_csr(np.ones(len(columns)), columns, offsets, queries.shape[1])
        counts = gather_values(self.index.counts[docs.ravel()], pattern).reshape(doc_terms.shape)
        frequencies = np.log1p(self.index.doc_frequencies[terms] * (terms >= 0))
        # Dividing by the corpus size and centring the lengths keeps the inputs near 1.
        log_size, log_mean_length = self.corpus_statistics
        query = np.c_[np.tile(self.corpus_statistics, (len(docs), 1)), frequencies] / log_size
        lengths = np.log1p(self.lengths[docs.ravel()]) - log_mean_length
        document = np.c_[lengths, np.log1p(counts * (doc_terms >= 0))].reshape(*docs.shape, -1)
        return torch.from_numpy(query).to(self.centre), torch.from_numpy(document).to(self.centre)


class SparseInput(InputLayer):
    """A linear layer on term counts. The corpus's counts are constant, so the bias absorbs them."""

    def __init__(self, index: Index, options: TextLearnerOptions) -> None:
        super().__init__(index, options)
        self.output_sizes = options.dimensions, options.dimensions
        self.query_table = nn.Parameter(torch.randn(self.term_count, options.dimensions))
        self.doc_table = nn.Parameter(self.query_table.detach().clone())

    def _project_counts(self, counts: Sparse, table: Tensor) -> Tensor:
        counts = self.select_vocabulary(counts)
        log_counts = np.log1p(counts.data)
        norms = np.sqrt(replace_values(counts, log_counts**2).sum(axis=1))
        counts, (rows,) = select_used_rows(
            replace_values(counts, log_counts / repeat_segments(norms, counts.indptr)), table
        )
        return multiply_sparse(counts, rows)

    def forward(self, queries: Sparse, docs: Ints) -> tuple[Tensor, Tensor]:
        documents = self._project_counts(self.index.counts[docs.ravel()], self.doc_table)
        return self._project_counts(queries, self.query_table), documents.view(*docs.shape, -1)


class EmbedInput(InputLayer):
    """Represents a text as sum_i softmax(weights)_i * vectors[term_i] over its tokens."""

    def __init__(self, index: Index, options: TextLearnerOptions) -> None:
        super().__init__(index, options)
        self.output_sizes = options.dimensions, options.dimensions
        vectors = 0.3 * torch.randn(self.term_count, options.dimensions)
        self.vectors = nn.Parameter(vectors, options.embeddings == "learned")
        weights = torch.zeros(self.term_count, 1)
        if options.term_weights == "idf":
            weights[:, 0] = torch.from_numpy(index.idf[: self.term_count]).log()
        self.weights = nn.Parameter(weights, options.term_weights == "learned")

    @torch.no_grad()
    def initialise_vectors(self, pretrained: Floats) -> None:
        """Rescales `pretrained`, so that one learning rate suits vectors of any source."""
        squares = np.square(pretrained).mean(axis=1)
        mean_square = np.average(squares, weights=self.index.doc_frequencies[: self.term_count])
        mask = torch.from_numpy(squares > 0) | (not self.vectors.requires_grad)
        self.vectors[mask] = torch.from_numpy(pretrained)[mask] / float(np.sqrt(mean_square))

    def embed_texts(self, counts: Sparse) -> Tensor:
        counts = self.select_vocabulary(counts)
        counts, (vectors, logits) = select_used_rows(counts, self.vectors, self.weights)
        weights = logits.exp()
        weight_sums = multiply_sparse(counts, weights).clamp(min=1e-12)
        return multiply_sparse(counts, vectors * weights) / weight_sums

    def forward(self, queries: Sparse, docs: Ints) -> tuple[Tensor, Tensor]:
        vectors = self.embed_texts(vstack([queries, self.index.counts[docs.ravel()]], format="csr"))
        return vectors[: len(docs)], vectors[len(docs) :].view(*docs.shape, -1)


INPUT_LAYERS: dict[str, type[InputLayer]] = {
    "dense": DenseInput,
    "sparse": SparseInput,
    "embed": EmbedInput,
}
