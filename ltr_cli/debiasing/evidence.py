"""The input of a click learner: features, clicks and an assumed bias, but no labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import ClickLog
from ltr_cli.core.arrays import Floats, Ints, divide_or_default, repeat_segments
from ltr_cli.data.dataset import Documents
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.debiasing.mixed_bias import compute_cell_bias
from ltr_cli.rankers.task import FeatureView

RELATIVE_VARIANCE = 0.5
"""The residual variance of relevance around a model of it, over the squared mean."""


@dataclass(frozen=True)
class ClickData:
    """One split's features, and the clicks on it."""

    documents: Documents
    normaliser: Normaliser
    log: ClickLog
    values: Floats | None = None
    """Each cell's total value, if the log has a value column."""

    @cached_property
    def shown(self) -> FeatureView:
        return FeatureView.from_documents(self.documents, self.normaliser, self.log.shown)

    @cached_property
    def candidates(self) -> FeatureView:
        return FeatureView.from_documents(self.documents, self.normaliser)


@dataclass(frozen=True)
class Evidence:
    """A split's clicks and their assumed bias."""

    clicks: ClickData
    bias: Bias
    max_weight: float = np.inf

    @property
    def log(self) -> ClickLog:
        return self.clicks.log

    @cached_property
    def examination(self) -> Floats:
        """Each cell's propensity; 0 at a rank that cannot be estimated, whose cells are ignored."""
        return compute_cell_bias(self.bias, self.log)[0]

    @cached_property
    def adjusted_clicks(self) -> Floats:
        """Each cell's clicks minus those that trust bias explains: c_dk - n_dk * beta_k."""
        expected_clicks = self.log.impressions * compute_cell_bias(self.bias, self.log)[1]
        return np.asarray((self.log.clicks - expected_clicks) * (self.examination > 0))

    @cached_property
    def sessions(self) -> Floats:
        """The sessions of each row's query."""
        return repeat_segments(self.log.query_sessions.astype(np.float64), self.log.offsets)

    @cached_property
    def exposure(self) -> Floats:
        """The expected number of examinations of each row: sum_k n_dk * alpha_k."""
        return self.log.by_row(self.log.impressions * self.examination)

    def compute_inverse_propensities(self, propensities: Floats) -> Floats:
        """Returns 1 / `propensities`, capped at `max_weight`; 0 where a propensity is 0."""
        return np.minimum(divide_or_default(np.ones(1), propensities), self.max_weight)

    @cached_property
    def precision(self) -> Floats:
        """The inverse variance of each row's corrected click rate, up to a constant.

        Click noise dominates while a document expects few clicks, and the model's error after that.
        """
        expected_clicks = self.exposure * (self.log.clicks.sum() / (self.exposure.sum() or 1.0))
        return np.asarray(expected_clicks / (1 + RELATIVE_VARIANCE * expected_clicks))


def compute_effective_clicks(clicks: Floats | Ints, weights: Floats) -> float:
    """Returns Kish's effective sample size, (sum w)^2 / sum w^2, over all clicks."""
    return float(divide_or_default((clicks @ weights) ** 2, clicks @ weights**2))


def compute_click_values(log: ClickLog, cell_values: Floats) -> Floats:
    """Returns each row's value per click; the log's mean for a row without clicks."""
    mean = float(divide_or_default(cell_values.sum(), log.clicks.sum()))
    return divide_or_default(log.by_row(cell_values), log.by_row(log.clicks), mean)
