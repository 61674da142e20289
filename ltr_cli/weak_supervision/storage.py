"""Encodes indexes, rankers and cache entries as named arrays with a JSON manifest."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from ltr_cli.core.cache import load_cached_arrays
from ltr_cli.core.errors import validate_format_version
from ltr_cli.core.npz import Arrays
from ltr_cli.weak_supervision.sparse import Sparse, build_csr

FORMAT_VERSION = 2
"""Version 2 added the analyser's version, embeddings and fusion weights."""
_CSR_ARRAYS = ("data", "indices", "indptr")

type Content = dict[str, Any]
"""Arrays, sparse matrices and JSON values, by name."""


def encode_content(content: Content) -> Arrays:
    arrays, json_values, column_counts = {}, {}, {}
    for name, value in content.items():
        if isinstance(value, np.ndarray):
            arrays[name] = value
        elif hasattr(value, "indptr"):
            column_counts[name] = int(value.shape[1])
            arrays |= {f"{name}/{array}": getattr(value, array) for array in _CSR_ARRAYS}
        else:
            json_values[name] = value
    manifest = {"format": FORMAT_VERSION, "plain": json_values, "widths": column_counts}
    return {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)} | arrays


def decode_content(arrays: Arrays) -> Content:
    content: Content = dict(arrays)
    manifest = json.loads(content.pop("manifest").tobytes())
    validate_format_version(manifest["format"], FORMAT_VERSION, "the text ranker")
    for name, column_count in manifest["widths"].items():
        values, columns, offsets = (content.pop(f"{name}/{array}") for array in _CSR_ARRAYS)
        matrix: Sparse = build_csr(values, columns, offsets, column_count)
        matrix.check_format()  # Compiled kernels do not check bounds.
        content[name] = matrix
    return content | dict(manifest["plain"])


def load_cached_content(kind: str, inputs: object, compute: Callable[[], Content]) -> Content:
    """`repr(inputs)` must determine the result of `compute`."""
    key = FORMAT_VERSION, inputs
    return decode_content(load_cached_arrays(kind, key, lambda: encode_content(compute())))
