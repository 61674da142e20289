"""Dictionary encoding: maps values, by their 64-bit hashes, to dense integer codes."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ltr_cli.core.arrays import Ints, split_row_blocks
from ltr_cli.core.kernels import compile_kernel

type Hashes = NDArray[np.uint64]

BLOCK_ROW_COUNT = 1 << 16
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@compile_kernel
def _insert_keys(keys: Hashes, slots: Ints, known: Hashes, count: int, codes: Ints) -> int:
    """Linear probing. `slots` holds indices into `known`, or -1. Returns the new key count."""
    mask = len(slots) - 1
    for index in range(len(keys)):
        key = keys[index]
        slot = np.int64(((key ^ (key >> np.uint64(32))) * _MULTIPLIER) >> np.uint64(32)) & mask
        while slots[slot] >= 0 and known[slots[slot]] != key:
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot], known[count] = count, key
            count += 1
        codes[index] = slots[slot]
    return count


class HashIndex:
    """Numbers 64-bit keys from 0, in order of first appearance."""

    def __init__(self) -> None:
        self.count = 0
        self._slots = np.full(2, -1, np.int32)
        self._keys = np.empty(1, np.uint64)

    def encode(self, keys: Hashes) -> tuple[Ints, Ints]:
        """Returns each key's code, and the index at which each new key first appears."""
        previous_count, codes = self.count, np.empty(len(keys), np.int32)
        for block in split_row_blocks(len(keys), BLOCK_ROW_COUNT):
            block_keys = np.array(keys[block])  # Writable, so that the kernel compiles once.
            self._reserve(self.count + len(block_keys))
            self.count = _insert_keys(block_keys, self._slots, self._keys, self.count, codes[block])
        if self.count == previous_count:
            return codes, np.empty(0, np.int64)
        new_codes = np.arange(previous_count, self.count, dtype=np.int32)
        return codes, np.searchsorted(np.maximum.accumulate(codes), new_codes)

    def _reserve(self, capacity: int) -> None:
        if capacity > len(self._keys):
            old_keys, size = self._keys[: self.count], 1 << (2 * capacity - 1).bit_length()
            self._slots, self._keys = np.full(2 * size, -1, np.int32), np.empty(size, np.uint64)
            _insert_keys(old_keys, self._slots, self._keys, 0, np.empty(self.count, np.int32))


def combine_keys(*columns: NDArray[Any]) -> Hashes:
    """Returns a polynomial hash of each row of the integer or float `columns`."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        bits = column.view(f"u{column.itemsize}") if column.dtype.kind == "f" else column
        np.add(keys, bits, out=keys, dtype=np.uint64, casting="unsafe")
        keys *= _MULTIPLIER
    return keys


def compute_row_hashes(*columns: NDArray[Any]) -> Hashes:
    """As `combine_keys`, but non-linear, so that a sum of hashes identifies a multiset of rows."""
    return pl.Series(combine_keys(*columns)).hash().to_numpy()


def group_rows(*columns: NDArray[Any]) -> tuple[Ints, Ints]:
    """Returns the group of each row of `columns`, and the first row of each group."""
    index, groups = HashIndex(), np.empty(len(columns[0]), np.int32)
    first_rows = [np.empty(0, np.int64)]
    for block in split_row_blocks(len(groups), BLOCK_ROW_COUNT):
        groups[block], new_rows = index.encode(combine_keys(*(c[block] for c in columns)))
        first_rows.append(new_rows + block.start)
    return groups, np.concatenate(first_rows)


def sum_groups(groups: Ints, values: NDArray[Any] | None, group_count: int) -> NDArray[Any]:
    """As `np.bincount`, without its 8-byte copies of the inputs. Integers stay integers."""
    dtype = np.int64 if values is None or values.dtype.kind in "bi" else values.dtype
    sums = np.zeros(group_count, dtype)
    for block in split_row_blocks(len(groups), BLOCK_ROW_COUNT):
        np.add.at(sums, groups[block], 1 if values is None else values[block].astype(dtype))
    return sums


def hash_rows(frame: pl.DataFrame) -> Hashes:
    return (frame.to_series().hash() if frame.width == 1 else frame.hash_rows()).to_numpy()


class ValueEncoder:
    """Encodes the parsed values of some columns, parsing each distinct raw value once."""

    def __init__(self) -> None:
        self._index = HashIndex()
        self._values: list[pl.DataFrame] = []
        self._source: Hashable = None
        self._raw_index = HashIndex()
        self._raw_codes: Ints = np.empty(0, np.int32)

    def encode(
        self,
        source: Hashable,
        batch: pl.DataFrame,
        columns: list[str],
        parse: Callable[[pl.DataFrame], pl.DataFrame],
    ) -> Ints:
        """Returns a code for each row. `parse` may differ from one `source` to the next."""
        if source != self._source:
            self._source, self._raw_index = source, HashIndex()
            self._raw_codes = self._raw_codes[:0]
        raw_codes, new_rows = self._raw_index.encode(hash_rows(batch.select(columns)))
        if len(new_rows):
            values = parse(batch[new_rows])
            codes, new_values = self._index.encode(hash_rows(values))
            # Serialised, because gathered strings would keep the whole batch in memory.
            self._values.append(pl.read_ipc(values[new_values].write_ipc(None).getvalue()))
            self._raw_codes = np.concatenate([self._raw_codes, codes])
        return self._raw_codes[raw_codes]

    def get_values(self) -> pl.DataFrame:
        """Returns the value of each code."""
        return pl.concat(self._values)

    def sort_values(self) -> tuple[pl.DataFrame, Ints]:
        """Returns the distinct values in sorted order, and each code's index among them."""
        values = self.get_values()
        order = values.select(pl.arg_sort_by(values.columns)).to_series().to_numpy()
        return values[order], np.argsort(order).astype(np.int32)


def find_codes(dictionary: pl.Series, values: pl.Series) -> Ints:
    """Returns the index of each of `values` in `dictionary`, or -1."""
    codes = dictionary.to_frame("key").with_row_index("code")
    matches = values.to_frame("key").join(codes, on="key", how="left", maintain_order="left")
    return matches["code"].cast(pl.Int32).fill_null(-1).to_numpy(writable=True)
