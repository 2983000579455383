"""A comparison for the terminal, and as Markdown. Both show the same rows."""

from __future__ import annotations

from typing import NamedTuple

from rich.console import RenderableType

from advaudit.bounds.minimax import section as theorem_text
from advaudit.report import facts, markdown, sentences, terminal
from advaudit.report.escaping import markdown_name, markdown_text
from advaudit.report.terminal import indented, text
from advaudit.results.comparison import Change, Comparison, LayerChange, Side, points
from advaudit.results.formatting import Rounding, number, percent

COLUMNS = (">old", ">new", ">change")
RISKS = {
    "adversarial_risk.upper": "risk, upper limit",
    "adversarial_risk.lower": "risk, lower limit",
    "shift_risk.upper": "shift risk",
}
THEORY = {
    **{f"theorem1.terms.{key}": f"{symbol} {name}" for key, (symbol, name, _) in theorem_text.TERMS.items()},
    "theorem1.total": "total",
    "theorem1.class_selection": "class selection",
    "theorem1.rigorous_total": "rigorous total",
    "lipschitz.lower": "Lipschitz constant, at least",
    "lipschitz.upper": "Lipschitz constant, at most",
    "lipschitz.product": "product of the layers' norms",
}


class Row(NamedTuple):
    label: str
    old: str
    new: str
    change: str
    worse: bool | None  # None if it did not move


def comparison_view(comparison: Comparison) -> RenderableType:
    gate = comparison.gate
    (check,) = gate.checks
    headline = text(_headline(comparison), "bold green" if gate.passed else "bold red")
    sides = [(role, f"{side.report} ({_audit(side)})") for role, side in _sides(comparison)]
    return terminal.sections(
        [terminal.pairs(sides)],
        [headline, indented(text(check.explanation))],
        *(_terminal_table(title, rows) for title, rows in _tables(comparison).items()),
        terminal.bullets("Notes", comparison.notes),
    )


def render_markdown(comparison: Comparison) -> str:
    gate = comparison.gate
    (check,) = gate.checks
    (title, outcome), (theory, terms), *norms = _tables(comparison).items()
    headers = [column.title() for column in COLUMNS]

    def table(first: str, rows: list[Row], names: bool = False) -> str:
        label = markdown_name if names else markdown_text
        return markdown.table([first, *headers], [(label(r.label), r.old, r.new, r.change) for r in rows])

    sides = [
        (
            role,
            markdown_name(side.report),
            markdown_name(side.model or facts.IN_MEMORY),
            markdown_text(side.effort),
        )
        for role, side in _sides(comparison)
    ]
    return markdown.blocks(
        f"## {markdown.MARKS[gate.passed]} Audits compared: {_headline(comparison).lower()}",
        markdown_text(check.explanation),
        table(title, outcome),
        markdown.bullets(comparison.notes),
        markdown.table(["Audit", "Report", "Model", "Effort"], sides),
        markdown.details(theory, table("Quantity", terms)),
        *(markdown.details(kind, table("Layer", rows, names=True)) for kind, rows in norms if rows),
    )


def _headline(comparison: Comparison) -> str:
    failure = comparison.gate.checks[0].failure
    return sentences.gate_headline(comparison.gate) + (f" ({failure})" if failure else "")


def _sides(comparison: Comparison) -> list[tuple[str, Side]]:
    return [("Old", comparison.old), ("New", comparison.new)]


def _audit(side: Side) -> str:
    return f"{side.model or facts.IN_MEMORY}, effort {side.effort}, {side.date[:10]}"


def _tables(comparison: Comparison) -> dict[str, list[Row]]:
    known = {path: one for path, one in comparison.changes.items() if (one.old, one.new) != (None, None)}
    layers = [(_layer_name(layer), layer) for layer in comparison.layers]
    return {
        "Risk and samples": [_risk(name, known[p], _rounding(p)) for p, name in RISKS.items() if p in known]
        + [_count(verdict, known[f"samples.{verdict}"]) for verdict in sentences.MEANINGS],
        "Theorem 1": [_size(name, known[p], _rounding(p)) for p, name in THEORY.items() if p in known],
        "Spectral norms": [_size(name, layer.spectral_norm) for name, layer in layers],
        "Frobenius norms": [_size(name, layer.frobenius_norm) for name, layer in layers],
    }


def _rounding(path: str) -> Rounding:
    return "down" if path.endswith(".lower") else "up"


def _layer_name(layer: LayerChange) -> str:
    names = (name for name in (layer.old_name, layer.new_name) if name is not None)
    return " → ".join(dict.fromkeys(names))


def _risk(label: str, one: Change, rounding: Rounding) -> Row:
    shown = percent(one.old, rounding), percent(one.new, rounding)
    return _row(label, *shown, one.change, points(abs(one.change or 0)))


def _count(verdict: str, one: Change) -> Row:
    row = _row(verdict, number(one.old), number(one.new), one.change, number(abs(one.change or 0)))
    return row._replace(worse=not row.worse) if verdict == "certified" and one.change else row


def _size(label: str, one: Change, rounding: Rounding = "nearest") -> Row:
    """The change is relative, where there is something to relate it to."""
    size = abs(one.change or 0)
    amount = f"{number(size / one.old * 100, digits=3)}%" if one.old else number(size)
    return _row(label, number(one.old, rounding), number(one.new, rounding), one.change, amount)


def _row(label: str, old: str, new: str, change: float | None, amount: str) -> Row:
    if not change:
        return Row(label, old, new, "", None)
    return Row(label, old, new, f"{'+' if change > 0 else '-'}{amount}", change > 0)


def _terminal_table(title: str, rows: list[Row]) -> list[RenderableType]:
    grid = terminal.table(title, *COLUMNS)
    grid.columns[0].header_style = "bold not dim"
    for column, width in zip(grid.columns, (30, 11, 11, 15), strict=True):
        column.width = width
    for row in rows:
        style = {True: "red", False: "green", None: ""}[row.worse]
        grid.add_row(indented(text(row.label)), row.old, row.new, text(row.change, style))
    return [grid] if rows else []
