"""Linear maps between flat vectors. Each acts on the last axis and keeps all leading axes."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from advaudit.core.matmul import Multiplier

Entrywise = Callable[[Tensor], Tensor]

_LARGE_KERNEL = 2**19  # weights; its transpose is not kept, which would double a large network's memory


def gathered(x: Tensor, index: Tensor) -> Tensor:
    """The same as x[..., index], and several times as fast."""
    return x.reshape(-1, x.shape[-1]).index_select(1, index.flatten()).view(*x.shape[:-1], *index.shape)


class Linear(ABC):
    """A matrix, stored in whatever form is cheapest."""

    @property
    @abstractmethod
    def in_size(self) -> int: ...

    @property
    @abstractmethod
    def out_size(self) -> int: ...

    @property
    @abstractmethod
    def cost(self) -> int:
        """Multiplications for one vector."""

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """Multiply each vector by the matrix."""

    @abstractmethod
    def backward(self, rows: Tensor) -> Tensor:
        """Multiply each vector by the transposed matrix."""

    @abstractmethod
    def map(self, change: Entrywise) -> Linear:
        """The same structure with `change` applied to the stored weights (each factor's, in a chain)."""

    def matrix(self) -> Tensor:
        """The float64 matrix itself, built from its shorter side."""
        if self.out_size <= self.in_size:
            return self.backward(torch.eye(self.out_size, dtype=torch.float64))
        return self.forward(torch.eye(self.in_size, dtype=torch.float64)).T.contiguous()


@dataclass(frozen=True, eq=False)
class Dense(Linear):
    weight: Tensor  # (out, in)

    @property
    def in_size(self) -> int:
        return self.weight.shape[1]

    @property
    def out_size(self) -> int:
        return self.weight.shape[0]

    @property
    def cost(self) -> int:
        return self.weight.numel()

    @cached_property
    def _multipliers(self) -> tuple[Multiplier, Multiplier]:
        return Multiplier(self.weight), Multiplier(self.weight.T)

    def forward(self, x: Tensor) -> Tensor:
        return self._multipliers[0](x)

    def backward(self, rows: Tensor) -> Tensor:
        return self._multipliers[1](rows)

    def map(self, change: Entrywise) -> Dense:
        return Dense(change(self.weight))

    def matrix(self) -> Tensor:
        return self.weight


@dataclass(frozen=True, eq=False)
class Gather(Linear):
    """y[i] = weight[i] · x[index[i]]: scaling, transposing, slicing and padding (with weight 0)."""

    index: Tensor
    weight: Tensor
    size: int  # of the input

    @property
    def in_size(self) -> int:
        return self.size

    @property
    def out_size(self) -> int:
        return len(self.index)

    @property
    def cost(self) -> int:
        return self.out_size

    @cached_property
    def is_diagonal(self) -> bool:
        return torch.equal(self.index, torch.arange(self.size, device=self.index.device))

    @cached_property
    def is_permutation(self) -> bool:
        """Whether the map only reorders its input. The identity counts."""
        return self.out_size == self.size and bool(
            (self.weight == 1).all() and self.index.bincount().max() == 1
        )

    @property
    def is_identity(self) -> bool:
        return self.is_diagonal and self.is_permutation

    def forward(self, x: Tensor) -> Tensor:
        return (x if self.is_diagonal else gathered(x, self.index)) * self.weight

    def backward(self, rows: Tensor) -> Tensor:
        scaled = rows * self.weight
        if self.is_diagonal:
            return scaled
        return scaled.new_zeros(*rows.shape[:-1], self.size).index_add_(-1, self.index, scaled)

    def map(self, change: Entrywise) -> Gather:
        weight = change(self.weight)
        return Gather(self.index.to(weight.device), weight, self.size)


def diagonal(weight: Tensor) -> Gather:
    return Gather(torch.arange(len(weight)), weight, len(weight))


def identity(size: int) -> Gather:
    return diagonal(torch.ones(size, dtype=torch.float64))


@dataclass(frozen=True, eq=False)
class Conv(Linear):
    """A zero-padded 2-D convolution on inputs flattened from (channels, height, width).

    A 1-D convolution has height 1, and average pooling is a convolution with one group a channel.
    """

    weight: Tensor  # (out channels, in channels / groups, kernel height, kernel width)
    in_shape: tuple[int, int, int]
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right, as ONNX orders them
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1

    @property
    def span(self) -> tuple[int, int]:
        """Height and width of the dilated kernel."""
        height, width = (self.dilation[i] * (self.weight.shape[2 + i] - 1) + 1 for i in (0, 1))
        return height, width

    @property
    def padded(self) -> tuple[int, int]:
        """Height and width of the padded input."""
        height, width = (self.in_shape[1 + i] + self.padding[i] + self.padding[2 + i] for i in (0, 1))
        return height, width

    @cached_property
    def out_shape(self) -> tuple[int, int, int]:
        height, width = ((self.padded[i] - self.span[i]) // self.stride[i] + 1 for i in (0, 1))
        return len(self.weight), height, width

    @property
    def in_size(self) -> int:
        return math.prod(self.in_shape)

    @property
    def out_size(self) -> int:
        return math.prod(self.out_shape)

    @property
    def cost(self) -> int:
        return self.out_size * self.weight[0].numel()

    def forward(self, x: Tensor) -> Tensor:
        images, (top, left, bottom, right) = x.reshape(-1, *self.in_shape), self.padding
        if (top, left) != (bottom, right) or min(self.padding) < 0:  # a negative padding crops
            images, top, left = functional.pad(images, (left, right, top, bottom)), 0, 0
        out = functional.conv2d(
            images, self.weight, None, self.stride, (top, left), self.dilation, self.groups
        )
        return out.reshape(*x.shape[:-1], self.out_size)

    def backward(self, rows: Tensor) -> Tensor:
        kernel, padding, order = (
            self._transposed if self.weight.numel() < _LARGE_KERNEL else self._transpose()
        )
        images = rows.reshape(-1, *self.out_shape)
        out = functional.conv2d(images, kernel, None, 1, padding, 1, self.groups).flatten(1)
        return (out if order is None else out.index_select(1, order)).view(*rows.shape[:-1], self.in_size)

    @cached_property
    def _transposed(self) -> tuple[Tensor, tuple[int, int], Tensor | None]:
        return self._transpose()

    def _transpose(self) -> tuple[Tensor, tuple[int, int], Tensor | None]:
        """The transposed map as a stride-1 convolution, which is several times as fast as conv_transpose2d.

        Returns its kernel, with one output channel for each phase of the stride, its padding, and the place
        of each input in its output.
        """
        (outputs, inputs), stride, span = self.weight.shape[:2], self.stride, self.span
        taps = [math.ceil(span[i] / stride[i]) for i in (0, 1)]
        phases = [min(stride[i], span[i]) for i in (0, 1)]
        kernel = self.weight.new_zeros(outputs, inputs, taps[0] * phases[0], taps[1] * phases[1])
        kernel[..., : span[0] : self.dilation[0], : span[1] : self.dilation[1]] = self.weight
        kernel = kernel.view(self.groups, -1, inputs, taps[0], phases[0], taps[1], phases[1]).flip(3, 5)
        kernel = kernel.permute(0, 2, 4, 6, 1, 3, 5).flatten(1, 3)
        used = kernel.shape[1]
        if tuple(phases) != stride:  # the inputs that the kernel steps over read a channel of zeros
            kernel = torch.cat([kernel, torch.zeros_like(kernel[:, :1])], 1)

        padding, sizes, places, phase = [], [], [], []
        for i in (0, 1):
            position = torch.arange(self.in_shape[1 + i]) + self.padding[i]
            place, size = position // stride[i], self.out_shape[1 + i]
            padding.append(max(0, taps[i] - 1 - int(place[0]), int(place[-1]) + 1 - size))
            sizes.append(size + 2 * padding[i] - taps[i] + 1)
            places.append(place + padding[i] - taps[i] + 1)
            phase.append(position % stride[i])
        down, across = phase[0][:, None], phase[1]
        channel = (torch.arange(inputs)[:, None, None] * phases[0] + down) * phases[1] + across
        channel = channel.where((down < phases[0]) & (across < phases[1]), used)
        channel = channel + kernel.shape[1] * torch.arange(self.groups).view(-1, 1, 1, 1)
        order = ((channel * sizes[0] + places[0][:, None]) * sizes[1] + places[1]).flatten()
        in_order = torch.equal(order, torch.arange(self.groups * kernel.shape[1] * math.prod(sizes)))
        kernel = kernel.flatten(0, 1).contiguous()
        return kernel, (padding[0], padding[1]), None if in_order else order.to(kernel.device)

    def map(self, change: Entrywise) -> Conv:
        return replace(self, weight=change(self.weight))


@dataclass(frozen=True, eq=False)
class Chain(Linear):
    """A product of maps that would be too large to multiply out. `steps[0]` acts first."""

    steps: tuple[Linear, ...]

    @property
    def in_size(self) -> int:
        return self.steps[0].in_size

    @property
    def out_size(self) -> int:
        return self.steps[-1].out_size

    @property
    def cost(self) -> int:
        return sum(step.cost for step in self.steps)

    def forward(self, x: Tensor) -> Tensor:
        for step in self.steps:
            x = step.forward(x)
        return x

    def backward(self, rows: Tensor) -> Tensor:
        for step in reversed(self.steps):
            rows = step.backward(rows)
        return rows

    def map(self, change: Entrywise) -> Chain:
        return Chain(tuple(step.map(change) for step in self.steps))


def factors(op: Linear) -> tuple[Linear, ...]:
    """The maps of a chain in the order in which they act, or the map itself."""
    return op.steps if isinstance(op, Chain) else (op,)
