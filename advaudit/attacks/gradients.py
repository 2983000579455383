"""The interface through which attacks differentiate a model. A family overrides the hooks that help it."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from advaudit.core.function import DifferentiableFunction, Pullback


@dataclass(frozen=True, eq=False)
class GradientModel:
    """Scores and gradients in the attack's dtype and on its device. They only steer, so may be inexact."""

    function: DifferentiableFunction

    def scores(self, x: Tensor) -> Tensor:
        return self.function.forward(x)

    def linearise(self, x: Tensor) -> tuple[Tensor, Pullback]:
        """Return the scores and their vector-Jacobian product."""
        return self.function.linearise(x)

    def linearise_logits(self, x: Tensor) -> tuple[Tensor, Pullback]:
        """Do the same for the values that a descent lowers. They must rank the classes as the scores do."""
        return self.linearise(x)

    def to_scores(self, logits: Tensor) -> Tensor:
        return logits

    def smoothed(self) -> GradientModel:
        """Return the same scores with a surrogate gradient for where the true one vanishes, as in BPDA."""
        return self

    def accelerated(self) -> GradientModel:
        """Return a copy that works in bfloat16 inside, with float32 in and out, or `self` if it cannot."""
        return self

    def starts(self, x: Tensor, rows: Tensor) -> Tensor | None:
        """Return perturbations (samples, 1, features) likely to make rows·scores negative, or None."""
        return None
