"""Explains any ranker of feature vectors by perturbing its inputs."""

from dataclasses import dataclass

import numpy as np

from ltr_cli.core.arrays import (
    Floats,
    center_segments,
    compute_local_indices,
    compute_segment_ids,
    repeat_segments,
)
from ltr_cli.core.rng import create_rng
from ltr_cli.data.dataset import Documents
from ltr_cli.rankers.profile import FeatureProfile
from ltr_cli.rankers.ranker import Ranker

EFFECT_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
"""The quantiles of a numeric feature at which its effect is computed."""
PERMUTATION_COUNT = 32


@dataclass(frozen=True)
class FeatureEffect:
    """The mean score with a feature set to each of `values`, relative to `values[reference]`."""

    values: list[float] | list[str]
    score_changes: list[float]
    reference: int
    """The index of the median, or of the most frequent category."""
    missing_change: float


def compute_importances(ranker: Ranker, documents: Documents) -> dict[str, float]:
    """Returns each feature's share of permutation importance (Breiman 2001), largest first.

    Importance is the root mean square change in query-centred scores when the feature is shuffled
    within each query, so a feature that cannot reorder a list has none.
    """
    offsets, features = documents.offsets, documents.features.copy()
    rng, query_indices = create_rng(0, "importance"), compute_segment_ids(offsets)
    # A random cycle through each list, so that no document keeps its own value.
    order = np.lexsort([rng.random(len(features)), query_indices])
    successors = (compute_local_indices(offsets) + 1) % repeat_segments(np.diff(offsets), offsets)
    permutation = np.empty_like(order)
    permutation[order] = order[offsets[query_indices] + successors]
    scores, changes = ranker.score(documents), {}
    for name, columns in ranker.feature_groups.items():
        features[:, columns] = documents.features[np.ix_(permutation, columns)]
        differences = center_segments(ranker.score(Documents(features, offsets)) - scores, offsets)
        changes[name] = float(np.sqrt(np.square(differences).mean()))
        features[:, columns] = documents.features[:, columns]
    total = sum(changes.values()) or 1.0
    return {name: changes[name] / total for name in sorted(changes, key=lambda n: -changes[n])}


def compute_effect(
    ranker: Ranker, documents: Documents, profile: FeatureProfile, name: str
) -> FeatureEffect:
    """Returns the partial dependence (Friedman 2001) of the score on the feature `name`."""
    columns = ranker.feature_groups[name]
    quantiles = profile.quantiles[:, columns]
    values: list[float] | list[str]
    if name in ranker.columns.categories:
        values, settings = ranker.columns.categories[name], np.eye(len(columns))
        reference = int(quantiles.mean(axis=0).argmax())
    else:
        settings = quantiles[np.rint(np.multiply(EFFECT_LEVELS, len(quantiles) - 1)).astype(int)]
        if settings[0] == settings[-1]:  # A rare flag differs only at its extremes.
            settings[[0, -1]] = quantiles[[0, -1]]
        values, reference = settings[:, 0].tolist(), len(settings) // 2
    # Where a score depends on the other documents, only one of each list is changed.
    rows = documents.offsets[:-1] if ranker.needs_queries else np.arange(len(documents.features))
    features, means = documents.features.copy(), []
    for setting in [*settings, np.nan]:
        features[np.ix_(rows, columns)] = setting
        means.append(ranker.score(Documents(features, documents.offsets))[rows].mean())
    *changes, missing_change = (np.array(means) - means[reference]).tolist()
    return FeatureEffect(values, changes, reference, missing_change)


def attribute_score_difference(
    ranker: Ranker, features: Floats, first: int, second: int
) -> dict[str, float]:
    """Splits score[first] - score[second], in the list `features`, among the features that differ.

    The parts are Shapley values of exchanging features between the two documents, estimated from
    random orders and their reverses (Strumbelj and Kononenko 2014). They sum to the difference.
    """
    if not ranker.needs_queries:
        features, first, second = features[[first, second]], 0, 1
    groups = {
        name: columns
        for name, columns in ranker.feature_groups.items()
        if not np.array_equal(features[first, columns], features[second, columns], equal_nan=True)
    }
    rng, totals = create_rng(0, "attribution"), np.zeros(len(groups))
    offsets = np.arange(len(groups) + 2) * len(features)
    orders = [rng.permutation(len(groups)) for _ in range(PERMUTATION_COUNT // 2)]
    for order in [*orders, *(order[::-1] for order in orders)]:
        lists = np.tile(features, (len(groups) + 1, 1, 1))  # List k has k features exchanged.
        for step, columns in zip(np.argsort(order) + 1, groups.values(), strict=True):
            lists[step:, first, columns] = features[second, columns]
            lists[step:, second, columns] = features[first, columns]
        scores = ranker.score(Documents(lists.reshape(-1, features.shape[1]), offsets))
        margins = scores[offsets[:-1] + first] - scores[offsets[:-1] + second]
        totals[order] -= np.diff(margins) / 2  # Exchanging every feature negates the margin.
    contributions = zip(groups, (totals / PERMUTATION_COUNT).tolist(), strict=True)
    return dict(sorted(contributions, key=lambda item: -abs(item[1])))
