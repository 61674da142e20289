"""The default learner's score: a non-negative combination of seven signals."""

from dataclasses import dataclass

import numpy as np

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.personalisation.default.residuals import (
    ClickResiduals,
    solve_user_weights,
    sum_history_by_item,
)
from ltr_cli.personalisation.histories import compute_user_scores

SIGNALS = (
    "global score",
    "population click rate",
    "document",
    "query and document",
    "user and document",
    "feature tastes",
    "collaborative tastes",
)


@dataclass(frozen=True)
class RowData:
    """What the signals need of each row, whether shown earlier or a candidate."""

    global_scores: Floats
    click_rates: Floats
    taste_design: Floats
    docs: Ints


@dataclass(frozen=True)
class DefaultModel:
    taste_basis: Floats
    shrinkages: Floats
    """The prior's weight in the mean residual of a document, and of a query and document."""
    coefficients: Floats
    """One per entry of `SIGNALS`."""

    def compute_signals(
        self,
        row_data: RowData,
        residuals: ClickResiduals,
        history_pages: tuple[Ints, Ints],
        rows: Ints,
        histories: Ints,
        item_sums: Floats,
        factors: Floats,
    ) -> Floats:
        """Returns (signals, candidates). Candidate i is `rows[i]`, for history `histories[i]`.

        `history_pages` holds each history's first and stop page in `residuals`. `item_sums` is
        (document or pair, residual or examination, candidates); `factors` is (documents, factors).
        """
        docs = row_data.docs
        user_residuals, user_examination = sum_history_by_item(
            residuals, *history_pages, docs, rows, histories
        )

        def compute_taste_scores(design: Floats) -> Floats:
            weights = solve_user_weights(design, residuals, *history_pages)
            return compute_user_scores(design, rows, weights, histories)

        signals = [
            row_data.global_scores[rows],
            row_data.click_rates[rows],
            *item_sums[:, 0] / (item_sums[:, 1] + self.shrinkages[:, None]),
            user_residuals / (user_examination + self.shrinkages.min()),
            compute_taste_scores(row_data.taste_design),
            compute_taste_scores(factors[docs]),
        ]
        return np.array(signals)
