"""The spec of an experiment that adapts one global ranker to each user."""

from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from ltr_cli.core.errors import InvalidKeyError, UserError
from ltr_cli.core.options import Names
from ltr_cli.data.options import DatasetOptions
from ltr_cli.evaluation.options import EvaluationOptions
from ltr_cli.experiments.logged.spec import is_log_spec
from ltr_cli.learners.options import CLICK_KEYS, LearnerOptions
from ltr_cli.personalisation.options import (
    DEFAULT,
    LIGHTGBM,
    METHODS,
    AdapterOptions,
    PageOptions,
    PopulationOptions,
    ProtocolOptions,
    UserLogOptions,
)
from ltr_cli.specs.base import validate_learner_names
from ltr_cli.specs.baseline_options import BaselineSpec

GLOBAL = "global"
MAX_IMPRESSIONS = 1_000_000_000
_DEFAULT_LEARNERS = (DEFAULT, "adapted", "tar_ranksvm", "ra_ranksvm", LIGHTGBM)
_LOG_USER_KEYS = {"tuning_share", "seed"}


def _get_click_source_tag(raw_value: Any) -> str:
    is_log = isinstance(raw_value, UserLogOptions) or is_log_spec({"clicks": raw_value})
    return "<log>" if is_log else "<simulated>"


ClickSource = Annotated[
    Annotated[PageOptions, Tag("<simulated>")] | Annotated[UserLogOptions, Tag("<log>")],
    Discriminator(_get_click_source_tag),
]


def _apply_global_ranker_defaults(raw_value: dict[str, Any]) -> dict[str, Any]:
    if "method" in raw_value:
        return raw_value
    tune = {} if raw_value.keys() & {"c", "model"} else {"tune": {"c": [0.01, 0.1, 1.0]}}
    return {"model": "linear", "loss": "ranknet"} | tune | raw_value


class PersonalEvaluationOptions(EvaluationOptions):
    """How rankings are scored."""

    metrics: Names = Field(["ndcg@10", "map", "mrr", "precision@1", "precision@3"], min_length=1)
    """The metrics to report. The first one is broken down, and tunes the global ranker."""


class PersonalSpec(BaselineSpec):
    """A global linear ranker, adapted to each user from their clicks."""

    dataset: DatasetOptions | None = None
    """The feature vectors, and the labels that the global ranker learns from. A log with features
    of its own needs none."""
    users: PopulationOptions = Field(default_factory=lambda: PopulationOptions())
    """Simulated users, or those of a log."""
    clicks: ClickSource = Field(default_factory=lambda: PageOptions())
    """How simulated users click, or a real log."""
    protocol: ProtocolOptions = Field(default_factory=lambda: ProtocolOptions())
    """How histories are split into past and future."""
    global_ranker: LearnerOptions = Field(
        default_factory=lambda: LearnerOptions.model_validate(_apply_global_ranker_defaults({}))
    )
    """The linear learner that is adapted: the floor."""
    learners: dict[str, AdapterOptions] = Field(
        default_factory=lambda: {name: AdapterOptions(method=name) for name in _DEFAULT_LEARNERS},
        min_length=1,
    )
    """The learners, by name. The baseline `lightgbm` is always among them."""
    evaluation: PersonalEvaluationOptions = Field(
        default_factory=lambda: PersonalEvaluationOptions()
    )
    """The metrics, and their conventions."""

    @field_validator("users", "clicks", "protocol", mode="before")
    @classmethod
    def _replace_null_with_defaults(cls, raw_value: Any) -> Any:
        return {} if raw_value is None else raw_value

    @field_validator("global_ranker", mode="before")
    @classmethod
    def _default_to_linear(cls, raw_value: Any) -> Any:
        return (
            _apply_global_ranker_defaults(raw_value or {})
            if isinstance(raw_value, dict | None)
            else raw_value
        )

    @field_validator("learners", mode="before")
    @classmethod
    def _infer_method_from_name(cls, raw_value: Any) -> Any:
        def add_method(name: object, keys: Any) -> Any:
            # A learner named `default` that sets keys is the paper's method.
            implied = {"method": name} if name in METHODS and not (name == DEFAULT and keys) else {}
            return implied | (keys or {}) if isinstance(keys, dict | None) else keys

        if not isinstance(raw_value, dict):
            return raw_value
        learners = raw_value | {LIGHTGBM: raw_value.get(LIGHTGBM)} if raw_value else raw_value
        return {name: add_method(name, keys) for name, keys in learners.items()}

    @model_validator(mode="after")
    def _validate_learners(self) -> Self:
        validate_learner_names(self.learners, [GLOBAL])
        self.validate_baseline_names([GLOBAL])
        if names := [name for name, options in self.baselines.items() if options.column]:
            message = "`column` does not apply with `users`. Use `run` or `model`"
            raise InvalidKeyError(message, f"baselines.{names[0]}.column")
        base = self.global_ranker
        if base.model != "linear":
            raise UserError(
                "`global_ranker` must be linear, since it is adapted. Add `model: linear`"
            )
        if self.dataset and self.dataset.refit:
            raise InvalidKeyError("`refit` does not apply with `users`. Remove it", "dataset.refit")
        if base.monotone or base.tiers:
            raise InvalidKeyError(
                "adapting `global_ranker` to a user cannot keep `monotone` or `tiers`. Remove them",
                "global_ranker",
            )
        if keys := sorted((base.model_fields_set | base.tune.keys()) & CLICK_KEYS):
            raise InvalidKeyError(
                f"`global_ranker` does not take `{keys[0]}`. Remove it", "global_ranker"
            )
        return self

    @model_validator(mode="after")
    def _validate_users(self) -> Self:
        if isinstance(self.clicks, UserLogOptions):
            if keys := sorted(self.users.model_fields_set - _LOG_USER_KEYS):
                raise InvalidKeyError(
                    f"`users` come from the log, so `{keys[0]}` does not apply. Remove it", "users"
                )
            if not (self.dataset or self.clicks.features):
                raise UserError(
                    "`clicks` chooses no features. List the log's feature columns in "
                    "clicks.features, or name a file to join in dataset.train"
                )
        elif self.dataset is None:
            raise UserError("simulated users need a `dataset`, such as {name: synthetic}")
        elif self.users.count * self.users.mean_queries * self.clicks.top_k > MAX_IMPRESSIONS:
            raise UserError(
                f"`users` would be shown more results than the limit of {MAX_IMPRESSIONS:,}. Lower "
                "their count or the length of their histories"
            )
        return self

    def to_resolved_dict(self) -> dict[str, Any]:
        content = super().to_resolved_dict()
        keys = content["global_ranker"].items()
        content["global_ranker"] = {key: value for key, value in keys if key not in CLICK_KEYS}
        if isinstance(self.clicks, UserLogOptions):
            content["users"] = self.users.model_dump(include=_LOG_USER_KEYS)
        return content
