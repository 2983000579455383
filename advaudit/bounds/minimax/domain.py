"""The set that inputs lie in, perturbed ones included."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from advaudit.core.dataset import Dataset
from advaudit.errors import InputError
from advaudit.threats.threat import Threat

STORAGE_ROUNDING = 1e-6  # float32 rows that were scaled to length R miss it by about this much


@dataclass(frozen=True)
class InputBall:
    """The origin-centred ball of radius r, within the valid range."""

    radius: float
    source: str  # of the radius: "clip", "radius" or "data"
    threat: Threat  # knows the valid range

    @property
    def diameter(self) -> float:
        """diam(Z) = 2r + 1."""
        return 2 * self.radius + 1

    def move(self, x: Tensor, change: Tensor) -> Tensor:
        """Return x + change drawn back into the domain. Where that fails, return x, which lies in it."""
        moved = x + change
        moved = moved * (self.radius * (1 - 1e-12) / moved.norm(dim=1, keepdim=True)).clamp(max=1)
        moved = self.threat.clamp(moved)
        return torch.where(moved.norm(dim=1, keepdim=True) <= self.radius, moved, x)


def find_domain(data: Dataset, threat: Threat, lengths: Tensor, radius: float | None) -> InputBall:
    """Take r as the smaller of the range's farthest corner and R + ε_B, or else as max‖x_i‖₂ + ε_B."""
    longest, name = float(lengths.max()), data.path or "the data"
    if not math.isfinite(2 * (longest + threat.eps_b)):
        raise InputError(f"The length of a sample of {name} plus ε overflows. Check --scale and --eps.")
    declared = {"clip": threat.longest_input}
    if radius is not None:
        if longest > radius * (1 + STORAGE_ROUNDING):
            raise InputError(
                f"Row {data.rows[int(lengths.argmax())]} of {name} has ℓ2 length {longest:.7g}, outside "
                f"--radius {radius:.7g}. Give a bound on every input after --scale, or leave it out."
            )
        declared["radius"] = max(radius, longest) + threat.eps_b
    usable = [(value, source) for source, value in declared.items() if math.isfinite(2 * value)]
    return InputBall(*min(usable, default=(longest + threat.eps_b, "data")), threat)
