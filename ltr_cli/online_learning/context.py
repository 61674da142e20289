"""What an online learner is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ltr_cli.clicks.simulation.policies import compute_within_query_deviation
from ltr_cli.core.arrays import Floats, center_segments
from ltr_cli.core.threads import limit_blas_threads
from ltr_cli.data.dataset import Columns
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.learners.training import LearnerResult
from ltr_cli.online_learning.traffic import Traffic
from ltr_cli.rankers.models.linear import Linear
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.rankers.task import Model


@dataclass(frozen=True)
class UnitFeatures:
    """`values` = (normalised features - `minimum`) * `scale`, in [0, 1], as step sizes assume."""

    values: Floats
    minimum: Floats
    scale: Floats

    def convert_from_normalised(self, weights: Floats) -> Floats:
        """Returns the weights on `values` that rank as `weights` do on normalised features."""
        return np.asarray(weights / self.scale)

    def convert_to_normalised(self, weights: Floats) -> tuple[Floats, Floats]:
        """Returns the equivalent weights and intercepts on normalised features."""
        return weights * self.scale, -(weights * self.scale * self.minimum).sum(axis=-1)


@dataclass(frozen=True)
class OnlineContext:
    """A learner serves `traffic.periods` in order, and yields its ranker after each period."""

    traffic: Traffic
    valid_traffic: Traffic
    """Sessions on the validation queries, for learners that stop or tune on clicks."""
    normaliser: Normaliser
    columns: Columns
    initial_ranker: Ranker | None
    """None for a start from scratch."""
    production_scores: tuple[Sequence[Floats], Sequence[Floats]]
    """The scores of the first logging rankers on the rows of `traffic` and `valid_traffic`."""
    seed: int

    @cached_property
    def features(self) -> Floats:
        return self.normaliser.transform(self.traffic.documents.features)

    def build_unit_features(self) -> UnitFeatures:
        values = self.normaliser.transform(self.traffic.documents.features)
        minimum, value_range = values.min(axis=0), np.ptp(values, axis=0)
        scale = 1 / np.where(value_range > 0, value_range, 1)
        values -= minimum
        values *= scale
        return UnitFeatures(values, minimum.astype(np.float64), scale.astype(np.float64))

    def fit_initial_weights(self) -> Floats:
        """Returns the least-squares fit to the initial ranker's standardised scores, or zeros."""
        documents = self.traffic.documents
        if self.initial_ranker is None:
            return np.zeros(documents.features.shape[1])
        scores = center_segments(self.initial_ranker.score(documents), documents.offsets)
        scores = scores / compute_within_query_deviation(scores, documents.offsets)
        features = center_segments(self.normaliser.transform(documents.features), documents.offsets)
        with limit_blas_threads():
            gram = (features.T @ features).astype(np.float64)
            gram += 1e-4 * len(features) * np.eye(len(gram))
            return np.linalg.solve(gram, features.T @ scores.astype(np.float32))

    def build_result(self, model: Model) -> LearnerResult:
        return LearnerResult(Ranker([(1.0, model)], self.normaliser, self.columns), {}, [], {})

    def build_linear_result(self, weights: Floats) -> LearnerResult:
        return self.build_result(Linear(np.append(weights, 0.0)))
