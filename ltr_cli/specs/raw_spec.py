"""Reads a spec, applies overrides, and reports the line of each validation error."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ltr_cli.core.errors import InvalidKeyError, UserError, build_unknown_name_error
from ltr_cli.specs.base import LEARNERS_KEY, Spec
from ltr_cli.specs.overrides import parse_overrides
from ltr_cli.specs.yaml_io import MAX_SPEC_BYTES, KeyPath, LineNumbers, parse_yaml

_OVERRIDE_LINE = 0
"""The line number of a key that an override set."""


@dataclass(frozen=True)
class RawSpec:
    """A spec before validation."""

    content: dict[str, Any]
    source: str = "spec"
    line_numbers: LineNumbers = field(default_factory=dict)
    dropped_defaults: tuple[str, ...] = ()
    """Learners that an override set to null, and that `content` does not list."""

    @classmethod
    def read(cls, path: Path) -> RawSpec:
        with path.open("rb") as file:
            content, line_numbers = parse_yaml(file.read(MAX_SPEC_BYTES + 1), str(path))
        if not isinstance(content, dict):
            raise UserError(f"{path} is not a spec: expected keys such as `dataset:`")
        return cls({"name": path.stem} | content, str(path), line_numbers)

    def with_value(self, key: str, value: Any) -> RawSpec:
        """Returns a copy in which the dotted `key` has `value`."""
        content, key_path = dict(self.content), tuple(key.split("."))
        *section_keys, last_key = key_path
        if section_keys == [LEARNERS_KEY] and value is None:
            learners = content.get(LEARNERS_KEY)
            if not (isinstance(learners, dict) and last_key in learners):
                return replace(self, dropped_defaults=(*self.dropped_defaults, last_key))
        section = content
        for part in section_keys:
            if isinstance(section.get(part), str) and part == "convention":
                section[part] = {"name": section[part]}
            if section.get(part) is None:
                section[part] = {}
            if not isinstance(section[part], dict):
                raise UserError(f"cannot set {key}, because `{part}` holds a value, not keys")
            section[part] = dict(section[part])  # Other specs, or other keys, may share it.
            section = section[part]
        section[last_key] = value
        line_numbers = {
            path: line_number
            for path, line_number in self.line_numbers.items()
            if path[: len(key_path)] != key_path
        }
        line_numbers[key_path] = _OVERRIDE_LINE
        return replace(self, content=content, line_numbers=line_numbers)

    def with_values(self, values: dict[str, Any]) -> RawSpec:
        raw_spec = self
        for key, value in values.items():
            raw_spec = raw_spec.with_value(key, value)
        return raw_spec

    def with_overrides(self, overrides: Iterable[str]) -> RawSpec:
        return self.with_values(parse_overrides(overrides))

    def validate[SpecType: Spec](self, spec_type: type[SpecType]) -> SpecType:
        """Returns the validated spec, without the learners that are null."""
        content, dropped_names = dict(self.content), set(self.dropped_defaults)
        if isinstance(learners := content.get(LEARNERS_KEY), dict):
            dropped_names.update(name for name in learners if learners[name] is None)
            content[LEARNERS_KEY] = {
                name: options for name, options in learners.items() if options is not None
            }
        try:
            spec = spec_type.model_validate(content)
        except ValidationError as error:
            raise UserError(self.format_errors(error)) from None
        if not dropped_names:
            return spec
        for name in self.dropped_defaults:
            if name not in spec.get_learner_names():
                raise build_unknown_name_error("learner", name, spec.get_learner_names())
        spec = spec.drop_learners(dropped_names)
        constraints = spec_type.model_fields[LEARNERS_KEY].metadata
        if not spec.get_learner_names() and any(hasattr(c, "min_length") for c in constraints):
            raise UserError(f"{self.source}: {_NO_LEARNER_MESSAGE}")
        return spec

    def format_errors(self, error: ValidationError) -> str:
        """Returns one line for each location, with the first error at that location."""
        messages: dict[str, str] = {}
        for details in error.errors():
            messages.setdefault(self._format_location(details), _format_message(details))
        return "\n".join(f"{location}: {message}" for location, message in messages.items())

    def _format_location(self, details: ErrorDetails) -> str:
        section_path: KeyPath = ()
        section: Any = self.content
        for part in details["loc"]:  # Skips the names that pydantic gives to a union's branches.
            if isinstance(section, dict) and (part in section or details["type"] == "missing"):
                section_path += (str(part),)
                section = section.get(part)
        key_path = section_path
        if isinstance(cause := details.get("ctx", {}).get("error"), InvalidKeyError) and cause.key:
            is_literal_key = (*section_path, cause.key) in self.line_numbers
            key_path += (cause.key,) if is_literal_key else tuple(cause.key.split("."))
        while key_path and key_path not in self.line_numbers:
            key_path = key_path[:-1]
        source = self.source
        if key_path:
            line_number = self.line_numbers[key_path]
            source = (
                "override" if line_number == _OVERRIDE_LINE else f"{source}, line {line_number}"
            )
        return f"{source}: {'.'.join(section_path)}" if section_path else source


_NO_LEARNER_MESSAGE = "no learner is left, since null drops one. Write {} for the default learner"


def _format_message(details: ErrorDetails) -> str:
    message, raw_value = details["msg"], details["input"]
    match details["type"]:
        case "value_error":
            return message.removeprefix("Value error, ")
        case "missing":
            return "this key is required"
        case "too_short" if details["loc"] == (LEARNERS_KEY,):
            return _NO_LEARNER_MESSAGE
        case "literal_error":
            choices = re.findall(r"'([^']*)'", details["ctx"]["expected"])
            return str(build_unknown_name_error("value", raw_value, choices))
        case "model_type":
            return f"expected keys and values, such as {{key: value}}, not {raw_value!r:.60}"
        case _:
            return f"{message[0].lower()}{message[1:]}, not {raw_value!r:.60}"
