"""The class that fares much worse than the whole, which a report names in its first lines."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING

from advaudit.results.counts import ClassCounts
from advaudit.results.formatting import count, number, percent
from advaudit.results.report import Report

if TYPE_CHECKING:
    from advaudit.results.curve import Curve

FEWEST_FAILURES = 5
LARGE_GAP, SMALL_GAP = 0.2, 0.05  # the small one counts if it at least doubles the share


def worst_class(report: Report) -> str | None:
    """Go by the errors that were found, or else by the samples without a certificate."""
    rows = report.per_class
    sizes = [row.n for row in rows]
    for failures in ([row.counts.errors for row in rows], [row.n - row.certified for row in rows]):
        if (at := much_worse(sizes, failures, report.delta)) is not None:
            return _described(rows[at], report)
    return None


def worst_class_at(curve: Curve, eps: float) -> str | None:
    """Give counts only, since a class's interval would not hold at an ε that was chosen from the data."""
    import numpy as np

    radii, classes = curve.radii, curve.model.classes
    sizes, errors = (
        np.bincount(labels, minlength=len(classes)).tolist()
        for labels in (radii.label, radii.label[radii.attacked <= eps])
    )
    if (at := much_worse(sizes, errors, curve.delta)) is None:
        return None
    return (
        f"Class {classes[at]} is much worse than the whole: at ε = {number(eps, 'down')} the model errs on "
        f"{number(errors[at])} of its {count(sizes[at])}."
    )


def much_worse(sizes: Sequence[int], failures: Sequence[int], delta: float) -> int | None:
    """Return the class with the largest share of failures among those that are far above the whole.

    The gap must be large, and more than chance would give any one of so many classes.
    """
    whole, present = sum(failures) / sum(sizes), [at for at, n in enumerate(sizes) if n]
    deviations = -NormalDist().inv_cdf(delta / len(present))

    def stands_out(at: int) -> bool:
        gap = failures[at] / sizes[at] - whole
        large = gap >= LARGE_GAP or gap >= max(SMALL_GAP, whole)
        by_chance = deviations * math.sqrt(whole * (1 - whole) / sizes[at])
        return large and gap > by_chance and failures[at] >= FEWEST_FAILURES

    return max(filter(stands_out, present), key=lambda at: failures[at] / sizes[at], default=None)


def class_risk(row: ClassCounts) -> str:
    """Such as "24.7% to 43.6%", or nothing if the data is not held out."""
    return f"{percent(row.risk.lower, 'down')} to {percent(row.risk.upper, 'up')}" if row.risk else ""


def _described(row: ClassCounts, report: Report) -> str:
    risk = f"its risk is {class_risk(row)}, and " if row.risk else ""
    fault = "the answer changes" if report.data.self_labelled else "the model errs"
    undecided = f", with {number(row.undecided)} more undecided" if row.undecided else ""
    return (
        f"Class {row.label} is much worse than the whole: {risk}{fault} on {number(row.counts.errors)} "
        f"of its {count(row.n)}{undecided}."
    )
