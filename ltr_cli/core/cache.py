"""The disk cache: each entry is a directory of memory-mapped arrays. A failure only costs time."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ltr_cli.core.files import (
    TEMPORARY_PREFIX,
    create_temporary_directory,
    get_cache_directory,
    read_json,
    write_json,
)
from ltr_cli.core.npz import Arrays
from ltr_cli.core.progress import log_info, log_warning, record_messages

FORMAT_VERSION = 2
MANIFEST_NAME = "manifest.json"
MAX_ENTRY_COUNT = 12
"""For each kind and source file. The least recently used entries are evicted first."""
MIN_CACHED_FILE_BYTES = 1 << 16
"""A smaller file parses quickly, and can be rewritten within one tick of the file clock."""
TEMPORARY_DIRECTORY_TIMEOUT_SECONDS = 3600
_ENTRY_ERRORS = (
    OSError,
    ValueError,
    EOFError,
    KeyError,
    TypeError,
    AttributeError,
    SyntaxError,
    TokenError,
)


def get_file_signature(path: Path) -> list[int]:
    """Differs after any write, even one that keeps the size and restores the modification time."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def load_cached_arrays(
    kind: str, inputs: object, compute: Callable[[], Arrays], source_path: Path | None = None
) -> Arrays:
    """Returns `compute()`, mapped copy-on-write. A cache hit repeats the messages that it logged.

    `repr(inputs)` and the file at `source_path` must determine the result. An entry is evicted
    once its source file changes or is removed.
    """
    signature = get_file_signature(source_path) if source_path else None
    if signature and signature[0] < MIN_CACHED_FILE_BYTES:
        return compute()
    source = os.fsencode(source_path.resolve()).hex() if source_path else None
    key = sha256(ascii((FORMAT_VERSION, source, signature, inputs)).encode()).hexdigest()
    entry = get_cache_directory() / kind / key[:32]
    if os.path.isdir(entry):  # noqa: PTH112 (Path.is_dir raises without search permission)
        with suppress(*_ENTRY_ERRORS):
            return _replay_entry(entry)
        shutil.rmtree(entry, ignore_errors=True)
    with record_messages() as messages:
        arrays = compute()
    if source_path and get_file_signature(source_path) != signature:
        return arrays
    try:
        _evict_entries(entry.parent, source)
        _write_entry(entry, arrays, {"source": source, "signature": signature, "log": messages})
        return _map_arrays(entry)  # Processes share mapped pages, unlike computed ones.
    except _ENTRY_ERRORS as error:
        log_info(
            f"{source_path or kind} was not cached ({error}). Set LTR_CACHE to a writable "
            "directory with free space"
        )
        return arrays


def _map_arrays(entry: Path) -> Arrays:
    return {
        name: np.asarray(np.lib.format.open_memmap(entry / f"{index}.npy", "c"))
        for index, name in enumerate(read_json(entry / MANIFEST_NAME)["arrays"])
    }


def _replay_entry(entry: Path) -> Arrays:
    arrays = _map_arrays(entry)
    for level, text in read_json(entry / MANIFEST_NAME)["log"]:
        (log_warning if level == "warning" else log_info)(text)
    with suppress(OSError):
        os.utime(entry)
    return arrays


def _write_entry(entry: Path, arrays: Arrays, manifest: dict[str, Any]) -> None:
    with create_temporary_directory(entry.parent) as temporary_directory:
        for index, array in enumerate(arrays.values()):
            np.save(temporary_directory / f"{index}.npy", array, allow_pickle=False)
        write_json(temporary_directory / MANIFEST_NAME, manifest | {"arrays": list(arrays)})
        with suppress(OSError):  # Another process stored the same entry first.
            temporary_directory.rename(entry)


def _evict_entries(directory: Path, source: str | None) -> None:
    """Removes stale entries, and leaves room for one more entry of `source`."""
    evicted, siblings = [], []
    for entry in directory.glob("*"):
        try:
            age = time.time() - entry.stat().st_mtime
            if entry.name.startswith(TEMPORARY_PREFIX):
                if age > TEMPORARY_DIRECTORY_TIMEOUT_SECONDS:
                    evicted.append(entry)
                continue
            manifest = read_json(entry / MANIFEST_NAME)
            if _is_stale(manifest):
                evicted.append(entry)
            elif manifest["source"] == source:
                siblings.append((age, entry))
        except _ENTRY_ERRORS:
            evicted.append(entry)
    evicted += [entry for _, entry in sorted(siblings)[MAX_ENTRY_COUNT - 1 :]]
    for entry in evicted:
        if entry.is_file():
            entry.unlink(missing_ok=True)
        shutil.rmtree(entry, ignore_errors=True)


def _is_stale(manifest: dict[str, Any]) -> bool:
    if manifest["source"] is None:
        return False
    source_path = Path(os.fsdecode(bytes.fromhex(manifest["source"])))
    return bool(get_file_signature(source_path) != manifest["signature"])
