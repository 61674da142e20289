"""Student networks by objective. Each has a loss on a sampled batch, and scores candidates.

The attributes that hold modules (`input`, `head`, `first`, ...) are keys of stored models.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from scipy.sparse import vstack
from torch import Tensor, nn
from torch.nn import functional

from ltr_cli.core.arrays import Ints, split_row_blocks
from ltr_cli.weak_supervision.batches import BatchSampler, PairBatch
from ltr_cli.weak_supervision.index import Index
from ltr_cli.weak_supervision.inputs import INPUT_LAYERS, EmbedInput
from ltr_cli.weak_supervision.options import TextLearnerOptions
from ltr_cli.weak_supervision.sparse import Sparse, replace_values

_DOCUMENTS_PER_BLOCK = 20_000
_PAIRS_PER_BLOCK = 4096

type ScoredLists = Iterator[tuple[Ints, Tensor]]


class StudentNetwork(nn.Module):
    def __init__(self, index: Index, options: TextLearnerOptions) -> None:
        super().__init__()
        self.options = options
        self.input = INPUT_LAYERS[options.input](index, options)

    def compute_loss(self, sampler: BatchSampler) -> Tensor:
        raise NotImplementedError

    def score_candidates(self, queries: Sparse, candidates: list[Ints], depth: int) -> ScoredLists:
        """Yields each query's documents and their scores. No list in `candidates` is empty."""
        raise NotImplementedError


class CosineNetwork(StudentNetwork):
    """Scores by cosine. The loss is -sum_d target_d * log softmax(scale * cosine)_d in a batch."""

    input: EmbedInput

    def embed_texts(self, counts: Sparse) -> Tensor:
        """Returns unit vectors, shaped (texts, dimensions)."""
        log_counts = replace_values(counts, np.log1p(counts.data))
        return functional.normalize(self.input.embed_texts(log_counts))

    def embed_corpus(self) -> Tensor:
        counts = self.input.index.counts
        vectors = self.input.vectors.new_empty(counts.shape[0], self.options.dimensions)
        for block in split_row_blocks(len(vectors), _DOCUMENTS_PER_BLOCK):
            vectors[block] = self.embed_texts(counts[block])
        return vectors

    def compute_loss(self, sampler: BatchSampler) -> Tensor:
        batch = sampler.sample_softmax_batch()
        documents = self.input.index.counts[batch.docs]
        if self.training:
            documents.data *= sampler.rng.random(documents.nnz) >= self.options.dropout
            documents.eliminate_zeros()
        vectors = self.embed_texts(vstack([batch.queries, documents], format="csr"))
        queries, docs = vectors.split([len(batch.targets), len(batch.docs)])  # type: ignore[no-untyped-call]
        logits = self.options.scale * queries @ docs.T
        return functional.cross_entropy(logits, torch.from_numpy(batch.targets).to(logits))

    def score_candidates(self, queries: Sparse, candidates: list[Ints], depth: int) -> ScoredLists:
        documents = self.embed_corpus()
        for query, docs in zip(self.embed_texts(queries), candidates, strict=True):
            fill_count = min(depth, len(documents)) - len(docs)
            if self.options.fill and fill_count > 0 and query.any():
                cosines = (documents @ query).cpu().numpy()
                cosines[docs] = -np.inf
                docs = np.r_[docs, np.argpartition(-cosines, fill_count - 1)[:fill_count]]
            yield docs, documents[docs] @ query


class FeedForwardHead(nn.Module):
    """A ReLU network on concatenated inputs, which need only broadcast against each other.

    The first layer is applied to each input separately, so a broadcast input is computed once.
    """

    def __init__(self, input_sizes: list[int], options: TextLearnerOptions) -> None:
        super().__init__()
        self.first = nn.ModuleList(nn.Linear(size, options.hidden[0]) for size in input_sizes)
        self.rest = nn.Sequential()
        for size, next_size in pairwise([*options.hidden, 1]):
            self.rest.extend([nn.ReLU(), nn.Dropout(options.dropout), nn.Linear(size, next_size)])

    @torch.no_grad()
    def initialise_matching_weights(self) -> None:
        """Makes each first-layer unit read the sum or difference of the query and one document.

        With independent random weights, the network learns to match them very slowly.
        """
        query, *documents = (layer.get_parameter("weight") for layer in self.first)
        units = torch.arange(len(query))[:, None]
        for index, weights in enumerate(documents):
            weights.copy_(query * (1 - 2 * (units % 2)) * (units // 2 % len(documents) == index))

    def forward(self, *inputs: Tensor) -> Tensor:
        hidden = sum(layer(values) for layer, values in zip(self.first, inputs, strict=True))
        output: Tensor = self.rest(hidden)
        return output.squeeze(-1)


class ScoreNetwork(StudentNetwork):
    """Score (Dehghani et al. 2017a): the loss is (S(q, d) - t)^2 for the teacher's score t."""

    documents_per_input = 1

    def __init__(self, index: Index, options: TextLearnerOptions) -> None:
        super().__init__(index, options)
        query_size, document_size = self.input.output_sizes
        self.input_sizes = [query_size] + [document_size] * self.documents_per_input
        self.head = FeedForwardHead(self.input_sizes, options)
        if options.input != "dense":
            self.head.initialise_matching_weights()

    def compute_loss(self, sampler: BatchSampler) -> Tensor:
        batch = sampler.sample_pair_batch()
        query, docs = self.input(batch.queries, batch.docs)
        targets = torch.from_numpy(batch.targets).to(docs)
        return self.compute_pair_loss(query[:, None], docs, targets)

    def compute_pair_loss(self, query: Tensor, docs: Tensor, targets: Tensor) -> Tensor:
        """The shapes are (queries, 1, size), (queries, 2, size) and (queries, 2)."""
        return functional.mse_loss(self.head(query, docs), targets)

    def score_documents(self, query: Tensor, docs: Tensor) -> Tensor:
        scores: Tensor = self.head(query, docs)
        return scores

    def score_candidates(self, queries: Sparse, candidates: list[Ints], depth: int) -> ScoredLists:
        for row, docs in enumerate(candidates):
            query, documents = self.input(queries[row : row + 1], docs[None])
            yield docs, self.score_documents(query, documents[0])


class RankNetwork(ScoreNetwork):
    """Rank (Dehghani et al. 2017a): max(0, 1 - sign(t1 - t2) * (tanh S1 - tanh S2)), without ties.

    It ranks by S, since tanh only adds ties.
    """

    def compute_pair_loss(self, query: Tensor, docs: Tensor, targets: Tensor) -> Tensor:
        scores = self.head(query, docs).tanh()
        signs = (targets[:, 0] - targets[:, 1]).sign()
        hinges: Tensor = (1 - signs * (scores[:, 0] - scores[:, 1])).relu()
        return (hinges * signs.abs()).sum() / signs.abs().sum().clamp(min=1)


def _compute_preferences(targets: Tensor) -> Tensor:
    return targets / targets.sum(dim=1, keepdim=True)


class RankProbNetwork(ScoreNetwork):
    """RankProb (Dehghani et al. 2017a): cross-entropy of P(q, d1, d2) against t1 / (t1 + t2).

    Each pair is used in both orders.
    """

    documents_per_input = 2

    def compute_cross_entropies(self, query: Tensor, docs: Tensor, targets: Tensor) -> Tensor:
        logits = self.head(query, docs, docs.flip(1))
        return functional.binary_cross_entropy_with_logits(
            logits, _compute_preferences(targets), reduction="none"
        )

    def compute_pair_loss(self, query: Tensor, docs: Tensor, targets: Tensor) -> Tensor:
        return self.compute_cross_entropies(query, docs, targets).mean()

    def score_documents(self, query: Tensor, docs: Tensor) -> Tensor:
        """Returns the mean of P(q, d, d') over `opponents` evenly spaced candidates d' != d."""
        count = min(self.options.opponents, len(docs))
        opponents = torch.arange(count, device=docs.device) * len(docs) // count
        blocks = docs[:, None].split(1 + _PAIRS_PER_BLOCK // count)  # type: ignore[no-untyped-call]
        logits = torch.cat([self.head(query, block, docs[opponents]) for block in blocks])
        mask = opponents != torch.arange(len(docs), device=docs.device)[:, None]
        return (logits.sigmoid() * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)


class ControlledNetwork(RankProbNetwork):
    """RankProb with each weak label weighted by a confidence network (Dehghani et al. 2017b)."""

    def __init__(self, index: Index, options: TextLearnerOptions) -> None:
        super().__init__(index, options)
        self.confidence = FeedForwardHead([*self.input_sizes, 1], options)

    def _compute_confidence_logits(self, query: Tensor, docs: Tensor, scores: Tensor) -> Tensor:
        preferences = _compute_preferences(scores)[..., None]
        logits: Tensor = self.confidence(query, docs, docs.flip(1), preferences)
        return logits

    def compute_pair_loss(self, query: Tensor, docs: Tensor, targets: Tensor) -> Tensor:
        if not self.training:  # Unweighted, or lower confidence would lower the validation loss.
            return super().compute_pair_loss(query, docs, targets)
        with torch.no_grad():
            confidence = self._compute_confidence_logits(query, docs, targets).sigmoid()
        return (confidence * self.compute_cross_entropies(query, docs, targets)).mean()

    def compute_confidence_loss(self, batch: PairBatch) -> Tensor:
        """Cross-entropy against 1 - |judged preference - weak preference|; `head` is not used."""
        query, docs = self.input(batch.queries, batch.docs)
        grades, teacher_scores = (
            torch.from_numpy(array).to(docs) for array in (batch.targets, batch.teacher_scores)
        )
        judged_preferences = ((grades - grades.flip(1)).sign() + 1) / 2
        return functional.binary_cross_entropy_with_logits(
            self._compute_confidence_logits(query[:, None], docs, teacher_scores),
            1 - (judged_preferences - _compute_preferences(teacher_scores)).abs(),
        )


NETWORKS: dict[str, type[StudentNetwork]] = {
    "softmax": CosineNetwork,
    "score": ScoreNetwork,
    "rank": RankNetwork,
    "rankprob": RankProbNetwork,
}


def build_network(index: Index, options: TextLearnerOptions) -> StudentNetwork:
    if options.supervision == "controlled":
        return ControlledNetwork(index, options)
    return NETWORKS[options.objective](index, options)
