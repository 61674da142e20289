"""The base classes of every section of a spec."""

from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from ltr_cli.core.errors import InvalidKeyError, build_unknown_name_error


class Options(BaseModel):
    """Immutable settings that reject unknown keys. A field's docstring is its description."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, raw_value: Any) -> Any:
        if isinstance(raw_value, dict):
            for key in raw_value:
                if key not in cls.model_fields:
                    error = build_unknown_name_error("key", key, cls.model_fields)
                    raise InvalidKeyError(error, str(key))
        return raw_value


class MethodOptions(Options):
    """Options whose applicable keys depend on the chosen method. Only those are serialised."""

    def get_used_keys(self) -> set[str]:
        raise NotImplementedError

    def get_inapplicable_keys(self) -> list[str]:
        """Returns the keys that were set but that the method does not read."""
        return sorted(self.model_fields_set - self.get_used_keys())

    @model_serializer(mode="wrap")
    def _serialise_used_keys(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        used_keys = self.get_used_keys()
        return {
            key: value for key, value in serialise(self).items() if key in used_keys and value != {}
        }


def wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


OneOrMany = BeforeValidator(wrap_in_list)
"""Accepts `key: x` for `key: [x]`, as in `Annotated[list[Path], OneOrMany]`."""
Names = Annotated[list[str], OneOrMany]
