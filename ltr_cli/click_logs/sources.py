"""The sources of a log in a spec: files, directories, glob patterns and data frames."""

import glob
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, ValidatorFunctionWrapHandler, WrapValidator

from ltr_cli.core.errors import UserError
from ltr_cli.core.formatting import format_truncated
from ltr_cli.core.options import wrap_in_list
from ltr_cli.core.progress import log_warning
from ltr_cli.io.formats import FORMATS_BY_SUFFIX
from ltr_cli.io.streams import strip_compression_suffix


@dataclass(frozen=True, eq=False)
class FrameSource:
    """An in-memory table in place of a path. It compares by identity."""

    frame: object

    def __str__(self) -> str:
        return "data frame"


def expand_path(path: Path) -> list[Path]:
    """Returns the sorted files that `path` names: itself, those under it, or its glob matches."""
    if path.is_dir():
        return _list_table_files(path)
    if path.exists() or not set("*?[") & set(str(path)):
        return [path]
    matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    files = [file for match in matches for file in expand_path(match)]
    return list(dict.fromkeys(files)) or [path]


def _list_table_files(directory: Path) -> list[Path]:
    """Skips hidden files, and the markers that Spark and Hive start with an underscore."""
    files = [
        path
        for path in sorted(directory.rglob("*"))
        if path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(directory).parts)
    ]
    if not files:
        raise UserError(f"the directory {directory} has no files")
    tables = [p for p in files if strip_compression_suffix(p).suffix.lower() in FORMATS_BY_SUFFIX]
    if tables and (skipped := sorted(set(files) - set(tables))):
        log_warning(
            f"{directory}: skipped files without a table suffix: {format_truncated(skipped)}. "
            "Use a glob pattern to include them"
        )
    return tables or files


def _validate_sources(raw_value: Any, validate_paths: ValidatorFunctionWrapHandler) -> list[Any]:
    items = wrap_in_list(raw_value)
    if items and all(isinstance(item, dict) for item in items) and items is raw_value:
        items = [items]  # A list of records is one table.
    sources: list[Any] = []
    for item in items:
        if isinstance(item, FrameSource):
            sources.append(item)
        elif isinstance(item, str | PathLike | int | float | None):
            sources += expand_path(validate_paths([item])[0])
        else:
            sources.append(FrameSource(item))
    return sources


LogSources = Annotated[
    list[Path],
    WrapValidator(_validate_sources),
    PlainSerializer(lambda sources: list(map(str, sources)), list[str]),
]
"""Validates to a list of files, in which a data frame is a `FrameSource`."""
