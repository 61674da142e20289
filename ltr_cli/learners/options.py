"""A spec's learners, and the published pairings that `method` names."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from ltr_cli.core.errors import InvalidKeyError, UserError, build_unknown_name_error
from ltr_cli.core.options import MethodOptions, OneOrMany
from ltr_cli.core.plugins import is_plugin, validate_component_name
from ltr_cli.core.search import expand_grid, sample_points
from ltr_cli.debiasing.estimators import ESTIMATORS
from ltr_cli.debiasing.options import DebiasOptions
from ltr_cli.learners.feature_selection import FeatureSelection
from ltr_cli.learners.plugin_params import validate_params
from ltr_cli.learners.rules import RULE_MODELS, RuleOptions
from ltr_cli.learners.search_spaces import SearchOptions, SearchSpace, get_search_space
from ltr_cli.rankers.losses import LOSSES
from ltr_cli.rankers.models import MODELS, get_model_family
from ltr_cli.rankers.options import TrainingOptions

BLEND = "blend"

METHODS: dict[str, dict[str, str]] = {
    "default": {"model": BLEND},
    "regression": {"model": "linear", "loss": "regression"},
    "ranksvm": {"model": "linear", "loss": "hinge"},
    "propensity_svm": {"model": "linear", "loss": "hinge", "estimator": "ips"},
    "propdcg": {"model": "linear", "loss": "propdcg"},
    "lambdamart": {"model": "trees", "loss": "lambdamart"},
    "unbiased_lambdamart": {"model": "trees", "estimator": "pairwise_debiasing"},
    "regression_em": {"model": "trees", "estimator": "regression_em"},
    "dla": {"model": "mlp", "estimator": "dla"},
    "two_tower": {"model": "mlp", "estimator": "two_tower"},
    **{name: {"model": name} for name in ("borda", "rrf", "fusion")},
    **{
        loss: {"model": "mlp", "loss": loss}
        for loss in (
            *("ranknet", "lambdarank", "lambdaloss", "softmax", "listnet", "listmle"),
            *("plrank", "approx_ndcg", "neural_ndcg"),
        )
    },
}
CLICK_KEYS = frozenset(DebiasOptions.model_fields) - {"params"}
_LOSS_KEYS = ("gain", "cutoff", "temperature")
_NOT_TUNABLE = {
    "tune",
    "search",
    "method",
    "model",
    "estimator",
    "propensity",
    "smoothing",
    "features",
    *RULE_MODELS,
}


def _estimator_has_loss(estimator: Any) -> bool:
    return str(estimator) in ESTIMATORS and ESTIMATORS[estimator].objective is not None


def _infer_model(raw_options: dict[str, Any]) -> str:
    """Returns the model of the first method with the same loss, or estimator that defines one."""
    key = "estimator" if _estimator_has_loss(raw_options.get("estimator")) else "loss"
    if key not in raw_options:
        return BLEND
    matches = (keys["model"] for keys in METHODS.values() if keys.get(key) == raw_options[key])
    return next(matches, "mlp")


def _get_search_space(model: str, loss: Any, estimator: Any) -> SearchSpace:
    if model == BLEND:
        return {}
    return get_search_space(model, None if _estimator_has_loss(estimator) else str(loss))


def _select_search_keys(raw_options: dict[str, Any]) -> dict[str, Any]:
    """Fills in `search.keys`, because a stored spec does not record which keys the user set."""
    search, grid = raw_options.get("search"), raw_options.get("tune")
    if not isinstance(search, dict) or search.get("keys") is not None:
        return raw_options
    loss, estimator = raw_options.get("loss"), raw_options.get("estimator")
    space = _get_search_space(str(raw_options["model"]), loss, estimator)
    user_keys = raw_options | (grid if isinstance(grid, dict) else {})
    keys = [key for key in space if key not in user_keys]
    return raw_options | {"search": search | {"keys": keys}}


def _expand_method(raw_options: dict[str, Any]) -> dict[str, Any]:
    method = raw_options.pop("method", None)
    if method is None:
        return {"model": _infer_model(raw_options)} | raw_options
    if str(method) not in METHODS:
        raise InvalidKeyError(build_unknown_name_error("method", method, METHODS), "method")
    method_keys = dict(METHODS[method])
    if raw_options.keys() >= {"model", "loss"} and raw_options | method_keys != raw_options:
        message = f"`model` and `loss` contradict `method: {method}`. Remove one of the three"
        raise InvalidKeyError(message, "method")
    if _estimator_has_loss(raw_options.get("estimator")):
        method_keys.pop("loss", None)
    return method_keys | raw_options


class LearnerOptions(RuleOptions, DebiasOptions, TrainingOptions, MethodOptions):
    """A model, a loss and, on clicks, an estimator. `{}` is the default learner."""

    method: str | None = Field(None, exclude=True)
    """A published pairing, such as ranksvm, ranknet, lambdarank, lambdamart or dla."""
    model: str = BLEND
    """blend (the default learner), linear, mlp, attention, trees, borda, rrf, fusion, or a torch
    scorer as `module:name`."""
    tune: dict[str, Annotated[list[Any], OneOrMany, Field(min_length=1)]] = Field(
        default_factory=dict
    )
    """Values to try for other keys. The best combination on validation data is kept."""
    search: SearchOptions | None = Field(None, exclude_if=lambda value: value is None)
    """Random search over the model's ranges, as {trials: 20}. `tuning_trials` sets it for all."""
    features: FeatureSelection | None = Field(None, exclude_if=lambda value: value is None)
    """The features to use, as {include: [...], exclude: [...]}. By default all."""

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, raw_options: Any) -> Any:
        if raw_options is not None and not isinstance(raw_options, dict):
            return raw_options
        raw_options = _select_search_keys(_expand_method(dict(raw_options or {})))
        model = str(raw_options["model"])
        defaults = {} if model == BLEND else dict(get_model_family(model).defaults)
        if _estimator_has_loss(raw_options.get("estimator")):
            defaults.pop("loss", None)
            defaults["propensity"] = "estimated"
        return defaults | raw_options

    @field_validator("tune", mode="before")
    @classmethod
    def _flatten_tuned_params(cls, grid: Any) -> Any:
        """Reads `params: {power: [1, 2]}`, as an override writes it, as `params.power`."""
        if not (isinstance(grid, dict) and isinstance(params := grid.get("params"), dict)):
            return grid
        flattened = {f"params.{name}": values for name, values in params.items()}
        return {key: values for key, values in grid.items() if key != "params"} | flattened

    @property
    def weighs_by_precision(self) -> bool:
        return self.model == BLEND or (self.loss in LOSSES and LOSSES[self.loss].pointwise)

    def find_click_keys(self) -> set[str]:
        """Returns the keys that were set but do not apply to labels, as `objective: value` does."""
        set_keys = self.model_fields_set - ({"objective"} if self.objective == "value" else set())
        return (set_keys | self.tune.keys()) & CLICK_KEYS

    def get_used_keys(self) -> set[str]:
        keys = {"model", "tune", "search", "params", "features", *RULE_MODELS, *CLICK_KEYS}
        if self.model != BLEND:
            keys.update(get_model_family(self.model).keys)
        if _estimator_has_loss(self.estimator):
            keys -= {"loss", "unshown"}
        if "loss" in keys:
            keys.update(LOSSES[self.loss].keys if self.loss in LOSSES else _LOSS_KEYS)
        return keys

    @model_validator(mode="after")
    def _validate_learner(self) -> Self:
        with _attribute_errors("model"):
            validate_component_name("model", self.model, MODELS | {BLEND: None})
        with _attribute_errors("loss"):
            validate_component_name("loss", self.loss, LOSSES)
        has_loss = self.model != BLEND and "loss" in get_model_family(self.model).keys
        if _estimator_has_loss(self.estimator) and not has_loss:
            message = f"{self.estimator} trains one model: linear, mlp, attention or trees"
            raise InvalidKeyError(message, "estimator")
        for key, models in RULE_MODELS.items():
            if getattr(self, key) and self.model not in models:
                message = f"the model {self.model} cannot guarantee `{key}`. Remove it, or set "
                raise InvalidKeyError(f"{message}`model` to one of {', '.join(models)}", key)
        if keys := self.get_inapplicable_keys():
            loss = self.estimator if _estimator_has_loss(self.estimator) else self.loss
            learner = "the default learner" if self.model == BLEND else self.model
            learner += f" with {loss}" if has_loss else ""
            message = f"`{keys[0]}` does not apply to {learner}. Remove it, or set `method`"
            raise InvalidKeyError(message, keys[0])
        if keys := sorted(self.tune.keys() & _NOT_TUNABLE):
            message = f"`{keys[0]}` cannot be tuned. Define one learner for each value"
            raise InvalidKeyError(message, f"tune.{keys[0]}")
        if self.tune:
            self._validate_candidates()
        elif self.model == "attention" and (
            len(set(self.hidden)) != 1 or self.hidden[0] % self.heads
        ):
            message = f"attention needs equal `hidden` widths that `heads` ({self.heads}) divides"
            raise InvalidKeyError(f"{message}; got {self.hidden}", "hidden")
        elif self.params:
            components = {"loss": self.loss, "model": self.model, "estimator": self.estimator}
            plugins = {kind: name for kind, name in components.items() if is_plugin(name)}
            with _attribute_errors("params"):
                validate_params(self.params, plugins)
        return self

    @model_validator(mode="after")
    def _validate_search(self) -> Self:
        space = _get_search_space(self.model, self.loss, self.estimator)
        for key in (self.search and self.search.keys) or []:
            if key not in space:
                message = f"`{key}` has no search range for {self.model}. List its values in `tune`"
                raise InvalidKeyError(message, "search.keys")
        return self

    def _validate_candidates(self) -> None:
        try:
            for point in expand_grid(self.tune):
                self._build_candidate(point)
        except ValidationError as error:
            details = error.errors()[0]
            message = details["msg"].removeprefix("Value error, ")
            if details["loc"]:
                message = f"`{details['loc'][0]}` cannot be {details['input']!r}: {message}"
            raise InvalidKeyError(f"in `tune`, {message}", "tune") from None

    def find_overridden_keys(self) -> list[str]:
        """Returns the tuned keys that are also set to a non-default value outside the grid."""
        defaults = LearnerOptions.model_construct(**get_model_family(self.model).defaults)
        values = {f"params.{name}": value for name, value in self.params.items()} | {
            key: getattr(self, key)
            for key in self.model_fields_set - {"loss"}
            if getattr(self, key) != getattr(defaults, key)
        }
        return [key for key, grid in self.tune.items() if key in values and values[key] not in grid]

    def _build_candidate(self, point: dict[str, Any]) -> LearnerOptions:
        fixed_keys = self.model_fields_set & LearnerOptions.model_fields.keys() - {"tune", "search"}
        keys = {key: getattr(self, key) for key in fixed_keys}
        for key, value in point.items():
            if key.startswith("params."):
                keys["params"] = keys.get("params", {}) | {key.removeprefix("params."): value}
            else:
                keys[key] = value
        return LearnerOptions.model_validate(keys)

    def iterate_candidates(self, seed: int = 0) -> Iterator[tuple[dict[str, Any], LearnerOptions]]:
        """Yields each point of `search` or of the `tune` grid, and the learner with its values."""
        points = expand_grid(self.tune)
        if self.search:
            ranges = _get_search_space(self.model, self.loss, self.estimator)
            space = {key: ranges[key] for key in self.search.keys or [] if key not in self.tune}
            points = sample_points(space, self.tune, self.search.trials, seed)
            points[0] = {key: getattr(self, key) for key in space} | points[0]
        for point in points:
            yield point, self._build_candidate(point)


@contextmanager
def _attribute_errors(key: str) -> Iterator[None]:
    """Attributes a `UserError` in the block to `key`, so that its line is reported."""
    try:
        yield
    except UserError as error:
        raise InvalidKeyError(error, key) from error
