"""The `clicks` section of a simulated experiment."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from ltr_cli.clicks.models import UBM_TABLE
from ltr_cli.clicks.options import ClickModelOptions, Probability
from ltr_cli.clicks.simulation.policies import POLICIES
from ltr_cli.core.errors import InvalidKeyError, build_unknown_name_error


class SimulationOptions(ClickModelOptions):
    """Simulated clicks on the initial ranker's results."""

    sessions: int = Field(100_000, ge=1, le=10**15)
    """Sessions on the training queries. Validation queries get as many per query."""
    top_k: int | None = Field(10, ge=1)
    """How many results are shown. `null` shows the whole list."""
    policy: str = "fixed"
    """How results are ordered: fixed, shuffle (the top k), swap (neighbours) or plackett_luce."""
    explore: Probability = 1.0
    """The share of sessions that follow `policy`. The others see the fixed ranking."""
    temperature: float = Field(1.0, gt=0)
    """plackett_luce: the noise, in standard deviations of the scores within a query."""
    lists: int = Field(50, ge=1, le=10_000)
    """shuffle, plackett_luce: the most lists sampled per query. Further sessions reuse them."""
    frequency: Literal["uniform", "zipf"] = "uniform"
    """How sessions are distributed over queries."""
    zipf_exponent: float = Field(1.0, gt=0, le=10)
    """zipf: the n-th most frequent query is issued in proportion to 1 / n^this."""

    @field_validator("policy")
    @classmethod
    def _validate_policy(cls, name: str) -> str:
        if name not in POLICIES:
            raise build_unknown_name_error("policy", name, POLICIES)
        return name

    @model_validator(mode="after")
    def _validate_depth(self) -> Self:
        if self.model == "ubm" and (self.top_k is None or self.top_k > len(UBM_TABLE)):
            raise InvalidKeyError("ubm's table covers ten ranks; set top_k to 10 or less", "top_k")
        return self

    def get_ignored_keys(self) -> set[str]:
        policy_keys = {key for policy in POLICIES.values() for key in policy.keys}
        ignored_keys = super().get_ignored_keys() | (policy_keys - set(POLICIES[self.policy].keys))
        return ignored_keys if self.frequency == "zipf" else ignored_keys | {"zipf_exponent"}
