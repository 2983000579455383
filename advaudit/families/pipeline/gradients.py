"""How attacks differentiate a pipeline."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from advaudit.attacks.gradients import GradientModel
from advaudit.core.function import Pullback
from advaudit.families.pipeline.space import FeatureSpace

_NARROW = 1 / 16  # of a column's budget
_LOCAL = 2.0**-10  # of a cell's size, where there is no ε yet, as while a curve chooses its points


@dataclass(frozen=True, eq=False)
class PipelineGradients(GradientModel):
    """The preprocessing's slopes are central differences, which also see the jumps of bins and ties."""

    inner: GradientModel
    space: FeatureSpace
    half_width: float = _NARROW

    def scores(self, x: Tensor) -> Tensor:
        return self.inner.scores(self.space.preprocessing.forward(x).to(x))

    def linearise(self, x: Tensor) -> tuple[Tensor, Pullback]:
        return self._through(self.inner.linearise, x)

    def linearise_logits(self, x: Tensor) -> tuple[Tensor, Pullback]:
        return self._through(self.inner.linearise_logits, x)

    def to_scores(self, logits: Tensor) -> Tensor:
        return self.inner.to_scores(logits)

    def smoothed(self) -> PipelineGradients:
        return replace(self, inner=self.inner.smoothed(), half_width=1.0)

    def _through(
        self, linearise: Callable[[Tensor], tuple[Tensor, Pullback]], x: Tensor
    ) -> tuple[Tensor, Pullback]:
        space = self.space
        scores, inner_pullback = linearise(space.preprocessing.forward(x).to(x))

        def pullback(rows: Tensor) -> Tensor:
            terms = inner_pullback(rows)[:, space.moving] * self._slopes(x.double()).to(x)
            return x.new_zeros(x.shape).index_add_(1, space.moved.sources.to(x.device), terms)

        return scores, pullback

    def _slopes(self, x: Tensor) -> Tensor:
        space = self.space
        if space.is_affine:
            return x.new_tensor([feature.slope or 0.0 for feature in space.moved.features])
        step = (self.half_width * space.threat.eps * space.threat.reach).to(x)
        if not space.threat.eps:
            reach = space.threat.reach.to(x)
            step = _LOCAL * (x.abs() + reach) * (reach > 0)
        return (space.secants(x - step, x) + space.secants(x, x + step)) / 2
