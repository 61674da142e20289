"""The spec of an experiment on feature vectors, with true labels or simulated clicks."""

from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ltr_cli.clicks.simulation.options import SimulationOptions
from ltr_cli.core.errors import InvalidKeyError
from ltr_cli.core.options import Names, Options
from ltr_cli.data.options import DatasetOptions
from ltr_cli.evaluation.options import VALUE_METRIC, EvaluationOptions, apply_linear_gain
from ltr_cli.experiments.tuning_budget import TunableSpec
from ltr_cli.learners.options import CLICK_KEYS, LearnerOptions
from ltr_cli.specs.base import validate_learner_names
from ltr_cli.specs.baseline_options import BaselineSpec

INITIAL, SKYLINE = "initial", "skyline"


class InitialOptions(Options):
    """The ranker whose results the simulated users see."""

    method: Literal["ranksvm", "random", "feature"] = "ranksvm"
    """A linear RankSVM; or, as controls, a random order or one feature."""
    fraction: float = Field(0.01, gt=0, le=1)
    """ranksvm: the fraction of the training queries that it is trained on. At least one is used."""
    c: float = Field(1.0, gt=0)
    """ranksvm: the data's weight against the L2 penalty."""
    feature: int | str | None = None
    """feature: its id in the files, or its name. Larger values rank higher."""
    count: int = Field(1, ge=1, le=100)
    """How many rankers share the sessions, each with a separate sample. The first is tested."""
    hidden_knowledge: float = Field(0.0, ge=0, le=100)
    """The weight of the standardised label in its score: knowledge that the features lack."""
    noise: float = Field(0.0, ge=0, le=100)
    """The standard deviation of a fixed random term in each document's standardised score."""

    @model_validator(mode="before")
    @classmethod
    def _infer_method(cls, raw_value: Any) -> Any:
        has_feature = isinstance(raw_value, dict) and raw_value.get("feature") is not None
        return {"method": "feature"} | raw_value if has_feature else raw_value

    @model_validator(mode="after")
    def _validate_feature(self) -> Self:
        if (self.method == "feature") != (self.feature is not None):
            raise InvalidKeyError("`method: feature` and the key `feature` go together", "method")
        return self

    @property
    def uses_only_features(self) -> bool:
        return not self.hidden_knowledge and not self.noise

    def get_ignored_keys(self) -> set[str]:
        return set() if self.method == "ranksvm" else {"fraction", "c"}


class SegmentedEvaluationOptions(EvaluationOptions):
    """How rankings are scored, and how the first metric is broken down."""

    segments: Names = Field(default_factory=list, exclude_if=lambda names: not names)
    """Columns, such as the device, by whose values results are broken down. `query_frequency`
    gives head, torso and tail by query weight. They do not change the features."""


def _drop_click_keys(learner: dict[str, Any]) -> dict[str, Any]:
    click_keys = CLICK_KEYS - {"objective"} if learner["objective"] == "value" else CLICK_KEYS
    return {key: value for key, value in learner.items() if key not in click_keys}


class RankingSpec(TunableSpec, BaselineSpec):
    """Learning to rank from labels, or from simulated clicks."""

    evaluation: SegmentedEvaluationOptions = Field(
        default_factory=lambda: SegmentedEvaluationOptions()
    )
    """The metrics, their conventions, and the segments."""
    dataset: DatasetOptions
    """The feature vectors and their true labels."""
    initial_ranker: InitialOptions = Field(default_factory=lambda: InitialOptions())
    """The ranker in production: the floor of a click experiment."""
    clicks: SimulationOptions | None = None
    """The simulated users. Without them, learners train on the labels."""
    learners: dict[str, LearnerOptions] = Field(
        default_factory=lambda: {"default": LearnerOptions()}, min_length=1
    )
    """The learners, keyed by the names that results use."""
    skyline: LearnerOptions | None = Field(default_factory=lambda: LearnerOptions())
    """With clicks: the learner that trains on all true labels. `null` omits it."""

    @field_validator("dataset")
    @classmethod
    def _ignore_score_columns(cls, dataset: DatasetOptions, info: ValidationInfo) -> DatasetOptions:
        """A baseline's score column is never a feature."""
        names = [options.column for options in info.data.get("baselines", {}).values()]
        ignored = list(dict.fromkeys([*dataset.columns.ignore, *filter(None, names)]))
        if ignored == dataset.columns.ignore:
            return dataset
        columns = dataset.columns.model_copy(update={"ignore": ignored})
        return dataset.model_copy(update={"columns": columns})

    @field_validator("skyline", mode="before")
    @classmethod
    def _parse_boolean_skyline(cls, raw_value: Any) -> Any:
        return ({} if raw_value else None) if isinstance(raw_value, bool) else raw_value

    @model_validator(mode="before")
    @classmethod
    def _apply_value_metrics(cls, raw_value: Any) -> Any:
        """NDCG cannot show a gain in value, since it normalises each query."""
        learners = raw_value.get("learners") if isinstance(raw_value, dict) else None
        if not isinstance(learners, dict) or raw_value.get("clicks") is not None:
            return raw_value
        if any(
            isinstance(keys, dict) and keys.get("objective") == "value"
            for keys in learners.values()
        ):
            return apply_linear_gain(raw_value, metrics=[VALUE_METRIC, "ndcg@10", "map", "mrr"])
        return raw_value

    @model_validator(mode="after")
    def _validate_refit(self) -> Self:
        if self.dataset.refit and self.clicks:
            raise InvalidKeyError(
                "`refit` does not apply to simulated clicks. Remove it", "dataset.refit"
            )
        return self

    @property
    def should_refit(self) -> bool:
        refit = self.dataset.splits_by_time if self.dataset.refit is None else self.dataset.refit
        return refit and self.clicks is None

    def get_label_learners(self) -> dict[str, LearnerOptions]:
        if self.clicks is None:
            return self.learners
        return {SKYLINE: self.skyline} if self.skyline else {}

    def list_unused_sections(self) -> list[str]:
        """Returns the changed sections that need `clicks`, which an override may switch off."""
        defaults = {"initial_ranker": InitialOptions(), "skyline": LearnerOptions()}
        return [
            key
            for key, default in defaults.items()
            if self.clicks is None
            and (section := getattr(self, key))
            and section.model_dump() != default.model_dump()
        ]

    @model_validator(mode="after")
    def _validate_learners(self) -> Self:
        validate_learner_names(self.learners, [INITIAL, SKYLINE] if self.clicks else [])
        self.validate_baseline_names([INITIAL, SKYLINE] if self.clicks else [])
        for name, learner in self.get_label_learners().items():
            if click_keys := learner.find_click_keys():
                key, section = min(click_keys), SKYLINE if self.clicks else f"learners.{name}"
                raise InvalidKeyError(
                    f"{name!r} trains on labels, so `{key}` does not apply. Remove it"
                    + ("" if self.clicks else ", or add `clicks`"),
                    f"{section}.{key}",
                )
        for name, learner in self.learners.items():
            is_cascade = self.clicks and self.clicks.model == "cascade"
            uses_cascade_ips = getattr(learner, "estimator", None) == "cascade_ips"
            if is_cascade and uses_cascade_ips and learner.propensity == "known":
                raise InvalidKeyError(
                    f"{name!r}: cascade_ips is undefined for users who always stop after a click. "
                    "Simulate dcm or dbn, or assume one with `propensity: {model: dcm}`",
                    f"learners.{name}.estimator",
                )
        return self

    def to_resolved_dict(self) -> dict[str, Any]:
        content = super().to_resolved_dict()
        if self.clicks is None:
            del content["initial_ranker"], content["skyline"]
            learners = content["learners"].items()
            content["learners"] = {name: _drop_click_keys(keys) for name, keys in learners}
        elif self.skyline:
            content["skyline"] = _drop_click_keys(content["skyline"])
        return content
