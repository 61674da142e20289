"""LightGBM's trees as flat arrays, which score several times faster than LightGBM does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltr_cli.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    repeat_segments,
    split_row_blocks,
)
from ltr_cli.core.kernels import compile_kernel
from ltr_cli.core.threads import map_parallel
from ltr_cli.data.dataset import FLOAT32_MAX

ZERO_THRESHOLD = np.float32(1e-35)
"""LightGBM reads a value of at most this magnitude as 0."""
_DEFAULT_LEFT, _HAS_NAN = 2, 8
_ROWS_PER_GROUP = 16
_ROWS_PER_BLOCK = 2048


def convert_thresholds(thresholds: Floats) -> Floats:
    """Returns float32 thresholds that route every float32 value as `thresholds` do in LightGBM."""
    negative_infinity = np.float32(-np.inf)
    rounded = thresholds.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
    with np.errstate(over="ignore"):
        rounded = np.where(rounded > thresholds, np.nextafter(rounded, negative_infinity), rounded)
    zero_thresholds = np.where(
        thresholds < 0, np.nextafter(-ZERO_THRESHOLD, negative_infinity), ZERO_THRESHOLD
    )
    rounded = np.where(np.abs(thresholds) <= ZERO_THRESHOLD, zero_thresholds, rounded)
    # Infinite features are clipped to FLOAT32_MAX, so both must take the same branch.
    return np.where(rounded == FLOAT32_MAX, np.float32(np.inf), rounded)


def _parse_tree(text: str) -> tuple[Ints, Floats, Bools, Ints, Floats]:
    """Returns the node arrays of one tree: its splits in LightGBM's order, then its leaves."""
    fields = dict(line.split("=") for line in text.splitlines() if "=" in line)
    threshold, values = (
        np.array(fields[key].split(), float) for key in ("threshold", "leaf_value")
    )
    names = "split_feature", "decision_type", "left_child", "right_child"
    table = np.array([fields[name].split() for name in names], np.int64)
    split_count, nodes = len(threshold), np.arange(len(threshold) + len(values))
    children = np.where(table[2:] < 0, split_count + ~table[2:], table[2:])
    # The kernel checks no bounds, and terminates only if each child follows its parent.
    is_complete = table.shape[1] == split_count == len(values) - 1
    if not (is_complete and ((children > nodes[:split_count]) & (children < len(nodes))).all()):
        raise ValueError("a tree's nodes do not form a tree")
    # A feature that was never missing in training has its NaN read as 0.
    missing_left = np.where(table[1] & _HAS_NAN, table[1] & _DEFAULT_LEFT > 0, threshold >= 0)
    leaf_padding = np.zeros(len(values), bool)
    return (
        np.append(table[0], leaf_padding),
        np.append(threshold, leaf_padding),
        np.append(missing_left, leaf_padding),
        np.hstack([children, [nodes[split_count:]] * 2]).T,
        np.append(np.zeros(split_count), values),
    )


def format_tree(
    columns: Sequence[int],
    thresholds: Sequence[float],
    missing_left: Sequence[bool],
    children: Sequence[tuple[int, int]],
    leaf_values: Sequence[float],
) -> str:
    """Returns the text of one tree for `Forest.parse`. The child ~i is leaf i, as in LightGBM."""
    fields = {
        "split_feature": columns,
        "threshold": thresholds,
        "decision_type": [_HAS_NAN | (_DEFAULT_LEFT if left else 0) for left in missing_left],
        "left_child": [left for left, _ in children],
        "right_child": [right for _, right in children],
        "leaf_value": leaf_values,
    }
    lines = (f"{key}={' '.join(map(str, values))}\n" for key, values in fields.items())
    return "\nTree=0\n" + "".join(lines)


class Forest(NamedTuple):
    """Tree t has nodes offsets[t]:offsets[t + 1], its root first."""

    offsets: Ints
    columns: Ints
    thresholds: Floats
    """A value takes the left branch if it is at most the threshold."""
    missing_left: Bools
    children: Ints
    """Each node's left and right child. A leaf is its own child."""
    values: Floats

    @classmethod
    def parse(cls, text: str) -> Forest:
        trees = [
            _parse_tree(tree) for tree in text.partition("end of trees")[0].split("\nTree=")[1:]
        ]
        offsets = compute_offsets(np.array([len(tree[0]) for tree in trees], np.int64))
        columns, thresholds, missing_left, children, values = map(
            np.concatenate, zip(*trees, strict=True)
        )
        children = np.ascontiguousarray(
            children + repeat_segments(offsets[:-1], offsets)[:, None], np.uint32
        )
        thresholds = convert_thresholds(thresholds)
        return cls(offsets, columns.astype(np.uint32), thresholds, missing_left, children, values)

    @property
    def is_leaf(self) -> Bools:
        return np.asarray(self.children[:, 0] == np.arange(len(self.children)))

    def score(self, features: Floats) -> Floats:
        features = np.require(features, np.float32, ["C", "W"])
        if self.columns.max() >= features.shape[1]:
            raise ValueError(f"the trees read more than {features.shape[1]} features")
        scores = np.zeros(len(features))
        blocks = split_row_blocks(len(features), _ROWS_PER_BLOCK)
        map_parallel(lambda rows: _add_leaf_values(*self, features[rows], scores[rows]), blocks)
        return scores


@compile_kernel
def _add_leaf_values(
    offsets: Ints,
    columns: Ints,
    thresholds: Floats,
    missing_left: Bools,
    children: Ints,
    values: Floats,
    features: Floats,
    scores: Floats,
) -> None:
    """Traverses a group of rows together, without branching, so that memory reads overlap."""
    nodes = np.empty(_ROWS_PER_GROUP, np.uint32)
    for start in range(0, len(features), _ROWS_PER_GROUP):
        rows = features[start : start + _ROWS_PER_GROUP]
        for tree in range(len(offsets) - 1):
            for row in range(len(rows)):
                nodes[row] = offsets[tree]
            has_moved = True
            while has_moved:
                has_moved = False
                for row in range(len(rows)):
                    node = nodes[row]
                    value = rows[row, columns[node]]
                    left = (value <= thresholds[node]) | ((value != value) & missing_left[node])
                    nodes[row] = children[node, np.uint8(not left)]
                    has_moved |= nodes[row] != node
            for row in range(len(rows)):
                scores[start + row] += values[nodes[row]]
