"""The graph's input: its type, its batch size and the shape of one sample."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from advaudit.core.aliases import Array, Shape
from advaudit.readers.onnx.errors import GraphError
from advaudit.readers.onnx.graph import FLOATS, OnnxGraph


@dataclass(frozen=True)
class Signature:
    names: tuple[str, ...]  # one input, or one for each column of a table
    dtype: np.dtype[Any]
    batch: int | None  # None if the graph takes any batch size
    shape: Shape
    batch_axis: bool = True

    def feed(self, x: Array) -> dict[str, Array]:
        """The inputs for these flat samples."""
        if len(self.names) == 1:
            return {self.names[0]: x.reshape(-1, *self.shape) if self.batch_axis else x.reshape(-1)}
        return {name: np.ascontiguousarray(x[:, at : at + 1]) for at, name in enumerate(self.names)}


def signatures(graph: OnnxGraph, sample_shape: Shape | None) -> list[Signature]:
    """The ways to call the graph, likeliest first. There are several only if it leaves lengths open."""
    names = tuple(entry.name for entry in graph.inputs)
    declared = {(entry.type.tensor_type.elem_type, _lengths(entry)) for entry in graph.inputs}
    for kind, _ in declared:
        if kind not in FLOATS:
            raise GraphError(
                f"takes input of type {onnx.TensorProto.DataType.Name(kind).lower()}, which a small "
                "perturbation cannot change. Export it with a float16, float32 or float64 input."
            )
    kind, lengths = next(iter(declared))
    if len(names) > 1:
        if len(declared) > 1 or lengths[1:] != (1,):
            raise _several_inputs(names)
        return [Signature(names, FLOATS[kind], lengths[0], (len(names),))]
    if len(lengths) == 1 and lengths[0]:
        return [Signature(names, FLOATS[kind], 1, (lengths[0],), batch_axis=False)]
    batch, *wanted = lengths or (None,)
    if wanted and all(wanted):
        return [Signature(names, FLOATS[kind], batch, tuple(filter(None, wanted)))]
    fitting = [shape for shape in candidate_shapes(sample_shape) if not wanted or _fits(shape, wanted)]
    if not fitting:
        pattern = ", ".join(str(length or "?") for length in wanted) or "?"
        cause = (
            f"the data's samples, of shape {sample_shape}, do not fit it"
            if sample_shape
            else "there is no data"
        )
        raise GraphError(
            f"leaves its input shape open ({pattern}), and {cause}. Export it with a fixed shape."
        )
    return [Signature(names, FLOATS[kind], batch, shape) for shape in fitting]


def _several_inputs(names: tuple[str, ...]) -> GraphError:
    if lost := [name for name in names if name.endswith("/Sub/y:0")]:
        return GraphError(
            f"lacks the mean of a Keras Normalization layer: the exporter made it an input ({lost[0]}). "
            "Export it with Rescaling(1 / std, -mean / std) in that layer's place, or without the layer and "
            "give --mean and --std."
        )
    return GraphError(f"has several inputs ({', '.join(names)}). Export it with one input tensor.")


def _lengths(entry: onnx.ValueInfoProto) -> tuple[int | None, ...]:
    return tuple(dim.dim_value if dim.dim_value > 0 else None for dim in entry.type.tensor_type.shape.dim)


def _fits(shape: Shape, wanted: list[int | None]) -> bool:
    return len(shape) == len(wanted) and all(
        fixed in (None, n) for n, fixed in zip(shape, wanted, strict=True)
    )


def candidate_shapes(sample_shape: Shape | None) -> list[Shape]:
    """The shapes in which a model might take a sample that the data stores in this one."""
    if not sample_shape:
        return []
    size = math.prod(sample_shape)
    shapes = [sample_shape]
    match sample_shape:
        case (_,):
            shapes += [(1, size), (size, 1)]
            for channels in (1, 3):
                if channels * (side := math.isqrt(size // channels)) ** 2 == size:
                    shapes += [(channels, side, side), (side, side, channels)]
        case (height, width):
            shapes += [(1, height, width), (height, width, 1), (width, height)]
        case (first, second, third):
            shapes += [(third, first, second), (second, third, first)]
    return list(dict.fromkeys([*shapes, (size,)]))
