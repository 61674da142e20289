"""Adds a benchmark from its publisher's download.

A member's path only classifies it, and never determines where it is written.
"""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from pathlib import Path, PurePosixPath
from typing import IO

from ltr_cli.core.errors import UserError, build_unknown_name_error
from ltr_cli.core.files import create_temporary_directory
from ltr_cli.core.progress import log_status
from ltr_cli.data.benchmarks.catalogue import BENCHMARKS, Benchmark, get_benchmark_directory
from ltr_cli.data.benchmarks.layouts import (
    ULTRA_SETTINGS,
    classify_file,
    classify_files,
    find_split_files,
    list_companion_files,
    list_files,
    select_split_files,
)
from ltr_cli.data.benchmarks.shapes import validate_benchmark_file

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
MAX_NESTING_DEPTH = 3
MAX_MEMBER_COUNT = 100_000
MAX_EXPANSION_RATIO = 200
"""An archive may unpack to this multiple of its size, plus `BASE_EXPANSION_BYTES`."""
BASE_EXPANSION_BYTES = 1 << 28
_ARCHIVE_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    RuntimeError,
)


def _iterate_members(archive: Path, display_path: PurePosixPath) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields the regular files of `archive`. Links and devices are skipped."""
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive, "r|*") as tar:
            for member in tar:
                if member.isfile() and (stream := tar.extractfile(member)):
                    yield member.name, stream
    elif zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zip_file:
            for entry in zip_file.infolist():
                if not entry.is_dir():
                    with zip_file.open(entry) as stream:
                        yield entry.filename, stream
    else:
        raise UserError(
            f"{display_path} is not a complete zip or tar archive. Download it again or, if it is "
            "a .rar, unpack it and pass the directory"
        )


class _Extractor:
    """Extracts the members that may belong to `benchmark` to numbered files in `directory`."""

    def __init__(self, benchmark: Benchmark, directory: Path, remaining_bytes: int) -> None:
        self.benchmark, self.directory, self.remaining_bytes = benchmark, directory, remaining_bytes
        self.member_count = 0
        self.files: dict[PurePosixPath, Path] = {}

    def extract_archive(self, archive: Path, prefix: PurePosixPath, depth: int = 1) -> None:
        for name, stream in _iterate_members(archive, prefix):
            self.member_count += 1
            if self.member_count > MAX_MEMBER_COUNT or depth > MAX_NESTING_DEPTH:
                raise UserError(
                    f"{prefix} exceeds the limit of {MAX_MEMBER_COUNT:,} files or "
                    f"{MAX_NESTING_DEPTH} nested archives. Unpack it yourself and pass the "
                    "directory"
                )
            path = prefix / name.replace("\\", "/").lstrip("/")
            if path.name.lower().endswith(ARCHIVE_SUFFIXES) and not path.name.startswith("."):
                self.extract_archive(self._write_member(stream, path), path, depth + 1)
            elif path.name == ULTRA_SETTINGS or any(
                classify_file(candidate, self.benchmark)
                for candidate in (path, path.parent / path.stem)
            ):
                self.files[path] = self._write_member(stream, path)

    def _write_member(self, stream: IO[bytes], path: PurePosixPath) -> Path:
        log_status(f"Unpacking {path}")
        target = self.directory / str(self.member_count)
        with target.open("wb") as output:
            while block := stream.read(1 << 20):
                self.remaining_bytes -= output.write(block)
                if self.remaining_bytes < 0:
                    raise UserError(
                        f"{path} unpacks past the limit of {MAX_EXPANSION_RATIO} times the "
                        "archive's size. Unpack it yourself and pass the directory"
                    )
        return target


def _extract_files(
    source: Path, benchmark: Benchmark, directory: Path
) -> dict[PurePosixPath, Path]:
    extractor = _Extractor(
        benchmark, directory, BASE_EXPANSION_BYTES + MAX_EXPANSION_RATIO * source.stat().st_size
    )
    try:
        extractor.extract_archive(source, PurePosixPath(source.name))
    except _ARCHIVE_ERRORS as error:
        raise UserError(f"{source} cannot be unpacked: {error}. Download it again") from error
    return extractor.files


def add_benchmark(name: str, source: Path) -> Path:
    """Copies a benchmark's files from an archive or directory, and returns their new directory."""
    if name not in BENCHMARKS:
        raise build_unknown_name_error("dataset", name, BENCHMARKS)
    benchmark, target = BENCHMARKS[name], get_benchmark_directory(name)
    if not source.exists():
        raise UserError(f"{source} does not exist. Name the download from {benchmark.source}")
    if target.exists() and any(target.iterdir()):
        raise UserError(f"{target} is already there. Remove it first to add {name} again")
    with (
        create_temporary_directory(target.parent) as staging_directory,
        create_temporary_directory(target.parent) as temporary_directory,
    ):
        if source.is_dir():
            root = PurePosixPath(source.resolve().name)
            files = {root / path: source / path for path in list_files(source)}
        else:
            files = _extract_files(source, benchmark, staging_directory)
        paths_by_role = classify_files(files, benchmark, source)
        select_split_files(paths_by_role, benchmark, source)  # Refuses an incomplete download.
        transfer = shutil.copyfile if source.is_dir() else shutil.move
        remaining_paths = set(files)
        for role, path in paths_by_role.items():
            directory = (temporary_directory / role).parent
            directory.mkdir(exist_ok=True)
            for member_path in {path, *list_companion_files(path)} & remaining_paths:
                remaining_paths.remove(member_path)
                log_status(f"Copying {member_path}")
                transfer(files[member_path], directory / member_path.name.replace(":", "-"))
        train_path = find_split_files(
            temporary_directory, benchmark if benchmark.has_clicks else None
        )[0]["train"][0]
        validate_benchmark_file(name, train_path, source)
        if target.exists():
            target.rmdir()  # Windows cannot rename onto an empty directory.
        temporary_directory.rename(target)
    return target
