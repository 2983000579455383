"""The dual coefficients of a one-vs-one support vector machine, kept as libsvm packs them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from advaudit.core.linear_maps import Entrywise, Linear


@dataclass(frozen=True, eq=False)
class Pairwise(Linear):
    """A matrix with a row for each pair of classes i < j, which is zero outside the columns of i and j.

    Written out, it would be larger by a factor of half the number of classes.
    """

    weight: Tensor  # (classes − 1, columns): a row for each class other than the column's own
    counts: tuple[int, ...]  # the columns come grouped by class, so many of each

    @property
    def in_size(self) -> int:
        return self.weight.shape[1]

    @property
    def out_size(self) -> int:
        return math.comb(len(self.counts), 2)

    @property
    def cost(self) -> int:
        return self.weight.numel()

    @property
    def longest_row(self) -> int:
        """The most entries that a row stores."""
        return sum(sorted(self.counts)[-2:])

    @property
    def blocks(self) -> tuple[Tensor, ...]:
        """The part of `weight` that belongs to each class."""
        return tuple(self.weight.split(list(self.counts), 1))

    @cached_property
    def pairs(self) -> Tensor:
        """(classes, classes − 1): the row of the matrix to which each row of each block belongs."""
        size, device = len(self.counts), self.weight.device
        first, second = torch.triu_indices(size, size, 1, device=device)
        pairs: Tensor = first.new_empty(size, size - 1)
        pairs[first, second - 1] = pairs[second, first] = torch.arange(len(first), device=device)
        return pairs

    def forward(self, x: Tensor) -> Tensor:
        columns = x.split(list(self.counts), -1)
        halves = torch.cat([part @ block.T for part, block in zip(columns, self.blocks, strict=True)], -1)
        return x.new_zeros(*x.shape[:-1], self.out_size).scatter_add_(
            -1, self.pairs.flatten().expand_as(halves), halves
        )

    def backward(self, rows: Tensor) -> Tensor:
        # With the rows along the last axis, picking a class's pairs copies whole lines of memory.
        columns = rows.reshape(-1, self.out_size).T.contiguous()
        parts = [block.T @ columns[own] for own, block in zip(self.pairs, self.blocks, strict=True)]
        return torch.cat(parts).T.reshape(*rows.shape[:-1], self.in_size).contiguous()

    def map(self, change: Entrywise) -> Pairwise:
        return replace(self, weight=change(self.weight))

    def matrix(self) -> Tensor:
        matrix = self.weight.new_zeros(self.out_size, self.in_size)
        for columns, own, block in zip(
            matrix.split(list(self.counts), 1), self.pairs, self.blocks, strict=True
        ):
            columns[own] = block
        return matrix
