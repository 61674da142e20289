"""The options that select a learner's estimator and position bias."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, field_validator, model_validator

from ltr_cli.clicks.options import ClickModelOptions
from ltr_cli.core.errors import InvalidKeyError, build_unknown_name_error
from ltr_cli.core.options import Options
from ltr_cli.core.plugins import validate_component_name
from ltr_cli.debiasing.estimators import ESTIMATORS
from ltr_cli.debiasing.propensity import PROPENSITY_METHODS
from ltr_cli.debiasing.smoothing import Smoothing

_ESTIMATION_METHODS = ("estimated", *PROPENSITY_METHODS)
PROPENSITY_NAMES = ("known", *_ESTIMATION_METHODS)


def _get_propensity_tag(raw_value: Any) -> str:
    if isinstance(raw_value, dict | ClickModelOptions):
        return "<model>"
    return "<curve>" if isinstance(raw_value, list | tuple) else "<name>"


def _validate_propensity_name(raw_value: Any) -> Any:
    if (
        isinstance(raw_value, str)
        and raw_value not in PROPENSITY_NAMES
        and not raw_value.endswith(".json")
    ):
        raise build_unknown_name_error("propensity", raw_value, PROPENSITY_NAMES)
    return raw_value


Propensity = Annotated[
    Annotated[str, Tag("<name>")]
    | Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=1), Tag("<curve>")]
    | Annotated[ClickModelOptions, Tag("<model>")],
    Discriminator(_get_propensity_tag),
    AfterValidator(_validate_propensity_name),
]


class DebiasOptions(Options):
    estimator: str = "intervention_aware"
    """How clicks become an objective: a built-in estimator, or your own as `module:name`."""
    propensity: Propensity = "known"
    """The position bias to correct for: `known` (the simulator's own), `estimated` (by the most
    reliable method that the log supports), one method by name, a curve from rank 1, a .json file
    from `ltr propensity`, or an assumed click model such as {model: pbm, eta: 2}."""
    smoothing: Smoothing | None = None
    """How an estimated curve is smoothed. By default `shrunk` for `estimated`, otherwise `none`."""
    max_weight: Annotated[float, Field(ge=1)] | Literal["auto"] | None = "auto"
    """The largest weight of a click. `null` sets no cap. `auto` is sqrt(sessions) / 10 times the
    weight at the most examined rank, or no cap for a learner that weights targets by precision."""
    unshown: Literal["unknown", "irrelevant"] = "unknown"
    """Whether documents that were never shown are left out, or count as never clicked."""
    objective: Literal["clicks", "value"] = "clicks"
    """What to maximise. `value` is a log's `clicks.columns.value`, or labels that are amounts."""
    params: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the learner's plug-ins."""

    @property
    def weighs_by_precision(self) -> bool:
        return False

    @property
    def estimates_propensities(self) -> bool:
        return self.propensity in _ESTIMATION_METHODS

    @property
    def corrects_estimated_bias(self) -> bool:
        ignores_bias = getattr(ESTIMATORS.get(self.estimator), "ignores_bias", False)
        return self.estimates_propensities and not ignores_bias

    @field_validator("estimator")
    @classmethod
    def _validate_estimator(cls, name: str) -> str:
        return validate_component_name("estimator", name, ESTIMATORS)

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if self.objective == "value" and getattr(ESTIMATORS.get(self.estimator), "objective", None):
            raise InvalidKeyError(
                f"{self.estimator} models clicks, not their value. Set `objective: clicks`, or "
                "choose another estimator",
                "objective",
            )
        return self
