"""The default learner on labels: a linear ranker and two kinds of trees, weighted on validation."""

from functools import partial
from itertools import product

import numpy as np

from ltr_cli.core.arrays import Floats, divide_or_default
from ltr_cli.learners.fitting import EnsembleResult, fit_best_candidate, fit_single_model
from ltr_cli.learners.members import (
    build_tree_options,
    combine_members,
    compute_weighted_dot,
    fit_regression,
)
from ltr_cli.learners.options import LearnerOptions
from ltr_cli.rankers.losses.batch import MAX_EXPONENTIAL_GRADE
from ltr_cli.rankers.training_data import TrainingData

MIN_ROWS_FOR_GREEDY_SPLITS = 30_000
"""With fewer rows, LambdaMART generalises better with random thresholds."""
VALIDATION_NOISE = 0.1
"""The typical deviation between two rankers' metrics on one query, relative to their mean."""
MIN_MEMBER_WEIGHT = 0.02

_MIXTURES = np.array([mixture for mixture in product(range(5), repeat=3) if sum(mixture) == 4]) / 4


def fit_label_blend(data: TrainingData, seed: int) -> EnsembleResult:
    labels, valid = data.targets.values, data.valid_targets
    linear = LearnerOptions(model="linear", loss="softmax", rounds=30, tune={"c": [0.01, 0.1]})
    lambdamart = build_tree_options(
        data,
        loss="lambdamart",
        gain="exponential" if labels.max() <= MAX_EXPONENTIAL_GRADE else "linear",
        random_splits=len(labels) < MIN_ROWS_FOR_GREEDY_SPLITS,
        patience=40,
    )
    linear_data = data.select_member("linear")
    results = {
        "lambdamart": fit_single_model(lambdamart, data.select_member("lambdamart"), seed),
        "regression trees": fit_regression(
            build_tree_options(data),
            data.select_member("regression trees"),
            labels,
            valid.values,
            seed,
        ),
        "linear": fit_best_candidate(
            linear, linear_data, partial(fit_single_model, data=linear_data, seed=seed)
        ),
    }
    if data.selection:
        weights = [data.selection[name]["weight"] for name in results]
    else:
        weights = _select_weights(data, np.array([r.valid_scores for r in results.values()]))
    weighted = {
        name: (weight, result)
        for weight, (name, result) in zip(weights, results.items(), strict=True)
    }
    return combine_members(weighted, results["lambdamart"].curve)


def _select_weights(data: TrainingData, scores: Floats) -> list[float]:
    """`scores` holds each member's validation scores."""
    valid = data.valid_targets
    deviations = np.sqrt(
        np.abs([compute_weighted_dot(row, row, valid) / len(row) for row in scores])
    )
    scales = divide_or_default(np.ones(1), deviations * (deviations > 1e-9), 1.0)
    values = np.array(
        [
            data.validation_metric(((mixture * scales)[:, None] * scores).sum(0))
            for mixture in _MIXTURES
        ]
    )
    # A softmax average of the mixtures, at the validation noise, overfits less than the argmax.
    noise = VALIDATION_NOISE * (abs(values.max()) or 1.0) / np.sqrt(len(valid.query_weights))
    mean_mixture = np.average(_MIXTURES, axis=0, weights=np.exp((values - values.max()) / noise))
    return [float(w) for w in scales * mean_mixture * (mean_mixture >= MIN_MEMBER_WEIGHT)]
