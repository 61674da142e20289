"""Resolves a built-in component by name, or a plug-in by `module:attribute`."""

import re
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from ltr_cli.core.errors import UserError, build_unknown_name_error


def is_plugin(name: str) -> bool:
    return re.fullmatch(r"\w+(\.\w+)*:\w+", name) is not None


def validate_component_name(kind: str, name: str, registry: Mapping[str, Any]) -> str:
    """Rejects a `name` that is neither built in nor an import path. Imports nothing."""
    if name not in registry and not is_plugin(name):
        raise build_unknown_name_error(kind, name, registry)
    return name


def resolve_component[Entry](kind: str, name: str, registry: Mapping[str, Entry]) -> Entry:
    if validate_component_name(kind, name, registry) in registry:
        return registry[name]
    module, attribute = name.split(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return cast(Entry, getattr(import_module(module), attribute))
    except (ImportError, AttributeError) as error:
        raise UserError(
            f"cannot import the {kind} {name!r}: {error}. Install its module, or put it in the "
            "working directory"
        ) from error
