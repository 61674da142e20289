"""Builds a ranker's ONNX graph from its stored arrays."""

import json
from collections.abc import Callable
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ltr_cli.core.errors import UserError
from ltr_cli.data.dataset import FLOAT32_MAX
from ltr_cli.data.normalisation import Normaliser
from ltr_cli.export.onnx_trees import build_tree_attributes
from ltr_cli.rankers.models.controls import SingleFeature
from ltr_cli.rankers.models.linear import Linear
from ltr_cli.rankers.models.network import Network
from ltr_cli.rankers.models.tiers import Tiers
from ltr_cli.rankers.models.trees import Trees
from ltr_cli.rankers.ranker import Ranker

INPUT, OUTPUT = "features", "scores"
# Old enough for the runtimes that search engines embed.
_IR_VERSION, _OPSETS = 8, {"": 15, "ai.onnx.ml": 2}


class Graph:
    def __init__(self, normaliser: Normaliser) -> None:
        self.normaliser = normaliser
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_constant(self, values: ArrayLike, dtype: type = np.float32) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def __call__(self, operator: str, *inputs: ArrayLike, **attributes: Any) -> str:
        """Adds a node and returns its output name. A non-string input is a float32 constant."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        result = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    @cached_property
    def normalised(self) -> str:
        """The output name of the nodes that apply `Normaliser`."""
        normaliser = self.normaliser
        values = self("Min", self("Max", INPUT, normaliser.low), normaliser.high)
        if (normaliser.gain > 0).any():
            magnitudes = self(
                "Log", self("Add", self("Mul", self("Abs", values), normaliser.gain), 1)
            )
            log_values = self("Mul", self("Sign", values), magnitudes)
            values = self("Where", self.add_constant(normaliser.gain > 0, bool), log_values, values)
        scaled = self("Mul", self("Sub", values, normaliser.centre), normaliser.scale)
        return self("Where", self("IsNaN", INPUT), 0, scaled)


def _add_linear(graph: Graph, model: Linear) -> str:
    return graph("Gemm", graph.normalised, model.weights[:-1, None], model.weights[-1:])


def _add_network(graph: Graph, model: Network) -> str:
    def add_layer(rows: str, name: str) -> str:
        weight, bias = model.state[f"{name}.weight"], model.state[f"{name}.bias"]
        return graph("Gemm", rows, weight, bias, transB=1)

    rows = graph.normalised
    for index in range(len(model.options.hidden)):
        rows = graph("Relu", add_layer(rows, f"layers.{index}"))
    return add_layer(rows, "head")


def _add_trees(graph: Graph, model: Trees) -> str:
    return graph(
        "TreeEnsembleRegressor", INPUT, domain="ai.onnx.ml", **build_tree_attributes(model.forest)
    )


def _add_single_feature(graph: Graph, model: SingleFeature) -> str:
    values = graph("Gather", INPUT, graph.add_constant([model.column], np.int64), axis=1)
    finite = graph("Clip", values, -FLOAT32_MAX, FLOAT32_MAX)
    return graph("Where", graph("IsNaN", values), -FLOAT32_MAX, finite)


EXPORTERS: dict[str, Callable[[Graph, Any], str]] = {
    Linear.kind: _add_linear,
    Network.kind: _add_network,
    Trees.kind: _add_trees,
    Tiers.kind: _add_trees,
    SingleFeature.kind: _add_single_feature,
}
"""Each adds the nodes that compute one model's (rows, 1) scores."""


def build_onnx_model(ranker: Ranker) -> ModelProto:
    hint = "Serve it with `ltr predict`, or train a linear, mlp, trees or default learner"
    if ranker.needs_queries:
        raise UserError(
            "this ranker scores each document against the rest of its list, or with a plug-in, "
            f"so it cannot be exported. {hint}"
        )
    graph, terms = Graph(ranker.normaliser), []
    for weight, member in ranker.members:
        if member.kind not in EXPORTERS:
            raise UserError(f"a {member.kind} ranker has no ONNX form. {hint}")
        terms.append(graph("Mul", EXPORTERS[member.kind](graph, member), weight))
    reshape_inputs = [graph("Sum", *terms), graph.add_constant([-1], np.int64)]
    body = helper.make_graph(
        [*graph.nodes, helper.make_node("Reshape", reshape_inputs, [OUTPUT])],
        "ranker",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["rows", ranker.feature_count])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["rows"])],
        graph.constants,
    )
    model = helper.make_model(
        body,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        producer_name="ltr",
        producer_version=version("ltr-cli"),
    )
    metadata = {
        "feature_ids": ranker.columns.ids,
        "feature_names": ranker.columns.names,
        "categories": ranker.columns.categories,
    }
    helper.set_model_props(model, {key: json.dumps(item) for key, item in metadata.items() if item})
    return model
