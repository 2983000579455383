"""Linear maps between flat vectors. Each acts on the last axis and keeps all leading axes."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from advaudit.model.matmul import Multiplier

Entrywise = Callable[[Tensor], Tensor]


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
        """A x."""

    @abstractmethod
    def backward(self, rows: Tensor) -> Tensor:
        """Aᵀ r."""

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
        """Only reorders, as the identity does."""
        return self.out_size == self.size and bool(
            (self.weight == 1).all() and self.index.bincount().max() == 1
        )

    @property
    def is_identity(self) -> bool:
        return self.is_diagonal and self.is_permutation

    def forward(self, x: Tensor) -> Tensor:
        return (x if self.is_diagonal else x[..., self.index]) * self.weight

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
        images = x.reshape(-1, *self.in_shape)
        out = _correlate(images, self.weight, self.padding, self.stride, self.dilation, self.groups)
        return out.reshape(*x.shape[:-1], self.out_size)

    @cached_property
    def _phases(self) -> Tensor:
        """The transposed map as a stride-1 kernel, with one output channel for each phase of the stride."""
        (outputs, inputs), (down, across) = self.weight.shape[:2], self.stride
        height, width = -(-self.span[0] // down), -(-self.span[1] // across)
        kernel = self.weight.new_zeros(outputs, inputs, height * down, width * across)
        kernel[..., : self.span[0] : self.dilation[0], : self.span[1] : self.dilation[1]] = self.weight
        kernel = kernel.view(self.groups, -1, inputs, height, down, width, across).flip(3, 5)
        return kernel.permute(0, 2, 4, 6, 1, 3, 5).reshape(-1, outputs // self.groups, height, width)

    def backward(self, rows: Tensor) -> Tensor:
        # Several times as fast as conv_transpose2d when the stride exceeds 1.
        (channels, *sizes), kernel = self.in_shape, self._phases
        first = [self.padding[i] // self.stride[i] for i in (0, 1)]
        last = [(self.padding[i] + sizes[i] - 1) // self.stride[i] for i in (0, 1)]
        before = [kernel.shape[2 + i] - 1 - first[i] for i in (0, 1)]
        after = [last[i] + 1 - self.out_shape[1 + i] for i in (0, 1)]
        images = rows.reshape(-1, *self.out_shape)
        phases = _correlate(images, kernel, (*before, *after), (1, 1), (1, 1), self.groups)
        if self.stride == (1, 1):
            return phases.reshape(*rows.shape[:-1], self.in_size)
        phases = phases.unflatten(1, (channels, *self.stride))
        out = rows.new_empty(len(images), *self.in_shape)
        for down, across in itertools.product(*map(range, self.stride)):
            top, row = divmod(self.padding[0] + down, self.stride[0])
            left, column = divmod(self.padding[1] + across, self.stride[1])
            part = out[:, :, down :: self.stride[0], across :: self.stride[1]]
            source = phases[:, :, row, column, top - first[0] :, left - first[1] :]
            part.copy_(source[:, :, : part.shape[2], : part.shape[3]])
        return out.view(*rows.shape[:-1], self.in_size)

    def map(self, change: Entrywise) -> Conv:
        return replace(self, weight=change(self.weight))


def _correlate(
    images: Tensor,
    kernel: Tensor,
    padding: Sequence[int],
    stride: tuple[int, int],
    dilation: tuple[int, int],
    groups: int,
) -> Tensor:
    """conv2d with padding that may be uneven, or negative to crop."""
    top, left, bottom, right = padding
    if (top, left) != (bottom, right) or min(padding) < 0:
        images, top, left = functional.pad(images, (left, right, top, bottom)), 0, 0
    return functional.conv2d(images, kernel, None, stride, (top, left), dilation, groups)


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
    return op.steps if isinstance(op, Chain) else (op,)
