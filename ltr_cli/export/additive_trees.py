"""Converts a linear, tree or blended ranker to one sum of trees on raw features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ltr_cli.core.arrays import Floats, center_segments
from ltr_cli.core.errors import UserError
from ltr_cli.export.step_functions import StepFunction, build_step_functions
from ltr_cli.rankers.models.forest import Forest
from ltr_cli.rankers.models.linear import Linear
from ltr_cli.rankers.models.trees import Trees
from ltr_cli.rankers.ranker import Ranker

DEFAULT_MAX_STEPS = 16_384
TARGET_RELATIVE_ERROR = 1e-3
"""Of the step functions, relative to the standard deviation of the scores within a query."""
MAX_TREE_DEPTH = 250
"""JSON parsers limit nesting, and the engines parse trees recursively."""

_REFUSAL_REASONS = {
    "network": "is a neural network, whose normalisation no model of the engine can express. "
    "Export an mlp with --format onnx",
    "fusion": "scores each document against the rest of its list, which the engine cannot do. "
    "Serve it with `ltr predict`",
    "feature": "only sorts by one feature. Sort by that field in the engine",
    "random": "is a random control, which the engine cannot reproduce",
}


class Split(NamedTuple):
    """A value goes `left` if it is at most `threshold`. A child that is a float is a leaf."""

    column: int
    threshold: np.float32
    missing_left: bool
    left: Node
    right: Node


type Node = Split | float


def iterate_nodes(*roots: Node) -> Iterator[Node]:
    stack = list(roots)
    while stack:
        yield (node := stack.pop())
        if isinstance(node, Split):
            stack += node.left, node.right


def iterate_splits(*roots: Node) -> Iterator[Split]:
    return (node for node in iterate_nodes(*roots) if isinstance(node, Split))


def format_float32(value: float | np.floating) -> str:
    """Returns the shortest text that parses to the same float32, in Java as in Python."""
    return str(np.float32(value)).replace("inf", "Infinity")


@dataclass(frozen=True)
class AdditiveTrees:
    """The ranker's own trees, which are exact, and step functions for its linear members."""

    ranker: Ranker
    exact_trees: list[Node]
    step_functions: list[StepFunction]
    step_trees: list[Node]
    intercept: float

    @classmethod
    def from_ranker(cls, ranker: Ranker, max_steps: int = DEFAULT_MAX_STEPS) -> AdditiveTrees:
        exact_trees: list[Node] = []
        weights = np.zeros(ranker.feature_count + 1)
        for weight, model in ranker.members:
            if isinstance(model, Trees):
                roots = model.forest.offsets[:-1].tolist()
                exact_trees += [_convert_node(model.forest, root, weight) for root in roots]
            elif type(model) is Linear:
                weights += weight * model.weights
            else:
                reason = _REFUSAL_REASONS.get(model.kind, f"has a {model.kind} model")
                raise UserError(
                    f"only linear, tree and blended rankers can be exported. This one {reason}"
                )
        profile = ranker.get_profile()
        documents = ranker.generate_documents(query_count=50, list_length=20)
        scores = ranker.remove_tiers().score(documents)
        deviation = float(center_segments(scores, documents.offsets).std())
        functions = build_step_functions(
            weights[:-1], ranker.normaliser, profile, TARGET_RELATIVE_ERROR * deviation, max_steps
        )
        step_trees = [_convert_steps(function, 0, len(function.values)) for function in functions]
        return cls(ranker, exact_trees, functions, step_trees, float(weights[-1]))

    @property
    def trees(self) -> list[Node]:
        """Ends with any tiers, whose large values would cost precision in a float32 sum."""
        return self.step_trees + self.exact_trees

    def compute_score_bounds(self) -> tuple[float, float]:
        """Returns a lower and an upper bound on the sum of `trees`, without the intercept."""
        leaves = [
            [node for node in iterate_nodes(tree) if not isinstance(node, Split)]
            for tree in self.trees
        ]
        return sum(map(min, leaves)), sum(map(max, leaves))

    def score(self, features: Floats) -> Floats:
        """Returns the scores that an export must give, computed without the converted trees."""
        scores = np.full(len(features), self.intercept)
        for weight, model in self.ranker.members:
            if isinstance(model, Trees):
                scores += weight * model.forest.score(features)
        for function in self.step_functions:
            scores += function.score(features)
        return scores


def _convert_node(forest: Forest, node: int, weight: float, depth: int = 0) -> Node:
    left, right = forest.children[node].tolist()
    if left == node:
        return float(weight * forest.values[node])
    if depth >= MAX_TREE_DEPTH:
        raise UserError(f"a tree is deeper than {MAX_TREE_DEPTH} levels. Train with fewer `leaves`")
    return Split(
        int(forest.columns[node]),
        forest.thresholds[node],
        bool(forest.missing_left[node]),
        _convert_node(forest, left, weight, depth + 1),
        _convert_node(forest, right, weight, depth + 1),
    )


def _convert_steps(function: StepFunction, start: int, stop: int) -> Node:
    """Returns a balanced tree of the steps `start` to `stop - 1`."""
    if stop - start == 1:
        return float(function.values[start])
    middle = (start + stop) // 2
    return Split(
        function.column,
        function.thresholds[middle - 1],
        function.missing_index < middle,
        _convert_steps(function, start, middle),
        _convert_steps(function, middle, stop),
    )
