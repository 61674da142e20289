"""The options of a click model."""

from pydantic import field_validator

from ltr_cli.clicks.models import CLICK_MODELS
from ltr_cli.clicks.models.parameters import ATTRACTION_KEYS, ClickModelKeys, Probability
from ltr_cli.clicks.models.stored import is_model_path
from ltr_cli.core.plugins import is_plugin, validate_component_name

__all__ = ["ClickModelOptions", "Probability"]


class ClickModelOptions(ClickModelKeys):
    """A click model. It accepts the keys of the other models, so that a sweep can vary `model`."""

    @field_validator("model")
    @classmethod
    def _validate_model(cls, name: str) -> str:
        return (
            name
            if is_model_path(name)
            else validate_component_name("click model", name, CLICK_MODELS)
        )

    def get_ignored_keys(self) -> set[str]:
        """Returns the keys that have no effect on these users. A plug-in may read any key."""
        if is_plugin(self.model):
            return set()
        model_keys = ATTRACTION_KEYS if is_model_path(self.model) else CLICK_MODELS[self.model].keys
        used_keys = {"model", *model_keys}
        if self.curve != "exponential":
            used_keys.discard("decay")
        if self.relevance != "binary":
            used_keys.discard("threshold")
        return ClickModelKeys.model_fields.keys() - used_keys
