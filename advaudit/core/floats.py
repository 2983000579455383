"""Floating-point helpers: bounds on rounding errors, and operations on the last axis that avoid overflow."""

import torch
from torch import Tensor


def sum_error(terms: int, dtype: torch.dtype) -> float:
    """Bound the error of a sum of `terms` products, relative to the sum of their absolute values.

    This is Higham's γₙ = nu / (1 − nu), with eight roundings to spare for the operations around the sum.
    """
    error = (terms + 8) * torch.finfo(dtype).eps / 2
    return error / (1 - error) if error < 1 else torch.inf


def dot(rows: Tensor, vector: Tensor) -> Tensor:
    """Multiply (samples, rows, n) by one vector for each sample, or by one for each row."""
    if vector.shape[1] == 1 < rows.shape[1]:
        return (vector @ rows.mT)[:, 0]
    return (rows * vector).sum(-1)


def lowest_in_box(rows: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Return a lower bound on each row·u for low ≤ u ≤ high, rounding included."""
    middle, radius = (high + low) / 2, (high - low) / 2
    error = sum_error(rows.shape[-1], rows.dtype)
    return dot(rows, middle) - dot(rows.abs(), radius + error * (radius + middle.abs()))


def length(rows: Tensor) -> Tensor:
    """Return the ℓ2 norm of each row, keeping the last axis."""
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    return lengths


def max_normalised(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Divide each row by its largest absolute entry, so that its squares neither overflow nor vanish.

    Returns the rows and the divisors.
    """
    largest = rows.abs().amax(-1, keepdim=True).clamp_(min=torch.finfo(rows.dtype).tiny)
    return rows / largest, largest


def clamp(value: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Limit each value to its own range. `high` must broadcast to the shape of the other two."""
    bounded = torch.maximum(value, low)
    # Reusing the buffer saves an allocation, but autograd does not allow it.
    return torch.minimum(bounded, high, out=None if bounded.requires_grad or high.requires_grad else bounded)
