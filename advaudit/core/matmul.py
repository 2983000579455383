"""Products with one fixed matrix."""

from functools import cached_property

import torch
from torch import Tensor

_FEWEST_ROWS = 32
_SMALLEST_MATRIX = 2**13


class Multiplier:
    """Computes x · matrixᵀ.

    Large float32 products go through oneDNN, which is up to three times as fast as torch's default
    BLAS on AMD processors. oneDNN compiles a kernel for each new shape, so rows come in few sizes.
    """

    def __init__(self, matrix: Tensor) -> None:
        self._matrix = matrix
        self._suits_onednn = (
            matrix.dtype == torch.float32
            and matrix.is_cpu
            and matrix.numel() >= _SMALLEST_MATRIX
            and not matrix.requires_grad
            and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        )

    @cached_property
    def _contiguous(self) -> Tensor:
        return self._matrix.contiguous()

    def __call__(self, x: Tensor) -> Tensor:
        count = x.numel() // x.shape[-1]
        if not self._suits_onednn or count < _FEWEST_ROWS or x.requires_grad:
            return x @ self._matrix.T
        rows = _in_few_sizes(x.reshape(count, -1)).contiguous()
        product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, self._contiguous, None, "none", [], "")
        return product[:count].view(*x.shape[:-1], -1)


def _in_few_sizes(rows: Tensor) -> Tensor:
    """Pad the first axis with zeros to one of four sizes between neighbouring powers of two."""
    step = 1 << max(0, len(rows).bit_length() - 3)
    extra = -len(rows) % step
    return torch.cat([rows, rows.new_zeros(extra, *rows.shape[1:])]) if extra else rows
