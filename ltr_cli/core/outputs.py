"""The output guard: decides whether a command may replace an existing file."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import file_digest
from pathlib import Path

from ltr_cli.core.errors import UserError
from ltr_cli.core.files import get_cache_directory, write_atomically

_RUN_MARKER_FILES = ("metrics.json", "per_query.npz")
_SWEEP_MANIFEST = "sweep.json"
_REPORT_ENTRIES = ("report.html", "report-files")
"""What `ltr report` adds to a run directory. They are not part of the run."""
_SIDECAR_SUFFIXES = (".query", ".group", ".weight", ".position")


@dataclass(frozen=True)
class OutputGuard:
    """Protects existing files from one command.

    An input, or a file of a finished run, is never replaced. Any other file is replaced only with
    `force`, or if the cache directory records that `command` wrote exactly its content.
    """

    command: str
    """Such as "clicks simulate"."""
    inputs: Iterable[object] = ()
    """What the command reads: paths, glob patterns, and options or lists that contain them."""
    force: bool = False

    def validate(self, *paths: Path | None) -> None:
        """Raises `UserError` unless each of `paths` may be written. Call it before the work."""
        output_paths = [path for path in paths if path is not None]
        if len({os.path.realpath(path) for path in output_paths}) < len(output_paths):
            raise UserError(f"two outputs name the same file: {', '.join(map(str, output_paths))}")
        for path in output_paths:
            if os.path.lexists(path):
                self._validate_replacement(path)

    @contextmanager
    def write(self, path: Path) -> Iterator[Path]:
        """As `write_atomically`, but validates `path` and records the content that is written."""
        self.validate(path)
        with write_atomically(path) as temporary_path:
            yield temporary_path
            self.validate(path)
            with suppress(OSError):  # Without the record, the next replacement needs --force.
                record_directory = self._get_record_directory(temporary_path)
                record_directory.mkdir(parents=True, exist_ok=True)
                (record_directory / _compute_checksum(temporary_path)).touch()

    def write_files(self, contents: Mapping[Path, bytes]) -> None:
        """Writes nothing unless every path may be written."""
        self.validate(*contents)
        for path, content in contents.items():
            with self.write(path) as temporary_path:
                temporary_path.write_bytes(content)

    def _validate_replacement(self, path: Path) -> None:
        if path.is_dir():
            raise UserError(f"the output {path} is a directory. Name a file")
        if path.exists() and not path.is_file():
            raise UserError(f"the output {path} is not a regular file. Name a file")
        input_path = self._find_input(path)
        if input_path is not None and not input_path.is_dir():
            alias = "" if input_path == path else f" (as {input_path})"
            raise UserError(
                f"{path} is an input of this command{alias}, and is never replaced. "
                "Choose another output path"
            )
        if self._is_earlier_output(path):
            return
        if (run_directory := _find_run_directory(path)) is not None:
            raise UserError(
                f"{path} belongs to the finished run {run_directory}, and is never replaced. "
                "Choose another output path"
            )
        if input_path is not None:
            raise UserError(
                f"{path} is in the input directory {input_path}, and is never replaced. "
                "Choose another output path"
            )
        if not self.force:
            raise UserError(
                f"{path} already exists, and is not known to be an unmodified output of "
                f"`ltr {self.command}`. Choose another output path, or add --force to replace it"
            )

    @cached_property
    def _input_paths(self) -> list[Path]:
        """Existing files first, so that `_find_input` prefers them to directories."""
        paths = [path for path in _iterate_paths(self.inputs) if path.exists()]
        return sorted(dict.fromkeys(paths), key=Path.is_dir)

    def _find_input(self, path: Path) -> Path | None:
        """Returns the input that is the same file as `path`, or a directory that contains it."""
        if not path.exists():
            return None
        candidates = [path, *path.resolve().parents, *_resolve_parent(path).parents]
        for input_path in self._input_paths:
            if any(map(input_path.samefile, candidates)):
                return input_path
        return None

    def _get_record_directory(self, path: Path) -> Path:
        """Keyed by size, so that an unrelated large file is rejected without being read."""
        return get_cache_directory() / "outputs" / f"{self.command}-{path.stat().st_size}"

    def _is_earlier_output(self, path: Path) -> bool:
        try:
            record_directory = self._get_record_directory(path)
            return record_directory.is_dir() and (
                (record_directory / _compute_checksum(path)).exists()
            )
        except OSError:
            return False


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _resolve_parent(path: Path) -> Path:
    """Returns the absolute location of `path` itself, even if it is a symbolic link."""
    return path.parent.resolve() / path.name


def _iterate_paths(value: object) -> Iterator[Path]:
    """Yields every path that `value` may name, with glob matches and LightGBM's sidecar files."""
    if isinstance(value, Path):
        for path in [value, *map(Path, glob.iglob(str(value), recursive=True))]:  # noqa: PTH207
            yield path
            for suffix in _SIDECAR_SUFFIXES:
                yield from (path.parent / f"{name}{suffix}" for name in (path.name, path.stem))
    elif isinstance(value, str):  # A string that matches a directory is more likely a name.
        if os.path.isfile(value):  # noqa: PTH113 - Never raises on arbitrary text.
            yield Path(value)
    elif isinstance(value, Iterable):  # A pydantic model iterates over (key, value) pairs.
        is_model = hasattr(type(value), "model_fields")
        mapping = vars(value) if is_model else value
        for item in mapping.values() if isinstance(mapping, Mapping) else mapping:
            yield from _iterate_paths(item)


def _find_run_directory(path: Path) -> Path | None:
    """Returns the finished run, or the sweep, to which `path` or its link target belongs."""
    for location in (_resolve_parent(path), path.resolve()):
        if location.name == _SWEEP_MANIFEST:
            return location.parent
        for directory in location.parents:
            is_run = all((directory / name).is_file() for name in _RUN_MARKER_FILES)
            if is_run and location.relative_to(directory).parts[0] not in _REPORT_ENTRIES:
                return directory
    return None
