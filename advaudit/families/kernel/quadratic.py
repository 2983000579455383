"""A lower bound on a quadratic that need not be convex, over a region in a kernel's feature space.

In coordinates t in which the region lies in the unit ball, adding λ(‖t‖² − 1) can only lower the quadratic,
and a λ as large as its most negative eigenvalue makes it convex. A convex function lies above its tangent
plane at any point, and the region bounds that plane. This loses nothing on an ℓ2 ball, or at a box's corner.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from advaudit.core.floats import length
from advaudit.families.kernel.ball import FeatureBall

LARGEST_MATRIX = 128  # rows and columns
_STEPS = 6  # of Frank-Wolfe, which looks for the best tangent plane

# Takes slopes. Returns a lower bound on slopes·t over the region, and a t that comes close.
_LinearBound = Callable[[Tensor], tuple[Tensor, Tensor]]


def lowest_quadratic(ball: FeatureBall, linear: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """A lower bound on linear·v + vᵀ·matrix·v, and the slopes in v of a plane close to it.

    `linear` is (samples, 1, features) and `matrix` is (samples, features, features).
    """
    steepness, size = length(linear), length(matrix.flatten(1))[:, None]
    if ball.front.in_size <= LARGEST_MATRIX:  # the region is tighter around perturbations than their image
        units = torch.eye(ball.front.in_size, dtype=linear.dtype, device=linear.device)
        axes, along = ball.front.forward(units) * ball.extent.mT, partial(_along_axes, ball)
        reach = length(axes.flatten(1))[:, None] + ball.radius + ball.blur
        least, point = _lowest(linear @ axes.mT, axes @ matrix @ axes.mT, along, ball.error)
        least, point = least - ball.blur * (steepness + 2 * size * reach), point @ axes
    else:
        reach, along = ball.radius, partial(_along_features, ball)
        least, point = _lowest(linear * reach, matrix * reach.square(), along, ball.error)
        point = point * reach
    return least - ball.error * reach * (steepness + size * reach), linear + point @ matrix


def _along_axes(ball: FeatureBall, slopes: Tensor) -> tuple[Tensor, Tensor]:
    moves = ball.extent > 0
    least, step = ball.along_step((slopes / ball.extent).where(moves, 0))
    return least, (step / ball.extent).where(moves, 0)


def _along_features(ball: FeatureBall, slopes: Tensor) -> tuple[Tensor, Tensor]:
    least, change = ball.along(slopes)
    return least / ball.radius, change / ball.radius


def _lowest(linear: Tensor, matrix: Tensor, along: _LinearBound, error: float) -> tuple[Tensor, Tensor]:
    """A lower bound on linear·t + tᵀ·matrix·t over a part of the unit ball, and a t that comes close."""
    size = length(matrix.flatten(1))[:, None]  # where it is not finite, neither is the bound
    matrix = ((matrix + matrix.mT) / 2).nan_to_num_(0, 0, 0)
    # LAPACK's eigenvalues are those of a matrix within a small multiple of n roundings of the given one.
    shift = (len(matrix.mT[0]) * error * size - torch.linalg.eigvalsh(matrix)[:, :1, None]).clamp_(min=0)
    matrix.diagonal(0, 1, 2).add_(shift[:, 0])
    point, best = torch.zeros_like(linear), torch.full_like(shift, -torch.inf)
    for _ in range(_STEPS):
        bent = point @ matrix
        slopes = linear + 2 * bent
        least, goal = along(slopes)
        slack = error * (length(linear) + size + shift) * (1 + length(point)).square()
        best = torch.fmax(best, least - (bent * point).sum(-1, keepdim=True) - slack)
        move = goal - point
        rise = 2 * (move @ matrix @ move.mT).clamp_(min=0)
        point = point + move * (-(slopes @ move.mT) / rise).nan_to_num_(0).clamp_(0, 1)
    return best - shift, point
