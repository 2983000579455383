"""The graph's input: its type, its batch size and the shape of one sample."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from advaudit.core.aliases import Array, Shape
from advaudit.readers.onnx.errors import GraphError, checked_size
from advaudit.readers.onnx.graph import FLOATS, OnnxGraph

_TYPES = onnx.TensorProto
_CELL_TYPES = (*FLOATS, _TYPES.STRING, _TYPES.BOOL, _TYPES.INT8, _TYPES.INT16, _TYPES.INT32, _TYPES.INT64)


@dataclass(frozen=True)
class Port:
    """One input of a graph that takes a table. It holds one or more neighbouring columns."""

    name: str
    dtype: np.dtype[Any]  # object for text
    shape: Shape  # of one row's part: empty, or the number of columns
    first: int

    @property
    def columns(self) -> range:
        return range(self.first, self.first + math.prod(self.shape))


@dataclass(frozen=True)
class Signature:
    names: tuple[str, ...]  # one input, or one for each column of a table
    dtype: np.dtype[Any]
    batch: int | None  # None if the graph takes any batch size
    shape: Shape
    batch_axis: bool = True

    @property
    def ports(self) -> tuple[Port, ...]:
        if len(self.names) == 1:
            return (Port(self.names[0], self.dtype, self.shape, 0),)
        return tuple(Port(name, self.dtype, (1,), at) for at, name in enumerate(self.names))

    @property
    def precision(self) -> np.dtype[Any]:
        """The coarsest floating type that a number is rounded to."""
        floats = [port.dtype for port in self.ports if port.dtype.kind == "f"]
        return min(floats, key=lambda dtype: dtype.itemsize, default=self.dtype)

    def feed(self, x: Array) -> dict[str, Array]:
        """The inputs for these flat samples."""
        if len(self.names) == 1:
            return {self.names[0]: x.reshape(-1, *self.shape) if self.batch_axis else x.reshape(-1)}
        return {name: np.ascontiguousarray(x[:, at : at + 1]) for at, name in enumerate(self.names)}


@dataclass(frozen=True, kw_only=True)
class TableSignature(Signature):
    """Inputs of several types or widths. They are fed from float64 rows that hold text by its position."""

    inputs: tuple[Port, ...]
    # For each column of text: its categories, a text that is none of them, and that of a missing cell.
    texts: Mapping[int, tuple[str, ...]] = field(default_factory=dict)

    @property
    def ports(self) -> tuple[Port, ...]:
        return self.inputs

    def feed(self, x: Array) -> dict[str, Array]:
        return {port.name: self._cells(port, x).reshape(-1, *port.shape) for port in self.inputs}

    def _cells(self, port: Port, x: Array) -> Array:
        if port.dtype.kind == "O":
            return np.column_stack([self._text(at, x[:, at]) for at in port.columns])
        numbers = x[:, port.first : port.columns.stop]
        with np.errstate(over="ignore", invalid="ignore"):
            return np.ascontiguousarray(numbers if port.dtype.kind == "f" else np.rint(numbers), port.dtype)

    def _text(self, column: int, positions: Array) -> Array:
        texts = np.array(self.texts[column], object)
        return np.asarray(texts[np.nan_to_num(positions.clip(0, len(texts) - 2), nan=-1).astype(np.int64)])


def _table_signature(graph: OnnxGraph) -> TableSignature | None:
    """None unless the inputs are columns of a table. Integers in other graphs are tokens or pixels."""
    ports, batches, first = [], set(), 0
    for entry in graph.inputs:
        kind, lengths = entry.type.tensor_type.elem_type, _lengths(entry)
        if kind not in _CELL_TYPES or len(lengths) not in (1, 2) or None in lengths[1:]:
            return None
        shape = tuple(filter(None, lengths[1:]))
        ports.append(Port(entry.name, onnx.helper.tensor_dtype_to_np_dtype(kind), shape, first))
        batches.add(lengths[0])
        first += checked_size(shape)
    is_tabular = any(node.proto.domain == "ai.onnx.ml" for node in graph.producer.values())
    one_each = first == len(ports) and any(port.dtype.kind == "f" for port in ports)
    if len(batches) > 1 or not (is_tabular or one_each):
        return None
    names = tuple(port.name for port in ports)
    return TableSignature(names, np.dtype(np.float64), batches.pop(), (first,), inputs=tuple(ports))


def signatures(graph: OnnxGraph, sample_shape: Shape | None) -> list[Signature]:
    """The ways to call the graph, likeliest first. There are several only if it leaves lengths open."""
    names = tuple(entry.name for entry in graph.inputs)
    declared = {(entry.type.tensor_type.elem_type, _lengths(entry)) for entry in graph.inputs}
    kind, lengths = next(iter(declared))
    is_plain = len(declared) == 1 and kind in FLOATS and (len(names) == 1 or lengths[1:] == (1,))
    if not is_plain and (table := _table_signature(graph)):
        return [table]
    for kind, _ in declared:
        if kind not in FLOATS:
            raise GraphError(
                f"takes input of type {onnx.TensorProto.DataType.Name(kind).lower()}, which a small "
                "perturbation cannot change. Export it with a float16, float32 or float64 input."
            )
    if len(names) > 1:
        if not is_plain:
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
