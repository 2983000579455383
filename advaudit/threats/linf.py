"""The ℓ∞ region."""

import torch
from torch import Tensor

from advaudit.core.floats import clamp, lowest_in_box
from advaudit.threats.region import Region


class LinfRegion(Region):
    """The box already lies inside the ball, so a linear function is lowest at one of its corners."""

    is_separable = True

    @property
    def radius(self) -> Tensor:
        return self._farthest_corner

    @staticmethod
    def norm(u: Tensor) -> Tensor:
        return u.abs().amax(-1, keepdim=True)

    def minimise(self, rows: Tensor, exact: bool = False) -> tuple[Tensor, Tensor]:
        corner = torch.addcmul((self.high + self.low) / 2, rows.sign(), (self.low - self.high) / 2)
        return lowest_in_box(rows, self.low, self.high), corner

    def lowest(self, rows: Tensor) -> Tensor:
        return lowest_in_box(rows, self.low, self.high)

    def project(self, u: Tensor) -> Tensor:
        return clamp(u, self.low, self.high)

    def steepest_descent(self, gradient: Tensor, u: Tensor) -> Tensor:
        return gradient.sign().mul_(-self.eps)
