"""What an operator's rule works with: traced tensors, constants, and the state of the trace."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from advaudit.core.aliases import Array, Shape
from advaudit.core.linear_maps import Gather
from advaudit.errors import UnsupportedStructure
from advaudit.families.network.builder import Builder, Value
from advaudit.families.network.rounding import float_type
from advaudit.readers.onnx.errors import GraphError, checked_size
from advaudit.readers.onnx.formula import Formula
from advaudit.readers.onnx.graph import Node, OnnxGraph

# Stands for a free batch size in shape arithmetic: a prime, so that its multiples can be told apart.
ANY_BATCH = 100_003


def normalise_axis(axis: int, rank: int) -> int:
    """The axis counted from the front. Raises IndexError if the tensor has no such axis."""
    return range(rank)[axis]


@dataclass(frozen=True, eq=False)
class Traced:
    """The part of a tensor that belongs to one sample. A batch stacks these parts along axis 0."""

    shape: Shape
    value: Value | None  # None inside an activation of several nodes, where only `formula` describes it
    formula: Formula | None = None
    unpadded: tuple[Traced, list[int]] | None = None  # after zero padding: the tensor before, and the pads
    paired: bool = False  # one score that stands for the pair (1 − p, p)

    def positions(self) -> Array:
        return np.arange(checked_size(self.shape)).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class BatchSized:
    """The result of shape arithmetic, in which multiples of ANY_BATCH grow with the batch."""

    array: Array


Operand = Traced | BatchSized | Array | None


@dataclass
class TraceState:
    """The network built so far, and what is known about the nodes that led to it."""

    graph: OnnxGraph
    builder: Builder
    batch: int
    precision: np.dtype[Any]  # the coarsest floating type on the way to the scores
    separable: bool = True  # no node so far works across axis 0
    notes: list[str] = field(default_factory=list)

    def round_to(self, dtype: np.dtype[Any]) -> None:
        self.precision = min(self.precision, dtype, key=lambda kind: kind.itemsize)


class BatchOfOne(Exception):
    """The input declares a free batch size, but a node only works on one sample."""


@dataclass(frozen=True, eq=False)
class NodeContext:
    """A node with its operands, and the checked access to them that operators' rules use."""

    trace: TraceState
    node: Node
    operands: list[Operand]

    @property
    def builder(self) -> Builder:
        return self.trace.builder

    def refuse(self, cause: str, remedy: str = "Export the model without it.") -> NoReturn:
        """Stop at a valid node that cannot be bounded."""
        reason = f"its {self.node} {cause}"
        raise UnsupportedStructure(reason, f"cannot be audited: {reason}. {remedy}")

    def reject(self, cause: str, remedy: str = "Export the model without it.") -> NoReturn:
        """Stop at a node that shows the model to be broken, or its answers to depend on the batch size."""
        raise GraphError(f"cannot be audited: its {self.node} {cause}. {remedy}")

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.node.attributes.get(attribute, default)

    def is_traced(self, index: int) -> bool:
        return isinstance(self.operands[index], Traced)

    def traced_side(self) -> int:
        """Which of a binary node's operands depends on the sample: the first, if both do."""
        return 0 if self.is_traced(0) else 1

    def traced(self, index: int = 0) -> Traced:
        operand = self.operands[index]
        if not isinstance(operand, Traced):
            self.refuse("takes its weights or settings from the sample")
        return operand

    def value(self, tensor: Traced) -> Value:
        if tensor.value is None:
            self.refuse(
                "uses a product, power, comparison or Erf that is not part of a GELU, SiLU or softplus"
            )
        return tensor.value

    def cast(self, tensor: Traced, dtype: np.dtype[Any]) -> Traced:
        """Record that the runtime holds the tensor in this type from here on."""
        self.trace.round_to(dtype)
        if tensor.value is None or tensor.value.dtype == float_type(dtype):
            return tensor
        return replace(tensor, value=self.builder.cast(tensor.value, dtype), unpadded=None)

    def constant(self, index: int) -> Array | None:
        operand = self.operands[index] if index < len(self.operands) else None
        if isinstance(operand, Traced):
            self.refuse("combines two tensors that both depend on the sample, as attention does")
        if isinstance(operand, BatchSized):
            self.reject(
                "depends on the size of the batch", "Export the model with the batch size fixed at 1."
            )
        return operand

    def setting(self, attribute: str, index: int, default: Any = None) -> Any:
        """A setting that older opsets give as an attribute, and newer ones as an input."""
        given = self.constant(index)
        return self.get(attribute, default) if given is None else given.tolist()

    def weights(self, source: int | str) -> Tensor:
        """An input or an attribute, in float64."""
        stored = self.constant(source) if isinstance(source, int) else self.node.attributes[source]
        if stored is None:
            raise ValueError("its weights are missing")
        return self.finite(torch.from_numpy(np.array(stored, dtype=np.float64)))

    def finite(self, weights: Tensor) -> Tensor:
        if not np.isfinite(weights.numpy()).all():
            self.reject(
                "has NaN or infinite weights", "Training may have diverged: export a sound checkpoint."
            )
        return weights

    def across_samples(self) -> None:
        """Record that the node works along axis 0, which is allowed only for a batch of one sample."""
        if self.trace.batch != 1:
            self.refuse("works across the samples of a batch, so one sample could change another's class")
        self.trace.separable = False

    def axis(self, axis: int, tensor: Traced) -> int:
        """The axis that the node works along, counted from the front."""
        axis = normalise_axis(axis, len(tensor.shape))
        if axis == 0:
            self.across_samples()
        return axis

    def select(self, tensor: Traced, positions: Array) -> Traced:
        """The tensor's entries at these positions, and zero where a position is −1."""
        index = torch.from_numpy(np.array(positions, dtype=np.int64).reshape(-1))
        value = self.value(tensor)
        chosen = Gather(index.clamp(min=0), (index >= 0).double(), value.size)
        return Traced(positions.shape, self.builder.linear(value, chosen))

    def layer_name(self) -> str:
        """PyTorch's name of the layer where the weights carry it, or else the node's."""
        named = (name.removesuffix(".weight") for name in self.node.inputs if name.endswith(".weight"))
        return next(named, str(self.node.proto.name))


Operator = Callable[[NodeContext], Operand | list[Operand]]
