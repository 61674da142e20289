"""The dependent click model."""

from ltr_cli.clicks.fitting.pages import PageCounts
from ltr_cli.clicks.fitting.sequential import fit_sequential_model
from ltr_cli.clicks.models.base import Behaviour, ClickModel, ModelFit, Parameters
from ltr_cli.clicks.models.parameters import (
    ATTRACTION_KEYS,
    ClickModelKeys,
    ShownResults,
    attraction,
    index_curve,
)
from ltr_cli.core.arrays import Ints


class DependentClickModel(ClickModel):
    """P(click on d | reached) = attraction[d]; P(continue | click at rank k) = continuation[k].

    From Guo et al. 2009. A skip never ends the session. `continuation` is shaped (ranks,).
    """

    keys = ATTRACTION_KEYS | {"return_rate", "eta"}

    def build_behaviour(self, ranks: Ints, parameters: Parameters) -> Behaviour:
        continuation = index_curve(parameters["continuation"], ranks)
        return Behaviour(parameters["attraction"], after_click=continuation)

    def configure_parameters(self, results: ShownResults, options: ClickModelKeys) -> Parameters:
        return {
            "attraction": attraction(results, options),
            "continuation": options.return_rate * (1 / results.distinct_ranks) ** options.eta,
        }

    def fit(self, pages: PageCounts) -> ModelFit:
        fit = fit_sequential_model(pages, pages.cell_ranks - 1, pages.depth)
        return ModelFit(
            {"continuation": 1 - fit.satisfaction.values}, {"attraction": fit.attraction}
        )
