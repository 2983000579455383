"""An ONNX graph under construction, and the tensor of that graph that each number in memory came from.

Following memory instead of tensors makes views, `.data` and in-place writes mean what they mean to PyTorch.
"""

import hashlib
import math
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, UntypedStorage, nn

from advaudit.core.aliases import Array, Shape
from advaudit.readers.onnx.errors import MAX_NODES, GraphError, unsupported
from advaudit.readers.pytorch.source import as_array

CONSTANT = -1  # the origin of a number that does not depend on the input
UNSET = -2  # the origin of allocated memory that no recorded operator has written to

_ONNX_TYPES = {
    torch.float16: onnx.TensorProto.FLOAT16,
    torch.bfloat16: onnx.TensorProto.FLOAT,  # which the graph's reader knows; see `Tape.types`
    torch.float32: onnx.TensorProto.FLOAT,
    torch.float64: onnx.TensorProto.DOUBLE,
}
_OPSET = 20
_INPUT = "the input"


@dataclass(frozen=True)
class _Result:
    """A tensor of the graph. Its entries are the origins from `start` on, in C order."""

    name: str
    shape: Shape
    start: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Tape:
    def __init__(self, module: nn.Module, batch: Tensor) -> None:
        self._model = helper.make_model(onnx.GraphProto(), opset_imports=[helper.make_opsetid("", _OPSET)])
        self._graph = self._model.graph
        self._batch = len(batch)
        self._weights = {weight.untyped_storage(): name for name, weight in module.named_parameters()}
        self._results: list[_Result] = []
        self._memory: WeakKeyDictionary[UntypedStorage, tuple[torch.dtype, Tensor]] = WeakKeyDictionary()
        # A spelled-out activation and a head are known by their input's name, so equal tensors share one.
        self._selections: dict[bytes, str] = {}
        self._reshapes: dict[tuple[str, Shape], str] = {}
        self.types: set[torch.dtype] = set()  # of the tensors that depend on the input
        kind = _ONNX_TYPES[batch.dtype]
        self._graph.input.append(helper.make_tensor_value_info(_INPUT, kind, batch.shape))
        self.bind(batch, _INPUT)

    def finish(self, output: Tensor) -> onnx.ModelProto:
        kind = _ONNX_TYPES.get(output.dtype, onnx.TensorProto.INT64)
        self._graph.output.append(helper.make_tensor_value_info(self.read(output), kind, output.shape))
        return self._model

    def node(self, op: str, *inputs: str | Tensor | Array | None, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        names = [self._name(one) for one in inputs]
        if len(self._graph.node) >= MAX_NODES:
            raise unsupported(
                f"is too large: it runs more than {MAX_NODES:,} operators", "Audit a smaller model."
            )
        output = f"{op} {len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op, names, [output], **attributes))
        return output

    def cast(self, name: str, dtype: torch.dtype) -> str:
        return self.node("Cast", name, to=_ONNX_TYPES.get(dtype, onnx.TensorProto.INT64))

    def _name(self, operand: str | Tensor | Array | None) -> str:
        if isinstance(operand, Tensor):
            return self.read(operand)
        return self._constant(operand) if isinstance(operand, np.ndarray) else operand or ""

    def _constant(self, array: Array, name: str = "") -> str:
        name = name or f"constant {len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def origins(self, tensor: Tensor) -> Tensor:
        """Where each entry came from. Writing to the result changes the record, if there is one."""
        if tensor.untyped_storage() not in self._memory:
            return torch.tensor(CONSTANT).expand(tensor.shape)
        dtype, origins = self._memory[tensor.untyped_storage()]
        if dtype != tensor.dtype:
            raise unsupported(
                f"reads the bits of a {dtype} tensor as {tensor.dtype}", "Remove that from forward()."
            )
        return origins.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def varies(self, value: object) -> bool:
        """Whether this is a tensor that may depend on the input."""
        if not isinstance(value, Tensor) or value.layout != torch.strided:
            return False
        return value.untyped_storage() in self._memory and bool((self.origins(value) != CONSTANT).any())

    def write(self, tensor: Tensor, origins: Tensor | int) -> None:
        storage = tensor.untyped_storage()
        if storage not in self._memory:
            self._memory[storage] = tensor.dtype, torch.full((len(storage) // tensor.itemsize,), CONSTANT)
        self.origins(tensor).copy_(torch.as_tensor(origins).clone())

    def bind(self, tensor: Tensor, name: str) -> None:
        """Record that the tensor now holds this output of the graph."""
        start = self._results[-1].start + self._results[-1].size if self._results else 0
        self.types.add(tensor.dtype)
        self._results.append(_Result(name, tuple(tensor.shape), start))
        self.write(tensor, torch.arange(start, start + tensor.numel()).view(tensor.shape))

    def read(self, tensor: Tensor) -> str:
        """The name of a tensor of the graph that holds what this one holds now."""
        if not self.varies(tensor):
            return self._constant(as_array(tensor), self._weights.pop(tensor.untyped_storage(), ""))
        origins, shape = self.origins(tensor).flatten().numpy(), tuple(tensor.shape)
        if origins.min() == UNSET:
            raise GraphError(
                "reads memory that no PyTorch operator has written. Fill the tensor in forward()."
            )
        starts = [result.start for result in self._results]
        owners = np.searchsorted(starts, origins, "right") - 1
        whole = self._results[owners[0]]
        if np.array_equal(origins, np.arange(whole.start, whole.start + whole.size)):
            return whole.name if shape == whole.shape else self._reshape(whole.name, shape)
        fill = np.where(origins == CONSTANT, as_array(tensor).ravel(), 0)
        key = hashlib.sha256(origins.tobytes() + fill.tobytes()).digest()
        if key not in self._selections:
            # A selection across samples is written down as one, for the graph's reader to refuse.
            rows = self._select(origins, owners, fill, self._batch) or self._select(origins, owners, fill, 1)
            self._selections[key] = rows
        return self._reshape(self._selections[key], shape)

    def _select(self, origins: Array, owners: Array, fill: Array, rows: int) -> str:
        """The entries as a matrix, or "" unless each row is chosen alike from that row of each result."""
        parts = {owner: self._results[owner] for owner in np.unique(owners[owners >= 0])}
        if len(origins) % rows or any(part.size % rows for part in parts.values()):
            return ""
        wanted_row = np.arange(rows).repeat(len(origins) // rows)
        columns, width = np.full(len(origins), CONSTANT), 0
        for owner, part in parts.items():
            row, column = np.divmod(origins[owners == owner] - part.start, part.size // rows)
            if (row != wanted_row[owners == owner]).any():
                return ""
            columns[owners == owner] = width + column
            width += part.size // rows
        by_row, fill = columns.reshape(rows, -1), fill.reshape(rows, -1)
        if (by_row != by_row[0]).any() or (fill != fill[0]).any():
            return ""
        flat = [self._reshape(part.name, (rows, -1)) for part in parts.values()]
        joined = self.node("Concat", *flat, axis=1) if len(flat) > 1 else flat[0]
        if columns.min() == CONSTANT:  # such entries take a zero from a new last column
            joined = self.node("Pad", joined, np.array([0, 0, 0, 1]))
        chosen = self.node("Gather", joined, by_row[0], axis=1)
        return self.node("Add", chosen, fill[0]) if fill.any() else chosen

    def _reshape(self, name: str, shape: Shape) -> str:
        if (name, shape) not in self._reshapes:
            self._reshapes[name, shape] = self.node("Reshape", name, np.array(shape, np.int64))
        return self._reshapes[name, shape]
