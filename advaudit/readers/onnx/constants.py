"""Evaluate the nodes that do not depend on the sample: weight preparation and shape arithmetic."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from advaudit.core.aliases import Array, Shape
from advaudit.readers.onnx.errors import MAX_WEIGHTS, checked_size
from advaudit.readers.onnx.graph import Node, OnnxGraph

# Each entry of these operators' results is one entry of an input.
COPYING = {"Cast", "Concat", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"}

# Deterministic operators whose work is in proportion to their tensors.
FOLDABLE = COPYING | {
    *("Abs", "Add", "And", "CastLike", "Ceil", "Clip", "ConstantOfShape", "DequantizeLinear", "Div"),
    *("Equal", "Exp", "Expand", "Flatten", "Floor", "Gemm", "Greater", "Less", "Log", "MatMul", "Max"),
    *("Min", "Mod", "Mul", "Neg", "Not", "Or", "Pad", "Pow", "Range", "Reciprocal", "ReduceL2"),
    *("ReduceMean", "ReduceProd", "ReduceSum", "Relu", "Shape", "Sigmoid", "Size", "Softplus", "Sqrt"),
    *("Sub", "Sum", "Tanh", "Tile", "Transpose", "Where"),
}

_SHORT = 64  # no shape or list of axes has more entries


def fold(graph: OnnxGraph, node: Node, inputs: Sequence[Array | None]) -> list[Array]:
    """The node's outputs, by onnx's reference implementation."""
    feed = {name: array for name, array in zip(node.inputs, inputs, strict=True) if array is not None}
    if node.op == "Identity":
        return list(feed.values())
    for shape in _output_shapes(graph, node, feed):
        checked_size(shape, MAX_WEIGHTS)

    from onnx.reference import ReferenceEvaluator  # slow to import, and most graphs need none

    sources, targets = (
        list(map(helper.make_empty_tensor_value_info, names)) for names in (feed, node.outputs)
    )
    alone = helper.make_graph([node.proto], "fold", sources, targets)  # a bare node runs at the newest opset
    results = ReferenceEvaluator(alone, opsets={"": graph.opset}).run(None, feed)
    return [np.asarray(result) for result in results]


def _output_shapes(graph: OnnxGraph, node: Node, feed: dict[str, Array]) -> list[Shape]:
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feed.items()
    }
    short = {name: numpy_helper.from_array(array) for name, array in feed.items() if array.size <= _SHORT}
    schema = onnx.defs.get_schema(node.op, graph.opset)
    inferred = shape_inference.infer_node_outputs(schema, node.proto, types, short)
    return [tuple(dim.dim_value for dim in entry.tensor_type.shape.dim) for entry in inferred.values()]
