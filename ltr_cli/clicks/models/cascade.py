"""The cascade model."""

from ltr_cli.clicks.fitting.pages import PageCounts, sum_by_group
from ltr_cli.clicks.fitting.prior import fit_beta_binomial
from ltr_cli.clicks.models.base import Behaviour, ClickModel, ModelFit, Parameters
from ltr_cli.clicks.models.parameters import (
    ATTRACTION_KEYS,
    ClickModelKeys,
    ShownResults,
    attraction,
)
from ltr_cli.core.arrays import Ints


class CascadeModel(ClickModel):
    """P(click on d | no earlier click) = attraction[d]; the first click ends the session.

    From Craswell et al. 2008. `attraction`, shaped (results,), is its only parameter.
    """

    keys = ATTRACTION_KEYS

    def build_behaviour(self, ranks: Ints, parameters: Parameters) -> Behaviour:
        return Behaviour(parameters["attraction"], after_click=0.0)

    def configure_parameters(self, results: ShownResults, options: ClickModelKeys) -> Parameters:
        return {"attraction": attraction(results, options)}

    def fit(self, pages: PageCounts) -> ModelFit:
        documents = pages.cell_documents[pages.cells]
        examinations = pages.slot_weights * (pages.previous_click_ranks == 0)
        clicks, trials = (
            sum_by_group(documents, counts, pages.document_count)
            for counts in (examinations * pages.clicks, examinations)
        )
        return ModelFit({}, {"attraction": fit_beta_binomial(clicks, trials)})
