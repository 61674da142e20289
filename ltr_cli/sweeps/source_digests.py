"""Digests of ltr, of plug-ins and of their imports, computed without importing them."""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path

import ltr_cli
from ltr_cli.runs.writing import get_package_versions

PACKAGE_NAME = "ltr_cli"
_PRESENTATION_PACKAGES = ("cli", "report")
_IMPORT_FUNCTIONS = ("import_module", "__import__")


def _compute_files_digest(paths: Iterable[Path]) -> str:
    return sha256(b"\0".join(path.read_bytes() for path in sorted(paths))).hexdigest()


@cache
def compute_package_digest() -> str:
    """Hashes ltr's source, because an edited checkout keeps its version number."""
    root = Path(ltr_cli.__file__).parent
    return _compute_files_digest(
        path
        for path in root.rglob("*.py")
        if path.relative_to(root).parts[0] not in _PRESENTATION_PACKAGES
    )


def _find_module(name: str) -> ModuleSpec | None:
    """Searches as a fresh worker would. `find_spec` adds the finders of editable installs."""
    with suppress(ImportError, ValueError):
        return PathFinder.find_spec(name, [*sys.path, str(Path.cwd())]) or find_spec(name)
    return None


def _get_module_locations(module: ModuleSpec) -> list[Path]:
    """Returns the directories of a package, or the file of a module."""
    locations = module.submodule_search_locations or [module.origin or ""]
    return [Path(location) for location in locations if location and Path(location).exists()]


def _is_installed(location: Path) -> bool:
    return location.is_relative_to(sysconfig.get_path("purelib")) or (
        "site-packages" in location.parts
    )


def _iterate_imported_names(path: Path) -> Iterator[str]:
    """Yields the top-level name of each absolute import, in functions too."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError, ValueError:  # The cell reports it, if it imports this file.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name.partition(".")[0] for alias in aliases)
            case ast.ImportFrom(module=str(name), level=0):
                yield name.partition(".")[0]
            case ast.Call(
                func=ast.Name(id=function) | ast.Attribute(attr=function),
                args=[ast.Constant(value=str(name)), *_],
            ) if function in _IMPORT_FUNCTIONS:
                yield name.partition(".")[0]


@cache
def _get_distribution_names() -> dict[str, list[str]]:
    return dict(packages_distributions())


def compute_plugin_digests(plugin_module: str) -> dict[str, str]:
    """Returns a digest of the top-level `plugin_module` and of each that it transitively imports.

    An installed library is represented by its version, and its own imports are not followed.
    """
    digests: dict[str, str] = {}
    excluded_names = {"", PACKAGE_NAME, *get_package_versions()}
    pending_names = [plugin_module]
    while pending_names:
        name = pending_names.pop()
        if name in digests or name in excluded_names or name in sys.stdlib_module_names:
            continue
        module = _find_module(name)
        locations = _get_module_locations(module) if module else []
        is_library = name != plugin_module and any(map(_is_installed, locations))
        if is_library and name in _get_distribution_names():
            digests[name] = ",".join(sorted(map(version, _get_distribution_names()[name])))
            continue
        paths = [
            path
            for location in locations
            for path in (location.rglob("*.py") if location.is_dir() else [location])
        ]
        digests[name] = _compute_files_digest(paths)
        for path in paths:
            pending_names.extend(_iterate_imported_names(path))
    return dict(sorted(digests.items()))
