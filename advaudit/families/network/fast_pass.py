"""A network's forward and backward pass for attacks: channels-last, and in bfloat16 if asked.

The provers keep every value as a flat vector, which costs a reordering around each convolution. Here images
keep their shape from one convolution to the next. Nothing here enters a proof.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from advaudit.core.aliases import Shape
from advaudit.core.function import Pullback
from advaudit.core.linear_maps import Conv, Dense, Gather, Linear, factors
from advaudit.families.network.activations import Activation, activation
from advaudit.families.network.model import Layer, MaxPool, Network

Nonlinearity = Activation | MaxPool | None


def _shaped(values: Tensor, shape: Shape) -> Tensor:
    """Give each sample this shape, (features,) or (channels, height, width). It is free if they have it."""
    values = values.reshape(len(values), *shape)
    return values.contiguous(memory_format=torch.channels_last) if len(shape) == 3 else values


def _constant(vector: Tensor, shape: Shape, dtype: torch.dtype) -> Tensor:
    """Turn a flat vector into a batch of one, with one entry for each channel if that says it all."""
    values = vector.view(1, *shape)
    if len(shape) == 3 and bool((values == values[..., :1, :1]).all()):
        return values[..., :1, :1].to(dtype).contiguous()
    return _shaped(values.to(dtype), shape)


class _Step:
    """Any linear map, on flat vectors."""

    def __init__(self, op: Linear, dtype: torch.dtype) -> None:
        self._op = op.map(lambda weight: weight.to(dtype))
        self.shape: Shape = (op.out_size,)

    def forward(self, x: Tensor) -> Tensor:
        return self._op.forward(x.flatten(1))

    def backward(self, rows: Tensor) -> Tensor:
        return self._op.backward(rows.flatten(1))


class _Scale(_Step):
    def __init__(self, op: Gather, shape: Shape, dtype: torch.dtype) -> None:
        self.shape, self._weight = shape, None if op.is_identity else _constant(op.weight, shape, dtype)

    def forward(self, x: Tensor) -> Tensor:
        x = _shaped(x, self.shape)
        return x if self._weight is None else x * self._weight

    backward = forward  # type: ignore[assignment]


class _Convolution(_Step):
    def __init__(self, op: Conv, dtype: torch.dtype) -> None:
        self.shape, self._input = op.out_shape, op.in_shape
        self._weight = op.weight.to(dtype, memory_format=torch.channels_last)
        self._stride, self._padding = op.stride, op.padding[:2]
        self._dilation, self._groups = op.dilation, op.groups
        self._unread = [(op.padded[i] - op.span[i]) % op.stride[i] for i in (0, 1)]

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv2d(
            _shaped(x, self._input),
            self._weight,
            None,
            self._stride,
            self._padding,
            self._dilation,
            self._groups,
        )

    def backward(self, rows: Tensor) -> Tensor:
        return functional.conv_transpose2d(
            _shaped(rows, self.shape),
            self._weight,
            None,
            self._stride,
            self._padding,
            self._unread,
            self._groups,
            self._dilation,
        )


def _step(op: Linear, shape: Shape, dtype: torch.dtype) -> _Step:
    if isinstance(op, Conv) and op.padding[:2] == op.padding[2:] and min(op.padding) >= 0:
        return _Convolution(op, dtype)
    if isinstance(op, Gather) and op.is_diagonal:
        return _Scale(op, shape, dtype)
    return _Step(op, dtype)


class _Branch(NamedTuple):
    source: int
    steps: list[_Step]


@dataclass(frozen=True, eq=False)
class _Layer:
    branches: list[_Branch]
    bias: Tensor
    shape: Shape  # of the pre-activation
    nonlinearity: Nonlinearity

    @staticmethod
    def of(layer: Layer, shapes: list[Shape], dtype: torch.dtype) -> _Layer:
        branches = []
        for source, op in layer.terms:
            steps: list[_Step] = []
            for factor in factors(op):
                steps.append(_step(factor, steps[-1].shape if steps else shapes[source], dtype))
            branches.append(_Branch(source, steps))
        shape = max((branch.steps[-1].shape for branch in branches), key=len)
        return _Layer(branches, _constant(layer.bias, shape, dtype), shape, layer.nonlinearity)

    @property
    def out_shape(self) -> Shape:
        return (len(self.nonlinearity.windows),) if isinstance(self.nonlinearity, MaxPool) else self.shape

    def forward(self, values: list[Tensor], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return the output in `dtype`, and what `backward` needs."""
        z = None
        for source, steps in self.branches:
            part = reduce(lambda x, step: step.forward(x), steps, values[source].to(self.bias.dtype))
            part = _shaped(part, self.shape)
            if z is not None:
                z.add_(part)
            else:  # an identity returns its source, which must not be written to
                z = part + self.bias if isinstance(steps[-1], _Scale) else part.add_(self.bias)
        assert z is not None
        z, function = z.to(dtype), self.nonlinearity
        if function is None:
            return z, z
        if isinstance(function, MaxPool):
            z = z.flatten(1)
        return (z.relu_() if function is activation("relu") else function.forward(z)), z

    def backward(self, z: Tensor, rows: Tensor, pending: dict[int, Tensor], shapes: list[Shape]) -> None:
        function = self.nonlinearity
        if function is activation("relu"):
            rows = torch.ops.aten.threshold_backward(rows.to(z.dtype), z, 0)
        elif function is not None:
            rows = function.pullback(z, rows.to(z.dtype))
        rows = rows.to(self.bias.dtype)
        for source, steps in self.branches:
            part = _shaped(reduce(lambda x, step: step.backward(x), reversed(steps), rows), shapes[source])
            pending[source] = pending[source] + part if source in pending else part


class FastPass:
    """The layers that read the input, and the last one, stay in float32.

    In bfloat16 a pixel would be rounded by about 1/255, and the scores by as much as a close margin.
    """

    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        self._shapes: list[Shape] = [(network.in_size,)]
        self._layers: list[_Layer] = []
        self._stored: list[torch.dtype] = []  # the type of each layer's output
        unmixed = {0}  # the values in which each entry still stands for one feature
        for number, layer in enumerate(network.layers, 1):
            reads_input = any(source in unmixed for source, _ in layer.terms)
            steps = [step for _, op in layer.terms for step in factors(op)]
            if reads_input and not any(isinstance(step, Conv | Dense) for step in steps):
                unmixed.add(number)
            is_last = number == len(network.layers)
            self._layers.append(
                _Layer.of(layer, self._shapes, torch.float32 if reads_input or is_last else dtype)
            )
            self._shapes.append(self._layers[-1].out_shape)
            self._stored.append(torch.float32 if is_last or number in unmixed else dtype)

    def with_nonlinearities(self, change: Callable[[Nonlinearity], Nonlinearity]) -> FastPass:
        """Return a pass that shares the weights of this one."""
        changed = copy(self)
        changed._layers = [replace(layer, nonlinearity=change(layer.nonlinearity)) for layer in self._layers]
        return changed

    def linearise(self, x: Tensor) -> tuple[Tensor, Pullback]:
        values, kept = [x], []
        for layer, dtype in zip(self._layers, self._stored, strict=True):
            value, z = layer.forward(values, dtype)
            values.append(value)
            kept.append(z)

        def pullback(rows: Tensor) -> Tensor:
            pending = {len(kept): _shaped(rows, self._shapes[-1])}
            for index in reversed(range(len(kept))):
                self._layers[index].backward(kept[index], pending.pop(index + 1), pending, self._shapes)
            return pending[0]

        return values[-1].flatten(1), pullback
