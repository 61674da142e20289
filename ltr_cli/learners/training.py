"""Trains one learner of a spec, and returns its ranker."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.plugins import is_plugin
from ltr_cli.core.progress import log_info, log_warning
from ltr_cli.data.dataset import Columns
from ltr_cli.learners.click_blend import fit_click_blend
from ltr_cli.learners.feature_selection import exclude_features
from ltr_cli.learners.fitting import EnsembleResult, fit_best_candidate, fit_single_model
from ltr_cli.learners.label_blend import fit_label_blend
from ltr_cli.learners.options import BLEND, CLICK_KEYS, LearnerOptions
from ltr_cli.learners.rules import add_tiers
from ltr_cli.rankers.losses import LOSSES
from ltr_cli.rankers.ranker import Ranker
from ltr_cli.rankers.training_data import Selection, TrainingData

MAX_USUAL_GRADE = 10

type TrainingDataFactory = Callable[[LearnerOptions], TrainingData]


@dataclass(frozen=True)
class LearnerResult:
    ranker: Ranker
    validation: dict[str, float]
    curve: list[float]
    details: dict[str, Any]
    selection: Selection = field(default_factory=dict)


def _fit_ensemble(options: LearnerOptions, data: TrainingData, seed: int) -> EnsembleResult:
    if options.model != BLEND:
        return fit_single_model(options, data, seed)
    if data.build_logged_order:
        return fit_click_blend(data, data.build_logged_order(), seed)
    return fit_label_blend(data, seed)


def _warn_of_ineffective_keys(options: LearnerOptions, data: TrainingData) -> None:
    for key in options.find_overridden_keys():
        log_warning(f"the learner's `{key}` has no effect, because `tune` lists its values")
    used_keys = options.get_used_keys()
    if (data.targets.corrected or data.targets.are_gains) and "gain" in options.tune:
        log_warning("tuning `gain` has no effect: on clicks, values and gains, it is always linear")
    is_default_on_grades = options.model == BLEND and not (
        data.targets.corrected or data.targets.are_gains
    )
    if is_default_on_grades and (top_label := data.targets.values.max()) > MAX_USUAL_GRADE:
        log_info(
            f"The labels reach {top_label:g}, and are read as grades. If they are amounts, such as "
            "revenue, set `objective: value` on the learner"
        )
    loss = LOSSES.get(options.loss) if "loss" in used_keys else None
    if loss and not loss.affine and data.targets.corrected and options.estimator != "naive":
        log_warning(
            f"the loss {options.loss} is not affine in its targets, so it stays biased under any "
            "`estimator`. `loss: softmax` is the unbiased listwise loss"
        )


def train_learner(
    options: LearnerOptions,
    build_training_data: TrainingDataFactory,
    columns: Columns,
    seed: int,
    selection: Selection | None = None,
) -> LearnerResult:
    """Fits every candidate of `options.tune`, and keeps the best on one validation metric.

    Given the `selection` of an earlier result, it repeats those choices instead.
    """
    tunes_estimator = is_plugin(options.estimator) and any(
        key.partition(".")[0] == "params" for key in options.tune
    )
    reference_options = options
    if tunes_estimator:  # An estimator that validates itself would favour its own parameters.
        estimator = LearnerOptions.model_fields["estimator"].default
        reference_options = options.model_copy(update={"estimator": estimator})
    signs, tier_columns = options.build_monotone_signs(columns), options.find_tier_columns(columns)
    reference_data = replace(build_training_data(reference_options), selection=selection)
    _warn_of_ineffective_keys(options, reference_data)
    if options.features:
        excluded = options.features.find_excluded_columns(columns)
        names = zip(columns.names or columns.ids or [], excluded, strict=True)
        excluded_names = [name for name, is_excluded in names if is_excluded]
        log_info(f"The learner's `features` leaves out {format_truncated(excluded_names, 10)}")
        reference_data = exclude_features(reference_data, excluded)

    def fit_candidate(candidate: LearnerOptions) -> EnsembleResult:
        data = reference_data
        if tunes_estimator or options.tune.keys() & CLICK_KEYS:
            data = build_training_data(candidate)
            data = replace(
                exclude_features(data, excluded) if options.features else data,
                valid=reference_data.valid,
                valid_targets=reference_data.valid_targets,
                validation_metric=reference_data.validation_metric,
                selection=selection,
            )
        if signs is not None:
            data = replace(data, train=replace(data.train, monotone_signs=signs))
        result = _fit_ensemble(candidate, data, seed)
        return replace(result, details=data.details | result.details)

    if options.search and not options.search.keys and not options.tune:
        log_info(f"The {options.model} learner has no key left to search, so it is trained once")
    result, inputs = (
        fit_best_candidate(options, reference_data, fit_candidate, seed),
        reference_data.train,
    )
    ranker = Ranker(result.members, inputs.normaliser, columns, inputs.profile)
    ranker = add_tiers(ranker, tier_columns, [inputs.source, reference_data.valid.source])
    validation_score = reference_data.validation_metric(result.valid_scores)
    validation = {reference_data.metric_name: validation_score}
    return LearnerResult(ranker, validation, result.curve, result.details, result.selection)
