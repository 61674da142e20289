"""CSR matrices, which hold both term counts and rankings, and top-k search over their products."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ltr_cli.core.arrays import Floats, Ints, compute_offsets, compute_segment_ids, repeat_segments
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.core.threads import map_segments_parallel

_BLOCK_SIZE = 64

type Sparse = Any
"""A `scipy.sparse.csr_array` of float32. Its rows are ragged lists, and `indptr` their offsets."""


def build_csr(values: Floats, columns: Ints, offsets: Ints, column_count: int) -> Sparse:
    """Keeps the order within each row, and explicit zeros."""
    dtype = np.int32 if offsets[-1] < 2**31 else np.int64
    arrays = np.asarray(values, np.float32), np.asarray(columns, dtype), np.asarray(offsets, dtype)
    return csr_array(arrays, shape=(len(offsets) - 1, column_count))


def stack_rows(rows: Sequence[tuple[Ints, Floats]], column_count: int) -> Sparse:
    """Builds a matrix from the (columns, values) of each row."""
    offsets = compute_offsets(np.array([len(columns) for columns, _ in rows], np.int64))
    columns = np.concatenate([[], *(columns for columns, _ in rows)])
    values = np.concatenate([[], *(values for _, values in rows)])
    return build_csr(values, columns, offsets, column_count)


def replace_values(matrix: Sparse, values: Floats) -> Sparse:
    return build_csr(values, matrix.indices, matrix.indptr, matrix.shape[1])


def divide_by_row_sum(matrix: Sparse) -> Sparse:
    """Requires positive values."""
    return replace_values(matrix, matrix.data / repeat_segments(matrix.sum(axis=1), matrix.indptr))


def divide_by_top_score(ranking: Sparse) -> Sparse:
    """Divides each row by its first value, which must be its largest."""
    first_indices = repeat_segments(ranking.indptr[:-1], ranking.indptr)
    return replace_values(ranking, ranking.data / ranking.data[first_indices])


def gather_values(matrix: Sparse, pattern: Sparse) -> Floats:
    """Returns the value of `matrix` at each stored entry of `pattern`; 0 where it has none."""
    if not pattern.nnz:
        return np.zeros(0, np.float32)
    return np.asarray(matrix.sorted_indices()[compute_segment_ids(pattern.indptr), pattern.indices])


class WeightedSampler:
    """Samples entries of a CSR matrix's rows, in proportion to their values."""

    def __init__(self, weights: Sparse) -> None:
        self.offsets = weights.indptr
        self.cumulative_weights = np.zeros(weights.nnz + 1)
        np.cumsum(weights.data, dtype=np.float64, out=self.cumulative_weights[1:])

    def sample_entries(self, rows: Ints, rng: np.random.Generator) -> Ints:
        """Returns one entry of each of `rows`, as an index into the matrix's `data`."""
        starts, stops = self.offsets[rows], self.offsets[rows + 1]
        samples = rng.uniform(self.cumulative_weights[starts], self.cumulative_weights[stops])
        indices = np.searchsorted(self.cumulative_weights, samples, "right")
        return np.asarray(np.minimum(indices, stops) - 1)


def compute_top_products(left: Sparse, right: Sparse, depth: int) -> Sparse:
    """Returns the `depth` largest positive entries of each row of `left @ right`, descending.

    Ties are broken by ascending column.
    """
    column_count = right.shape[1]
    top_keys = np.zeros((left.shape[0], min(depth, column_count)), np.int64)
    left_offsets, right_offsets = left.indptr.astype(np.int64), right.indptr.astype(np.int64)
    # Unsigned indices remove the inner loop's test for negative indices.
    left_columns, right_columns = (
        np.asarray(matrix.indices, np.int32).view(np.uint32) for matrix in (left, right)
    )

    def search_rows(start: int, stop: int) -> None:
        sums = np.zeros(column_count + -column_count % _BLOCK_SIZE, np.float32)
        sum_bits = sums.view(np.int32).reshape(-1, _BLOCK_SIZE)
        keys = np.zeros(2 * top_keys.shape[1] + _BLOCK_SIZE, np.int64)
        left_arrays = left_offsets[start : stop + 1], left_columns, left.data
        right_arrays = right_offsets, right_columns, right.data
        _fill_top_keys(*left_arrays, *right_arrays, sums, sum_bits, keys, top_keys[start:stop])
        top_keys[start:stop].sort(axis=1)

    map_segments_parallel(search_rows, left_offsets)
    is_filled = top_keys < 0
    keys = top_keys[is_filled]
    values = (-(keys >> 32)).astype(np.int32).view(np.float32)
    offsets = compute_offsets(is_filled.sum(axis=1))
    return build_csr(values, keys.astype(np.int32), offsets, column_count)


@compile_kernel
def _fill_top_keys(
    left_offsets: Ints,
    left_columns: Ints,
    left_values: Floats,
    right_offsets: Ints,
    right_columns: Ints,
    right_values: Floats,
    sums: Floats,
    sum_bits: Ints,
    keys: Ints,
    top_keys: Ints,
) -> None:
    """Fills `top_keys` with keys that sort in ranking order: column - (the sum's bits << 32).

    `sum_bits` views `sums` as blocks of integers, which order as positive floats do and vectorise.
    """
    depth = top_keys.shape[1]
    for row in range(len(left_offsets) - 1):
        for entry in range(left_offsets[row], left_offsets[row + 1]):
            right_row, weight = left_columns[entry], left_values[entry]
            start, stop = right_offsets[right_row], right_offsets[right_row + 1]
            columns, addends = right_columns[start:stop], right_values[start:stop]
            for index in range(len(columns)):
                sums[columns[index]] += weight * addends[index]
        key_count, threshold = np.int64(0), np.int32(0)
        for block in range(len(sum_bits)):
            has_candidate = False
            for index in range(sum_bits.shape[1]):
                has_candidate |= sum_bits[block, index] > threshold
            if has_candidate:
                for index in range(_BLOCK_SIZE):
                    bits = sum_bits[block, index]
                    key = block * _BLOCK_SIZE + index - (np.int64(bits) << 32)
                    keys[np.uint64(key_count)] = key
                    key_count += bits > threshold
                if key_count >= 2 * depth:
                    _partition_keys(keys, key_count, depth)
                    key_count, threshold = np.int64(depth), np.int32(-(keys[depth - 1] >> 32))
        for column in range(len(sums)):
            sums[column] = 0
        if key_count > depth:
            _partition_keys(keys, key_count, depth)
        for index in range(min(int(key_count), depth)):
            top_keys[row, index] = keys[index]


@compile_kernel
def _partition_keys(keys: Ints, size: Any, count: int) -> None:
    """Moves the `count` smallest of `size` distinct keys to the front: branchless quickselect."""
    low, high = 0, size - 1
    while low < high:
        middle = (low + high) // 2
        pivot, keys[middle] = keys[middle], keys[high]
        boundary = low
        for index in range(low, high):
            key, keys[index] = keys[index], keys[boundary]
            keys[boundary] = key
            boundary += key < pivot
        keys[high], keys[boundary] = keys[boundary], pivot
        low = boundary + 1 if boundary < count else low
        high = boundary - 1 if boundary >= count - 1 else high
