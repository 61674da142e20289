"""The sections of a personalisation spec."""

from collections.abc import Iterator
from math import pow
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    Field,
    field_validator,
    model_validator,
)

from ltr_cli.click_logs.options import LogOptions
from ltr_cli.clicks.models import UBM_TABLE
from ltr_cli.clicks.options import ClickModelOptions, Probability
from ltr_cli.core.errors import InvalidKeyError, UserError, build_unknown_name_error
from ltr_cli.core.options import MethodOptions, Names, OneOrMany, Options
from ltr_cli.core.search import expand_grid
from ltr_cli.debiasing.options import Propensity

Positive = Annotated[float, Field(gt=0, le=1e6)]
_NON_EMPTY = Field(min_length=1)


class PopulationOptions(Options):
    """The simulated or logged users."""

    count: int = Field(6000, ge=4, le=10_000_000)
    """Simulated users: how many, those for tuning included."""
    tastes: Literal["shared", "independent", "global"] = "shared"
    """Simulated users: tastes are shared among correlated features, independent for each feature,
    or absent, so that everyone agrees with the dataset's labels."""
    strength: float = Field(1.0, ge=0, le=100)
    """Simulated users: how far taste moves a grade, in standard deviations of a page's labels."""
    fewest_queries: int = Field(4, ge=2)
    """Simulated users: the shortest history."""
    most_queries: int = Field(100, ge=2, le=10_000)
    """Simulated users: the longest history."""
    tail: float = Field(1.0, ge=0.1, le=100)
    """Simulated users: the share with at least n queries falls as 1 / n^this."""
    repeat: Probability = 0.2
    """Simulated users: the probability that a query is one of the user's earlier ones."""
    tuning_share: float = Field(0.5, gt=0, lt=1)
    """The share of users on whom settings are chosen. Results come from the others."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides the users, their queries and tastes. The run's own seed decides their clicks."""

    @property
    def mean_queries(self) -> float:
        lengths = range(self.fewest_queries + 1, self.most_queries + 1)
        return self.fewest_queries + sum(pow(self.fewest_queries / n, self.tail) for n in lengths)

    @model_validator(mode="after")
    def _validate_lengths(self) -> Self:
        if self.fewest_queries > self.most_queries:
            raise UserError("`fewest_queries` is above `most_queries`. Change one of them")
        return self


class PageOptions(ClickModelOptions):
    """How simulated users click on the global ranker's results."""

    top_k: int = Field(10, ge=2, le=1000)
    """How many results a page holds."""

    @model_validator(mode="after")
    def _validate_depth(self) -> Self:
        if self.model == "ubm" and self.top_k > len(UBM_TABLE):
            raise UserError("ubm's table covers ten ranks; set top_k to 10 or less")
        return self


class UserLogOptions(LogOptions):
    """A real log, with one row per impression and columns for the user and the time."""

    propensity: Propensity = "estimated"
    """Its position bias: `estimated`, one method by name, a curve from rank 1 ([1] is no bias), a
    .json file from `ltr propensity`, or an assumed click model."""

    @field_validator("propensity")
    @classmethod
    def _validate_propensity(cls, raw_value: Any) -> Any:
        if raw_value == "known":
            raise UserError("only simulated users have a `known` bias. Use `estimated`, or a curve")
        return raw_value


class ProtocolOptions(Options):
    """How each user's history is split by time."""

    kind: Literal["batch", "online"] = "batch"
    """batch adapts once and tests on the last queries. online tests each query, then updates."""
    test_queries: int = Field(5, ge=1, le=10_000)
    """batch: how many of a user's last queries are tested; never above half."""
    adapt_queries: int = Field(50, ge=1, le=10_000)
    """The most queries that a user's ranker learns from: the latest ones."""
    judge: Literal["auto", "clicks"] = "auto"
    """What the metrics count as relevant. auto is a simulated user's own grades, or a log's
    clicks."""


class AdaptationMethod(NamedTuple):
    keys: tuple[str, ...]
    """The learner keys that it reads, in addition to `preferences` and `c`."""
    defaults: dict[str, list[Any]]
    pooled: bool = False


_GROUPING_KEYS = ("grouping", "groups", "patterns", "shift")
_BASELINE_DEFAULTS = {"preferences": ["position", "ips", "rules"]}
_PER_USER_C = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0]
_POOLED_C = [1.0, 10.0, 100.0]

DEFAULT, LIGHTGBM = "default", "lightgbm"
METHODS = {
    DEFAULT: AdaptationMethod((), {}),
    LIGHTGBM: AdaptationMethod((), {}),
    "adapted": AdaptationMethod(("loss", "kernel", "gamma", "rho", *_GROUPING_KEYS), {}),
    "tar_ranksvm": AdaptationMethod((), _BASELINE_DEFAULTS | {"c": [*_PER_USER_C, 10.0]}),
    "ra_ranksvm": AdaptationMethod(
        ("rho",),
        _BASELINE_DEFAULTS | {"c": [0.0, *_PER_USER_C], "rho": [0.03, 0.1, 0.25, 0.5, 0.75, 1.0]},
    ),
    "pooled": AdaptationMethod(
        _GROUPING_KEYS, _BASELINE_DEFAULTS | {"c": [0.0, *_POOLED_C]}, pooled=True
    ),
    "transrank": AdaptationMethod(
        ("source", "keep"), _BASELINE_DEFAULTS | {"c": _POOLED_C}, pooled=True
    ),
    "iw_ranksvm": AdaptationMethod(("source",), _BASELINE_DEFAULTS | {"c": _POOLED_C}, pooled=True),
    "clrank": AdaptationMethod(("source",), _BASELINE_DEFAULTS | {"c": _POOLED_C}, pooled=True),
}


class Hyperparameters(NamedTuple):
    """One point of a learner's grid."""

    method: str = "adapted"
    preferences: str = "position"
    loss: str = "hinge"
    kernel: str = "linear"
    grouping: str = "svd"
    patterns: tuple[str, ...] = ()
    groups: int = 1
    shift: float = 0.5
    gamma: float = 1.0
    rho: float = 1.0
    keep: float = 1.0
    source: float = 0.5
    c: float = 1.0


class AdapterOptions(MethodOptions):
    """A learner from users' clicks. A key with several values is chosen on the tuning users.

    Some defaults depend on the method; `ltr run --dry-run` shows them.
    """

    method: str = "adapted"
    """Per user: default, adapted, tar_ranksvm or ra_ranksvm. On everyone's clicks: lightgbm,
    pooled, transrank, iw_ranksvm or clrank. A learner that is named after one needs no `method`."""
    preferences: Annotated[list[Literal["position", "ips", "rules"]], OneOrMany, _NON_EMPTY] = (
        Field(["position"])
    )
    """How clicks become pairs: with position as a known margin offset, weighted by inverse
    propensities, or by the click rules, which ignore position bias."""
    c: Annotated[list[Annotated[float, Field(ge=0, le=1e6)]], OneOrMany, _NON_EMPTY] = Field(
        [0.0, 0.03, 0.1, 0.3, 1.0, 3.0]
    )
    """The clicks' weight against the penalty. 0 keeps the global ranker."""
    loss: Literal["ranknet", "lambdarank", "hinge"] = "ranknet"
    """adapted: hinge is RankSVM with margin rescaling."""
    kernel: Literal["linear", "rbf"] = "linear"
    """adapted: the form of a user's correction to the global score."""
    gamma: Annotated[list[Positive], OneOrMany, _NON_EMPTY] = Field([0.1, 0.5])
    """rbf: exp(-gamma * d^2), where d^2 averages 1 between the documents of a page."""
    grouping: Annotated[
        list[Literal["svd", "cross", "name", "random", "single"]], OneOrMany, _NON_EMPTY
    ] = Field(["svd"])
    """How features are grouped. random and single, one group per feature, are controls."""
    groups: Annotated[list[Annotated[int, Field(ge=1)]], OneOrMany, _NON_EMPTY] = Field([8, 32])
    """svd, cross, random: the number of groups."""
    patterns: Names = Field(default_factory=list)
    """name: one pattern per group, such as `bm25_*`. By default, those for MSLR and LETOR."""
    shift: Annotated[list[Probability], OneOrMany, _NON_EMPTY] = Field([0.9])
    """The share of the prior variance that belongs to the shifts; the scales have the rest."""
    rho: Annotated[list[Probability], OneOrMany, _NON_EMPTY] = Field([0.25, 0.5, 1.0])
    """adapted, ra_ranksvm: a user's weights are pulled towards rho times the global ones."""
    source: Annotated[list[Probability], OneOrMany, _NON_EMPTY] = Field([0.5, 0.9])
    """transrank, iw_ranksvm, clrank: the labelled data's share of the loss."""
    keep: Annotated[list[Annotated[float, Field(gt=0, le=1)]], OneOrMany, _NON_EMPTY] = Field(
        [0.3, 0.7]
    )
    """transrank: the share of labelled queries that is kept."""

    @model_validator(mode="before")
    @classmethod
    def _apply_method_defaults(cls, raw_value: Any) -> Any:
        if not isinstance(raw_value, dict):
            return raw_value
        if (method := str(raw_value.get("method", "adapted"))) not in METHODS:
            raise build_unknown_name_error("method", method, METHODS)
        implied_grouping = {"grouping": ["name"]} if raw_value.get("patterns") else {}
        return METHODS[method].defaults | implied_grouping | raw_value

    def get_used_keys(self) -> set[str]:
        if self.method in (DEFAULT, LIGHTGBM):
            return {"method"}
        keys = {"method", "preferences", "c", *METHODS[self.method].keys}
        if self.kernel != "rbf":
            keys.discard("gamma")
        if "name" not in self.grouping:
            keys.discard("patterns")
        if set(self.grouping) <= {"name", "single"}:
            keys.discard("groups")
        return keys

    @model_validator(mode="after")
    def _validate_method_keys(self) -> Self:
        if inapplicable_keys := self.get_inapplicable_keys():
            key, used_keys = inapplicable_keys[0], ", ".join(sorted(self.get_used_keys()))
            raise InvalidKeyError(
                f"`{key}` does not apply to this learner, which takes {used_keys}", key
            )
        if self.kernel == "rbf" and self.loss != "hinge":
            raise InvalidKeyError("`kernel: rbf` needs RankSVM's dual. Add `loss: hinge`", "kernel")
        expand_grid(self._build_grid())
        return self

    def _build_grid(self) -> dict[str, list[Any]]:
        values = {
            key: getattr(self, key)
            for key in Hyperparameters._fields
            if key in self.get_used_keys()
        }
        if "patterns" in values:
            values["patterns"] = tuple(self.patterns)
        return {key: value if isinstance(value, list) else [value] for key, value in values.items()}

    def iterate_hyperparameters(self) -> Iterator[Hyperparameters]:
        """Yields the grid. All points with c = 0 equal the global ranker, so one is kept."""
        points = [Hyperparameters(**point) for point in expand_grid(self._build_grid())]
        yield from [point for point in points if not point.c][:1]
        yield from (point for point in points if point.c)

    def get_varied_values(self, hyperparameters: Hyperparameters) -> dict[str, Any]:
        """Returns the values of the keys that vary in the grid."""
        grid = self._build_grid() if hyperparameters.c else {"c": [0, 0]}
        return {
            key: getattr(hyperparameters, key) for key, values in grid.items() if len(values) > 1
        }
