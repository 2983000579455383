"""A trained model as a plain float32 ONNX file."""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from advaudit.families.network.activations import Activation
from advaudit.train.mlp import MLP
from advaudit.version import __version__

OPSET, GELU_OPSET = 17, 20
OPERATORS = {
    "relu": "Relu",
    "leaky_relu": "LeakyRelu",
    "elu": "Elu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "softplus": "Softplus",
}


class _OnnxWriter:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, name: str, values: ArrayLike) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def node(self, operator: str, inputs: Sequence[str], name: str, **attributes: float | str) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name], name, None, None, None, **attributes))
        return name

    def activate(self, value: str, activation: Activation) -> str:
        name = f"{value}.{activation.name}"
        if activation.name == "silu":
            return self.node("Mul", [value, self.node("Sigmoid", [value], f"{name}.gate")], name)
        if activation.name in ("gelu", "gelu_tanh"):
            return self.node(
                "Gelu", [value], name, approximate="none" if activation.name == "gelu" else "tanh"
            )
        if activation.name == "clip":
            ends = map(self.constant, (f"{name}.low", f"{name}.high"), activation.parameters)
            return self.node("Clip", [value, *ends], name)
        attributes = {"alpha": float(activation.parameters[0])} if activation.parameters else {}
        return self.node(OPERATORS[activation.name], [value], name, **attributes)


def to_onnx(
    net: MLP, feature_names: Sequence[str] | None = None, training_digests: Sequence[str] = ()
) -> bytes:
    """Write a model from `x` to `scores`. The metadata entry `classes` lists the labels, as JSON."""
    graph, value = _OnnxWriter(), "x"
    if len(net.input_shape) != 1:
        value = graph.node("Flatten", [value], "flat")
    for at, (weight, bias, nonlinearity) in enumerate(
        zip(net.weights, net.biases, net.activations, strict=True), 1
    ):
        name = "scores" if at == len(net.weights) else f"dense{at}"
        stored = (
            graph.constant(f"{name}.weight", weight.numpy()),
            graph.constant(f"{name}.bias", bias.numpy()),
        )
        value = graph.node("Gemm", [value, *stored], name, transB=1)
        value = value if nonlinearity is None else graph.activate(value, nonlinearity)

    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *net.input_shape])]
    outputs = [helper.make_tensor_value_info(value, TensorProto.FLOAT, ["batch", len(net.biases[-1])])]
    opset = GELU_OPSET if any(node.op_type == "Gelu" for node in graph.nodes) else OPSET
    model = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "classifier", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", opset)],
        producer_name="advaudit",
        producer_version=__version__,
    )
    lists = {"classes": net.classes, "feature_names": feature_names, "training_digests": training_digests}
    helper.set_model_props(model, {key: json.dumps(list(items)) for key, items in lists.items() if items})
    content: bytes = model.SerializeToString()
    return content
