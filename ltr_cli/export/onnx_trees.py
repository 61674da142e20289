"""Converts a `Forest` to the attributes of ONNX's TreeEnsembleRegressor."""

from typing import Any

import numpy as np

from ltr_cli.core.arrays import compute_local_indices, compute_segment_ids
from ltr_cli.rankers.models.forest import Forest


def build_tree_attributes(forest: Forest) -> dict[str, Any]:
    trees, nodes = compute_segment_ids(forest.offsets), compute_local_indices(forest.offsets)
    left, right = nodes[forest.children.T]
    is_leaf = forest.is_leaf
    attributes: dict[str, Any] = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": forest.columns,
        "nodes_values": forest.thresholds,
        "nodes_truenodeids": left * ~is_leaf,
        "nodes_falsenodeids": right * ~is_leaf,
        "nodes_missing_value_tracks_true": forest.missing_left.astype(np.int64),
        "target_treeids": trees[is_leaf],
        "target_nodeids": nodes[is_leaf],
        "target_ids": np.zeros(is_leaf.sum(), np.int64),
        "target_weights": forest.values[is_leaf],
    }
    return {name: values.tolist() for name, values in attributes.items()} | {"n_targets": 1}
