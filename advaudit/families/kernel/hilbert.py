"""Norms in the kernel's Hilbert space: √(aᵀKa) for dual coefficients a and the kernel matrix K."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from advaudit.core.linear_maps import Linear
from advaudit.core.outward import ULP, normalise
from advaudit.core.pairwise import Pairwise

_KERNEL_ENTRIES = 2**21  # the largest block of the kernel matrix that is held at once
_MOST_SCORES = 2048  # of a machine whose scores' inner products are all kept


@dataclass(frozen=True, eq=False)
class HilbertNorms:
    """The inner products of a machine's scores, less their intercepts, divided by scale²."""

    squares: Tensor  # (scores,)
    gram: Tensor | None  # (scores, scores), or None where it is too large to keep
    sizes: Tensor  # (scores,): an inner product is off by at most the product of its scores' two
    scale: float

    @staticmethod
    def of(coefficients: Linear, kernel_rows: Callable[[slice], Tensor], error: float) -> HilbertNorms:
        """`kernel_rows` gives rows of K. `error` covers an entry's rounding, and its share in the sums."""
        gram, scale = None, normalise(vars(coefficients)["weight"])[1]
        coefficients, count = coefficients.map(lambda weight: weight / scale), coefficients.in_size
        sizes = coefficients.map(torch.abs).forward(torch.ones(count, dtype=torch.float64))
        if isinstance(coefficients, Pairwise):
            squares = _pairwise_squares(coefficients, kernel_rows)
        else:
            step = max(1, _KERNEL_ENTRIES // count)
            parts = [slice(start, start + step) for start in range(0, count, step)]
            matrix = coefficients.matrix()
            products = ((matrix[:, part], coefficients.forward(kernel_rows(part))) for part in parts)
            squares = sizes.new_zeros(len(matrix))
            gram = torch.outer(squares, squares) if len(matrix) <= _MOST_SCORES else None
            for own, weighted in products:
                squares += (own * weighted.T).sum(1)
                if gram is not None:
                    gram.addmm_(own, weighted)
        return HilbertNorms(squares, gram, sizes * (error + ULP * (2 * len(sizes) + 16)) ** 0.5, scale)

    @property
    def of_scores(self) -> Tensor:
        """An upper bound on the norm of each score, divided by `scale`."""
        return (self.squares + self.sizes.square()).sqrt()

    def of_rows(self, rows: Tensor, absolute: Tensor) -> Tensor:
        """An upper bound on the norm of each rows·scores. `absolute` is |rows|."""
        if self.gram is None:  # the triangle inequality, which is exact for a row that picks one score
            return absolute @ self.of_scores * self.scale
        squares = ((rows @ self.gram) * rows).sum(-1)
        return (squares + (absolute @ self.sizes).square()).sqrt() * self.scale

    def of_differences(self) -> Tensor:
        """(scores, scores): upper bounds on the norm of one score less another, divided by `scale`."""
        if self.gram is None:
            return self.of_scores[:, None] + self.of_scores
        squares = self.squares[:, None] + self.squares - 2 * self.gram
        return (squares + (self.sizes[:, None] + self.sizes).square()).sqrt()

    def to(self, device: str) -> HilbertNorms:
        gram = None if self.gram is None else self.gram.to(device)
        return replace(self, squares=self.squares.to(device), gram=gram, sizes=self.sizes.to(device))


def _pairwise_squares(coefficients: Pairwise, kernel_rows: Callable[[slice], Tensor]) -> Tensor:
    """aᵀKa for each pair of classes, from the two classes' own rows of K."""
    squares, start = coefficients.weight.new_zeros(coefficients.out_size), 0
    step = max(1, _KERNEL_ENTRIES // coefficients.in_size)
    for pairs, block in zip(coefficients.pairs, coefficients.blocks, strict=True):
        for own in block.split(step, 1):
            weighted = coefficients.forward(kernel_rows(slice(start, start + own.shape[1])))
            squares[pairs] += (own * weighted[:, pairs].T).sum(1)
            start += own.shape[1]
    return squares
