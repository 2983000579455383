"""The report as a terminal shows it. Every string goes through `text`, so none can become markup."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from advaudit.report import records
from advaudit.report.wording import answer_text, gate_text, inputs, notes, verdicts
from advaudit.report.wording.next_step import next_step
from advaudit.report.wording.sections import term_share
from advaudit.results.formatting import number, percent, plain
from advaudit.results.gate import Check, Gate
from advaudit.results.model import LipschitzBounds, ModelInfo
from advaudit.results.report import Inspection, Report
from advaudit.results.section import Section

if TYPE_CHECKING:
    from advaudit.results.curve import Curve

COLOURS = {"certified": "green", "attacked": "red", "misclassified": "magenta", "undecided": "yellow"}
MOST_LAYERS = 12  # in an audit; `inspect` lists them all
MOST_EXAMPLES, MOST_CHANGES = 3, 4
MORE = "--verbose adds each class, the constants and all assumptions."


def report_view(report: Report, verbose: bool = False) -> RenderableType:
    """Without `verbose`, leave out the tables of classes and layers, the constants and the methods."""
    result = text(answer_text.in_brief(report), _gate_style(report.gate))
    return spaced(
        [header(report)],
        _answer(report),
        _counts(report, verbose),
        _gate(report.gate),
        *(_full_details(report) if verbose else _short_details(report)),
        [result] if verbose else [text(MORE, "dim"), result],
    )


def _full_details(report: Report) -> Iterator[Iterable[RenderableType]]:
    yield _classes(report)
    yield bullets("Examples", _examples(report, MOST_EXAMPLES))
    yield from map(_section, report.sections)
    if report.model.layers or inputs.shows_lipschitz(report):
        yield _layers(report.model, report.lipschitz, MOST_LAYERS)
    yield bullets("Assumptions", report.assumptions)
    yield bullets("Notes", notes.audit_notes(report))
    yield _next_step(report)


def _short_details(report: Report) -> Iterator[Iterable[RenderableType]]:
    yield bullets("Example", _examples(report, 1))
    yield from (_short_section(section) for section in report.sections if not section.skipped)
    explained = None, report.model.why_no_proofs  # which follows the answer
    skipped = (section for section in report.sections if section.skipped not in explained)
    yield [line for section in skipped for line in _section(section)]
    yield bullets("Notes", notes.essentials(report))
    if report.gate is None or report.gate.passed:  # a failed check has given its own remedy
        yield _next_step(report)


def inspection_view(found: Inspection) -> RenderableType:
    model = found.model
    listed = ", ".join(map(str, model.classes[:20])) + (", …" if len(model.classes) > 20 else "")
    rows = [
        ("Model", f"{model.path} ({inputs.model_summary(model)})"),
        ("Format", model.format),
        ("Classes", listed),
        *((name.capitalize(), _fact(value)) for name, value in found.facts.items()),
        ("SHA-256", model.sha256 or ""),
    ]
    return spaced(
        [pairs(rows)],
        [text(model.why_no_proofs)] if model.why_no_proofs else [],
        _layers(model, found.lipschitz, len(model.layers)),
        bullets("Notes", model.notes),
    )


def _fact(value: float | str) -> str:
    return value if isinstance(value, str) else number(value)


def text(content: object, style: str = "") -> Text:
    return Text(plain(content), style, overflow="fold")


def indented(content: RenderableType) -> RenderableType:
    return Padding(content, (0, 0, 0, 2), expand=False)


def spaced(*parts: Iterable[RenderableType]) -> RenderableType:
    """Join the parts that are not empty, with a blank line between them."""
    lines = [line for part in map(list, parts) if part for line in (Text(), *part)]
    return Group(*lines[1:])


def pairs(rows: Iterable[tuple[str, str]], gap: int = 2) -> Table:
    grid = Table.grid(padding=(0, gap))
    grid.add_column(no_wrap=True, style="dim")
    grid.add_column(overflow="fold")
    for key, value in rows:
        grid.add_row(text(key), text(value))
    return grid


def bullets(title: str, lines: Iterable[str]) -> list[RenderableType]:
    rows = [("-", line) for line in lines]
    return [text(title, "bold"), indented(pairs(rows, gap=1))] if rows else []


def table(*headers: str) -> Table:
    """Start a table. A header that begins with ">" is that of a column of numbers."""
    grid = Table(box=None, pad_edge=False, header_style="dim", show_header=any(h.strip(">") for h in headers))
    for header in headers:
        numeric = header.startswith(">")
        grid.add_column(
            header.lstrip(">"), justify="right" if numeric else "left", no_wrap=numeric, overflow="fold"
        )
    return grid


def header(result: Report | Curve) -> Table:
    run = result.run
    config = f", defaults from {run.config}" if run.config else ""
    files = [(role, f"{name} ({contents})") for role, name, contents in inputs.files(result)]
    return pairs([*files, ("Run", f"effort {run.effort}, {run.seconds['total']:.1f} s{config}")])


def alerts(result: Report | Curve) -> list[RenderableType]:
    return [text(alert, "yellow") for alert in notes.alerts(result)]


def check_lines(check: Check) -> Iterator[RenderableType]:
    outcome = text(gate_text.check_outcome(check), "green" if check.passed else "red")
    yield indented(text(f"{gate_text.check_title(check)}: ") + outcome)
    yield indented(indented(text(check.explanation)))


def _answer(report: Report) -> list[RenderableType]:
    answer = text(answer_text.answer(report), "bold")
    answer.highlight_regex(f"(?<=can get ){re.escape(answer_text.risk_range(report))}", "cyan")
    return [answer, *map(text, answer_text.first_lines(report)), *alerts(report)]


def _counts(report: Report, verbose: bool) -> Iterator[RenderableType]:
    grid = table("", ">", ">", "")
    for verdict, meaning in verdicts.meanings(report).items():
        found = getattr(report.samples, verdict)
        words = text(meaning)
        if verbose and (methods := verdicts.decided_by(report, verdict)):
            words.append(f"\nby {plain(methods)}", "dim")
        style = COLOURS[verdict] if found else "dim"
        grid.add_row(text(verdict, style), text(number(found), style), percent(found / report.data.n), words)
    yield indented(grid)
    if not verbose and (risks := verdicts.class_risks(report)):
        yield indented(text(risks))


def _classes(report: Report) -> Iterator[RenderableType]:
    headers, rows = verdicts.class_table(report)
    if len(rows) < 2:
        return
    grid = table(headers[0], *(f">{header}" for header in headers[1:]))
    for row in rows[: verdicts.MOST_CLASSES]:
        grid.add_row(*map(text, row))
    yield text("By class", "bold")
    yield indented(grid)
    if (more := len(rows) - verdicts.MOST_CLASSES) > 0:
        yield indented(text(f"… and {number(more)} that fare no worse, which `--json` lists."))


def _examples(report: Report, most: int) -> Iterator[str]:
    """Show a few examples from a table with column names, each by the cells that moved most."""
    names, examples = report.evidence.feature_names, report.evidence.examples
    if not names:
        return
    first_of_class = {example.label: example for example in reversed(examples)}.values()
    for example in list(dict.fromkeys([*reversed(first_of_class), *examples]))[:most]:
        moved = [cell for cell in records.record(example, names, MOST_CHANGES + 1) if cell.change]
        cells = ", ".join(f"{cell.name} {cell.before} → {cell.after}" for cell in moved[:MOST_CHANGES])
        more = ", and more" if len(moved) > MOST_CHANGES else ""
        mistake = f"class {example.label} is taken for {example.prediction}"
        yield f"Row {example.row}: {mistake} with {cells}{more}."


def _next_step(report: Report) -> list[RenderableType]:
    return [text("Next step", "bold") + text(f": {next_step(report)}", "not bold")]


def _gate(gate: Gate | None) -> Iterator[RenderableType]:
    if gate is None:
        return
    yield text(gate_text.gate_headline(gate), _gate_style(gate))
    for check in gate.checks:
        yield from check_lines(check)


def _gate_style(gate: Gate | None) -> str:
    return "bold" if gate is None else "bold green" if gate.passed else "bold red"


def _section(section: Section) -> Iterator[RenderableType]:
    if section.skipped:
        yield text(section.title, "bold") + text(f": skipped. {section.skipped}", "not bold")
        return
    yield text(section.title, "bold")
    parts = _terms(section), map(text, section.sentences), _fine_print(section)
    yield spaced(*(map(indented, part) for part in parts))


def _short_section(section: Section) -> Iterator[RenderableType]:
    yield text(section.title, "bold")
    yield from map(indented, [*_terms(section), *map(text, section.brief or section.sentences)])


def _terms(section: Section) -> list[RenderableType]:
    """A table without shares needs no header."""
    grid = table("", "term", "formula", ">value", ">share") if section.is_sum else table("", "", "", ">", ">")
    for row in section.rows:
        cells = row.symbol, row.name, row.formula, number(row.value, "up"), term_share(row.share)
        grid.add_row(*map(text, cells))
    return [grid] if section.rows else []


def _fine_print(section: Section) -> list[RenderableType]:
    constants = ", ".join(f"{symbol}={value}" for symbol, value in section.constants)
    rows = [("with", constants), *section.fine_print] if constants else section.fine_print
    return [pairs(rows)] if rows else []


def _layers(model: ModelInfo, bounds: LipschitzBounds, most: int) -> Iterator[RenderableType]:
    if not model.layers:
        yield text(inputs.lipschitz(bounds))
        return
    yield text("Layers", "bold")
    grid = table("name", "kind", ">size", "then", ">ρ", ">spectral", ">Frobenius")
    for layer in model.layers[:most]:
        grid.add_row(
            text(layer.name),
            text(layer.kind),
            f"{layer.inputs}→{layer.outputs}",
            text(layer.activation or ""),
            number(layer.rho),
            number(layer.spectral_norm),
            number(layer.frobenius_norm),
        )
    yield indented(grid)
    if len(model.layers) > most:
        yield indented(text(f"… and {len(model.layers) - most} more, which `advaudit inspect` lists."))
    yield indented(text(inputs.lipschitz(bounds)))
