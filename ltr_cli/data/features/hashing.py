"""Content hashes of rows and ids. They find copies, and define an order that ignores file order."""

import numpy as np
from numpy import uint32, uint64
from numpy.typing import NDArray

from ltr_cli.core.arrays import Floats, Ints, split_row_blocks
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.core.threads import map_parallel
from ltr_cli.data.dataset import UNJUDGED, Texts

type Hashes = NDArray[np.uint64]

BLOCK_ROW_COUNT = 1 << 14


def mix_hashes(values: Hashes) -> Hashes:
    """A bijection in which every input bit affects the high bits of the output."""
    mixed = (values ^ (values >> 31)) * uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> 29
    mixed *= uint64(0xBF58476D1CE4E5B9)
    return np.asarray(mixed)


def hash_rows(features: Floats) -> Hashes:
    """Hashes float32 rows. Trailing zeros have no effect; the high 32 bits ignore column order."""
    return _hash_words(np.require(features, np.float32, ["C", "W"]).view(uint32))


def hash_ids(ids: Texts) -> Hashes:
    code_points = np.require(ids, requirements=["C", "W"]).view(uint32)
    return mix_hashes(_hash_words(code_points.reshape(len(ids), -1)))


def hash_labels(labels: Floats) -> Hashes:
    values = np.where(np.isnan(labels), UNJUDGED, labels).astype(np.float32) + np.float32(0)
    return mix_hashes(values.view(uint32).astype(uint64) + uint64(1))


def sum_hashes(hashes: Hashes, offsets: Ints) -> Hashes:
    """Returns a hash of each segment that is independent of the order of its rows."""
    return np.add.reduceat(mix_hashes(hashes), offsets[:-1])


def count_distinct(hashes: Hashes) -> int:
    ordered = np.sort(hashes)
    return int(np.count_nonzero(ordered[1:] != ordered[:-1])) + bool(len(hashes))


def _hash_words(words: NDArray[np.uint32]) -> Hashes:
    weights = mix_hashes(np.arange(1, words.shape[1] + 1, dtype=uint64)) >> 32 | 1
    hashes = np.empty(len(words), uint64)
    map_parallel(
        lambda block: _hash_block(words[block], weights.astype(uint32), hashes[block]),
        split_row_blocks(len(words), BLOCK_ROW_COUNT),
    )
    return hashes


@compile_kernel
def _hash_block(words: NDArray[np.uint32], weights: NDArray[np.uint32], hashes: Hashes) -> None:
    # Every intermediate is cast to 32 bits, so that the loop vectorises at full width.
    for row in range(len(words)):
        values = words[row]
        unordered, ordered = uint32(0), uint32(0)
        for column in range(len(values)):
            magnitude = uint32(values[column] & uint32(0x7FFFFFFF))
            word = values[column] if magnitude else uint32(0)  # -0 equals 0.
            word = uint32(0x7FC00000) if magnitude > uint32(0x7F800000) else word  # Any NaN.
            word = uint32(uint32(word ^ (word >> uint32(16))) * uint32(0x7FEB352D))
            word = uint32(uint32(word ^ (word >> uint32(15))) * uint32(0x846CA68B))
            word = uint32(word ^ (word >> uint32(16)))
            unordered = uint32(unordered + word)
            ordered = uint32(ordered + uint32(word * weights[column]))
        hashes[row] = uint64(unordered) << uint64(32) | uint64(ordered)
