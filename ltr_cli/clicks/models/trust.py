"""The position-based model with trust bias."""

import numpy as np

from ltr_cli.clicks.fitting.affine import count_by_rank, fit_affine_model
from ltr_cli.clicks.fitting.pages import PageCounts
from ltr_cli.clicks.models.base import Behaviour, ClickModel, ModelFit, Parameters
from ltr_cli.clicks.models.parameters import (
    ATTRACTION_KEYS,
    EXAMINATION_KEYS,
    ClickModelKeys,
    ShownResults,
    attraction,
    compute_examination,
    index_curve,
)
from ltr_cli.core.arrays import Ints


class TrustBiasModel(ClickModel):
    """P(click on d at rank k) = examination[k] * attraction[d] + offset[k] (Vardasbi et al. 2020).

    Clicks are independent. `examination` and `offset` are shaped (ranks,). If rank k is viewed
    with probability v, and then clicked with probability p if relevant and q if not, they are
    v * (p - q) and v * q.
    """

    keys = ATTRACTION_KEYS | EXAMINATION_KEYS | {"trust"}
    needs_sessions = False

    def build_behaviour(self, ranks: Ints, parameters: Parameters) -> Behaviour:
        return Behaviour(
            parameters["attraction"],
            index_curve(parameters["examination"], ranks),
            index_curve(parameters["offset"], ranks),
        )

    def configure_parameters(self, results: ShownResults, options: ClickModelKeys) -> Parameters:
        ranks = results.distinct_ranks
        view_rate = compute_examination(ranks, options)
        true_positive_rate = 1 - (np.minimum(ranks, 20) + 1) / 100
        false_positive_rate = options.trust / np.minimum(ranks, 10)
        return {
            "attraction": attraction(results, options),
            "examination": view_rate * (true_positive_rate - false_positive_rate),
            "offset": view_rate * false_positive_rate,
        }

    def fit(self, pages: PageCounts) -> ModelFit:
        """Identified up to an affine map of attraction, which changes no ranking or click rate."""
        fit = fit_affine_model(count_by_rank(pages), np.arange(pages.depth), "by_state")
        parameters = {"examination": fit.examination, "offset": fit.offset}
        return ModelFit(parameters, {"attraction": fit.attraction})
