"""Defines `TrainingData`, the input of every learner, and builds it from relevance labels."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ltr_cli.core.arrays import Floats, Ints, divide_or_default, repeat_segments, select_rows
from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import Split
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.evaluation.convention import Convention
from ltr_cli.evaluation.evaluate import evaluate, is_higher_better, weight_query_values
from ltr_cli.evaluation.options import VALUE_METRIC, EvaluationOptions
from ltr_cli.rankers.objective import LossObjective, Objective, Targets
from ltr_cli.rankers.options import TrainingOptions
from ltr_cli.rankers.task import FeatureView

type Selection = dict[str, Any]
"""What a fit chose on validation data: `rounds` and `options`; in a blend, those and a `weight` by
member name."""


@dataclass(frozen=True)
class TrainingData:
    train: FeatureView
    targets: Targets
    build_objective: Callable[[TrainingOptions, np.random.Generator], Objective]
    valid: FeatureView
    valid_targets: Targets
    validation_metric: Callable[[Floats], float]
    """Maps validation `scores` to a metric value; higher is better."""
    metric_name: str
    """The name of `validation_metric`."""
    details: dict[str, Any] = field(default_factory=dict)
    build_logged_order: Callable[[], tuple[FeatureView, Targets]] | None = None
    """On clicks: returns the candidates, labelled by their position under the logging policy."""
    selection: Selection | None = None
    """In a refit: the choices to repeat. The validation data is then not consulted."""

    def select_member(self, name: str) -> TrainingData:
        """Returns the data for the member `name` of a blend."""
        return replace(self, selection=self.selection[name]) if self.selection else self


@dataclass(frozen=True)
class LabelValidationMetric:
    """Evaluates `metric` against `labels`, negated if lower is better."""

    labels: Floats
    offsets: Ints
    metric: str
    convention: Convention
    query_weights: Floats | None = None

    def __call__(self, scores: Floats) -> float:
        try:
            result = evaluate(scores, self.labels, self.offsets, [self.metric], self.convention)
        except UserError as error:
            raise UserError(f"on the validation split, {error}") from error
        mean = result.means[self.metric]
        if self.query_weights is not None:
            mean = float(
                np.nanmean(weight_query_values(result.per_query[self.metric], self.query_weights))
            )
        return mean * (1 if is_higher_better(self.metric) else -1)


def select_judged_rows(split: Split, normaliser: Normaliser) -> tuple[FeatureView, Targets]:
    """Drops the unjudged rows of `split`, which are neither positive nor negative examples."""
    is_judged = split.labels >= 0
    if not is_judged.any():
        raise UserError("a training or validation split has no judged document")
    inputs = FeatureView.from_documents(split.documents, normaliser, is_judged)
    targets = Targets.from_labels(split.labels[is_judged], inputs.offsets)
    if split.query_weights is not None:
        weights = split.query_weights[select_rows(split.offsets, is_judged)[0]]
        weights = divide_or_default(weights, weights.mean())
        precision = repeat_segments(weights, inputs.offsets)
        targets = replace(targets, precision=precision, query_weights=weights)
    return inputs, replace(targets, are_gains=split.has_gains)


def build_label_training_data(
    train: Split,
    valid: Split,
    normaliser: Normaliser,
    evaluation: EvaluationOptions,
    maximises_value: bool = False,
) -> TrainingData:
    """With `maximises_value`, labels are amounts, and no loss or metric normalises a query."""
    inputs, targets = select_judged_rows(train, normaliser)
    valid_inputs, valid_targets = select_judged_rows(valid, normaliser)
    metric = evaluation.metrics[0]
    # With ties in file order, a constant model would score highly on a file sorted by label.
    convention = evaluation.convention.model_copy(update={"ties": "average"})
    if maximises_value:  # Losses are then affine in the targets, as on corrected clicks.
        targets = replace(targets, corrected=True)
        metric = metric if metric.startswith("dcg") else VALUE_METRIC
        convention = convention.model_copy(update={"gain": "linear"})
    weights = None if valid.query_weights is None else valid_targets.query_weights
    validation_metric = LabelValidationMetric(
        valid_targets.values, valid_inputs.offsets, metric, convention, weights
    )
    metric_name = metric if is_higher_better(metric) else f"-{metric}"
    objective = partial(LossObjective, targets)
    return TrainingData(
        inputs, targets, objective, valid_inputs, valid_targets, validation_metric, metric_name
    )
