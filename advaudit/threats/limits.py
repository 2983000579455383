"""What a threat file says of each feature besides its budget: a range, a direction and whole-number steps."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class FeatureLimits:
    """Each tensor has one entry for each feature, in the model's order and the units of ε."""

    lower: Tensor  # float64, and infinite where there is no limit
    upper: Tensor
    can_fall: Tensor
    can_rise: Tensor
    whole: Tensor  # the feature moves, and holds whole numbers in the data file
    steps_per_unit: float = 1.0  # --scale, by which those whole numbers were divided

    def ends(self, x: Tensor, reach: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the ends that ranges and directions set. Those of whole numbers are also within `reach`."""
        lower = self.lower.to(x.device).where(self.can_fall.to(x.device), x)
        upper = self.upper.to(x.device).where(self.can_rise.to(x.device), x)
        if not self.whole.any():
            return lower, upper
        first, last = -self._count_at_most(-lower), self._count_at_most(upper)
        if reach is not None:
            here, most = self.count(x), (reach * self.steps_per_unit).floor_()
            first, last = first.maximum(here - most), last.minimum(here + most)
        whole = self.whole.to(x.device)
        return self.value(first).where(whole, lower), self.value(last).where(whole, upper)

    def count(self, values: Tensor) -> Tensor:
        """Return the nearest whole numbers of the data file."""
        return (values * self.steps_per_unit).round_()

    def value(self, counts: Tensor) -> Tensor:
        """Return whole numbers of the data file in the units of ε, as the data itself is converted."""
        return counts / self.steps_per_unit

    def _count_at_most(self, values: Tensor) -> Tensor:
        """Return the largest whole numbers whose `value` is at most these."""
        counts = self.count(values)
        return counts - (self.value(counts) > values).to(counts.dtype)
