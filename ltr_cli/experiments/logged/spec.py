"""The spec of an experiment on a real click log."""

from typing import Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ltr_cli.click_logs.benchmark_specs import expand_benchmark_spec, get_click_benchmark_name
from ltr_cli.click_logs.options import JoinedDatasetOptions, SplitLogOptions
from ltr_cli.core.errors import InvalidKeyError
from ltr_cli.core.options import Options
from ltr_cli.debiasing.options import DebiasOptions, Propensity
from ltr_cli.debiasing.propensity import PROPENSITY_METHODS
from ltr_cli.debiasing.smoothing import Smoothing
from ltr_cli.experiments.tuning_budget import TunableSpec
from ltr_cli.learners.options import LearnerOptions
from ltr_cli.learners.rules import RuleOptions, merge_rules
from ltr_cli.specs.base import validate_learner_names
from ltr_cli.specs.baseline_options import BaselineSpec

LOGGED, NAIVE, RERANKER = "logged", "naive", "reranker"


def is_log_spec(content: dict[str, Any]) -> bool:
    if get_click_benchmark_name(content.get("dataset")):
        return True
    clicks = content.get("clicks")
    return isinstance(clicks, dict) and bool(clicks.keys() & {"log", "columns", "features"})


class OfflineOptions(Options):
    """The offline A/B test on held-out clicks."""

    propensity: Propensity = "estimated"
    """The position bias of the test and of `reranker`. `estimated` covers every bias that the log
    allows. Any other form that a learner takes is an assumption that the results then rest on."""
    smoothing: Smoothing | None = None
    """How the curve of a named method, such as all_pairs, is smoothed. By default `none`."""
    resamples: int = Field(60, ge=0, le=10_000)
    """Draws of an estimated curve that carry its error into the ranges. At least 30 are used."""

    def to_debias_options(self) -> DebiasOptions:
        return DebiasOptions(propensity=self.propensity, smoothing=self.smoothing)

    @model_validator(mode="after")
    def _validate_smoothing(self) -> Self:
        if self.smoothing and str(self.propensity) not in PROPENSITY_METHODS:
            raise InvalidKeyError(
                "`smoothing` applies only if `propensity` names a method, such as all_pairs. "
                "Remove it, or name one",
                "smoothing",
            )
        return self


class LoggedSpec(TunableSpec, BaselineSpec):
    """Learning to rank from a real click log."""

    clicks: SplitLogOptions
    """The log."""
    dataset: JoinedDatasetOptions | None = None
    """Features to join, if the log has none; and labelled test data, if there is any."""
    learners: dict[str, LearnerOptions] = Field(
        default_factory=lambda: {"default": {}}, min_length=1, validate_default=True
    )
    """The learners, by name. `naive` and `reranker` are added. `propensity` defaults to
    `estimated`, and `objective` to `value` if the log has values."""
    offline: OfflineOptions = Field(default_factory=lambda: OfflineOptions())
    """The offline A/B test."""

    @model_validator(mode="before")
    @classmethod
    def _expand_benchmark(cls, raw_value: Any) -> Any:
        return expand_benchmark_spec(raw_value) if isinstance(raw_value, dict) else raw_value

    @field_validator("learners", mode="before")
    @classmethod
    def _apply_learner_defaults(cls, raw_value: Any, info: ValidationInfo) -> Any:
        if not isinstance(raw_value, dict):
            return raw_value
        has_values = "clicks" in info.data and info.data["clicks"].columns.value
        objective = {"objective": "value"} if has_values else {}
        learners: dict[str, Any] = {NAIVE: None} | raw_value
        for name, keys in learners.items():
            defaults = {"propensity": "estimated"} | (
                {"estimator": NAIVE} if name == NAIVE else objective
            )
            learners[name] = defaults | (keys or {}) if isinstance(keys, dict | None) else keys
        return learners

    @model_validator(mode="after")
    def _validate_learners(self) -> Self:
        validate_learner_names(self.learners, [LOGGED, RERANKER])
        self.validate_baseline_names([LOGGED, RERANKER])
        if NAIVE in self.learners and self.learners[NAIVE].estimator != NAIVE:
            raise InvalidKeyError(
                f"the learner {NAIVE!r} is the baseline that corrects nothing. Rename yours",
                f"learners.{NAIVE}.estimator",
            )
        for name, options in self.learners.items():
            if options.objective == "value" and not self.clicks.columns.value:
                raise InvalidKeyError(
                    "`objective: value` needs the log's value column in clicks.columns.value",
                    f"learners.{name}.objective",
                )
        known_keys = [f"learners.{n}" for n, o in self.learners.items() if o.propensity == "known"]
        known_keys += ["offline"] if self.offline.propensity == "known" else []
        if known_keys and not self.clicks.columns.propensity:
            raise InvalidKeyError(
                "`propensity: known` needs a log that records its propensities. Name that column "
                "in clicks.columns.propensity, or use `estimated`",
                f"{known_keys[0]}.propensity",
            )
        return self

    @model_validator(mode="after")
    def _validate_refit(self) -> Self:
        if self.dataset and self.dataset.refit is not None:
            raise InvalidKeyError("on a log, `refit` belongs under `clicks`", "dataset.refit")
        return self

    @property
    def should_refit(self) -> bool:
        return self.clicks.split == "time" if self.clicks.refit is None else self.clicks.refit

    @property
    def merged_rules(self) -> RuleOptions:
        """The rules that `reranker` keeps: those of every learner, `default` first."""
        names = sorted(self.learners, key=lambda name: name != "default")
        return merge_rules(self.learners[name] for name in names)

    @property
    def uses_logged_propensities(self) -> bool:
        return "known" in [self.offline.propensity, *(o.propensity for o in self.learners.values())]
