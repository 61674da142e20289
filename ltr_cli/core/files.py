"""Atomic writes, JSON files and the cache directory."""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

TEMPORARY_PREFIX = ".draft-"


def get_cache_directory() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("LTR_CACHE") or base / "ltr")


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yields a hidden directory in `parent`, which is removed on exit unless it was renamed."""
    temporary_directory = parent / f"{TEMPORARY_PREFIX}{uuid4().hex}"
    try:
        temporary_directory.mkdir(parents=True)
    except OSError as error:  # Reports `parent`, since the user did not name the temporary path.
        raise OSError(error.errno, f"cannot write here ({error.strerror})", str(parent)) from error
    try:
        yield temporary_directory
    except Exception as error:
        # A failed write names no file, and polars wraps the error in another type.
        is_wrapped = os.strerror(errno.ENOSPC) in str(error)
        if not is_wrapped and getattr(error, "errno", None) != errno.ENOSPC:
            raise
        message = "the disk is full. Free some space, or write elsewhere"
        raise OSError(errno.ENOSPC, message, str(parent)) from error
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` once the block succeeds."""
    with create_temporary_directory(path.parent) as temporary_directory:
        yield temporary_directory / path.name
        (temporary_directory / path.name).replace(path)


def write_json(path: Path, content: Any) -> None:
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    # A file name that is not UTF-8 has surrogates, for which this writes valid JSON escapes.
    path.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
