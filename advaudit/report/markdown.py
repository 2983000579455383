"""The report as GitHub's Markdown. Lists and tables are cut short, so that it fits a step summary."""

from collections.abc import Iterable, Sequence

from advaudit.report.escaping import markdown_name as name
from advaudit.report.escaping import markdown_text as text
from advaudit.report.wording import answer_text, gate_text, inputs, notes, verdicts
from advaudit.report.wording.next_step import next_step
from advaudit.report.wording.sections import term_share
from advaudit.results.formatting import number, percent
from advaudit.results.gate import Check, Gate
from advaudit.results.report import Report
from advaudit.results.section import Section

MOST_ROWS = 20
MARKS = {True: "✅", False: "❌"}


def render(report: Report) -> str:
    files = [(role, name(path), text(contents)) for role, path, contents in inputs.files(report)]
    provenance = [(key, name(value)) for key, value in inputs.provenance(report)]
    return blocks(
        f"## {_heading(report.gate)}",
        f"**{text(answer_text.answer(report))}**",
        *map(text, answer_text.first_lines(report)),
        *(f"> ⚠️ {text(alert)}" for alert in notes.alerts(report)),
        "\n".join(map(_check, report.gate.checks)) if report.gate else "",
        _counts(report),
        f"**Next step.** {text(next_step(report))}",
        table(["Input", "File", "Contents"], files),
        details("By class", _classes(report)),
        *map(_section, report.sections),
        _layers(report),
        details("Assumptions and notes", bullets([*report.assumptions, *notes.audit_notes(report)])),
        details("Hashes and versions", table(["Item", "Value"], provenance)),
    )


def blocks(*parts: str) -> str:
    """Join the parts that are not empty. A blank line follows each, so that more can be appended."""
    return "".join(f"{part.rstrip()}\n\n" for part in parts if part)


def table(headers: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    """Make a table of escaped cells. A header that begins with ">" is that of a column of numbers."""
    rules = ["--:" if header.startswith(">") else ":--" for header in headers]
    lines = [[header.lstrip(">") for header in headers], rules, *rows[:MOST_ROWS]]
    return blocks("\n".join(f"| {' | '.join(cells)} |" for cells in lines), _left_out(len(rows)))


def bullets(lines: Sequence[str]) -> str:
    return blocks("\n".join(f"- {text(line)}" for line in lines[:MOST_ROWS]), _left_out(len(lines)))


def details(summary: str, *parts: str) -> str:
    """Make a folded section. `summary` is HTML, so it holds none of the users' text."""
    return blocks(f"<details><summary>{summary}</summary>", *parts, "</details>")


def _left_out(rows: int) -> str:
    return f"… and {number(rows - MOST_ROWS)} more, which `--json` lists." if rows > MOST_ROWS else ""


def _heading(gate: Gate | None) -> str:
    if gate is None:
        return "Adversarial audit"
    return f"{MARKS[gate.passed]} Adversarial audit: {gate_text.gate_headline(gate).lower()}"


def _check(check: Check) -> str:
    outcome = f"{name(gate_text.check_title(check))}: **{gate_text.check_outcome(check)}.**"
    return f"- {MARKS[check.passed]} {outcome} {text(check.explanation)}"


def _counts(report: Report) -> str:
    rows = []
    for verdict, meaning in verdicts.meanings(report).items():
        found = getattr(report.samples, verdict)
        methods = verdicts.decided_by(report, verdict)
        words = f"{meaning} (by {methods})" if methods else meaning
        rows.append((verdict, number(found), percent(found / report.data.n), text(words)))
    return table(["Verdict", ">Samples", ">Share", "Meaning"], rows)


def _classes(report: Report) -> str:
    headers, rows = verdicts.class_table(report)
    cells = [[name(label), *figures] for label, *figures in rows]
    return table(["Class", *(f">{header.capitalize()}" for header in headers[1:])], cells)


def _section(section: Section) -> str:
    if section.skipped:
        return f"**{text(section.title)}:** skipped. {text(section.skipped)}"
    rows = [
        (
            text(f"{row.symbol} {row.name}"),
            text(row.formula),
            number(row.value, "up"),
            term_share(row.share),
        )
        for row in section.rows
    ]
    fine_print = [f"{heading}: {words}" for heading, words in section.fine_print]
    if section.constants:
        constants = ", ".join(f"{symbol} = {value}" for symbol, value in section.constants)
        fine_print.insert(0, f"Constants: {constants}")
    terms = table(["Term", "Formula", ">Value", ">Share" if section.is_sum else ">"], rows) if rows else ""
    return details(section.title, terms, *map(text, section.sentences), bullets(fine_print))


def _layers(report: Report) -> str:
    lipschitz = text(inputs.lipschitz(report.lipschitz))
    if not report.model.layers:
        return lipschitz if inputs.shows_lipschitz(report) else ""
    rows = [
        (
            name(layer.name),
            text(layer.kind),
            f"{layer.inputs} → {layer.outputs}",
            text(layer.activation or ""),
            *map(number, (layer.rho, layer.spectral_norm, layer.frobenius_norm)),
        )
        for layer in report.model.layers
    ]
    headers = ["Name", "Kind", ">Size", "Then", ">ρ", ">Spectral norm", ">Frobenius norm"]
    return details("Layers", table(headers, rows), lipschitz)
