"""When `standard` effort drops a stage of proof that has stopped paying.

The rule reads only the verdicts, in the order of the samples, so neither the workers nor the clock matter.
"""

import math

import numpy as np
from numpy.typing import NDArray

from advaudit.core.verdicts import CERTIFIED, UNDECIDED
from advaudit.engine.stage import Stage

_WASTED_WORK = 4 * 10**11  # multiplications that a stage may spend in a row without a verdict
_FEWEST_FAILURES = 8  # in a row, however dear a sample is
_FAILED_SHARE = 0.01  # and the least share of the stage's samples


class Patience:
    """Follows a stage that takes its samples most promising first, and tells when to leave the rest."""

    def __init__(self, stage: Stage, samples: int, effort: str) -> None:
        self._stage, self._samples = stage, samples
        self._tried = self._last_success = 0
        self._allowed = math.inf
        if effort == "standard" and stage.sample_work:
            self._allowed = max(_WASTED_WORK / stage.sample_work, _FEWEST_FAILURES, _FAILED_SHARE * samples)

    def record(self, verdicts: NDArray[np.int8]) -> None:
        """Count the next task. Before the last resort only proofs count, since the full attack is to come."""
        paid = np.flatnonzero(verdicts != UNDECIDED if self._stage.last_resort else verdicts == CERTIFIED)
        if len(paid):
            self._last_success = self._tried + int(paid[-1]) + 1
        self._tried += len(verdicts)

    @property
    def is_exhausted(self) -> bool:
        """Early stages order their samples only roughly, so the later half of their tries must fail too."""
        allowed = self._allowed if self._stage.last_resort else max(self._allowed, self._last_success)
        return self._tried - self._last_success >= allowed and self._samples - self._tried > allowed / 4

    @property
    def explanation(self) -> str:
        return (
            f"The {self._stage.name} stage was dropped for the {self._samples - self._tried:,} least "
            f"promising of its {self._samples:,} samples, after it had failed on "
            f"{self._tried - self._last_success:,} in a row. Effort thorough drops nothing."
        )
