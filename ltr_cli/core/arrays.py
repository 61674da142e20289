"""Array types, and arithmetic on ragged arrays: segment i is rows offsets[i]:offsets[i + 1]."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]


def compute_offsets(sizes: Ints) -> Ints:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def compute_segment_sizes(offsets: Ints) -> Ints:
    """As np.diff, without its overhead, which dominates on small batches."""
    return offsets[1:] - offsets[:-1]


def repeat_segments(values: NDArray[Any], offsets: Ints) -> NDArray[Any]:
    """Repeats each segment's value once per row."""
    return np.repeat(values, compute_segment_sizes(offsets), axis=0)


def compute_segment_ids(offsets: Ints) -> Ints:
    """Returns the segment index of each row."""
    return repeat_segments(np.arange(len(offsets) - 1), offsets)


def compute_local_indices(offsets: Ints) -> Ints:
    """Returns each row's 0-based index within its segment."""
    return np.asarray(np.arange(offsets[-1]) - repeat_segments(offsets[:-1], offsets))


def sum_segments(values: NDArray[Any], offsets: Ints) -> Floats:
    """Returns the float64 sum of each segment; 0 for an empty one."""
    is_nonempty = compute_segment_sizes(offsets) > 0
    if len(is_nonempty) and is_nonempty.all():
        return np.asarray(np.add.reduceat(values, offsets[:-1], dtype=np.float64))
    sums = np.zeros((len(is_nonempty), *values.shape[1:]))
    sums[is_nonempty] = np.add.reduceat(values, offsets[:-1][is_nonempty], dtype=np.float64)
    return sums


def center_segments(values: Floats, offsets: Ints) -> Floats:
    """Subtracts its segment's mean from each row."""
    means = divide_or_default(sum_segments(values, offsets).T, np.diff(offsets)).T
    return np.asarray(values - repeat_segments(means.astype(values.dtype), offsets))


def select_segments(offsets: Ints, segment_ids: Ints) -> tuple[Ints, Ints]:
    """Returns the rows of `segment_ids`, in that order, and the offsets into those rows."""
    selected_offsets = compute_offsets(offsets[segment_ids + 1] - offsets[segment_ids])
    return np.arange(selected_offsets[-1]) + repeat_segments(
        offsets[segment_ids] - selected_offsets[:-1], selected_offsets
    ), selected_offsets


def select_rows(offsets: Ints, mask: Bools) -> tuple[Ints, Ints]:
    """Returns the segments with a row in `mask`, and their offsets into the masked rows."""
    sizes = np.diff(compute_offsets(mask.astype(np.int64))[offsets])
    segment_ids = np.flatnonzero(sizes)
    return segment_ids, compute_offsets(sizes[segment_ids])


def split_row_blocks(row_count: int, block_size: int) -> list[slice]:
    return [slice(start, start + block_size) for start in range(0, row_count, block_size)]


def split_segment_blocks(offsets: Ints, block_size: int) -> Iterator[tuple[slice, Ints]]:
    """Yields the row slice and offsets of blocks of whole segments, about `block_size` rows."""
    boundaries = np.searchsorted(offsets, np.arange(0, offsets[-1], block_size))
    for start, stop in pairwise(sorted({*boundaries.tolist(), len(offsets) - 1})):
        yield slice(offsets[start], offsets[stop]), offsets[start : stop + 1] - offsets[start]


def divide_or_default(numerator: ArrayLike, denominator: ArrayLike, default: float = 0.0) -> Floats:
    """Returns `numerator / denominator`, or `default` where the denominator is 0."""
    result = np.full(np.broadcast(numerator, denominator).shape, default)
    np.divide(numerator, denominator, out=result, where=np.not_equal(denominator, 0))
    return result
