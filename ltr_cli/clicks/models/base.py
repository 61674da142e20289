"""The interface of a click model: one formula, whose parameters are configured or fitted."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from ltr_cli.clicks.fitting.pages import PageCounts
from ltr_cli.clicks.fitting.prior import BetaEstimate
from ltr_cli.clicks.models.parameters import ClickModelKeys, ShownResults
from ltr_cli.core.arrays import Floats, Ints

type Parameters = dict[str, Floats]
"""`attraction` and `satisfaction` are shaped (results,). The others are by rank, or scalar."""


@dataclass(frozen=True)
class Behaviour:
    """A user scans downwards, and clicks with probability examination * attraction + offset.

    Each field is a scalar, or shaped (results,).
    """

    attraction: Floats | float
    examination: Floats | float = 1.0
    """May have a second axis: the rank of the latest click, or 0 for none."""
    offset: Floats | float = 0.0
    after_click: Floats | float = 1.0
    """The probability of continuing to the next result after a click."""
    after_skip: Floats | float = 1.0


@dataclass(frozen=True)
class ModelFit:
    parameters: Parameters
    """Those that all documents share."""
    document_parameters: dict[str, BetaEstimate] = field(default_factory=dict)

    def get_parameters(self, documents: Ints) -> Parameters:
        """Returns the parameters of results that show `documents`."""
        return self.parameters | {
            name: estimate.get_values(documents)
            for name, estimate in self.document_parameters.items()
        }


class FittableModel(ABC):
    """A formula for clicks, and an estimator of its parameters."""

    needs_sessions: ClassVar[bool] = True
    """Whether a click depends on the page's other clicks."""

    @abstractmethod
    def build_behaviour(self, ranks: Ints, parameters: Parameters) -> Behaviour:
        """Returns the probabilities of results at `ranks`, for simulation and for likelihoods."""

    @abstractmethod
    def fit(self, pages: PageCounts) -> ModelFit: ...

    def explain_inapplicability(self, pages: PageCounts) -> str | None:
        """Returns why the model cannot be fitted to `pages`, or None if it can."""
        if self.needs_sessions and not pages.has_sessions:
            return "the log has no single sessions. Name its column in clicks.columns.session"
        return None


class ClickModel(FittableModel):
    """A model that can also be simulated. An instance has the signature of a plug-in."""

    keys: ClassVar[frozenset[str]]
    """The spec keys that `configure_parameters` reads."""

    @abstractmethod
    def configure_parameters(self, results: ShownResults, options: ClickModelKeys) -> Parameters:
        """Returns the parameters that a spec defines for `results`."""

    def __call__(self, results: ShownResults, options: ClickModelKeys) -> Behaviour:
        return self.build_behaviour(results.ranks, self.configure_parameters(results, options))
