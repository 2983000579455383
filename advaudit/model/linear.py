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

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight.T

    def backward(self, rows: Tensor) -> Tensor:
        return rows @ self.weight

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
        return self.out_size == self.size == len(self.index.unique()) and bool((self.weight == 1).all())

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
        top, left, bottom, right = self.padding
        images = functional.pad(x.reshape(-1, *self.in_shape), (left, right, top, bottom))
        out = functional.conv2d(images, self.weight, None, self.stride, 0, self.dilation, self.groups)
        return out.reshape(*x.shape[:-1], self.out_size)

    def backward(self, rows: Tensor) -> Tensor:
        images = rows.reshape(-1, *self.out_shape)
        out = functional.conv_transpose2d(
            images, self.weight, None, self.stride, 0, 0, self.groups, self.dilation
        )
        (top, left), (_, height, width) = self.padding[:2], self.in_shape
        out = functional.pad(out, (-left, width + left - out.shape[3], -top, height + top - out.shape[2]))
        return out.reshape(*rows.shape[:-1], self.in_size)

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
    return op.steps if isinstance(op, Chain) else (op,)
