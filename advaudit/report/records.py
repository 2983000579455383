"""An adversarial example as a row of a table, with its old and new values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from advaudit.results.counts import Label
from advaudit.results.evidence import Example
from advaudit.results.formatting import number

if TYPE_CHECKING:
    from advaudit.core.aliases import Array


class RecordCell(NamedTuple):
    name: str
    before: str
    after: str
    change: str  # empty if the cell stayed as it was


def changes(example: Example) -> Array:
    """Return how far each feature moved. Rounding to the model's dtype is not the adversary's doing."""
    import numpy as np

    before, after = example.original.ravel(), example.adversarial.ravel()
    return np.where((before.astype(after.dtype) == after) | np.isnan(before), 0, after - before)


def record(example: Example, names: Sequence[str] | None, most: int) -> list[RecordCell]:
    """Return up to `most` cells: those that moved, the furthest first, and then the others in their order."""
    change, after = changes(example), example.adversarial.ravel()
    before = example.cells or example.original.ravel().tolist()
    cells = []
    for at in (-abs(change)).argsort(kind="stable")[:most].tolist():
        name = names[at] if names else f"feature {at}"
        if moved := float(change[at]):
            old, new = _told_apart(float(example.original.flat[at]), float(after[at]))
            cells.append(RecordCell(name, old, new, f"{'+' if moved > 0 else ''}{number(moved, digits=3)}"))
        else:
            cells.append(RecordCell(name, _shown(before[at]), _shown(before[at]), ""))
    return cells


def _told_apart(old: float, new: float) -> tuple[str, str]:
    digits = next((d for d in range(4, 17) if number(old, digits=d) != number(new, digits=d)), 17)
    return number(old, digits=digits), number(new, digits=digits)


def _shown(cell: Label | None) -> str:
    if cell is None or cell != cell:
        return "missing"
    return number(cell, digits=7) if isinstance(cell, float) else str(cell)
