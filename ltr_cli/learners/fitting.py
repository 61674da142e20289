"""Fits one model, or searches a learner's hyperparameters on validation data."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ltr_cli.core.arrays import Floats
from ltr_cli.core.rng import create_rng
from ltr_cli.core.search import Trial, search_hyperparameters
from ltr_cli.debiasing.curves import serialize_curve
from ltr_cli.learners.options import LearnerOptions
from ltr_cli.rankers.models import fit_model
from ltr_cli.rankers.ranker import Members
from ltr_cli.rankers.task import TrainingTask
from ltr_cli.rankers.training_data import Selection, TrainingData


@dataclass(frozen=True)
class EnsembleResult:
    members: Members
    valid_scores: Floats
    curve: list[float]
    details: dict[str, Any] = field(default_factory=dict)
    selection: Selection = field(default_factory=dict)


@dataclass
class _RoundCounter:
    """A validation metric under which the last round is the best."""

    count: int = 0

    def __call__(self, _: Floats) -> float:
        self.count += 1
        return self.count


def fit_single_model(options: LearnerOptions, data: TrainingData, seed: int) -> EnsembleResult:
    # The stream omits the learner's name, so equal options give equal rankers in any spec.
    rng = create_rng(seed, "learner")
    objective = data.build_objective(options, rng)
    metric = data.validation_metric if data.selection is None else _RoundCounter()
    if data.selection and "rounds" in data.selection:
        options = options.model_copy(update={"rounds": data.selection["rounds"]})
    result = fit_model(TrainingTask(data.train, objective, data.valid, metric, options, rng))
    # A model that is solved to its optimum has a curve of one point.
    selection = {"rounds": int(np.argmax(result.curve)) + 1} if len(result.curve) > 1 else {}
    details: dict[str, Any] = {}
    if result.examination is not None:
        details = {"propensity": "learned", "examination": serialize_curve(result.examination)}
    return EnsembleResult(
        [(1.0, result.model)], result.valid_scores, result.curve, details, selection
    )


def fit_best_candidate(
    options: LearnerOptions,
    data: TrainingData,
    fit: Callable[[LearnerOptions], EnsembleResult],
    seed: int = 0,
) -> EnsembleResult:
    """Returns the candidate of `options` with the highest `data.validation_metric`."""
    if data.selection:
        return fit(data.selection["options"])

    def run_trial(candidate: tuple[dict[str, Any], LearnerOptions]) -> Trial[EnsembleResult]:
        settings, learner = candidate
        result = fit(learner)
        result = replace(result, selection=result.selection | {"options": learner})
        return Trial(settings, data.validation_metric(result.valid_scores), result)

    best, trials = search_hyperparameters(options.iterate_candidates(seed), run_trial)
    tuning = {"chosen": best.settings, "trials": trials} if best.settings else {}
    return replace(best.result, details=best.result.details | tuning)
