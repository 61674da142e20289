"""Detects the format of a file from its first bytes and its suffix."""

import json
import re
from codecs import BOM_UTF8
from pathlib import Path
from typing import Literal

from ltr_cli.core.errors import UserError
from ltr_cli.io.streams import open_bytes, strip_compression_suffix

type FileFormat = Literal["parquet", "arrow", "jsonl", "json", "csv", "xml", "smart", "text"]

HEAD_BYTES = 1 << 16
FORMATS_BY_SUFFIX: dict[str, FileFormat] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".tab": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".feather": "arrow",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".ipc": "arrow",
}
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
_FORMATS_BY_MAGIC: dict[bytes, FileFormat] = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0\0": "arrow",
    ARROW_STREAM_MAGIC: "arrow",
}
_UNSUPPORTED_BY_MAGIC = {
    b"PK\x03\x04": "is a ZIP archive or an Excel workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "is an Excel workbook. Save the sheet as CSV",
    b"\x1f\x8b": "is compressed with gzip. Add .gz to its name",
    b"BZh91AY": "is compressed with bzip2. Add .bz2 to its name",
    b"\xfd7zXZ": "is compressed with xz. Add .xz to its name",
    b"\x28\xb5\x2f\xfd": "is compressed with Zstandard. Add .zst to its name",
    b"version https://git-lfs": "is a Git LFS pointer, not the data. Run `git lfs pull`",
}


def read_head(path: Path) -> bytes:
    """Returns the first `HEAD_BYTES` decompressed bytes, without a byte order mark."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check its name; paths start at {Path.cwd()}")
    with open_bytes(path) as stream:
        return stream.read(HEAD_BYTES).removeprefix(BOM_UTF8)


def detect_format(path: Path) -> FileFormat:
    """Returns the format of the decompressed content. Signatures take priority over the suffix.

    `arrow` is Feather or an Arrow IPC stream; `json` is a single array or object; `xml` includes
    TREC's SGML; `csv` is delimited text with the suffix .csv, .tsv or .tab. `text` is any other
    file: SVMlight, a TREC run, one query per line, or delimited text (see `roles.has_header`).
    """
    head = read_head(path)
    for magic, file_format in _FORMATS_BY_MAGIC.items():
        if head.startswith(magic):
            return file_format
    for magic, message in _UNSUPPORTED_BY_MAGIC.items():
        if head.startswith(magic):
            raise UserError(f"{path} {message}")
    suffix_format = FORMATS_BY_SUFFIX.get(strip_compression_suffix(path).suffix.lower())
    if re.match(rb'\s*\[\s*(\{\s*["}]|\]\s*$)', head):
        return "json"
    if re.match(rb'\s*\{\s*["}]', head):
        return "jsonl" if suffix_format == "jsonl" or _is_json_lines(head) else "json"
    if suffix_format:
        return suffix_format
    first_lines = b"\n".join(head.lstrip().split(b"\n", 20)[:20])
    if re.search(rb"(?im)^ *(<[^<>]*>)*?<(\?xml|doc|top|topics?|queries)[\s>]", first_lines):
        return "xml"
    return "smart" if re.search(rb"(?m)^\.I\s", first_lines) else "text"


def is_table_file(path: Path) -> bool:
    """Returns whether the signature or the suffix of `path` identifies it as a table."""
    return detect_format(path) in ("parquet", "arrow", "jsonl", "json", "csv")


def _is_json_lines(head: bytes) -> bool:
    """Distinguishes one record per line from a single object that maps keys to containers."""
    first_line, _, remainder = head.lstrip().partition(b"\n")
    if remainder.strip():
        return first_line.rstrip().endswith(b"}") and remainder.lstrip().startswith(b"{")
    try:
        return not all(isinstance(value, dict | list) for value in json.loads(first_line).values())
    except ValueError, RecursionError:  # The line is longer than the head.
        return not re.match(rb'\{\s*"[^"]*"\s*:\s*[{[]', first_line)
