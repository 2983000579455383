"""The verdicts, overall and by class."""

from __future__ import annotations

from advaudit.report.wording.class_text import class_risk
from advaudit.results.counts import ClassCounts
from advaudit.results.formatting import number
from advaudit.results.report import Report
from advaudit.results.run import only_attacks

MEANINGS = {
    "certified": "proven correct under every allowed change",
    "attacked": "an allowed change makes the model err",
    "misclassified": "wrong with no change at all",
    "undecided": "neither a proof nor an attack was found",
}
TARGETED = {
    "certified": "no allowed change leads to a target class",
    "attacked": "an allowed change leads to a target class",
    "misclassified": "taken for a target with no change at all",
}
SELF_LABELLED = {
    "certified": "proven to keep its answer under every change",
    "attacked": "an allowed change alters the model's answer",
    "misclassified": "none, as the labels are the model's answers",
}
MOST_CLASSES, FEW_CLASSES = 20, 3


def meanings(report: Report) -> dict[str, str]:
    """Explain each verdict by what counts as an error in this audit."""
    words = MEANINGS | (SELF_LABELLED if report.data.self_labelled else {})
    words |= TARGETED if report.threat.target else {}
    if only_attacks(report.model, report.run):
        words["undecided"] = "no attack was found, and no proof was tried"
    elif report.run.effort == "theory":
        words["undecided"] = "left open, as --effort theory runs no search"
    return words


def class_risks(report: Report) -> str | None:
    """Give each class's interval in one sentence, if the classes are few."""
    rows = [row for row in classes(report) if row.risk]
    if not 2 <= len(rows) <= FEW_CLASSES:
        return None
    return f"Risk by class: {'; '.join(f'{class_risk(row)} for {row.label}' for row in rows)}."


def decided_by(report: Report, verdict: str) -> str:
    """List the methods, such as "lipschitz 12, relaxation 340". The misclassified need none."""
    found = (one for one in report.methods if one.verdict == verdict != "misclassified")
    return ", ".join(f"{one.method} {number(one.count)}" for one in found)


def classes(report: Report) -> list[ClassCounts]:
    """List the classes that have samples. When there are too many to read, the least certified come first."""
    present = [counts for counts in report.per_class if counts.n]
    if len(present) <= MOST_CLASSES:
        return present
    return sorted(present, key=lambda row: (row.certified / row.n, -row.counts.errors / row.n))


def class_table(report: Report, most: int | None = None) -> tuple[list[str], list[list[str]]]:
    """Return the headers and the rows of the first `most` classes. Only the first column is users' text."""
    held_out = report.data.held_out
    rows = [
        [
            str(row.label),
            *(number(getattr(row, name)) for name in ("n", *MEANINGS)),
            *[class_risk(row)] * held_out,
        ]
        for row in classes(report)[:most]
    ]
    return ["class", "samples", *MEANINGS, *["risk"] * held_out], rows
