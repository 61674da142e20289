"""The dynamic Bayesian network model, and its simplified form."""

import numpy as np

from ltr_cli.clicks.fitting.pages import PageCounts
from ltr_cli.clicks.fitting.sequential import fit_sequential_model
from ltr_cli.clicks.models.base import Behaviour, ClickModel, ModelFit, Parameters
from ltr_cli.clicks.models.parameters import ClickModelKeys, ShownResults
from ltr_cli.core.arrays import Ints

DBN_USERS: dict[str, tuple[list[float], list[float]]] = {
    "perfect": ([0, 0.2, 0.4, 0.8, 1], [0, 0, 0, 0, 0]),
    "navigational": ([0.05, 0.3, 0.5, 0.7, 0.95], [0.2, 0.3, 0.5, 0.7, 0.9]),
    "informational": ([0.4, 0.6, 0.7, 0.8, 0.9], [0.1, 0.2, 0.3, 0.4, 0.5]),
}
"""Attraction and satisfaction from the lowest grade to the top grade (after Hofmann 2013)."""


class DynamicBayesianNetwork(ClickModel):
    """P(click on d | reached) = attraction[d] (Chapelle and Zhang 2009).

    P(continue | skip) = persistence, and P(continue | click) = persistence * (1 - satisfaction[d]).
    `satisfaction` is shaped (results,), and `persistence` is a scalar.
    """

    keys = frozenset({"user", "persistence"})
    has_persistence = True

    def build_behaviour(self, ranks: Ints, parameters: Parameters) -> Behaviour:
        persistence = parameters["persistence"]
        after_click = persistence * (1 - parameters["satisfaction"])
        return Behaviour(parameters["attraction"], after_click=after_click, after_skip=persistence)

    def configure_parameters(self, results: ShownResults, options: ClickModelKeys) -> Parameters:
        grade_scale = np.linspace(0, results.top_grade, 5)
        attractions, satisfactions = DBN_USERS[options.user]
        if options.user == "perfect" and results.top_grade == 2:
            attractions = [0, 0.25, 0.5, 0.75, 1]  # The usual table for three grades: 0, 0.5, 1.
        return {
            "attraction": np.interp(results.grades, grade_scale, attractions),
            "satisfaction": np.interp(results.grades, grade_scale, satisfactions),
            "persistence": np.array(options.persistence if self.has_persistence else 1.0),
        }

    def fit(self, pages: PageCounts) -> ModelFit:
        fit = fit_sequential_model(
            pages, pages.cell_documents, pages.document_count, self.has_persistence
        )
        return ModelFit(
            {"persistence": np.array(fit.persistence)},
            {"attraction": fit.attraction, "satisfaction": fit.satisfaction},
        )


class SimplifiedDynamicBayesianNetwork(DynamicBayesianNetwork):
    """`DynamicBayesianNetwork` with persistence = 1 (Chapelle and Zhang 2009)."""

    keys = frozenset({"user"})
    has_persistence = False
