"""Parses the `key=value` overrides and `key=a,b` sweep axes of the command line."""

import re
from collections.abc import Iterable
from typing import Any

from ltr_cli.core.errors import UserError
from ltr_cli.core.progress import log_warning
from ltr_cli.specs.yaml_io import parse_scalar, parse_yaml


def is_descendant_key(key: str, ancestor: str) -> bool:
    return key.startswith(f"{ancestor}.")


def _split_assignment(argument: str, syntax: str) -> tuple[str, str]:
    key, separator, text = argument.partition("=")
    if not (key and separator):
        raise UserError(f"{argument!r} is not of the form {syntax}")
    return key, text


def _parse_value(key: str, text: str) -> Any:
    # Only lists, mappings and quoted text are YAML, so a path may contain `#` or `: `.
    if text.lstrip()[:1] in ("[", "{", "'", '"'):
        return parse_yaml(text, key, root_key=key)[0]
    return parse_scalar(text)


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """Returns the value of each key, in the order in which to apply them."""
    overrides: dict[str, Any] = {}
    for argument in arguments:
        key, text = _split_assignment(argument, "key.path=value")
        value = _parse_value(key, text)
        for earlier_key in list(overrides):
            if earlier_key == key or is_descendant_key(earlier_key, key):
                earlier_value = overrides.pop(earlier_key)
                if (earlier_key, earlier_value) != (key, value):
                    log_warning(f"the override {argument} replaces an earlier one of {earlier_key}")
        overrides[key] = value
    return overrides


def parse_column_names(arguments: Iterable[str]) -> dict[str, str]:
    """Returns the column that each `--column ROLE=NAME` names, by role."""
    names: dict[str, str] = {}
    for argument in arguments:
        role, _, name = argument.partition("=")
        if not name:
            raise UserError(f"--column {argument!r} is not of the form ROLE=NAME, like doc=sku")
        if names.setdefault(role, name) != name:
            raise UserError(
                f"--column gives {role} two columns, {names[role]} and {name}. Keep one"
            )
    return names


def parse_axes(arguments: Iterable[str]) -> dict[str, list[Any]]:
    """Returns the values of each key. A comma in brackets, braces or quotes is no separator."""
    axes: dict[str, list[Any]] = {}
    for argument in arguments:
        key, text = _split_assignment(argument, "key.path=a,b")
        if key in axes:
            raise UserError(f"{key} is given twice. List its values once, as {key}=a,b")
        if re.search(r"""(^|,)\s*[\[{'"]""", text):
            axes[key] = parse_yaml(f"[{text}]", key, root_key=key)[0]
        elif all(parts := [part.strip() for part in text.split(",")]):
            axes[key] = list(map(parse_scalar, parts))
        else:
            raise UserError(f"{argument!r} has an empty value. Remove its comma, or write null")
    return axes
