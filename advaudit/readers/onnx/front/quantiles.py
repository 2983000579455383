"""The subgraph that skl2onnx writes for a QuantileTransformer, as a single step.

It is an unrolled binary search, whose length varies. Its tables are read from its last nodes, and the step
must then agree with onnxruntime on, beside and between all of the quantiles.
"""

from collections.abc import Mapping

import numpy as np
from onnx import helper, numpy_helper

from advaudit.core.aliases import Array
from advaudit.core.curves import Quantiles
from advaudit.readers.onnx.front.call import each, number, require
from advaudit.readers.onnx.front.cells import ColumnUses
from advaudit.readers.onnx.graph import Node, OnnxGraph, Pattern
from advaudit.readers.onnx.runtime import Program
from advaudit.readers.onnx.signature import Signature

_RISING: Pattern = (
    "Where",
    ("GreaterOrEqual", ("Flatten", "x"), ("Gather", "quantiles", "piece")),
    ("Gather", "references", "piece"),
    "inside",
)
_MEAN: Pattern = ("Mul", ("Sub", _RISING, "falling"), "half")
_ABOVE_BOTTOM: Pattern = ("Where", ("Flatten", ("Equal", "x", "bottom")), ("Mul", _MEAN, 0), _MEAN)
_SHARE: Pattern = ("Reshape", ("Where", ("Flatten", ("Equal", "x", "top")), 1, _ABOVE_BOTTOM), ("Shape", "x"))
_OPERATORS = {
    *("Add", "Cast", "Div", "Equal", "Flatten", "Gather", "GreaterOrEqual", "Identity", "IsNaN"),
    *("LessOrEqual", "Mul", "Neg", "Or", "Reshape", "Shape", "Sub", "Where"),
}


def read_quantiles(
    graph: OnnxGraph, node: Node, known: Mapping[str, Array], uses: ColumnUses
) -> Array | None:
    found = graph.match(node.outputs[0], _SHARE)
    if not found or found["x"] not in known:
        return None
    cells = known[found["x"]]
    require(cells.ndim == 2)
    tables = [graph.constants[found[name]].reshape(cells.size, -1) for name in ("quantiles", "references")]
    steps = []
    for padded in np.stack(tables, 2).astype(np.float64):
        quantiles, references = padded[np.r_[True, np.diff(padded, axis=0).any(1)]].T
        require((np.diff(quantiles) >= 0).all() and (np.diff(references) > 0).all())
        steps.append(Quantiles(quantiles, references))
    require(_agrees(graph, found["x"], node.outputs[0], steps, tables[0]))
    for cell in cells.flat:
        uses.needs_value(number(cell))
    return each(lambda cell, step: cell.then(step), cells, np.array(steps, object))


def _agrees(graph: OnnxGraph, start: str, end: str, steps: list[Quantiles], knots: Array) -> bool:
    before = set(graph.ancestors([start], as_stored=True))
    nodes = [node for node in graph.ancestors([end], as_stored=True) if node not in before]
    if not _OPERATORS.issuperset(node.op for node in nodes):
        return False
    used = graph.constants.keys() & {name for node in nodes for name in node.inputs}
    source = helper.make_tensor_value_info(
        start, helper.np_dtype_to_tensor_dtype(knots.dtype), [None, len(steps)]
    )
    constants = [numpy_helper.from_array(graph.constants[name], name) for name in used]
    ends = [source], [helper.make_empty_tensor_value_info(end)]
    part = helper.make_graph([node.proto for node in nodes], "quantiles", *ends, constants)
    model = helper.make_model(part, opset_imports=graph.proto.opset_import, ir_version=8)
    program = Program(model.SerializeToString(), Signature((start,), knots.dtype, None, (len(steps),)), None)
    beside = [np.nextafter(knots, way) for way in (-np.inf, np.inf)]
    between, outside = (knots[:, 1:] + knots[:, :-1]) / 2, knots[:, [0, -1]] * 2 + np.array([-1e6, 1e6])
    x = np.hstack([knots, *beside, between, outside]).astype(knots.dtype)
    if program.failure():
        return False
    ours = np.array([step(cells) for step, cells in zip(steps, x, strict=True)])
    return bool(np.abs(program.run(x.T, [end])[0].T - ours).max() <= 4 * np.finfo(knots.dtype).eps)
