"""The report as GitHub's Markdown. Lists and tables are cut short, so that it fits a step summary."""

from collections.abc import Iterable, Iterator, Sequence

from advaudit.bounds.minimax import section as theorem_text
from advaudit.report.escaping import markdown_name as name
from advaudit.report.escaping import markdown_text as text
from advaudit.report.wording import answer_text, gate_text, inputs, notes, verdicts
from advaudit.report.wording.next_step import next_step
from advaudit.results.formatting import number, percent
from advaudit.results.report import Check, Gate, Report

MOST_ROWS = 20
MARKS = {True: "✅", False: "❌"}


def render(report: Report) -> str:
    files = [(role, name(path), text(contents)) for role, path, contents in inputs.files(report)]
    provenance = [(key, name(value)) for key, value in inputs.provenance(report)]
    return blocks(
        f"## {_heading(report.gate)}",
        f"**{text(answer_text.answer(report))}**",
        *(f"> ⚠️ {text(alert)}" for alert in notes.alerts(report)),
        "\n".join(map(_check, report.gate.checks)) if report.gate else "",
        _counts(report),
        f"**Next step.** {text(next_step(report))}",
        table(["Input", "File", "Contents"], files),
        details("By class", _classes(report)),
        details(theorem_text.title(report), *_theorem(report)),
        details("Layers", _layers(report), text(inputs.lipschitz(report.lipschitz))),
        details("Assumptions and notes", bullets([*report.assumptions, *notes.audit_notes(report)])),
        details("Hashes and versions", table(["Item", "Value"], provenance)),
    )


def blocks(*parts: str) -> str:
    """The parts that are not empty, with blank lines between and after them, so that more can be appended."""
    return "".join(f"{part.rstrip()}\n\n" for part in parts if part)


def table(headers: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    """Of escaped cells. A header that begins with ">" is that of a column of numbers."""
    rules = ["--:" if header.startswith(">") else ":--" for header in headers]
    lines = [[header.lstrip(">") for header in headers], rules, *rows[:MOST_ROWS]]
    return blocks("\n".join(f"| {' | '.join(cells)} |" for cells in lines), _left_out(len(rows)))


def bullets(lines: Sequence[str]) -> str:
    return blocks("\n".join(f"- {text(line)}" for line in lines[:MOST_ROWS]), _left_out(len(lines)))


def details(summary: str, *parts: str) -> str:
    """A folded section. `summary` is HTML, so it holds none of the users' text."""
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
    for verdict, meaning in verdicts.MEANINGS.items():
        found = getattr(report.samples, verdict)
        methods = verdicts.decided_by(report, verdict)
        words = f"{meaning} (by {methods})" if methods else meaning
        rows.append((verdict, number(found), percent(found / report.data.n), text(words)))
    return table(["Verdict", ">Samples", ">Share", "Meaning"], rows)


def _classes(report: Report) -> str:
    verdicts = list(verdicts.MEANINGS)
    rows = [
        [name(counts.label), *(number(getattr(counts, column)) for column in ("n", *verdicts))]
        for counts in verdicts.classes(report)
    ]
    return table(["Class", ">Samples", *(f">{verdict.capitalize()}" for verdict in verdicts)], rows)


def _theorem(report: Report) -> Iterator[str]:
    rows = [
        (f"{row.symbol} {row.name}".strip(), text(row.formula), number(row.value, "up"), facts.share(row))
        for row in facts.theorem_rows(report)
    ]
    yield table(["Term", "Formula", ">Value", ">Share"], rows)
    yield text(theorem_text.meaning(report))
    constants = ", ".join(f"{symbol} = {value}" for symbol, value in theorem_text.constants(report))
    yield bullets(
        [f"{key}: {words}" for key, words in [("Constants", constants), *theorem_text.details(report)]]
    )


def _layers(report: Report) -> str:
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
    return table(["Name", "Kind", ">Size", "Then", ">ρ", ">Spectral norm", ">Frobenius norm"], rows)
