"""The position-based model."""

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


class PositionBasedModel(ClickModel):
    """P(click on d at rank k) = examination[k] * attraction[d] (Richardson et al. 2007).

    Clicks are independent. `examination` is shaped (ranks,).
    """

    keys = ATTRACTION_KEYS | EXAMINATION_KEYS
    needs_sessions = False

    def build_behaviour(self, ranks: Ints, parameters: Parameters) -> Behaviour:
        return Behaviour(parameters["attraction"], index_curve(parameters["examination"], ranks))

    def configure_parameters(self, results: ShownResults, options: ClickModelKeys) -> Parameters:
        return {
            "attraction": attraction(results, options),
            "examination": compute_examination(results.distinct_ranks, options),
        }

    def fit(self, pages: PageCounts) -> ModelFit:
        """The prior has a fitted lower bound. Without it, `trust` would fit any log with click
        noise better, through the shape of its prior alone.
        """
        fit = fit_affine_model(count_by_rank(pages), np.arange(pages.depth), "shared")
        return ModelFit({"examination": fit.examination}, {"attraction": fit.attraction})
