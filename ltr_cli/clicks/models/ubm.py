"""The user browsing model."""

import numpy as np

from ltr_cli.clicks.fitting.affine import build_state_counts, fit_affine_model
from ltr_cli.clicks.fitting.pages import PageCounts
from ltr_cli.clicks.models.base import Behaviour, ClickModel, ModelFit, Parameters
from ltr_cli.clicks.models.parameters import (
    ATTRACTION_KEYS,
    ClickModelKeys,
    ShownResults,
    attraction,
    index_curve,
)
from ltr_cli.core.arrays import Ints
from ltr_cli.core.errors import UserError

UBM_TABLE: list[list[float]] = [
    [1],
    [0.98, 1],
    [1, 0.62, 0.95],
    [1, 0.77, 0.42, 0.82],
    [1, 0.92, 0.55, 0.31, 0.69],
    [1, 0.96, 0.63, 0.40, 0.22, 0.54],
    [1, 0.99, 0.73, 0.46, 0.29, 0.17, 0.47],
    [1, 1, 0.89, 0.52, 0.35, 0.24, 0.14, 0.43],
    [1, 1, 0.95, 0.68, 0.40, 0.29, 0.19, 0.12, 0.41],
    [1, 1, 1, 0.96, 0.52, 0.36, 0.27, 0.18, 0.12, 0.43],
]
"""Examination at each rank, by the distance to the latest click."""
MAX_FITTED_DEPTH = 50
"""The number of parameters grows with the square of the depth."""


class UserBrowsingModel(ClickModel):
    """P(click on d at rank k | latest click at rank j) = examination[k, j] * attraction[d].

    From Dupret and Piwowarski 2008. `examination` is shaped (ranks, ranks); j = 0 means no
    earlier click.
    """

    keys = ATTRACTION_KEYS | {"eta"}

    def build_behaviour(self, ranks: Ints, parameters: Parameters) -> Behaviour:
        return Behaviour(parameters["attraction"], index_curve(parameters["examination"], ranks))

    def configure_parameters(self, results: ShownResults, options: ClickModelKeys) -> Parameters:
        if results.ranks.max(initial=0) > len(UBM_TABLE):
            raise UserError(f"ubm's table covers ten ranks, but a list has {results.ranks.max()}")
        by_latest_click = [[*row[::-1], *[0] * (len(UBM_TABLE) - len(row))] for row in UBM_TABLE]
        return {
            "attraction": attraction(results, options),
            "examination": np.array(by_latest_click) ** options.eta,
        }

    def fit(self, pages: PageCounts) -> ModelFit:
        depth = pages.depth
        state_ranks, state_previous_ranks = np.tril_indices(depth)
        slot_entries = pages.cells * depth + pages.previous_click_ranks
        clicks, impressions = pages.count_clicks(slot_entries, len(pages.cell_ranks) * depth)
        entries = np.flatnonzero(impressions)
        cells, previous_ranks = np.divmod(entries, depth)
        ranks = pages.cell_ranks[cells]
        counts = build_state_counts(
            pages.document_count,
            pages.cell_documents[cells],
            ranks * (ranks - 1) // 2 + previous_ranks,
            clicks[entries],
            impressions[entries],
        )
        fit, examination = fit_affine_model(counts, state_ranks, "none"), np.zeros((depth, depth))
        examination[state_ranks, state_previous_ranks] = fit.examination
        return ModelFit({"examination": examination}, {"attraction": fit.attraction})

    def explain_inapplicability(self, pages: PageCounts) -> str | None:
        if pages.has_sessions and pages.depth > MAX_FITTED_DEPTH:
            return f"the log has more than {MAX_FITTED_DEPTH} ranks. Set clicks.top_k"
        return super().explain_inapplicability(pages)
