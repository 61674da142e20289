"""Decodes Universal Binary JSON, the default format of XGBoost's model files."""

from io import BytesIO
from typing import Any

import numpy as np

_NUMBER_TYPES = {
    b"i": ">i1",
    b"U": ">u1",
    b"I": ">i2",
    b"l": ">i4",
    b"L": ">i8",
    b"d": ">f4",
    b"D": ">f8",
}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def decode_ubjson(content: bytes) -> Any:
    """Raises `ValueError` if `content` is truncated or malformed."""
    stream = BytesIO(content)

    def read_bytes(count: int) -> bytes:
        if not 0 <= count <= len(content) - stream.tell():
            raise ValueError("the UBJSON content is truncated")
        return stream.read(count)

    def skip_marker(marker: bytes) -> bool:
        return content.startswith(marker, stream.tell()) and bool(read_bytes(1))

    def read_numbers(marker: bytes, count: int) -> Any:
        if marker not in _NUMBER_TYPES:
            raise ValueError(f"expected a UBJSON number; got the marker {marker!r}")
        dtype = np.dtype(_NUMBER_TYPES[marker])
        return np.frombuffer(read_bytes(count * dtype.itemsize), dtype).tolist()

    def read_length() -> int:
        return int(read_numbers(read_bytes(1), 1)[0])

    def read_container(end_marker: bytes) -> list[Any]:
        """Returns an array's values, or an object's (key, value) pairs."""
        item_marker = read_bytes(1) if skip_marker(b"$") else None
        count = read_length() if skip_marker(b"#") else None
        if item_marker:
            return list(read_numbers(item_marker, count or 0))
        items: list[Any] = []
        while not (skip_marker(end_marker) if count is None else len(items) == count):
            is_object = end_marker == b"}"
            items.append((read_value(b"S"), read_value()) if is_object else read_value())
        return items

    def read_value(marker: bytes | None = None) -> Any:
        match marker := marker or read_bytes(1):
            case b"{":
                return dict(read_container(b"}"))
            case b"[":
                return read_container(b"]")
            case b"S":
                return read_bytes(read_length()).decode()
        return _CONSTANTS[marker] if marker in _CONSTANTS else read_numbers(marker, 1)[0]

    return read_value()
