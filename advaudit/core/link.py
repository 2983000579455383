"""How a two-class model's scores become the number that a decision threshold is compared with."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from advaudit.core.curves import CurvedStep
from advaudit.core.preprocessing import Feature, first_true
from advaudit.core.steps import Step

_ROUNDINGS = 16  # that a sigmoid or a softmax may be off by


@dataclass(frozen=True)
class Link:
    """Steps from the margin to the second class's probability, or to its score if it has no probability.

    The margin is the only score, or else the second less the first.
    """

    on: Literal["probability", "score"]
    steps: tuple[Step, ...] = ()
    precision: float = float(np.finfo(np.float64).eps)  # of the library's arithmetic in the steps
    error: float = 0.0  # by which the library's result may differ besides
    second_alone: bool = False  # of two scores, the margin is the second
    # So many of the steps give a probability whose rounding the later ones can magnify without limit.
    inner_steps: int = 0

    def then(self, *steps: Step) -> Link:
        return replace(self, on="probability", steps=self.steps + steps)

    def in_float32(self) -> Link:
        return replace(self, precision=float(np.finfo(np.float32).eps))

    def value(self, margin: float) -> float:
        return float(Feature(0, self.steps).forward(np.array([margin]))[0])

    @property
    def rises(self) -> bool:
        return Feature(0, self.steps).direction > 0

    def cut(self, threshold: float, strict: bool) -> tuple[float, float]:
        """The margin at which the result reaches the threshold, or passes it if `strict`, and its error.

        They are not finite if the result never does, or always does.
        """
        if not self.steps:
            return threshold, self.error
        if self.inner_steps:
            return self._cut_in_two(threshold, strict)
        # A table gives the same number on a whole flat piece, and that is compared as it is.
        error = self.error + (0 if self.steps[-1].reproducible else _ROUNDINGS * self.precision)
        goals, passes = threshold + np.array([-error, error]), np.greater if strict else np.greater_equal
        low, high = first_true(
            lambda margins: passes(Feature(0, self.steps).forward(margins), goals), 2
        ).tolist()
        if low < -1e300:
            return -np.inf, np.inf
        return (low + high) / 2, (high - low) / 2 + _ROUNDINGS * self.precision * (1 + abs(low) + abs(high))

    def _cut_in_two(self, threshold: float, strict: bool) -> tuple[float, float]:
        """Find where the inner probability must be, and then the margins that can round to there."""
        inner = replace(self, steps=self.steps[: self.inner_steps], inner_steps=0, error=0.0)
        outer = replace(self, steps=self.steps[self.inner_steps :], inner_steps=0)
        middle, error = outer.cut(threshold, strict)
        if not np.isfinite(middle + error):
            return middle, error
        (low, below), (high, above) = (inner.cut(middle + side * error, strict) for side in (-1, 1))
        if not np.isfinite(low + high):
            return (high if np.isfinite(low) else low), np.inf
        return (low + high) / 2, (high - low) / 2 + max(below, above)


SCORE = Link("score")
PROBABILITY = Link("probability", second_alone=True)  # the scores are probabilities already
LOGIT = Link("probability", (CurvedStep("expit"),))
