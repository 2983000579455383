"""Radii for a whole curve. A proof at one ε serves every smaller one, and a witness every larger one."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from advaudit.core.dataset import Dataset
from advaudit.core.verdicts import CleanPass, Control, Radii, counts_at
from advaudit.engine.batch import contradiction
from advaudit.engine.curve_points import sensible_points
from advaudit.engine.family import Family
from advaudit.engine.scheduler import Positions, Scheduler, scheduling
from advaudit.engine.stage import Stage
from advaudit.results.counts import Counts
from advaudit.threats.threat import Threat

_ATTACK_DIVISOR = 3  # on a curve every sample is close to a decision at some ε, not just a few


def bracket(
    family: Family,
    data: Dataset,
    threat: Threat,
    clean: CleanPass,
    control: Control,
    points: list[float] | None,
) -> Radii:
    """Bracket each sample's radius at `points`, or at ten chosen from the data. `threat.eps` is ignored."""
    points = points or sensible_points(family, family.context(threat, control), data, clean)
    grid = np.unique(np.array(points, np.float64))
    wrong = clean.wrong.numpy()
    brackets = _Brackets(grid, clean.radius.numpy().copy(), np.where(wrong, 0, np.inf))
    stopped = None
    with scheduling(family, data, replace(threat, eps=float(grid[-1])), clean, control) as scheduler:
        for stage in scheduler.stages(lambda: brackets.open, _ATTACK_DIVISOR):
            brackets.narrow(scheduler, stage)
            if stopped := scheduler.stopped:
                break
    skipped, seconds = tuple(scheduler.skipped), dict(scheduler.seconds)
    undecided = (brackets.lower <= grid[-1]) & (brackets.upper > grid[-1])
    points, obstacle = grid.tolist(), scheduler.obstacle * undecided
    return Radii(tuple(points), brackets.lower, brackets.upper, wrong, stopped, skipped, seconds, obstacle)


class _Brackets:
    """A proven and an attacked radius for each sample, and the points of ε that lie between them."""

    def __init__(
        self, grid: NDArray[np.float64], lower: NDArray[np.float64], upper: NDArray[np.float64]
    ) -> None:
        self.grid, self.lower, self.upper = grid, lower, upper

    @property
    def _range(self) -> tuple[Positions, Positions]:
        """Each sample's first undecided point, and its first attacked one."""
        return self.grid.searchsorted(self.lower), self.grid.searchsorted(self.upper)

    @property
    def open(self) -> NDArray[np.bool_]:
        first, last = self._range
        return first < last

    def narrow(self, scheduler: Scheduler, stage: Stage) -> None:
        """Run a stage on each sample's undecided points.

        A cheap stage bisects them. An expensive one, which fails on most, starts at the end that is easiest
        for it and stops at its first failure.
        """
        (first, last), control = self._range, scheduler.context.control
        while len(samples := np.flatnonzero(first < last)) and not control.expired:
            easiest = first if stage.proves else last - 1
            at = (first + last) // 2 if stage.bisects else easiest
            eps, done = self.grid[at.clip(0, len(self.grid) - 1)], 0
            for part, findings in scheduler.sweep(stage, samples, eps.__getitem__):
                self.lower[part] = np.maximum(self.lower[part], findings.radius)
                self.upper[part] = np.minimum(self.upper[part], findings.witness_eps)
                done += len(part)
                if control.progress is not None:
                    control.progress(stage.name, done / len(samples), self._counts)
            if (self.lower > self.upper).any():
                raise contradiction()
            # Whatever failed here would fail on the harder side too.
            if stage.proves:
                last = np.where(self.lower > eps, last, np.minimum(last, at))
            else:
                first = np.where(self.upper <= eps, first, np.maximum(first, at + 1))
            now = self._range
            first, last = np.maximum(first, now[0]), np.minimum(last, now[1])

    @property
    def _counts(self) -> Counts:
        """The counts at the middle point, for the progress line."""
        return counts_at(self.grid[len(self.grid) // 2], self.lower, self.upper, self.upper == 0)
