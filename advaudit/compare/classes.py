"""The two audits of each class, paired by the class's name."""

from collections.abc import Iterator
from dataclasses import replace

from advaudit.compare.saved import SavedReport
from advaudit.gates.regression import ComparedAudit, ComparedClass
from advaudit.results.counts import Label, class_name


def paired_classes(
    before: SavedReport, after: SavedReport, old: ComparedAudit, new: ComparedAudit
) -> list[ComparedClass]:
    """List the classes that have samples in both audits, in the new one's order."""
    earlier = {class_name(label): (audit, draws) for label, audit, draws in _classes(before, old)}
    return [
        ComparedClass(label, earlier[class_name(label)][0], audit, min(draws, earlier[class_name(label)][1]))
        for label, audit, draws in _classes(after, new)
        if class_name(label) in earlier
    ]


def _classes(saved: SavedReport, whole: ComparedAudit) -> Iterator[tuple[Label, ComparedAudit, int]]:
    """Yield each class's label, its audit, and its number of independent draws."""
    for index in range(len(saved.get("per_class", list))):
        path = f"per_class.{index}"
        counts = saved.counts(path)
        if sum(counts):
            copied = saved.optional(f"{path}.distinct_samples", dict)
            draws = saved.counts(f"{path}.distinct_samples") if copied else counts
            audit = replace(whole, counts=counts)
            yield saved.get(f"{path}.label", str, int, float, bool), audit, max(1, sum(draws))
