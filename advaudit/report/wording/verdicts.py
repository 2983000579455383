"""The verdicts, overall and by class."""

from __future__ import annotations

from advaudit.results.counts import ClassCounts
from advaudit.results.formatting import number
from advaudit.results.report import Report

MEANINGS = {
    "certified": "proven correct under every allowed change",
    "attacked": "an allowed change makes the model err",
    "misclassified": "wrong with no change at all",
    "undecided": "neither a proof nor an attack was found",
}
MOST_CLASSES = 20


def decided_by(report: Report, verdict: str) -> str:
    """List the methods, such as "lipschitz 12, relaxation 340". The misclassified need none."""
    found = (one for one in report.methods if one.verdict == verdict != "misclassified")
    return ", ".join(f"{one.method} {number(one.count)}" for one in found)


def classes(report: Report) -> list[ClassCounts]:
    """List the classes that have samples. When there are too many to read, the least certified come first."""
    present = [counts for counts in report.per_class if counts.n]
    return present if len(present) <= MOST_CLASSES else sorted(present, key=lambda c: c.certified / c.n)
