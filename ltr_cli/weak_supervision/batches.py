"""Samples training batches from labels, at a cost that depends only on the batch size."""

from dataclasses import dataclass

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, compute_segment_ids
from ltr_cli.weak_supervision.labels import Labels
from ltr_cli.weak_supervision.sparse import Sparse, WeightedSampler


@dataclass(frozen=True)
class PairBatch:
    """Two documents for each query; the arrays are shaped (queries, 2)."""

    queries: Sparse
    docs: Ints
    targets: Floats
    teacher_scores: Floats


@dataclass(frozen=True)
class SoftmaxBatch:
    """Queries with in-batch negatives: one query's positive is a negative of the others."""

    queries: Sparse
    docs: Ints
    targets: Floats
    """Shaped (queries, docs). Each row sums to 1."""


class BatchSampler:
    def __init__(self, labels: Labels, batch_size: int, rng: np.random.Generator) -> None:
        self.labels, self.batch_size, self.rng = labels, batch_size, rng
        self.entry_sampler = WeightedSampler(labels.sampling_weights)

    def _sample_positives(self) -> tuple[Ints, Ints]:
        rows = self.rng.integers(len(self.labels), size=self.batch_size)
        return rows, self.entry_sampler.sample_entries(rows, self.rng)

    def sample_pair_batch(self) -> PairBatch:
        """The second document is uniform over the rest of the query's list, if it has any."""
        rows, first = self._sample_positives()
        targets = self.labels.targets
        starts, sizes = targets.indptr[rows], targets.indptr[rows + 1] - targets.indptr[rows]
        second = starts + (first - starts + self.rng.integers(1, sizes.clip(min=2))) % sizes
        entries = np.c_[first, second]
        return PairBatch(
            self.labels.queries[rows],
            targets.indices[entries],
            targets.data[entries],
            self.labels.teacher_scores.data[entries],
        )

    def sample_softmax_batch(self) -> SoftmaxBatch:
        rows, entries = self._sample_positives()
        docs = np.unique(self.labels.sampling_weights.indices[entries])
        weights = self.labels.sampling_weights[rows]
        columns = np.searchsorted(docs, weights.indices).clip(max=len(docs) - 1)
        in_batch = docs[columns] == weights.indices
        batch_rows = compute_segment_ids(weights.indptr)
        targets = np.zeros((len(rows), len(docs)), np.float32)
        targets[batch_rows[in_batch], columns[in_batch]] = weights.data[in_batch]
        targets /= targets.sum(axis=1, keepdims=True)
        return SoftmaxBatch(self.labels.queries[rows], docs, targets)
