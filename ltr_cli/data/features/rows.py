"""The parsed content of one file or array, which every reader returns and the cache stores."""

import json
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from ltr_cli.core.arrays import Floats, Ints
from ltr_cli.core.errors import UserError
from ltr_cli.core.npz import Arrays
from ltr_cli.data.dataset import Columns, Texts
from ltr_cli.data.features.hashing import Hashes

MAX_ID_BYTES = 1000
MAX_UNCHECKED_VALUE_COUNT = 100_000_000
MAX_VALUES_PER_BYTE = 50


@dataclass(frozen=True)
class ParsedRows:
    features: Floats
    columns: Columns
    labels: Floats | None
    """NaN where a row's label is missing."""
    run_ids: Texts | None
    """The query id of each run of adjacent rows. None if the file has no query ids."""
    run_sizes: Ints
    doc_ids: Texts | None
    """Empty where a row's document id is missing."""
    checksum: str
    """SHA-256 of the content, after decompression."""
    has_generated_ids: bool = False
    """Whether `run_ids` are ordinals that the reader generated."""
    hashes: Hashes | None = None
    """`hash_rows(features)`, if precomputed."""
    input_rows: Ints | None = None
    """Each row's 0-based data row in the file. None if the rows are in file order."""
    merged_values: Floats | None = None
    """One row per feature in which float32 merged distinct values of a query: its column index,
    the fraction of adjacent pairs that merged, one such pair, and the feature's minimum."""

    def to_arrays(self) -> Arrays:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        manifest = {name: value for name, value in values.items() if name not in arrays}
        manifest["columns"] = asdict(self.columns)
        return arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> ParsedRows:
        values: dict[str, Any] = dict(arrays)
        values |= json.loads(values.pop("manifest").tobytes())
        values["columns"] = Columns(**values["columns"])
        return cls(**values)


def find_run_starts(values: Texts | Ints) -> Ints:
    """Returns the index at which each run of equal adjacent values starts."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]])[: len(values)])


def concatenate_ids(parts: list[Texts | None]) -> Texts | None:
    """Concatenates `parts`, or returns None if any is None."""
    arrays = [part for part in parts if part is not None]
    if len(arrays) < len(parts):
        return None
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def normalise_id_array(ids: Texts, source: object) -> Texts:
    """Applies the id rules of `io.ids`, importing polars only if an id could be affected."""
    codes = np.ascontiguousarray(ids).view(np.uint32)
    if codes.max(initial=0) < 127 and not any((codes == code).any() for code in b" \t.+"):
        return ids
    import polars as pl

    from ltr_cli.io.ids import normalise_id_series, validate_ids

    series = normalise_id_series(pl.Series(ids))
    validate_ids(series, source)
    return series.fill_null("").to_numpy().astype(np.str_)


def validate_density(source: object, row_count: int, feature_count: int, input_bytes: int) -> None:
    """Refuses a matrix that is far larger than its input, as one very high feature id causes."""
    max_value_count = max(MAX_UNCHECKED_VALUE_COUNT, MAX_VALUES_PER_BYTE * input_bytes)
    if row_count * feature_count > max_value_count:
        raise UserError(
            f"{source} is too sparse: {row_count:,} rows of {feature_count:,} features exceed the "
            f"limit of {MAX_VALUES_PER_BYTE} values per byte of input. Number the features from 1 "
            "without large gaps"
        )
