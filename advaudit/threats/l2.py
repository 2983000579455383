"""The ℓ2 region."""

import torch
from torch import Tensor

from advaudit.core.floats import clamp, length, lowest_in_box, max_normalised
from advaudit.core.linear_maps import Conv, Dense, Linear
from advaudit.threats.region import Region

_UNDERFLOW = {torch.float32: 1e-15, torch.float64: 1e-150}  # what a length can lose when squares underflow


class L2Region(Region):
    """The intersection of a box and a Euclidean ball."""

    @staticmethod
    def norm(u: Tensor) -> Tensor:
        return length(u)

    def minimise(self, rows: Tensor, exact: bool = False) -> tuple[Tensor, Tensor]:
        # For any t > 0, u = clamp(−t·row) minimises the Lagrangian row·u + (‖u‖² − ε²) / 2t.
        direction, size = max_normalised(rows)
        u, t = self._scale_to_sphere(direction.neg_(), torch.inf, exact)
        reached, eps = length(u), self.eps
        value = (reached - eps) * (reached + eps) / (2 * t) - (direction * u).sum(-1, keepdim=True)
        value -= self._rounding * (length(direction) * reached + (reached.square() + eps.square()) / t)
        return torch.fmax((value * size)[..., 0], lowest_in_box(rows, self.low, self.high)), u

    def lowest(self, rows: Tensor) -> Tensor:
        dual_norm = length(self._movable(rows)) + _UNDERFLOW[rows.dtype]
        in_ball = (dual_norm * self.eps)[..., 0] * (-1 - self._rounding)
        return torch.fmax(in_ball, lowest_in_box(rows, self.low, self.high))

    def reach(self, op: Linear) -> tuple[Tensor, Tensor] | None:
        if not isinstance(op, Dense | Conv):
            return None
        # An output rises through positive weights on features that can rise, and negative ones on those
        # that can fall. The other two pairings lower it.
        free = torch.stack([(self.high > 0), (self.low < 0)]).to(self.low.dtype)
        squares = op.map(lambda w: w.clamp(min=0).square()).forward(free)
        squares += op.map(lambda w: w.clamp(max=0).square()).forward(free).flip(0)
        up, down = (squares.sqrt_() + _UNDERFLOW[free.dtype]) * self.eps * (1 + self._rounding)
        return -down, up

    def project(self, u: Tensor) -> Tensor:
        return self._scale_to_sphere(u, 1.0, exact=False)[0]

    def steepest_descent(self, gradient: Tensor, u: Tensor) -> Tensor:
        direction = max_normalised(gradient)[0].neg_()
        # A feature that is at an end of its range takes no share of the length.
        direction = clamp(direction, (self.low - u).sign_(), (self.high - u).sign_())
        return direction.mul_(self.eps / length(direction).clamp_(min=1e-12))

    def _scale_to_sphere(self, direction: Tensor, largest: float, exact: bool) -> tuple[Tensor, Tensor]:
        """Return clamp(t·direction) and t, for the t ≤ `largest` that is nearest to the sphere from inside.

        `exact` bisects on log t. Otherwise two fixed-point iterations give an estimate.
        """
        t = (self.eps / length(direction).clamp_(min=1e-30)).clamp_(1e-30, min(largest, 1e30))
        if exact:
            # Where the box cuts nothing off, the point is on the sphere already.
            point = direction * t
            cut = (clamp(point, self.low, self.high) != point).any(-1, keepdim=True)
            for halving in range(56 if cut.any() else 0):
                longer = t * 2.0 ** (32 / 2**halving)
                inside = length(clamp(direction * longer, self.low, self.high)) <= self.eps
                t = longer.where(cut & inside, t)
        else:
            for _ in range(2):
                reached = length(clamp(direction * t, self.low, self.high)).clamp_(min=1e-30)
                t = (t * self.eps / reached).clamp_(1e-30, min(largest, 1e30))
        return clamp(direction * t, self.low, self.high), t
