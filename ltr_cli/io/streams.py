"""Reads plain or compressed files, whole or in blocks of lines."""

import bz2
import codecs
import gzip
import hashlib
import lzma
import shutil
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ltr_cli.core.arrays import Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.threads import get_thread_count

BLOCK_BYTES = 1 << 22
MAX_LINE_BYTES = 1 << 22
DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}


def strip_compression_suffix[AnyPath: PurePath](path: AnyPath) -> AnyPath:
    """Returns `path` without its compression suffix."""
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


@contextmanager
def open_bytes(path: Path) -> Iterator[BufferedReader]:
    with DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as stream:
        try:
            yield stream
        except (OSError, EOFError, lzma.LZMAError, zlib.error, zstd.ZstdError) as error:
            raise UserError(f"{path} cannot be read: {error}. Copy or download it again") from error


@contextmanager
def spool_pipe(path: Path) -> Iterator[Path]:
    """Yields `path`, or a temporary copy if it is a pipe, which can be read only once."""
    if not path.is_fifo():
        yield path
        return
    with TemporaryDirectory() as directory:
        copy_path = Path(directory, path.name)
        with path.open("rb") as pipe, copy_path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        yield copy_path


def compute_checksum(path: Path) -> str:
    with open_bytes(path) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_bytes(path: Path) -> bytes:
    """Returns the decompressed content of `path`, without a byte order mark."""
    with open_bytes(path) as stream:
        return stream.read().removeprefix(codecs.BOM_UTF8)


def iterate_line_blocks(path: Path) -> Iterator[bytes]:
    """Yields the content that `read_bytes` returns, in blocks of whole lines."""
    with open_bytes(path) as stream:
        blocks = iter(lambda: stream.read(BLOCK_BYTES) + stream.readline(), b"")
        yield next(blocks, b"").removeprefix(codecs.BOM_UTF8)
        yield from blocks


def read_blocks(path: Path, on_block: Callable[[memoryview], None]) -> Iterator[Ints]:
    """Yields writable byte arrays of whole lines, each ending with a line feed.

    `on_block` receives the unmodified bytes, in order, on a separate thread.
    """
    with open_bytes(path) as stream, ThreadPoolExecutor(1) as executor:
        prefix = codecs.BOM_UTF8
        pending: deque[Future[None]] = deque()
        while True:
            block = np.empty(BLOCK_BYTES + MAX_LINE_BYTES, np.uint8)
            byte_count = stream.readinto(block.data[:BLOCK_BYTES])
            if not byte_count:
                return
            line_remainder = stream.readline(MAX_LINE_BYTES)
            if len(line_remainder) == MAX_LINE_BYTES:
                raise UserError(
                    f"{path} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MB. "
                    "Write one row per line, ending with a line feed"
                )
            stop = byte_count + len(line_remainder)
            block.data[byte_count : stop + 1] = line_remainder + b"\n"
            pending.append(executor.submit(on_block, block.data[:stop]))
            if len(pending) > 2:
                pending.popleft().result()
            start = len(prefix) if block.data[: min(stop, len(prefix))] == prefix else 0
            prefix = b""
            yield block[start : stop if block[stop - 1] == ord("\n") else stop + 1]


def map_buffered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Like `map_parallel`, but consumes `items` lazily, so that few are in memory at once."""
    with ThreadPoolExecutor(get_thread_count()) as executor:
        yield from executor.map(function, items, buffersize=get_thread_count() + 1)
