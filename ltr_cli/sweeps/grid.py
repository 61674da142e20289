"""Expands a spec and its sweep axes into validated cells, ordered to maximise stage reuse."""

import json
import re
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

from pydantic import ValidationError

from ltr_cli.core.errors import UserError
from ltr_cli.core.search import expand_grid
from ltr_cli.experiments.kinds import validate_spec
from ltr_cli.specs.base import DISPLAY_NAMES_KEY, Spec
from ltr_cli.specs.overrides import is_descendant_key
from ltr_cli.specs.raw_spec import RawSpec
from ltr_cli.specs.sweep_options import MAX_CELL_COUNT, SweepOptions

type Axes = dict[str, list[Any]]

SEED_KEY, FOLD_KEY = "seed", "dataset.fold"
_MAX_CELL_NAME_LENGTH = 100
# Keys of earlier stages vary more slowly, so that adjacent cells share those stages.
_STAGE_ORDER = {
    "dataset": 0,
    SEED_KEY: 1,
    "initial_ranker": 2,
    "learners": 4,
    "skyline": 4,
    "evaluation": 4,
}
_DEFAULT_STAGE_ORDER = 3


def format_value(value: Any) -> str:
    """Formats `value` as it would be typed on the command line."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_point(point: dict[str, Any], separator: str = ", ") -> str:
    return separator.join(f"{key}={format_value(value)}" for key, value in point.items())


def compute_short_digest(content: Any) -> str:
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


def get_section_name(key: str) -> str:
    return key.partition(".")[0]


@dataclass(frozen=True)
class Cell:
    point: dict[str, Any]
    """The value of each swept key."""
    spec: Spec

    @property
    def name(self) -> str:
        """The directory name. A digest distinguishes names that a file system might conflate."""
        text = format_point(dict(sorted((self.point | {SEED_KEY: self.spec.seed}).items())), ",")
        slug = re.sub(r"[^a-z0-9_.,=@+-]+", "_", text.lower())[:_MAX_CELL_NAME_LENGTH].strip(".")
        return slug if slug == text else f"{slug}-{compute_short_digest(text)}"


@dataclass(frozen=True)
class Grid:
    base_spec: RawSpec
    """With `overrides` applied, and without the `sweep` section."""
    axes: Axes
    overrides: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_spec(
        cls,
        raw_spec: RawSpec,
        arguments: Axes,
        seed_count: int | None = None,
        fold_count: int | None = None,
    ) -> Grid:
        """A key in `arguments` replaces that axis of the spec. A single value is an override."""
        overrides = {
            key: values[0] if len(values) == 1 else values
            for key, values in arguments.items()
            if len(values) == 1 or get_section_name(key) == "sweep"
        }
        raw_spec = raw_spec.with_values(overrides)
        options = _validate_sweep_section(raw_spec)
        content = {key: value for key, value in raw_spec.content.items() if key != "sweep"}
        first_seed = content[SEED_KEY] if isinstance(content.get(SEED_KEY), int) else 0
        count_axes = _build_count_axes(first_seed, seed_count, fold_count)
        argument_axes = {key: values for key, values in arguments.items() if key not in overrides}
        for key in count_axes:
            if key in argument_axes or (key == FOLD_KEY and key in overrides):
                raise UserError(f"{key} has both values and a count. Give one of them")
        spec_count_axes = _build_count_axes(first_seed, options.seeds, options.folds)
        if duplicate_keys := spec_count_axes.keys() & options.grid:
            raise UserError(
                f"{raw_spec.source}: sweep: {min(duplicate_keys)} has both values and a count. "
                "Give one of them"
            )
        null_keys = [key for key, value in overrides.items() if value is None]
        spec_axes = {
            key: values
            for key, values in (spec_count_axes | options.grid).items()
            if key not in arguments
            and not any(is_descendant_key(key, null_key) for null_key in null_keys)
        }
        axes = spec_axes | argument_axes | count_axes
        for key, values in axes.items():
            if len(set(map(format_value, values))) < len(values):
                raise UserError(f"{key} lists a value twice. List each once")
        return cls(replace(raw_spec, content=content), axes, overrides)

    @property
    def identity(self) -> str:
        """Independent of axis values and display names, so that a grid can grow in place."""
        content = dict(self.base_spec.content)
        content.pop(DISPLAY_NAMES_KEY, None)
        swept_keys = sorted(self.axes.keys() - {SEED_KEY, FOLD_KEY})
        return compute_short_digest([content, swept_keys, *self.base_spec.dropped_defaults])

    def build_cells(self) -> list[Cell]:
        keys = sorted(
            self.axes, key=lambda key: _STAGE_ORDER.get(get_section_name(key), _DEFAULT_STAGE_ORDER)
        )
        points = expand_grid({key: self.axes[key] for key in keys}, MAX_CELL_COUNT)
        return [self._build_cell({key: point[key] for key in self.axes}) for point in points]

    def _build_cell(self, point: dict[str, Any]) -> Cell:
        # A swept section would otherwise replace an override of one of its keys.
        assignments = point | {
            key: value
            for key, value in self.overrides.items()
            if any(is_descendant_key(key, swept_key) for swept_key in point)
        }
        raw_spec, null_keys = self.base_spec, list[str]()
        try:
            for key in sorted(assignments, key=lambda key: key.count(".")):  # Sections first.
                # Setting a key inside a null section would switch that section on again.
                if not any(is_descendant_key(key, null_key) for null_key in null_keys):
                    raw_spec = raw_spec.with_value(key, assignments[key])
                if assignments[key] is None:
                    null_keys.append(key)
            return Cell(point, validate_spec(raw_spec))
        except UserError as error:
            raise UserError(f"with {format_point(point)}: {error}" if point else error) from None


def _build_count_axes(first_seed: int, seed_count: int | None, fold_count: int | None) -> Axes:
    axes = {
        FOLD_KEY: list(range(1, 1 + (fold_count or 0))),
        SEED_KEY: list(range(first_seed, first_seed + (seed_count or 0))),
    }
    return {key: values for key, values in axes.items() if values}


def _validate_sweep_section(raw_spec: RawSpec) -> SweepOptions:
    try:
        return SweepOptions.model_validate(raw_spec.content.get("sweep") or {})
    except ValidationError:
        validate_spec(raw_spec)  # Raises the same error with its line number.
        raise
