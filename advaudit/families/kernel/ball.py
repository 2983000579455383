"""The ball in a kernel's feature space that holds a region, which every bound on the machine starts from."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from advaudit.core.floats import length
from advaudit.core.linear_maps import Linear
from advaudit.threats.region import Region

_PER_SAMPLE = ("region", "origin", "extent", "centre", "radius", "blur", "squares", "square_error")


@dataclass(frozen=True, eq=False)
class FeatureBall:
    """The runtime's features are centre + v, where v is within `blur` of front(u − origin) for an allowed u.

    Tensors are (samples, 1, …), as in a Region. Features are measured from the support vectors' mean.
    """

    front: Linear  # from a perturbation to the change of the features
    error: float  # a share that covers the rounding of any one of our sums
    region: Region
    origin: Tensor  # the perturbation at the centre
    extent: Tensor  # the semi-axes of an ellipsoid around the origin that holds the region
    centre: Tensor
    radius: Tensor  # ‖v‖ is at most this
    blur: Tensor  # the runtime's rounding of the features, and ours
    squares: Tensor  # the squared distance from the centre to each support vector
    square_error: Tensor  # our rounding of those, and of their change within the ball

    def __getitem__(self, index: Tensor) -> FeatureBall:
        return replace(self, **{name: getattr(self, name)[index] for name in _PER_SAMPLE})

    @property
    def nearest(self) -> Tensor:
        """A lower bound on the squared distance from the ball to each support vector."""
        return (
            ((self.squares - self.square_error).clamp_(min=0).sqrt_() - self.radius).clamp_(min=0).square_()
        )

    def along_step(self, slopes: Tensor) -> tuple[Tensor, Tensor]:
        """The least of slopes·(u − origin) over the region, and a u − origin that comes close."""
        least, step = self.region.minimise(slopes)
        shifts = slopes * self.origin
        shift = shifts.sum(-1, keepdim=True) + self.error * shifts.abs().sum(-1, keepdim=True)
        return least[..., None] - shift, step - self.origin

    def along(self, slopes: Tensor) -> tuple[Tensor, Tensor]:
        """The least of slopes·v, and a v that comes close."""
        least, step = self.along_step(self.front.backward(slopes))
        return least - length(slopes) * self.blur, self.front.forward(step)

    def lowest(self, linear: Tensor, curvature: Tensor) -> tuple[Tensor, Tensor]:
        """A lower bound on linear·v + curvature·‖v‖², and a v that comes close."""
        steepness, radius = length(linear), self.radius
        reach = torch.where(curvature > 0, torch.fmin(steepness / (2 * curvature), radius), radius)
        in_ball = curvature * reach.square() - steepness * reach
        least, worst = self.along(linear)
        in_region = least + curvature.clamp(max=0) * radius.square()
        # A positive κ‖v‖² lies above its tangent plane at any point; take one towards the worst step.
        bowl = curvature.clamp(min=0)
        point = worst * (-least / (2 * bowl * length(worst).square())).nan_to_num_(0).clamp_(0, 1)
        in_bowl = self.along(linear + 2 * bowl * point)[0] - bowl * length(point).square()
        in_region = torch.where(curvature > 0, torch.fmax(in_region, in_bowl), in_region)
        worst = torch.where(in_ball > in_region, linear * (-reach / steepness.clamp(min=1e-300)), worst)
        return torch.fmax(in_ball, in_region), worst
