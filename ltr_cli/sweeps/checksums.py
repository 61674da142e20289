"""Checksums of the files and the code that a cell's result depends on."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ltr_cli.core.cache import MIN_CACHED_FILE_BYTES, get_file_signature
from ltr_cli.core.errors import UserError
from ltr_cli.core.plugins import is_plugin
from ltr_cli.core.progress import log_status
from ltr_cli.data.benchmarks.layouts import list_companion_files, list_files
from ltr_cli.data.load import locate_files
from ltr_cli.data.options import SYNTHETIC, DatasetOptions
from ltr_cli.io.streams import compute_checksum
from ltr_cli.specs.base import DISPLAY_NAMES_KEY, Spec
from ltr_cli.sweeps.source_digests import (
    PACKAGE_NAME,
    compute_package_digest,
    compute_plugin_digests,
)

type CellInputs = dict[str, dict[str, str]]
"""`files`: checksums by path. `code`: digests by top-level module."""


def _iterate_leaves(value: Any) -> Iterator[Any]:
    """Yields every scalar in `value`. `DatasetOptions` is a leaf, since it names files jointly."""
    if isinstance(value, BaseModel) and not isinstance(value, DatasetOptions):
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_leaves(item)
    else:
        yield value


def _list_named_files(leaf: Any) -> list[Path]:
    if isinstance(leaf, DatasetOptions) and leaf.name != SYNTHETIC:
        with suppress(UserError):  # The cell reports the missing file, or uses its stand-in.
            return [path for paths in locate_files(leaf)[0].values() for path in paths]
    if isinstance(leaf, Path):
        return [leaf / path for path in list_files(leaf)] if leaf.is_dir() else [leaf]
    # A propensity file, or a plug-in's parameter.
    return [Path(leaf)] if isinstance(leaf, str) and Path(leaf).is_file() else []


@dataclass
class InputChecksums:
    """Examines each file once, and reads a large one only if its signature has changed."""

    file_checksums: dict[str, Any] = field(default_factory=dict)
    """[signature, checksum] by path, as stored by the previous sweep."""
    _checksums_by_leaf: dict[str, dict[str, str]] = field(default_factory=dict)
    _digests_by_plugin: dict[str, dict[str, str]] = field(default_factory=dict)

    def compute_file_checksum(self, path: Path) -> str:
        """Returns "" for an unreadable file, which the cell reports."""
        try:
            signature = get_file_signature(path)
            stored_signature, checksum = self.file_checksums.get(str(path), [None, ""])
            if signature[0] < MIN_CACHED_FILE_BYTES or signature != stored_signature:
                log_status(f"Checking {path}")
                checksum = compute_checksum(path)
                self.file_checksums[str(path)] = [signature, checksum]
        except OSError, UserError:
            return ""
        return str(checksum)

    def _compute_leaf_checksums(self, leaf: Any) -> dict[str, str]:
        if (key := repr(leaf)) not in self._checksums_by_leaf:
            paths = _list_named_files(leaf)
            paths += [
                file for path in paths for file in list_companion_files(path) if file.is_file()
            ]
            checksums = {str(path): self.compute_file_checksum(path) for path in paths}
            self._checksums_by_leaf[key] = checksums
        return self._checksums_by_leaf[key]

    def compute_cell_inputs(self, spec: Spec) -> CellInputs:
        checksums: dict[str, str] = {}
        digests = {PACKAGE_NAME: compute_package_digest()}
        options = [value for key, value in spec if key not in ("name", DISPLAY_NAMES_KEY)]
        for leaf in _iterate_leaves(options):
            checksums |= self._compute_leaf_checksums(leaf)
            if isinstance(leaf, str) and is_plugin(leaf):
                module = leaf.partition(":")[0].partition(".")[0]
                if module not in self._digests_by_plugin:
                    self._digests_by_plugin[module] = compute_plugin_digests(module)
                digests |= self._digests_by_plugin[module]
        return {"files": checksums, "code": digests}
