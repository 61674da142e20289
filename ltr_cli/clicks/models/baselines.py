"""Click-rate baselines. They are fitted for comparison, and never simulated."""

import numpy as np

from ltr_cli.clicks.fitting.pages import PageCounts, sum_by_group
from ltr_cli.clicks.fitting.prior import fit_beta_binomial
from ltr_cli.clicks.models.base import Behaviour, FittableModel, ModelFit, Parameters
from ltr_cli.clicks.models.parameters import index_curve
from ltr_cli.core.arrays import Ints


class GlobalClickRate(FittableModel):
    """P(click) = click_rate, a scalar (Chuklin et al. 2015, the random click model)."""

    needs_sessions = False

    def build_behaviour(self, ranks: Ints, parameters: Parameters) -> Behaviour:
        return Behaviour(parameters["click_rate"])

    def fit(self, pages: PageCounts) -> ModelFit:
        clicks, impressions = pages.cell_counts
        return ModelFit({"click_rate": np.array((clicks.sum() + 0.5) / (impressions.sum() + 1))})


class RankClickRate(FittableModel):
    """P(click at rank k) = click_rate[k], shaped (ranks,) (Chuklin et al. 2015)."""

    needs_sessions = False

    def build_behaviour(self, ranks: Ints, parameters: Parameters) -> Behaviour:
        return Behaviour(index_curve(parameters["click_rate"], ranks))

    def fit(self, pages: PageCounts) -> ModelFit:
        clicks, impressions = (
            sum_by_group(pages.cell_ranks - 1, counts, pages.depth) for counts in pages.cell_counts
        )
        return ModelFit({"click_rate": fit_beta_binomial(clicks, impressions).values})


class DocumentClickRate(FittableModel):
    """P(click on d) = attraction[d], shaped (results,) (Craswell et al. 2008, the baseline)."""

    needs_sessions = False

    def build_behaviour(self, ranks: Ints, parameters: Parameters) -> Behaviour:
        return Behaviour(parameters["attraction"])

    def fit(self, pages: PageCounts) -> ModelFit:
        clicks, impressions = (
            sum_by_group(pages.cell_documents, counts, pages.document_count)
            for counts in pages.cell_counts
        )
        return ModelFit({}, {"attraction": fit_beta_binomial(clicks, impressions)})


BASELINES: dict[str, FittableModel] = {
    "global_ctr": GlobalClickRate(),
    "rank_ctr": RankClickRate(),
    "document_ctr": DocumentClickRate(),
}
