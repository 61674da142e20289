"""The `online_learning` section, and the learners of an online experiment."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag, field_validator

from ltr_cli.core.errors import InvalidKeyError, UserError, build_unknown_name_error
from ltr_cli.core.options import MethodOptions, Options
from ltr_cli.debiasing.options import Propensity
from ltr_cli.debiasing.propensity import PROPENSITY_METHODS
from ltr_cli.learners.options import METHODS, LearnerOptions


class OnlineOptions(Options):
    """Makes each learner serve the sessions that it learns from."""

    start: Literal["initial", "scratch"] = "initial"
    """Whether learners start from the initial ranker, or from a random order."""


class PosteriorSamplingOptions(Options):
    """The default online learner: posterior sampling on click counts."""

    method: Literal["default"] | None = Field(None, exclude=True)
    """Posterior sampling on click counts."""
    propensity: Propensity = "known"
    """The position bias to correct for, as for a counterfactual learner."""
    document_effects: bool = True
    """Also ranks a repeated query by each document's own clicks. Test queries never use them."""

    @field_validator("propensity")
    @classmethod
    def _validate_propensity(cls, propensity: Any) -> Any:
        if isinstance(propensity, str) and propensity in PROPENSITY_METHODS:
            raise UserError(
                f"`{propensity}` is biased when clicks change ranks. Use `propensity: estimated`"
            )
        return propensity


class PDGDOptions(MethodOptions):
    """An online learner that updates after each session, from pairs of shown documents."""

    method: Literal["pdgd"]
    """Pairwise differentiable gradient descent."""
    model: Literal["linear", "mlp"] = "linear"
    """A linear model, or a network with one hidden layer."""
    hidden: int = Field(64, ge=1, le=4096)
    """mlp: the width of the hidden layer."""
    learning_rate: float = Field(0.1, gt=0, le=100)
    """The step size, for features scaled to [0, 1]."""

    def get_used_keys(self) -> set[str]:
        return {"method", "model", "learning_rate"} | ({"hidden"} if self.model == "mlp" else set())

    def model_post_init(self, _: Any) -> None:
        if self.get_inapplicable_keys():
            raise InvalidKeyError("`hidden` applies only to `model: mlp`", "hidden")


class DuelingBanditOptions(MethodOptions):
    """Dueling bandit gradient descent (dbgd), or multileave gradient descent (mgd)."""

    method: Literal["dbgd", "mgd"]
    """dbgd interleaves one candidate, and mgd multileaves several."""
    candidates: int = Field(9, ge=1, le=1000)
    """mgd: the number of perturbed rankers in each session. dbgd has one."""
    learning_rate: float = Field(0.01, gt=0, le=100)
    """The step towards the winning candidates, whose distance from the ranker is 1."""

    def get_used_keys(self) -> set[str]:
        return {"method", "learning_rate"} | ({"candidates"} if self.method == "mgd" else set())

    def model_post_init(self, _: Any) -> None:
        if self.get_inapplicable_keys():
            raise InvalidKeyError("`candidates` applies only to `method: mgd`", "candidates")


class RedeploymentOptions(LearnerOptions):
    """A counterfactual learner that is retrained on all clicks so far, and then logs."""

    deployments: int = Field(5, ge=0)
    """How many retrained rankers replace the logging ranker. With 0, it trains only at the end."""

    def get_used_keys(self) -> set[str]:
        return super().get_used_keys() | {"deployments"}

    def to_learner_options(self) -> LearnerOptions:
        keys = self.model_fields_set - {"deployments"}
        return LearnerOptions.model_validate({key: getattr(self, key) for key in keys})


_METHOD_TAGS = {"pdgd": "<pdgd>", "dbgd": "<dueling>", "mgd": "<dueling>"}


def _select_options_type(raw_value: Any) -> str:
    """A learner is counterfactual if it has a key or method that only those have."""
    keys = raw_value if isinstance(raw_value, dict) else getattr(raw_value, "__dict__", {})
    method = str(keys.get("method") or "default")
    if method in _METHOD_TAGS:
        return _METHOD_TAGS[method]
    if method not in METHODS:
        raise build_unknown_name_error("method", method, [*METHODS, *_METHOD_TAGS])
    if method != "default":
        return "<redeployment>"
    counterfactual_keys = RedeploymentOptions.model_fields.keys() - {"method", "propensity"}
    return "<redeployment>" if keys.keys() & counterfactual_keys else "<default>"


OnlineLearnerOptions = Annotated[
    Annotated[PosteriorSamplingOptions, Tag("<default>")]
    | Annotated[PDGDOptions, Tag("<pdgd>")]
    | Annotated[DuelingBanditOptions, Tag("<dueling>")]
    | Annotated[RedeploymentOptions, Tag("<redeployment>")],
    Discriminator(_select_options_type),
]
