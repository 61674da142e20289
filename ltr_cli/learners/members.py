"""Builds and combines the members of the default learner, on labels and on clicks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.learners.fitting import EnsembleResult, fit_single_model
from ltr_cli.learners.options import LearnerOptions
from ltr_cli.rankers.losses.pointwise import center_segments_by_weight
from ltr_cli.rankers.objective import LossObjective, Targets
from ltr_cli.rankers.training_data import TrainingData


def compute_weighted_dot(first: Floats, second: Floats, targets: Targets) -> float:
    """Returns the precision-weighted dot product of two columns, centred within queries."""
    differences = center_segments_by_weight(first, targets.precision, targets.offsets)
    return float((targets.precision * differences * second).sum())


def build_tree_options(data: TrainingData, **overrides: Any) -> LearnerOptions:
    """Scales tree size with the data. Random thresholds and few bins reduce the variance."""
    total_precision, feature_count = data.targets.precision.sum(), data.train.source.shape[1]
    if data.train.excluded is not None:
        feature_count -= int(data.train.excluded.sum())
    defaults = {
        "model": "trees",
        "loss": "centred_regression",
        "rounds": 400,
        "patience": 30,
        "learning_rate": float(np.clip(np.sqrt(total_precision) / 1500, 0.05, 0.1)),
        "leaves": int(np.clip(np.sqrt(total_precision) / 12, 16, 96)),
        "l2": min(100.0, len(data.targets.values) / 20),
        "feature_fraction": min(1.0, float(np.clip(0.2 * feature_count, 10, 64)) / feature_count),
        "random_splits": True,
        "bins": 63,
    }
    return LearnerOptions.model_validate(defaults | overrides)


def fit_regression(
    options: LearnerOptions,
    data: TrainingData,
    train_values: Floats,
    valid_values: Floats,
    seed: int,
    on_round: Callable[[Floats], None] = lambda _: None,
) -> EnsembleResult:
    """Regresses on `train_values`. `on_round` receives each round's validation scores."""

    def compute_negative_error(scores: Floats) -> float:
        """Squared error is far less noisy than a ranking metric, so it selects a better round."""
        on_round(scores)
        return -compute_weighted_dot(
            scores - valid_values, scores - valid_values, data.valid_targets
        )

    objective = partial(LossObjective, replace(data.targets, values=train_values))
    return fit_single_model(
        options,
        replace(data, build_objective=objective, validation_metric=compute_negative_error),
        seed,
    )


def combine_members(
    weighted_results: dict[str, tuple[float, EnsembleResult]], curve: list[float]
) -> EnsembleResult:
    return EnsembleResult(
        [(weight, result.members[0][1]) for weight, result in weighted_results.values() if weight],
        np.asarray(
            sum(weight * result.valid_scores for weight, result in weighted_results.values())
        ),
        curve,
        {
            "blend": {
                name: {"weight": weight} | result.details
                for name, (weight, result) in weighted_results.items()
            }
        },
        {
            name: {"weight": weight} | result.selection
            for name, (weight, result) in weighted_results.items()
        },
    )
