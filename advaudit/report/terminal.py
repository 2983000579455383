"""The report as a terminal shows it. Every string goes through `text`, so none can become markup."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from advaudit.report import sentences, theorem_text
from advaudit.report.formatting import number, percent, plain
from advaudit.report.report import Gate, Inspection, LipschitzBounds, ModelInfo, Report

COLOURS = {"certified": "green", "attacked": "red", "misclassified": "magenta", "undecided": "yellow"}
MOST_LAYERS = 12  # in an audit; `inspect` lists them all


def report_view(report: Report) -> RenderableType:
    return sections(
        [_files(report)],
        _answer(report),
        [indented(_counts(report))],
        _gate(report.gate),
        _theorem(report),
        _layers(report.model, report.lipschitz, MOST_LAYERS),
        bullets("Assumptions", report.assumptions),
        bullets("Notes", filter(None, [sentences.shift(report), *sentences.notes(report)])),
        [text("Next step", "bold"), indented(text(sentences.next_step(report)))],
        [text(sentences.in_brief(report), _gate_style(report.gate))],
    )


def inspection_view(found: Inspection) -> RenderableType:
    model = found.model
    listed = ", ".join(map(str, model.classes[:20])) + (", …" if len(model.classes) > 20 else "")
    facts = [
        ("Model", f"{model.path} ({sentences.model_summary(model)})"),
        ("Format", model.format),
        ("Classes", listed),
        ("SHA-256", model.sha256 or ""),
    ]
    return sections(
        [pairs(facts)], _layers(model, found.lipschitz, len(model.layers)), bullets("Notes", model.notes)
    )


def text(content: object, style: str = "") -> Text:
    return Text(plain(content), style, overflow="fold")


def indented(content: RenderableType) -> RenderableType:
    return Padding(content, (0, 0, 0, 2), expand=False)


def sections(*parts: Iterable[RenderableType]) -> RenderableType:
    """The parts that are not empty, with a blank line between them."""
    spaced = [line for part in map(list, parts) if part for line in (Text(), *part)]
    return Group(*spaced[1:])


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
    """A header that begins with ">" is that of a column of numbers."""
    grid = Table(box=None, pad_edge=False, header_style="dim", show_header=any(h.strip(">") for h in headers))
    for header in headers:
        numeric = header.startswith(">")
        grid.add_column(
            header.lstrip(">"), justify="right" if numeric else "left", no_wrap=numeric, overflow="fold"
        )
    return grid


def _files(report: Report) -> Table:
    run = report.run
    config = f", defaults from {run.config}" if run.config else ""
    return pairs(
        [
            ("Model", f"{report.model.path or 'in memory'} ({sentences.model_summary(report.model)})"),
            ("Data", f"{report.data.path or 'in memory'} ({sentences.data_summary(report)})"),
            ("Run", f"effort {run.effort}, {run.seconds['total']:.1f} s{config}"),
        ]
    )


def _answer(report: Report) -> Iterator[RenderableType]:
    answer = text(sentences.answer(report), "bold")
    answer.highlight_words([sentences.risk_range(report)], "cyan")
    yield answer
    if stopped := sentences.stopped(report.run):
        yield text(stopped, "yellow")
    for warning in report.warnings:
        yield text(f"Warning: {warning}", "yellow")


def _counts(report: Report) -> Table:
    grid = table("", ">", ">", "")
    for verdict, meaning in sentences.MEANINGS.items():
        found = getattr(report.samples, verdict)
        words = text(meaning)
        if verdict != "misclassified" and (methods := sentences.decided_by(report, verdict)):
            words.append(f"\nby {plain(methods)}", "dim")
        style = COLOURS[verdict] if found else "dim"
        grid.add_row(text(verdict, style), text(number(found), style), percent(found / report.data.n), words)
    return grid


def _gate(gate: Gate | None) -> Iterator[RenderableType]:
    if gate is None:
        return
    yield text(sentences.gate_headline(gate), _gate_style(gate))
    for check in gate.checks:
        outcome = text(sentences.check_outcome(check), "green" if check.passed else "red")
        yield indented(text(f"{sentences.check_title(check)}: ") + outcome)
        yield indented(indented(text(check.explanation)))


def _gate_style(gate: Gate | None) -> str:
    return "bold" if gate is None else "bold green" if gate.passed else "bold red"


def _theorem(report: Report) -> Iterator[RenderableType]:
    yield text(theorem_text.title(report), "bold")
    grid = table("", "term", "formula", ">value", ">share")
    for row in theorem_text.terms(report) + theorem_text.totals(report):
        if row.symbol or row.value is not None:
            share = "" if row.share is None else "<0.1%" if 0 < row.share < 0.001 else percent(row.share)
            grid.add_row(row.symbol, row.name, row.formula, number(row.value, "up"), share)
    yield indented(grid)
    yield Text()
    yield indented(text(theorem_text.meaning(report)))
    yield Text()
    constants = ", ".join(f"{symbol}={value}" for symbol, value in theorem_text.constants(report))
    yield indented(pairs([("with", constants), *theorem_text.details(report)]))


def _layers(model: ModelInfo, bounds: LipschitzBounds, most: int) -> Iterator[RenderableType]:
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
    yield indented(text(sentences.lipschitz(bounds)))
