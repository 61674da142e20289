"""Objectives that learn the position bias together with the ranker.

Each takes a log in which every row was shown, maps scores s with shape (rows,) to a gradient of the
same shape, and learns an examination curve with shape (ranks,).
"""

from abc import abstractmethod

import numpy as np

from ltr_cli.clicks.log import ClickLog, ResultLists
from ltr_cli.core.arrays import (
    Floats,
    Ints,
    compute_offsets,
    divide_or_default,
    repeat_segments,
    select_segments,
    sum_segments,
)
from ltr_cli.rankers.losses import Gradient
from ltr_cli.rankers.losses.batch import sigmoid, softmax
from ltr_cli.rankers.losses.listwise import compute_softmax_gradient
from ltr_cli.rankers.objective import Objective


class JointObjective(Objective):
    """Stores each row's latest score, from which the bias is updated after each round."""

    def __init__(self, log: ClickLog, max_weight: float) -> None:
        self.log, self.offsets, self.max_weight = log, log.offsets, max_weight
        self.scores = np.zeros(log.offsets[-1])

    def compute_gradients(self, scores: Floats, queries: Ints | None = None) -> Gradient:
        queries = np.arange(len(self.offsets) - 1) if queries is None else queries
        rows, _ = select_segments(self.offsets, queries)
        self.scores[rows] = scores
        term_rows, gradient_terms = self.compute_terms(queries, rows)
        indices = np.empty(len(self.scores), np.int64)
        indices[rows] = np.arange(len(rows))
        first, second = (
            np.bincount(indices[term_rows], term, len(rows)) for term in gradient_terms
        )
        return Gradient(first.astype(np.float64), second.astype(np.float64))

    @abstractmethod
    def compute_terms(self, queries: Ints, rows: Ints) -> tuple[Ints, Gradient]:
        """Returns the row of each gradient term of the batch, and the terms."""


class DualLearning(JointObjective):
    """The dual learning algorithm, DLA (Ai 2018), with one logit f_k for each rank.

    A click on d at rank k adds -exp(f_1 - f_k) * log softmax(s)_d to the ranker's loss, and
    -exp(s_top - s_d) * log softmax(f)_k to the propensity loss. Softmaxes cover the displayed list.
    """

    STEP_SIZE = 0.5
    BATCH_STEP_SIZE = 0.1
    """With one step an epoch, a network fits the position bias before the logits converge."""
    MAX_RELEVANCE_WEIGHT = 10.0

    def __init__(self, log: ClickLog, max_weight: float) -> None:
        super().__init__(log, max_weight)
        self.lists = log.lists or _concatenate_lists(list(log.iterate_session_blocks()))
        queries = log.queries[self.lists.cells[self.lists.offsets[:-1]]]
        self.list_order = np.argsort(queries, kind="stable")
        self.query_list_offsets = compute_offsets(
            np.bincount(queries, minlength=len(log.offsets) - 1)
        )
        self.logits = np.zeros(log.depth)

    def compute_terms(self, queries: Ints, rows: Ints) -> tuple[Ints, Gradient]:
        lists = self.list_order[select_segments(self.query_list_offsets, queries)[0]]
        slots, offsets = select_segments(self.lists.offsets, lists)
        batch = ResultLists(offsets, self.lists.cells[slots], self.lists.clicks[slots])
        inverse_propensities = np.minimum(1 / self.get_examination(), self.max_weight)
        targets: Floats = inverse_propensities[self.log.ranks[batch.cells] - 1] * batch.clicks
        if len(queries) < len(self.offsets) - 1:
            # Linear in the ratio, so that a rank with no click in the batch takes a bounded step.
            self.logits += self.BATCH_STEP_SIZE * (self._compute_click_ratios(batch) - 1)
        shown_rows = self.log.rows[batch.cells]
        return shown_rows, compute_softmax_gradient(self.scores[shown_rows], targets, offsets)

    def _compute_click_ratios(self, lists: ResultLists) -> Floats:
        """Returns observed / expected relevance-weighted clicks by rank; 1 at the optimum."""
        offsets, cells = lists.offsets, lists.cells
        scores, indices = self.scores[self.log.rows[cells]], self.log.ranks[cells] - 1
        score_differences = repeat_segments(scores[offsets[:-1]], offsets) - scores
        targets = lists.clicks * np.exp(
            score_differences.clip(None, np.log(self.MAX_RELEVANCE_WEIGHT))
        )
        list_totals = repeat_segments(sum_segments(targets, offsets), offsets)
        expected = list_totals * softmax(self.logits[indices], offsets)
        observed_totals, expected_totals = (
            np.bincount(indices, values, self.log.depth) for values in (targets, expected)
        )
        return divide_or_default(observed_totals, expected_totals, 1.0).clip(None, 10)

    def end_round(self) -> None:
        self.logits += self.STEP_SIZE * np.log(self._compute_click_ratios(self.lists).clip(0.1))

    def get_examination(self) -> Floats:
        return np.asarray(np.exp((self.logits - self.logits[0]).clip(-30, 30)))


def _concatenate_lists(blocks: list[ResultLists]) -> ResultLists:
    sizes, cells, clicks = (
        np.concatenate(parts)
        for parts in zip(
            *((np.diff(block.offsets), block.cells, block.clicks) for block in blocks), strict=True
        )
    )
    return ResultLists(compute_offsets(sizes), cells, clicks)


class _ClickLikelihood(JointObjective):
    """The Bernoulli likelihood of P(click) = examination[rank] * sigmoid(score + intercept)."""

    shift_invariant = False

    def __init__(self, log: ClickLog, max_weight: float) -> None:
        super().__init__(log, max_weight)
        self.skips = log.impressions - log.clicks
        self.examination = np.full(log.depth, 0.5)
        # Zero scores match the mean click rate, so a model does not fit that rate with features.
        relevance = np.clip(log.clicks.sum() / (0.5 * log.impressions.sum()), 1e-6, 0.5)
        self.intercept = float(np.log(relevance / (1 - relevance)))

    def compute_relevance(self, rows: Ints) -> Floats:
        return sigmoid(self.scores[rows] + self.intercept)

    def compute_expected_relevant(self, relevance: Floats, cells: Ints | slice) -> Floats:
        """Returns the expected impressions of each cell in which its document was relevant."""
        examination = self.examination[self.log.ranks[cells] - 1]
        posterior_if_skipped = (1 - examination) * relevance / (1 - examination * relevance)
        return np.asarray(self.log.clicks[cells] + self.skips[cells] * posterior_if_skipped)

    def compute_terms(self, queries: Ints, rows: Ints) -> tuple[Ints, Gradient]:
        cells, _ = select_segments(self.log.cell_offsets, rows)
        shown_rows, impressions = self.log.rows[cells], self.log.impressions[cells]
        relevance = self.compute_relevance(shown_rows)
        first = impressions * relevance - self.compute_expected_relevant(relevance, cells)
        return shown_rows, Gradient(first, impressions * relevance * (1 - relevance))

    def update_examination(self) -> None:
        """Takes one EM step for the examination probabilities."""
        relevance, examination = (
            self.compute_relevance(self.log.rows),
            self.examination[self.log.ranks - 1],
        )
        examined = self.log.clicks + self.skips * examination * (1 - relevance) / (
            1 - examination * relevance
        )
        self.examination = divide_or_default(
            self.log.sum_by_rank(examined), self.log.sum_by_rank(self.log.impressions), 0.5
        )

    def get_examination(self) -> Floats:
        return divide_or_default(self.examination, self.examination[:1], np.nan)


class RegressionEM(_ClickLikelihood):
    """Regression EM (Wang 2018). Each round is one EM step, with g_d = sigmoid(s_d + intercept).

    The ranker minimises cross-entropy against the expected number of relevant impressions,
    c_dk + (n_dk - c_dk) * (1 - theta_k) * g_d / (1 - theta_k * g_d).
    """

    def __init__(self, log: ClickLog, max_weight: float) -> None:
        super().__init__(log, max_weight)
        self.labels = super().compute_expected_relevant(
            self.compute_relevance(log.rows), slice(None)
        )

    def compute_expected_relevant(self, relevance: Floats, cells: Ints | slice) -> Floats:
        return self.labels[cells]

    def end_round(self) -> None:
        self.labels = super().compute_expected_relevant(
            self.compute_relevance(self.log.rows), slice(None)
        )
        self.update_examination()


class TwoTower(_ClickLikelihood):
    """The multiplicative two-tower model, PAL (Guo 2019).

    Minimises -sum c_dk * log(p) + (n_dk - c_dk) * log(1 - p), where
    p = theta_k * sigmoid(s_d + intercept).
    """

    EM_STEP_COUNT = 5

    def end_round(self) -> None:
        for _ in range(self.EM_STEP_COUNT):
            self.update_examination()
