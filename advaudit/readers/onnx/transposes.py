"""Move transposes out of the middle of a spelled-out activation.

tf2onnx pushes the transposes around a convolution forward until it meets an operator that it does not know.
That leaves each branch of an activation with a transpose of its own, and so with no tensor in common.
"""

from typing import NamedTuple

import numpy as np
from onnx import helper

from advaudit.readers.onnx.graph import Node, OnnxGraph

_ENTRYWISE = {
    *("Add", "Cast", "Div", "Elu", "Erf", "Erfc", "Greater", "Mul", "Neg", "Not", "Pow", "Sigmoid"),
    *("Softplus", "Sub", "Tanh", "Where"),
}


class _Untransposed(NamedTuple):
    """A tensor as it would be without the transpose that it has passed."""

    name: str
    order: tuple[int, ...]
    origin: str  # the output of that transpose


def delay_transposes(graph: OnnxGraph) -> None:
    """Transposes that undo each other are dropped, and equal ones wait until their branches have met."""
    untransposed: dict[str, _Untransposed] = {}
    for node in graph.ancestors(entry.name for entry in graph.proto.graph.output):
        if node.op == "Transpose" and node.attributes.get("perm", [])[:1] == [0]:
            _start_or_undo(graph, node, untransposed)
        elif node.op in _ENTRYWISE:
            _pass_on(graph, node, untransposed)


def _start_or_undo(graph: OnnxGraph, node: Node, untransposed: dict[str, _Untransposed]) -> None:
    source, output, order = node.inputs[0], node.outputs[0], tuple(node.attributes["perm"])
    if source in untransposed and untransposed[source].order == tuple(np.argsort(order)):
        graph.rewrite(helper.make_node("Identity", [untransposed[source].name], [output]))
    else:
        untransposed[output] = _Untransposed(source, order, output)


def _pass_on(graph: OnnxGraph, node: Node, untransposed: dict[str, _Untransposed]) -> None:
    """Compute the output without its transpose, if all inputs are transposed alike or are single numbers."""
    turned = {name: untransposed[name] for name in node.inputs if name in untransposed}
    if len({plain.order for plain in turned.values()}) != 1:
        return
    output = node.outputs[0]
    plain = next(iter(turned.values()))._replace(name=f"{output}/untransposed")
    others = (graph.constants.get(name) for name in node.inputs if name not in turned)
    if not all(one is not None and one.size == 1 and one.ndim <= len(plain.order) for one in others):
        return
    graph.rewrite(node.plain_copy({name: one.name for name, one in turned.items()} | {output: plain.name}))
    if len({one.origin for one in turned.values()}) > 1:
        graph.rewrite(helper.make_node("Transpose", [plain.name], [output], perm=plain.order))
        plain = plain._replace(origin=output)
    untransposed[output] = plain
