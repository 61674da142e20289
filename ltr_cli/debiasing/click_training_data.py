"""Builds `TrainingData` from training and validation clicks."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ltr_cli.clicks.bias import Bias
from ltr_cli.clicks.log import ClickLog
from ltr_cli.clicks.model_file import read_fitted_bias
from ltr_cli.clicks.options import ClickModelOptions
from ltr_cli.clicks.simulation.simulator import compute_assumed_bias
from ltr_cli.core.arrays import Bools, Floats, repeat_segments, select_rows
from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.plugins import resolve_component
from ltr_cli.core.progress import log_warning
from ltr_cli.debiasing.curves import read_curve, serialize_curve
from ltr_cli.debiasing.estimators import ESTIMATORS, Estimator
from ltr_cli.debiasing.evidence import (
    ClickData,
    Evidence,
    compute_click_values,
    compute_effective_clicks,
)
from ltr_cli.debiasing.logged_order import build_logged_order
from ltr_cli.debiasing.options import DebiasOptions
from ltr_cli.debiasing.propensity import Propensities, estimate_propensities, select_estimation_log
from ltr_cli.evaluation.ordering import compute_discounts
from ltr_cli.rankers.objective import LossObjective, Objective, Targets
from ltr_cli.rankers.options import TrainingOptions
from ltr_cli.rankers.plugins import bind_params
from ltr_cli.rankers.task import FeatureView
from ltr_cli.rankers.training_data import TrainingData

VALIDATION_CUTOFF = 10
METRIC_NAMES = {"clicks": "click_dcg", "value": "value_dcg"}


@dataclass(frozen=True)
class ClickValidationMetric:
    """The estimated DCG@10 per validation session, among the documents that have an estimate."""

    targets: Targets

    def __call__(self, scores: Floats) -> float:
        offsets = self.targets.offsets
        gains = self.targets.values * repeat_segments(self.targets.query_weights, offsets)
        return float(
            (gains * compute_discounts(scores, offsets, VALIDATION_CUTOFF)).sum()
            / (len(offsets) - 1)
        )


@dataclass
class ClickDataBuilder:
    train: ClickData
    valid: ClickData
    known: tuple[Bias, Bias] | None = None
    """The simulator's or the log's recorded bias on each split, for `propensity: known`."""
    pooled: ClickLog | None = None
    """The training counts by query and document, if each session is a separate list."""
    _estimates: dict[Any, Propensities] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, clicks in (("training", self.train), ("validation", self.valid)):
            if not clicks.log.clicks.any():
                raise UserError(
                    f"the {name} log has no click in its {clicks.log.query_sessions.sum():,} "
                    "sessions, so there is nothing to learn from. Use more sessions"
                )

    def estimate_propensities(self, options: DebiasOptions) -> Propensities:
        key = str(options.propensity), options.smoothing
        if key not in self._estimates:
            log = select_estimation_log(self.train.log, self.pooled, key[0], True)
            estimate = estimate_propensities(log, lambda: self.train.shown.normalised, *key)
            if missing_ranks := (np.flatnonzero(np.isnan(estimate.curve)) + 1).tolist():
                log_warning(
                    f"`{estimate.method}` cannot estimate rank "
                    f"{format_truncated(missing_ranks, 10)}; clicks there are left out"
                )
            self._estimates[key] = estimate
        return self._estimates[key]

    def resolve_biases(self, options: DebiasOptions) -> tuple[Bias, Bias]:
        """Returns the bias that `options.propensity` selects, for training and validation."""
        if options.smoothing and not options.estimates_propensities:
            log_warning(
                "`smoothing` does nothing here: it applies only to an estimated `propensity`"
            )
        propensity = options.propensity
        if isinstance(propensity, ClickModelOptions):
            train_bias = compute_assumed_bias(self.train.log, propensity)
            return train_bias, compute_assumed_bias(self.valid.log, propensity)
        if isinstance(propensity, list):
            bias = Bias.from_curve("given", np.array(propensity))
        elif propensity.endswith(".json"):
            fitted = [read_fitted_bias(Path(propensity), s.log) for s in (self.train, self.valid)]
            if fitted[0] and fitted[1]:
                return fitted[0], fitted[1]
            bias = Bias.from_curve("given", read_curve(Path(propensity)))
        elif options.estimates_propensities:
            estimate = self.estimate_propensities(options)
            bias = Bias.from_curve(estimate.method, estimate.curve)
        elif self.known is None:
            raise UserError("only a simulation has `propensity: known`; use `estimated`")
        else:
            return self.known
        return bias, bias

    def _compute_max_weight(self, options: DebiasOptions, bias: Bias) -> float:
        if options.max_weight != "auto":
            return options.max_weight or np.inf
        if options.weighs_by_precision:
            return np.inf
        max_weight = max(1.0, np.sqrt(self.train.log.query_sessions.sum()) / 10)
        return float(max_weight / np.nanmax(bias.examination))

    def build_training_data(
        self, options: DebiasOptions, biases: tuple[Bias, Bias] | None = None
    ) -> TrainingData:
        """`biases` replaces the result of `resolve_biases`."""
        estimator = resolve_component("estimator", options.estimator, ESTIMATORS)
        if not isinstance(estimator, Estimator):
            estimator = Estimator(bind_params(estimator, options.params))
        if estimator.ignores_bias:
            biases = (Bias.from_curve("none", np.ones(1)),) * 2
        biases = biases or self.resolve_biases(options)
        if not all((bias.examination > 0).any() for bias in biases):
            raise UserError("`propensity` is 0 at every rank that is shown. Give another curve")
        max_weight = self._compute_max_weight(options, biases[0])
        train, valid = (
            Evidence(self.train, biases[0], max_weight),
            Evidence(self.valid, biases[1], max_weight),
        )
        valid_inputs, valid_targets = _build_targets(valid, estimator, "unknown", options.objective)
        inputs, targets = _build_targets(train, estimator, options.unshown, options.objective)

        def build_objective(training: TrainingOptions, rng: np.random.Generator) -> Objective:
            if estimator.objective:
                return estimator.objective(train.log.select_shown_rows(), train.max_weight)
            return LossObjective(targets, training, rng)

        weights = train.compute_inverse_propensities(train.examination)
        details: dict[str, Any] = {
            "objective": options.objective,
            "propensity": train.bias.source,
            "examination": serialize_curve(train.bias.examination),
            "max_weight": train.max_weight if np.isfinite(train.max_weight) else None,
            "effective_clicks": compute_effective_clicks(train.log.clicks, weights),
        }
        if options.estimates_propensities and not estimator.ignores_bias:
            estimable = self.estimate_propensities(options).estimable
            details["ranks_not_estimable"] = (np.flatnonzero(~estimable) + 1).tolist()
        inputs = self.train.shown if estimator.objective else inputs
        return TrainingData(
            inputs,
            targets,
            build_objective,
            valid_inputs,
            valid_targets,
            ClickValidationMetric(valid_targets),
            METRIC_NAMES[options.objective],
            details,
            partial(build_logged_order, self.train),
        )


def _build_targets(
    evidence: Evidence, estimator: Estimator, unshown: str, objective: str
) -> tuple[FeatureView, Targets]:
    """Returns the rows that `estimator` can estimate, and their corrected clicks or value."""
    log, clicks = evidence.log, evidence.clicks
    values = np.asarray(estimator.correct(evidence), np.float64)
    if values.shape != log.shown.shape or np.isinf(values).any():
        raise UserError("an estimator must give one finite value or NaN for each row of the split")
    if objective == "value":
        if clicks.values is None:
            raise UserError("`objective: value` needs a log with clicks.columns.value")
        values = values * compute_click_values(log, clicks.values)
    if unshown == "irrelevant":
        values = np.nan_to_num(values)
    is_kept: Bools = ~np.isnan(values) & (evidence.sessions > 0)
    queries, offsets = select_rows(log.offsets, is_kept)
    precision = evidence.precision[is_kept]
    precision[precision == 0] = precision[precision > 0].min()
    sessions = log.query_sessions[queries]
    inputs = clicks.shown
    if not np.array_equal(is_kept, log.shown):
        inputs = FeatureView.from_documents(clicks.documents, clicks.normaliser, is_kept)
    return inputs, Targets(values[is_kept], offsets, precision, sessions / sessions.mean(), True)
