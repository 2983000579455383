"""Move transposes out of the middle of a spelled-out activation.

tf2onnx pushes the transposes around a convolution forward until it meets an operator that it does not know.
That leaves each branch of an activation with a transpose of its own, and so with no tensor in common.
"""

from typing import NamedTuple

import numpy as np
from onnx import helper

from advaudit.readers.onnx.graph import Graph, Node

_ENTRYWISE = {
    *("Add", "Cast", "Div", "Elu", "Erf", "Erfc", "Greater", "Mul", "Neg", "Not", "Pow", "Sigmoid"),
    *("Softplus", "Sub", "Tanh", "Where"),
}


class _Twin(NamedTuple):
    """A tensor as it would be without the transpose that it has passed."""

    name: str
    order: tuple[int, ...]
    origin: str  # the output of that transpose


def delay_transposes(graph: Graph) -> None:
    """Transposes that undo each other are dropped, and equal ones wait until their branches have met."""
    twins: dict[str, _Twin] = {}
    for node in graph.ancestors(entry.name for entry in graph.proto.graph.output):
        if node.op == "Transpose" and node.attributes.get("perm", [])[:1] == [0]:
            _start_or_undo(graph, node, twins)
        elif node.op in _ENTRYWISE:
            _pass_on(graph, node, twins)


def _start_or_undo(graph: Graph, node: Node, twins: dict[str, _Twin]) -> None:
    source, output, order = node.inputs[0], node.outputs[0], tuple(node.attributes["perm"])
    if source in twins and twins[source].order == tuple(np.argsort(order)):
        graph.restate(helper.make_node("Identity", [twins[source].name], [output]))
    else:
        twins[output] = _Twin(source, order, output)


def _pass_on(graph: Graph, node: Node, twins: dict[str, _Twin]) -> None:
    """Give the output a twin, if all inputs are transposed alike or are single numbers."""
    turned = {name: twins[name] for name in node.inputs if name in twins}
    if len({twin.order for twin in turned.values()}) != 1:
        return
    output = node.outputs[0]
    twin = next(iter(turned.values()))._replace(name=f"{output}/untransposed")
    others = (graph.constants.get(name) for name in node.inputs if name not in turned)
    if not all(one is not None and one.size == 1 and one.ndim <= len(twin.order) for one in others):
        return
    graph.restate(node.plain_copy({name: one.name for name, one in turned.items()} | {output: twin.name}))
    if len({one.origin for one in turned.values()}) > 1:
        graph.restate(helper.make_node("Transpose", [twin.name], [output], perm=twin.order))
        twin = twin._replace(origin=output)
    twins[output] = twin
