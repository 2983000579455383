"""The largest ε that a curve can claim. The bands hold for every ε at once, so it may be chosen from them."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from advaudit.bounds.holdout.band import largest_eps
from advaudit.bounds.holdout.classes import LOST_CLASS, ClassTally
from advaudit.bounds.holdout.confidence import ALL, Rows, interval, risk_band
from advaudit.core.verdicts import Radii
from advaudit.results.counts import Counts, Label
from advaudit.results.curve import Claim


class _Limit(NamedTuple):
    """The last ε that one condition allows, and the last that it could allow with every proof."""

    eps: float
    ceiling: float
    label: Label | None = None  # of the class that the condition is about


def largest_claim(
    radii: Radii, max_risk: float, max_class_risk: float | None, classes: ClassTally, distinct: Rows
) -> Claim:
    """The last ε at which the whole meets `max_risk`, and each class meets `max_class_risk`.

    Without a limit for the classes, if always answering with the commonest would meet `max_risk`, the claim
    also ends where the attacks show that the model fails a class.
    """
    if (delta := classes.delta) is None:
        return Claim(max_risk, None, None, False, None, max_class_risk)

    def band_limit(rows: Rows, draws: Rows, risk: float, label: Label | None) -> _Limit:
        eps, ceiling = (largest_eps(ends[rows], risk, delta, draws) for ends in (radii.lower, radii.upper))
        return _Limit(eps, ceiling, label)

    limits = [band_limit(ALL, distinct, max_risk, None)]
    constant = np.where(classes.y == np.bincount(classes.y).argmax(), math.inf, 0)
    if max_class_risk is not None:
        limits += [band_limit(rows, draws, max_class_risk, label) for label, rows, draws in _members(classes)]
    elif not classes.excluded and risk_band(constant, 0, delta, distinct) <= max_risk:
        for label, rows, draws in _members(classes):
            last = _last_eps_before_lost(radii.upper[rows], draws, delta)
            limits.append(_Limit(last, last, label))

    ceiling = min(limit.ceiling for limit in limits)
    binding = min(limits, key=lambda limit: (limit.eps, limit.ceiling))
    unbounded = math.isinf(binding.eps)
    eps = radii.points[-1] if unbounded else binding.eps or None
    risk = risk_band(radii.lower, eps or 0, delta, distinct)
    finite_ceiling = ceiling if math.isfinite(ceiling) else None
    return Claim(max_risk, eps, risk, unbounded, finite_ceiling, max_class_risk, binding.label)


def _members(classes: ClassTally) -> Iterator[tuple[Label, Rows, Rows]]:
    """Yield each audited class's label, its rows, and the independent draws among those."""
    is_draw = np.zeros(len(classes.y), bool)
    is_draw[ALL if classes.distinct is None else classes.distinct] = True
    for number, label in enumerate(classes.labels):
        if number not in classes.excluded:
            rows = np.flatnonzero(classes.y == number)
            yield label, rows, np.flatnonzero(is_draw[rows])


def _last_eps_before_lost(attacked: NDArray[np.float64], draws: Rows, delta: float) -> float:
    """The last ε at which the witnesses leave one class's lower limit at most LOST_CLASS."""

    def counts(radii: NDArray[np.float64], eps: float) -> Counts:
        errors = int(np.count_nonzero(radii <= eps))
        return Counts(0, errors, 0, len(radii) - errors)

    def is_lost(eps: float) -> bool:
        return interval(counts(attacked, eps), delta, counts(attacked[draws], eps)).lower > LOST_CLASS

    steps = np.unique(attacked[np.isfinite(attacked)]).tolist()
    first = bisect_left(steps, True, key=is_lost)
    return math.nextafter(steps[first], 0) if first < len(steps) else math.inf
