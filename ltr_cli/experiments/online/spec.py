"""The spec of an online experiment."""

from typing import Any, Self

from pydantic import Field, model_validator

from ltr_cli.clicks.simulation.options import SimulationOptions
from ltr_cli.core.errors import InvalidKeyError
from ltr_cli.experiments.ranking.spec import RankingSpec
from ltr_cli.online_learning.options import (
    DuelingBanditOptions,
    OnlineLearnerOptions,
    OnlineOptions,
    PDGDOptions,
    PosteriorSamplingOptions,
)

MAX_SEQUENTIAL_SESSIONS = 10**9


def is_online_spec(content: dict[str, Any]) -> bool:
    return "online_learning" in content


def _build_default_learners() -> dict[str, OnlineLearnerOptions]:
    return {"default": PosteriorSamplingOptions()}


class OnlineSpec(RankingSpec):
    """Online learning to rank from simulated clicks."""

    clicks: SimulationOptions
    """The simulated users. Each learner serves `clicks.sessions` sessions."""
    online_learning: OnlineOptions
    """Makes this an online experiment."""
    learners: dict[str, OnlineLearnerOptions] = Field(  # type: ignore[assignment]
        default_factory=_build_default_learners, min_length=1
    )
    """Online methods, or counterfactual learners to redeploy, by name."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_tuning_trials(cls, raw_value: Any) -> Any:
        if isinstance(raw_value, dict) and raw_value.get("tuning_trials") is not None:
            message = "online learners have no validation data, so `tuning_trials` does not apply"
            raise InvalidKeyError(f"{message}. Sweep their keys instead", "tuning_trials")
        return raw_value

    @model_validator(mode="after")
    def _validate_session_count(self) -> Self:
        for name, learner in self.learners.items():
            is_sequential = isinstance(learner, PDGDOptions | DuelingBanditOptions)
            if is_sequential and self.clicks.sessions > MAX_SEQUENTIAL_SESSIONS:
                raise InvalidKeyError(
                    f"{name!r} updates after every session, so `clicks.sessions` is limited to "
                    f"{MAX_SEQUENTIAL_SESSIONS:,}",
                    "clicks.sessions",
                )
        return self
