"""Feature groupings. Each returns one group index per feature."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, divide_or_default, select_segments
from ltr_cli.core.errors import UserError
from ltr_cli.core.rng import create_rng
from ltr_cli.personalisation.options import Hyperparameters
from ltr_cli.rankers.objective import LossObjective, Targets
from ltr_cli.rankers.options import TrainingOptions
from ltr_cli.rankers.solver import solve_linear

DEFAULT_NAME_PATTERNS = (
    *("covered_term*", "length_*", "idf_*", "*normalised_tf_*", "*tfidf_*", "*tf_*"),
    *("boolean_model_*", "vector_space_model_*", "bm25_*", "lmir_*"),
    *("*clicks", "url_dwell_time", "url_*", "*links", "*rank", "quality_score*"),
)
"""For the names of MSLR's and LETOR 4.0's features: one group for each measure."""
_SAMPLE_ROWS = 50_000
_CROSS_SPLITS = 10
_CROSS_C = 0.01


@dataclass(frozen=True)
class SourceData:
    """The training data of the global ranker. Query q owns rows offsets[q]:offsets[q + 1]."""

    features: Floats
    """Normalised."""
    labels: Floats
    offsets: Ints
    names: list[str] | None
    seed: int

    @cached_property
    def singular_coordinates(self) -> Floats:
        """Each feature's coordinates in the spectral co-clustering (Dhillon 2001)."""
        matrix = self.features[:: 1 + len(self.features) // _SAMPLE_ROWS].astype(np.float64)
        matrix -= matrix.min(axis=0)
        row_scale, column_scale = (
            divide_or_default(np.ones(1), np.sqrt(matrix.sum(axis))) for axis in (1, 0)
        )
        matrix *= row_scale[:, None] * column_scale
        eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
        return np.asarray(
            (eigenvectors * column_scale[:, None] * eigenvalues.clip(0) ** 0.5)[:, -2::-1]
        )

    @cached_property
    def split_weights(self) -> Floats:
        """Each feature's weights in rankers that are trained on separate parts of the queries."""
        rng = create_rng(self.seed, "cross groups")
        weights: list[Floats] = [np.zeros(self.features.shape[1])]
        for queries in np.array_split(rng.permutation(len(self.offsets) - 1), _CROSS_SPLITS):
            rows, offsets = select_segments(self.offsets, np.sort(queries))
            if not len(rows):
                continue
            targets = Targets.from_labels(self.labels[rows], offsets)
            objective = LossObjective(targets, TrainingOptions(loss="ranknet"), rng)
            if objective.initial_curvature.any():
                weights.append(solve_linear(self.features[rows], objective, _CROSS_C)[:-1])
        return np.array(weights).T


def _cluster_features(points: Floats, cluster_count: int, seed: int) -> Ints:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    if cluster_count >= len(points):
        return np.arange(len(points))
    random_state = int(create_rng(seed, "k-means").integers(2**32))
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):  # Equal features.
        return np.asarray(
            KMeans(cluster_count, n_init=5, random_state=random_state).fit_predict(points)
        )


def group_by_svd(source: SourceData, hyperparameters: Hyperparameters) -> Ints:
    """Clusters the coordinates' directions; their norm only reflects the feature's mean."""
    coordinates = source.singular_coordinates[:, : hyperparameters.groups]
    directions = divide_or_default(coordinates, np.linalg.norm(coordinates, axis=1, keepdims=True))
    return _cluster_features(directions, hyperparameters.groups, source.seed)


def group_by_cross_weights(source: SourceData, hyperparameters: Hyperparameters) -> Ints:
    return _cluster_features(source.split_weights, hyperparameters.groups, source.seed)


def group_by_name(source: SourceData, hyperparameters: Hyperparameters) -> Ints:
    """A feature joins the first pattern that matches its name, or forms its own group."""
    if source.names is None:
        raise UserError(
            "`grouping: name` needs named features. Set dataset.feature_names, or group by svd"
        )
    patterns = hyperparameters.patterns or DEFAULT_NAME_PATTERNS
    matches = np.array(
        [
            [fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns]
            for name in source.names
        ]
    )
    unused_patterns = [
        pattern for index, pattern in enumerate(patterns) if not matches[:, index].any()
    ]
    if len(unused_patterns) >= (1 if hyperparameters.patterns else len(patterns)):
        raise UserError(
            f"the pattern {unused_patterns[0]!r} matches no feature. Set `patterns` to "
            "fit names such as " + ", ".join(source.names[:5])
        )
    singleton_groups = len(patterns) + np.arange(len(matches))
    return np.where(matches.any(axis=1), matches.argmax(axis=1), singleton_groups)


def group_randomly(source: SourceData, hyperparameters: Hyperparameters) -> Ints:
    order = create_rng(source.seed, "random groups").permutation(source.features.shape[1])
    return order % min(hyperparameters.groups, len(order))


def group_individually(source: SourceData, hyperparameters: Hyperparameters) -> Ints:
    return np.arange(source.features.shape[1])


GROUPINGS: dict[str, Callable[[SourceData, Hyperparameters], Ints]] = {
    "svd": group_by_svd,
    "cross": group_by_cross_weights,
    "name": group_by_name,
    "random": group_randomly,
    "single": group_individually,
}


def group_features(source: SourceData, hyperparameters: Hyperparameters) -> Ints:
    """Returns each feature's group, numbered from 0 without gaps."""
    return np.unique(
        GROUPINGS[hyperparameters.grouping](source, hyperparameters), return_inverse=True
    )[1]
