"""The spec key that gives every learner the same number of tuning trials."""

from typing import Any

from pydantic import Field, ValidationInfo, field_validator

from ltr_cli.core.search import MAX_GRID_SIZE
from ltr_cli.specs.base import Spec


def _set_trial_count(raw_learner: Any, trial_count: int) -> Any:
    """Returns `raw_learner` with `search.trials` set. A malformed one is left to its validator."""
    if not isinstance(raw_learner, dict):
        return raw_learner
    search = raw_learner.get("search") or {}
    if not isinstance(search, dict):
        return raw_learner
    return raw_learner | {"search": search | {"trials": trial_count}}


class TunableSpec(Spec):
    tuning_trials: int | None = Field(
        None, ge=1, le=MAX_GRID_SIZE, exclude_if=lambda value: value is None
    )
    """Tunes every learner by random search on validation data, with this number of trials."""

    @field_validator("learners", "skyline", mode="before", check_fields=False)
    @classmethod
    def _apply_tuning_trials(cls, raw_value: Any, info: ValidationInfo) -> Any:
        trial_count = info.data.get("tuning_trials")
        if not trial_count or not isinstance(raw_value, dict):
            return raw_value
        if info.field_name == "skyline":
            return _set_trial_count(raw_value, trial_count)
        return {name: _set_trial_count(keys, trial_count) for name, keys in raw_value.items()}
