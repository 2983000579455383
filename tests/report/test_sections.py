"""Every renderer shows any bound's section, and a model that has neither layers nor a Lipschitz bound."""

import io
from dataclasses import replace

import pytest
from rich.console import Console

from advaudit.report import html, markdown
from advaudit.report.terminal import report_view
from advaudit.results.section import Row, Section
from tests.report.cases import digits_report
from tests.report.test_markdown import texts


def terminal(report):
    console = Console(file=io.StringIO(), width=200)
    console.print(report_view(report, verbose=True))
    return console.file.getvalue()


each_renderer = pytest.mark.parametrize("render", [terminal, markdown.render, html.render])
OCCAM = Section(
    "Occam bound",
    terms=(Row("E", "errors", "k / n", 0.125, 0.25), Row("P", "penalty", "[red]bits", 0.375, 0.75)),
    totals=(Row("", "total", "E + P", 0.5),),
    sentences=("It holds for any model.",),
    constants=(("bits", "4,096"),),
    fine_print=(("Prior", "uniform over files"),),
)


@each_renderer
def test_a_section_is_shown_in_full(render):
    page = render(replace(digits_report(), sections=(OCCAM,), assumptions=()))
    if render is markdown.render:
        page += "".join(texts(page))
    shown = [
        "Occam bound",
        "[red]bits",
        "0.375",
        "75.0%",
        "E + P",
        "any model",
        "4,096",
        "uniform over files",
    ]
    assert [words for words in shown if words not in page] == []
    assert "Theorem" not in page


@each_renderer
def test_what_is_skipped_takes_one_line(render):
    report = digits_report()
    lipschitz = replace(report.lipschitz, lower=None, upper=None, product=None, reason="Trees are steps.")
    skipped = Section("Occam bound", skipped="The model has no file.")
    page = render(
        replace(report, model=replace(report.model, layers=()), lipschitz=lipschitz, sections=(skipped,))
    )
    (bound_line,) = (line for line in page.splitlines() if "Occam" in line)
    (lipschitz_line,) = (line for line in page.splitlines() if "Lipschitz analysis" in line)
    assert "skipped. The model has no file." in bound_line
    assert "skipped. Trees are steps." in lipschitz_line
    assert not any(words in page for words in ("Layers", "Frobenius", "L_m", "Formula", "formula"))
