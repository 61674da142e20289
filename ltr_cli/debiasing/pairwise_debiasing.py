"""Pairwise debiasing: Unbiased LambdaMART (Hu 2019)."""

import numpy as np

from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import Floats, Ints, compute_offsets, divide_or_default, select_segments
from ltr_cli.debiasing.joint import JointObjective
from ltr_cli.evaluation.ordering import compute_discounts, compute_rank_discounts
from ltr_cli.rankers.losses import Gradient
from ltr_cli.rankers.losses.batch import sigmoid


def count_pairs(log: ClickLog) -> tuple[Ints, Ints, Floats]:
    """Returns each pair's clicked cell, unclicked cell, and sum of 1 / ideal DCG over sessions."""
    from scipy.sparse import csr_array

    cells = len(log.rows)
    ideal_dcg = np.append(0, np.cumsum(compute_rank_discounts(np.arange(1, log.depth + 1))))
    pairs = csr_array((cells, cells))
    for block in log.iterate_session_blocks():
        is_clicked = block.clicks > 0
        click_offsets = compute_offsets(is_clicked.astype(np.int64))[block.offsets]
        counts, shape = np.diff(click_offsets), (len(click_offsets) - 1, cells)
        weights = 1 / ideal_dcg[np.repeat(counts, counts).clip(None, log.depth)]
        clicked = csr_array((weights, block.cells[is_clicked], click_offsets), shape)
        skipped = csr_array(
            (np.ones((~is_clicked).sum()), block.cells[~is_clicked], block.offsets - click_offsets),
            shape,
        )
        pairs += clicked.T @ skipped
    coordinates = pairs.tocoo()
    return coordinates.row, coordinates.col, coordinates.data


class PairwiseDebiasing(JointObjective):
    """Unbiased LambdaMART (Hu 2019): scores with shape (rows,), biases with shape (2, ranks).

    The LambdaRank loss L of a click at rank k and a skip at rank l is divided by t+_k * t-_l. After
    each round t+_k = (X_k / X_1)^(1 / (1 + p)), where X_k sums L / t-_l over the pairs clicked at
    k, and likewise t-. It is a heuristic: its assumption about skips fails under PBM.
    """

    REGULARISATION = 1.0
    """The paper's p. At 0, the rank weights diverge on sparse logs."""
    MARGIN_OFFSET = 0.02
    """As in the authors' code, L is divided by this offset plus the pair's absolute margin."""

    def __init__(self, log: ClickLog, max_weight: float) -> None:
        super().__init__(log, max_weight)
        clicked, skipped, self.counts = count_pairs(log)
        self.rows = log.rows[np.stack([clicked, skipped])]
        self.rank_indices = log.ranks[np.stack([clicked, skipped])] - 1
        pairs = np.bincount(log.queries[clicked], minlength=len(log.offsets) - 1)
        self.query_pairs = compute_offsets(pairs)
        self.bias = np.ones((2, log.depth))
        self.discounts = np.zeros(len(self.scores))
        self.tie_breaks = 1e-12 * np.random.default_rng(0).random(len(self.scores))

    def _compute_weights_and_margins(self, pairs: Ints | slice) -> tuple[Floats, Floats]:
        (clicked_rows, skipped_rows), (click_indices, skip_indices) = (
            self.rows[:, pairs],
            self.rank_indices[:, pairs],
        )
        discount_differences = np.abs(self.discounts[clicked_rows] - self.discounts[skipped_rows])
        weights = (
            self.counts[pairs]
            * discount_differences
            / (self.bias[0, click_indices] * self.bias[1, skip_indices])
        )
        margins = self.scores[clicked_rows] - self.scores[skipped_rows]
        if margins.any():
            weights /= self.MARGIN_OFFSET + np.abs(margins)
        return weights, margins

    def compute_terms(self, queries: Ints, rows: Ints) -> tuple[Ints, Gradient]:
        offsets = compute_offsets(np.diff(self.offsets)[queries])
        self.discounts[rows] = compute_discounts(self.scores[rows] + self.tie_breaks[rows], offsets)
        pairs, _ = select_segments(self.query_pairs, queries)
        weights, margins = self._compute_weights_and_margins(pairs)
        error_probabilities = sigmoid(-margins)
        lambdas = weights * error_probabilities
        gradient = Gradient(
            np.append(-lambdas, lambdas), np.tile(lambdas * (1 - error_probabilities), 2)
        )
        return self.rows[:, pairs].ravel(), gradient

    def end_round(self) -> None:
        weights, margins = self._compute_weights_and_margins(slice(None))
        losses = -weights * np.log(sigmoid(margins))
        for side, rank_indices in enumerate(self.rank_indices):
            totals = np.bincount(rank_indices, losses, self.log.depth) * self.bias[side]
            ratios = divide_or_default(totals, totals[:1], 1.0) ** (1 / (1 + self.REGULARISATION))
            self.bias[side] = np.where(ratios > 0, ratios, 1.0)

    def get_examination(self) -> Floats:
        return np.array(self.bias[0])
