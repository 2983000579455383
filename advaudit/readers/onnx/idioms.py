"""Rewrite the subgraphs that exporters emit for an activation, a probability or a squeeze as single nodes.

Only the reading changes: the labels of a replay still come from the nodes in the file, wherever they can run.
"""

import numpy as np
from onnx import helper

from advaudit.readers.onnx.graph import Node, OnnxGraph, Pattern
from advaudit.readers.onnx.transposes import delay_transposes

_SIGMOID: Pattern = ("Reciprocal", ("Add", ("Exp", ("Mul", "score", -1)), 1))
_CALIBRATION: Pattern = ("Div", 1, ("Add", 1, ("Exp", "exponent")))
# p over its sum, with 1 added to every p where that sum is 0.
_SAFE_SHARE: Pattern = ("Div", ("Add", "p", "empty"), ("Add", "total", ("Mul", "empty", "count")))
_EMPTY: Pattern = ("Cast", ("Not", ("Cast", "total")))
_IS_ONE: Pattern = ("Equal", ("Gather", ("Shape", "tensor"), "axis"), 1)
# TensorFlow's where(x > 0, elu(x), alpha · elu(x)), with the choice made by Where or by two masks.
_ABOVE: Pattern = ("Greater", "x", 0)
_BELOW: Pattern = ("Mul", "alpha", "elu")
_ELUS: tuple[Pattern, ...] = (
    ("Where", _ABOVE, "elu", _BELOW),
    ("Add", ("Mul", ("Cast", _ABOVE), "elu"), ("Mul", _BELOW, ("Cast", ("Not", _ABOVE)))),
)


def simplify_idioms(graph: OnnxGraph) -> None:
    delay_transposes(graph)
    for name, node in list(graph.producer.items()):
        if found := graph.match(name, _SIGMOID):
            graph.rewrite(helper.make_node("Sigmoid", [found["score"]], [name]))
        elif found := graph.match(name, _CALIBRATION):
            graph.rewrite(helper.make_node("Neg", [found["exponent"]], [f"{name}/score"]))
            graph.rewrite(helper.make_node("Sigmoid", [f"{name}/score"], [name]))
        elif (found := graph.match(name, _SAFE_SHARE)) and graph.match(found["empty"], _EMPTY, found):
            count = graph.constants.get(found["count"])
            if count is not None and count.size == 1 and count.item() > 0:
                graph.rewrite(helper.make_node("Div", [found["p"], found["total"]], [name]))
        elif node.op == "Concat":
            _sigmoid_after_concat(graph, node)
        elif node.op == "If":
            _plain_squeeze(graph, node)
        elif node.op == "Erfc":
            _one_minus_erf(graph, name)
        elif found := next(filter(None, (graph.match(name, pattern) for pattern in _ELUS)), None):
            _plain_elu(graph, name, found)


def _one_minus_erf(graph: OnnxGraph, name: str) -> None:
    """tf2onnx leaves TensorFlow's Erfc in a GELU. ONNX has no such operator, so the replay changes too."""
    scaled: Pattern = ("Mul", "x", "slope")
    found = graph.match(name, ("Erfc", scaled)) or graph.match(name, ("Erfc", ("Transpose", scaled)))
    if found and found["slope"] in graph.constants:
        one, erf = f"{name}/one", f"{name}/erf"
        graph.constants[one] = np.ones((), graph.constants[found["slope"]].dtype)
        graph.rewrite(helper.make_node("Erf", graph.producer[name].inputs, [erf]))
        graph.rewrite(helper.make_node("Sub", [one, erf], [name]), run=True)


def _plain_elu(graph: OnnxGraph, name: str, found: dict[str, str]) -> None:
    alpha = graph.constants.get(found["alpha"])
    if alpha is not None and alpha.ndim == 0 and graph.match(found["elu"], ("Elu", "x"), found):
        inner = graph.producer[found["elu"]].attributes.get("alpha", 1.0)
        graph.rewrite(helper.make_node("Elu", [found["x"]], [name], alpha=inner * alpha.item()))


def _plain_squeeze(graph: OnnxGraph, branch: Node) -> None:
    """PyTorch squeezes an axis whose length it has lost track of only if that length is 1."""
    found = graph.match(branch.inputs[0], _IS_ONE) or graph.match(branch.inputs[0], ("Cast", _IS_ONE))
    if not found or found["axis"] not in graph.constants:
        return
    *settings, squeeze = map(Node, branch.attributes["then_branch"].node)
    given = [node.attributes["value"].tolist() for node in settings if node.op == "Constant"]
    axes = graph.constants[found["axis"]].tolist()
    if (squeeze.op, squeeze.inputs[:1]) != ("Squeeze", [found["tensor"]]) or len(given) != len(settings):
        return
    if (given or [squeeze.attributes.get("axes")]) == [axes]:
        # Squeezing a longer axis is refused later, so the other branch never matters.
        graph.rewrite(helper.make_node("Squeeze", [found["tensor"]], branch.outputs, axes=axes))


def _sigmoid_after_concat(graph: OnnxGraph, concat: Node) -> None:
    """One-vs-rest joins one column of each logistic classifier: join their scores instead."""
    columns = [graph.producer.get(name) for name in concat.inputs]
    slices = [column for column in columns if column and column.op == "Slice"]
    sources = [graph.producer.get(column.inputs[0]) for column in slices]
    logistic = [
        source
        for source in sources
        if source
        and source.op == "LinearClassifier"
        and source.attributes.get("post_transform") == "LOGISTIC"
    ]
    if len(logistic) != len(columns):
        return
    raw = {name: f"{name}/raw" for node in (*logistic, *slices, concat) for name in node.outputs}
    for node in (*logistic, *slices, concat):
        graph.rewrite(node.plain_copy(raw))
    graph.rewrite(helper.make_node("Sigmoid", [raw[concat.outputs[0]]], concat.outputs))
