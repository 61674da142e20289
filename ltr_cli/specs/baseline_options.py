"""The `baselines` section: existing rankers that become rows of an experiment."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from ltr_cli.core.errors import InvalidKeyError
from ltr_cli.core.options import MethodOptions, Names
from ltr_cli.specs.base import Spec

BASELINES_KEY = "baselines"
_KEYS_BY_SOURCE = {"run": {"ranker", "plugins"}, "model": {"features", "plugins"}, "column": set()}


class BaselineOptions(MethodOptions):
    """An existing ranker. Exactly one of `run`, `model` and `column` gives it."""

    run: Path | None = None
    """The directory of an earlier run."""
    model: Path | None = None
    """A model file of LightGBM (text) or XGBoost (JSON or UBJSON), or a ranker that ltr saved."""
    column: str | None = None
    """A column of scores, or an svmlight feature id. It is then not a feature of any learner."""
    ranker: str | None = None
    """run: the name of its ranker. By default `default`, or its only learner."""
    features: Names | None = None
    """model: the feature for each of its inputs, in order, in place of the names in the file."""
    plugins: Names = Field(default_factory=list, exclude_if=lambda value: not value)
    """The plug-in scorers that a stored ranker may import, as module:name."""

    def _list_sources(self) -> list[str]:
        return [key for key in _KEYS_BY_SOURCE if getattr(self, key) is not None]

    def get_used_keys(self) -> set[str]:
        source = self._list_sources()[0]
        return {source, *_KEYS_BY_SOURCE[source]}

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if len(sources := self._list_sources()) != 1:
            raise InvalidKeyError("a baseline takes exactly one of `run`, `model` and `column`")
        if keys := [key for key in self.get_inapplicable_keys() if getattr(self, key)]:
            raise InvalidKeyError(
                f"`{keys[0]}` does not apply beside `{sources[0]}`. Remove it", keys[0]
            )
        return self


class BaselineSpec(Spec):
    """The spec of an experiment that can score existing rankers."""

    baselines: dict[str, BaselineOptions] = Field(
        default_factory=dict, exclude_if=lambda value: not value
    )
    """Existing rankers to test beside the learners, by name. They are not trained."""

    def validate_baseline_names(self, reserved: Iterable[str]) -> None:
        if names := sorted(self.baselines.keys() & {"", *reserved, *self.get_learner_names()}):
            raise InvalidKeyError(
                f"the run has another ranker named {names[0]!r}. Rename the baseline",
                f"{BASELINES_KEY}.{names[0]}",
            )
