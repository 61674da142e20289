"""The `sweep` section of a spec."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, model_validator

from ltr_cli.core.options import OneOrMany, Options

MAX_CELL_COUNT = 50_000


def flatten_keys(content: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns `content` with nested keys joined by dots."""
    flattened: dict[str, Any] = {}
    for key, value in content.items():
        if isinstance(value, dict) and value:
            flattened |= flatten_keys(value, f"{prefix}{key}.")
        else:
            flattened[f"{prefix}{key}"] = value
    return flattened


class SweepOptions(Options):
    """Keys with their values, such as {clicks.eta: [0, 1, 2], seeds: 3}. All combinations run."""

    model_config = ConfigDict(json_schema_extra={"additionalProperties": True})

    grid: dict[str, Annotated[list[Any], OneOrMany, Field(min_length=1)]] = Field(
        default_factory=dict
    )
    """The values of each key. Keys may also be listed directly under `sweep`."""
    seeds: int | None = Field(None, ge=1, le=MAX_CELL_COUNT)
    """How many seeds to run, counting from the spec's `seed`."""
    folds: int | None = Field(None, ge=1, le=MAX_CELL_COUNT)
    """Runs `dataset.fold` from 1 to this."""

    @model_validator(mode="before")
    @classmethod
    def _collect_grid(cls, raw_value: Any) -> Any:
        if not isinstance(raw_value, dict) or not isinstance(
            grid := raw_value.get("grid", {}), dict
        ):
            return raw_value
        counts = {key: raw_value[key] for key in ("seeds", "folds") if key in raw_value}
        direct_axes = {
            key: value for key, value in raw_value.items() if key not in cls.model_fields
        }
        return counts | {"grid": flatten_keys(grid) | flatten_keys(direct_axes)}
