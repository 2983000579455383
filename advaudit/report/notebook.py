"""A result as a notebook shows it: a fragment of HTML that takes the notebook's own styles."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from advaudit.report.wording import answer_text, curve_text, gate_text, notes, verdicts
from advaudit.report.wording.next_step import next_step
from advaudit.results.curve import Curve
from advaudit.results.formatting import number, percent, plain
from advaudit.results.report import Report


def report_html(report: Report) -> str:
    counts = [
        (verdict, getattr(report.samples, verdict), words)
        for verdict, words in verdicts.meanings(report).items()
    ]
    rows = [(verdict, number(n), percent(n / report.data.n), words) for verdict, n, words in counts]
    return _fragment(
        report,
        answer_text.answer(report),
        answer_text.first_lines(report),
        _table(("verdict", "samples", "share", "meaning"), rows),
        _table(*verdicts.class_table(report, verdicts.MOST_CLASSES)),
        _element("p", f"Next step: {next_step(report)}"),
    )


def curve_html(curve: Curve) -> str:
    table = _table(*curve_text.point_table(curve))
    return _fragment(curve, curve_text.answer(curve), curve_text.first_lines(curve), table)


def _fragment(result: Report | Curve, answer: str, lines: list[str], *parts: str) -> str:
    checks = [
        f"{gate_text.check_title(check)}: {gate_text.check_outcome(check)}. {check.explanation}"
        for check in (result.gate.checks if result.gate else ())
    ]
    paragraphs = "".join(_element("p", line) for line in (*lines, *notes.alerts(result), *checks))
    # These classes keep MathJax from reading a name with two dollar signs as a formula.
    opening = '<div class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<p>{_element('strong', answer)}</p>{paragraphs}{''.join(parts)}</div>"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(_element(tag, cell) for cell in cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', headers)}</thead><tbody>{body}</tbody></table>"


def _element(tag: str, content: str) -> str:
    return f"<{tag}>{escape(plain(content))}</{tag}>"
