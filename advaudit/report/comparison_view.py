"""A comparison for the terminal, and as Markdown. Both show the same rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rich.console import RenderableType

from advaudit.bounds.registry import BOUNDS
from advaudit.report import markdown, terminal
from advaudit.report.escaping import markdown_name, markdown_text
from advaudit.report.terminal import indented, text
from advaudit.report.wording import inputs, verdicts
from advaudit.results.comparison import Change, Comparison, LayerChange, Side, points
from advaudit.results.formatting import Rounding, number, percent

RISKS, *OTHER_BOUNDS = BOUNDS  # The first shares a table with the verdict counts.
BY_CLASS, MOST_CLASSES = "Errors found, by class", 10
COLUMNS = (">old", ">new", ">change")


class ChangeRow(NamedTuple):
    label: str
    old: str
    new: str
    change: str
    worse: bool | None  # None if it did not move


def comparison_view(comparison: Comparison) -> RenderableType:
    gate = comparison.gate
    headline = text(_headline(comparison), "bold green" if gate.passed else "bold red")
    sides = [(role, f"{side.report} ({_audit(side)})") for role, side in _sides(comparison)]
    tables = {RISKS.title: _outcome(comparison), BY_CLASS: _classes(comparison)}
    tables |= _bounds(comparison) | _norms(comparison)
    return terminal.spaced(
        [terminal.pairs(sides)],
        [headline, *(indented(text(line)) for line in _explanations(comparison))],
        *(_terminal_table(title, rows) for title, rows in tables.items()),
        terminal.bullets("Notes", comparison.notes),
    )


def render_markdown(comparison: Comparison) -> str:
    gate = comparison.gate
    headers = [column.title() for column in COLUMNS]

    def table(first: str, rows: list[ChangeRow], names: bool = False) -> str:
        label = markdown_name if names else markdown_text
        return markdown.table([first, *headers], [(label(r.label), r.old, r.new, r.change) for r in rows])

    sides = [
        (
            role,
            markdown_name(side.report),
            markdown_name(side.model or inputs.IN_MEMORY),
            markdown_text(side.effort),
        )
        for role, side in _sides(comparison)
    ]
    return markdown.blocks(
        f"## {markdown.MARKS[gate.passed]} Audits compared: {_headline(comparison).lower()}",
        *map(markdown_text, _explanations(comparison)),
        table(RISKS.title, _outcome(comparison)),
        markdown.bullets(comparison.notes),
        markdown.details(BY_CLASS, table("Class", _classes(comparison), names=True)),
        markdown.table(["Audit", "Report", "Model", "Effort"], sides),
        *(markdown.details(title, table("Quantity", rows)) for title, rows in _bounds(comparison).items()),
        *(
            markdown.details(kind, table("Layer", rows, names=True))
            for kind, rows in _norms(comparison).items()
        ),
    )


def _headline(comparison: Comparison) -> str:
    failures = dict.fromkeys(check.failure for check in comparison.gate.checks if check.failure)
    return f"Gate failed ({', '.join(failures)})" if failures else "Gate passed"


def _explanations(comparison: Comparison) -> list[str]:
    """Explain the check of the whole, and the first few classes that got worse."""
    lines = [check.explanation for check in comparison.gate.checks]
    more = len(lines) - 1 - MOST_CLASSES
    return lines[: 1 + MOST_CLASSES] + (
        [f"So did {number(more)} more, which `--json` lists."] if more > 0 else []
    )


def _classes(comparison: Comparison) -> list[ChangeRow]:
    """List the classes whose share of errors rose most."""
    ranked = sorted(comparison.classes, key=lambda one: -(one.errors_found.change or 0))
    return [_risk(str(one.label), one.errors_found, "nearest") for one in ranked[:MOST_CLASSES]]


def _sides(comparison: Comparison) -> list[tuple[str, Side]]:
    return [("Old", comparison.old), ("New", comparison.new)]


def _audit(side: Side) -> str:
    return f"{side.model or inputs.IN_MEMORY}, effort {side.effort}, {side.date[:10]}"


def _outcome(comparison: Comparison) -> list[ChangeRow]:
    risks = [_risk(*known) for known in _known(comparison, RISKS.compared)]
    counts = [_count(verdict, comparison.changes[f"samples.{verdict}"]) for verdict in verdicts.MEANINGS]
    return risks + counts


def _bounds(comparison: Comparison) -> dict[str, list[ChangeRow]]:
    """Return a table for each bound that either report has."""
    tables = {}
    for bound in OTHER_BOUNDS:
        if rows := [_size(*known) for known in _known(comparison, bound.compared)]:
            tables[bound.title] = rows
    return tables


def _norms(comparison: Comparison) -> dict[str, list[ChangeRow]]:
    if not comparison.layers:
        return {}
    return {
        "Spectral norms": [_size(_layer_name(layer), layer.spectral_norm) for layer in comparison.layers],
        "Frobenius norms": [_size(_layer_name(layer), layer.frobenius_norm) for layer in comparison.layers],
    }


def _known(comparison: Comparison, labels: Mapping[str, str]) -> Iterator[tuple[str, Change, Rounding]]:
    """Yield the label, the change and the safe rounding of each number that either report has."""
    for path, label in labels.items():
        change = comparison.changes[path]
        if (change.old, change.new) != (None, None):
            yield label, change, "down" if path.endswith(".lower") else "up"


def _layer_name(layer: LayerChange) -> str:
    names = (name for name in (layer.old_name, layer.new_name) if name is not None)
    return " → ".join(dict.fromkeys(names))


def _risk(label: str, one: Change, rounding: Rounding) -> ChangeRow:
    shown = percent(one.old, rounding), percent(one.new, rounding)
    return _row(label, *shown, one.change, points(abs(one.change or 0)))


def _count(verdict: str, one: Change) -> ChangeRow:
    row = _row(verdict, number(one.old), number(one.new), one.change, number(abs(one.change or 0)))
    return row._replace(worse=not row.worse) if verdict == "certified" and one.change else row


def _size(label: str, one: Change, rounding: Rounding = "nearest") -> ChangeRow:
    """Show the change as a percentage, where there is something to relate it to."""
    size = abs(one.change or 0)
    amount = f"{number(size / one.old * 100, digits=3)}%" if one.old else number(size)
    return _row(label, number(one.old, rounding), number(one.new, rounding), one.change, amount)


def _row(label: str, old: str, new: str, change: float | None, amount: str) -> ChangeRow:
    if not change:
        return ChangeRow(label, old, new, "", None)
    return ChangeRow(label, old, new, f"{'+' if change > 0 else '-'}{amount}", change > 0)


def _terminal_table(title: str, rows: list[ChangeRow]) -> list[RenderableType]:
    grid = terminal.table(title, *COLUMNS)
    grid.columns[0].header_style = "bold not dim"
    for column, width in zip(grid.columns, (30, 11, 11, 15), strict=True):
        column.width = width
    for row in rows:
        style = {True: "red", False: "green", None: ""}[row.worse]
        grid.add_row(indented(text(row.label)), row.old, row.new, text(row.change, style))
    return [grid]
