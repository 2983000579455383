"""Limit the nodes that the answer does not need. They are not read, but onnxruntime runs the whole file."""

from collections.abc import Iterable, Iterator

import numpy as np
import onnx

from advaudit.readers.onnx.errors import MAX_WEIGHTS, GraphError, checked_size
from advaudit.readers.onnx.graph import Node, OnnxGraph

_MOST_TRIPS = 10**6
_SMALL = ("Cast", "Constant", "Identity", "Normalizer", "ZipMap")  # no larger than their input or the file


def check_side_branches(graph: OnnxGraph, answer: str) -> None:
    needed = {name for node in graph.ancestors([answer], as_stored=True) for name in node.outputs}
    side = [
        node
        for node in graph.proto.graph.node
        if node.op_type not in _SMALL and needed.isdisjoint(node.output)
    ]
    if not side:
        return
    for node in _with_bodies(side):
        if node.op_type == "Loop":
            raise GraphError(
                f"cannot be audited: its {Node(node)} plays no part in the class, and might never end. "
                "Export the model without it."
            )
    _check_sizes(graph, side)


def check_unread_nodes(graph: OnnxGraph, nodes: list[onnx.NodeProto]) -> None:
    """Limit the nodes of an answer that only onnxruntime computes."""
    for node in _with_bodies(nodes):
        trips = graph.constants.get(node.input[0], 0) if node.op_type == "Loop" else 0
        if node.op_type == "Loop" and (not node.input[0] or np.max(trips) > _MOST_TRIPS):
            raise GraphError(
                f"cannot be audited: its {Node(node)} might never end. Export it without that loop."
            )
    _check_sizes(graph, nodes)


def _check_sizes(graph: OnnxGraph, nodes: list[onnx.NodeProto]) -> None:
    inferred = onnx.shape_inference.infer_shapes(graph.proto, data_prop=True).graph
    made = {name for node in nodes for name in node.output}
    for entry in (*inferred.value_info, *inferred.output):
        if entry.name in made:
            checked_size((max(dim.dim_value, 1) for dim in entry.type.tensor_type.shape.dim), MAX_WEIGHTS)


def _with_bodies(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_bodies(attribute.g.node)
