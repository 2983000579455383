"""The ℓ1 region."""

import torch
from torch import Tensor

from advaudit.core.floats import clamp, dot, lowest_in_box
from advaudit.core.linear_maps import Conv, Dense, Linear
from advaudit.threats.region import Region

_MOST_MOVED = 128  # features that an inexact minimiser may move
_BISECTIONS = 14


class L1Region(Region):
    """The intersection of a box and an ℓ1 ball."""

    is_sparse = True

    @staticmethod
    def norm(u: Tensor) -> Tensor:
        return u.abs().sum(-1, keepdim=True)

    def minimise(self, rows: Tensor, exact: bool = False) -> tuple[Tensor, Tensor]:
        # A fractional knapsack: the steepest features move first. The slope of the last one to move is the
        # Lagrange multiplier of the budget, and any other multiplier gives a valid bound too.
        start = self._nearest
        to_corner = torch.lerp(self.high, self.low, rows.sign().clamp_(min=0)) - start
        slope, room, spent = rows.abs(), to_corner.abs(), self.norm(start)
        count = rows.shape[-1] if exact else min(rows.shape[-1], _MOST_MOVED)
        steepest, order = (slope * room.sign()).topk(count)
        sorted_room = room.gather(-1, order)
        budget_left = self.eps - spent - sorted_room.cumsum(-1)
        multiplier = (steepest * (budget_left <= 0)).amax(-1, keepdim=True)
        if count < rows.shape[-1]:
            multiplier = torch.maximum(multiplier, steepest[..., -1:])
        sorted_moves = clamp(budget_left + sorted_room, 0 * sorted_room, sorted_room)
        moves = torch.zeros_like(rows).scatter_(-1, order, sorted_moves)
        gain = ((slope - multiplier).clamp_(min=0) * room).sum(-1)
        value = dot(rows, start) - gain - (multiplier * (self.eps - spent))[..., 0]
        magnitude = dot(slope, start.abs()) + gain + (multiplier * (self.eps + spent))[..., 0]
        return value - 2 * self._rounding * magnitude, torch.addcmul(start, moves, to_corner.sign())

    def lowest(self, rows: Tensor) -> Tensor:
        dual_norm = self._movable(rows).abs_().amax(-1)
        in_ball = dual_norm * self.eps[..., 0] * (-1 - self._rounding)
        return torch.fmax(in_ball, lowest_in_box(rows, self.low, self.high))

    def reach(self, op: Linear) -> tuple[Tensor, Tensor] | None:
        if not isinstance(op, Dense | Conv):
            return None
        largest = op.weight.flatten(1).abs().amax(1)
        up = largest.repeat_interleave(op.out_size // len(largest)) * self.eps * (1 + self._rounding)
        return -up, up

    def project(self, u: Tensor) -> Tensor:
        # Soft thresholding inside the box, with bisection for the least threshold that fits the budget.
        room, size = clamp(u, self.low, self.high).abs_(), u.abs()

        def shrunk(threshold: Tensor) -> Tensor:
            return torch.minimum((size - threshold).clamp_(min=0), room)

        threshold = size.amax(-1, keepdim=True)
        decrement = threshold.clone()
        for _ in range(_BISECTIONS):
            fits = self.norm(shrunk(threshold - decrement)) <= self.eps
            threshold = (threshold - decrement * fits).clamp_(min=0)
            decrement /= 2
        return shrunk(threshold).mul_(u.sign())

    def steepest_descent(self, gradient: Tensor, u: Tensor) -> Tensor:
        most = self.eps / 2  # spread the move over a few features, since the gradient changes on the way
        ahead = L1Region((self.low - u).clamp_(min=-most), (self.high - u).clamp_(max=most), self.eps)
        return 3 * ahead.minimise(gradient)[1]
