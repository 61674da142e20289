"""The inputs of a per-user learner, with caches that its hyperparameter trials share."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, center_segments, repeat_segments, select_segments
from ltr_cli.personalisation.groups import SourceData, group_features
from ltr_cli.personalisation.histories import Episodes, Histories
from ltr_cli.personalisation.options import METHODS, Hyperparameters
from ltr_cli.personalisation.preferences import Preferences, extract_preferences
from ltr_cli.rankers.solver import compute_linear_scores

_SAMPLE_PAGES = 5000


@dataclass
class AdaptationContext:
    histories: Histories
    source: SourceData
    global_weights: Floats
    """One per feature, then the intercept."""
    _preferences: dict[str, Preferences] = field(default_factory=dict)
    _groups: dict[object, Ints] = field(default_factory=dict)
    _last_projection: tuple[Floats, Floats] | None = None

    @cached_property
    def global_scores(self) -> Floats:
        return compute_linear_scores(self.histories.features, self.global_weights)

    @cached_property
    def _covariance(self) -> Floats:
        """The covariance of the difference between two documents on a tuning user's page."""
        histories = self.histories
        pages = np.flatnonzero(repeat_segments(histories.is_tuning, histories.user_offsets))
        slots, offsets = select_segments(
            histories.offsets, pages[:: 1 + len(pages) // _SAMPLE_PAGES]
        )
        centred_features = center_segments(
            histories.features[histories.rows[slots]].astype(np.float64), offsets
        )
        return 2 * centred_features.T @ centred_features / len(centred_features)

    def get_preferences(self, rule: str) -> Preferences:
        if rule not in self._preferences:
            self._preferences[rule] = extract_preferences(self.histories, rule)
        return self._preferences[rule]

    def get_groups(self, hyperparameters: Hyperparameters) -> Ints:
        key = hyperparameters.grouping, hyperparameters.groups, hyperparameters.patterns
        if key not in self._groups:
            self._groups[key] = group_features(self.source, hyperparameters)
        return self._groups[key]

    def normalise_basis(self, basis: Floats) -> Floats:
        """Scales `basis` so that documents on a page are about 1 apart, making c unitless."""
        return np.asarray(basis / (np.sqrt((self._covariance @ basis * basis).sum()) or 1))

    def build_basis(self, hyperparameters: Hyperparameters) -> Floats:
        """The directions in which weights may move, as columns: a scale and a shift per group.

        A scale's column holds its group's global weights, and a shift's column holds ones.
        """
        feature_count = len(self.global_weights) - 1
        if "grouping" not in METHODS[hyperparameters.method].keys:
            return self.normalise_basis(np.eye(feature_count))
        groups = self.get_groups(hyperparameters)
        membership = np.eye(groups.max() + 1)[groups]
        scales = self.normalise_basis(membership * self.global_weights[:-1, None]) * np.sqrt(
            1 - hyperparameters.shift
        )
        return np.hstack(
            [scales, self.normalise_basis(membership) * np.sqrt(hyperparameters.shift)]
        )

    def project(self, basis: Floats) -> Floats:
        """Returns every document's coordinates in `basis`. The last result is cached."""
        if self._last_projection is None or not np.array_equal(self._last_projection[0], basis):
            self._last_projection = basis, project_features(self.histories.features, basis)
        return self._last_projection[1]

    def select_test_slots(self, episodes: Episodes) -> tuple[Ints, Ints]:
        """The slots of the episodes' test pages, and the offsets of those pages."""
        return select_segments(self.histories.offsets, episodes.test_pages)

    def select_test_rows(self, episodes: Episodes) -> Ints:
        return self.histories.rows[self.select_test_slots(episodes)[0]]


def project_features(features: Floats, basis: Floats) -> Floats:
    """Multiplies in float64, so that equal rows stay equal whichever way BLAS rounds them."""
    reduced_features = np.empty((len(features), basis.shape[1]), np.float32)
    for start in range(0, len(features), 8192):
        reduced_features[start : start + 8192] = features[start : start + 8192] @ basis
    return reduced_features
