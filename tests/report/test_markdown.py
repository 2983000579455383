import random
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from advaudit.report import markdown
from advaudit.report.escaping import markdown_name, markdown_text
from advaudit.results.formatting import plain
from tests.report.cases import NAMES, digits_report, renamed

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def structure(source):
    """Every token that is not text or code."""
    tokens = (token for block in PARSER.parse(source) for token in block.children or [block])
    return [token.type for token in tokens if token.type not in ("text", "code_inline")]


def texts(source):
    return [
        "".join(part.content for part in token.children) for token in PARSER.parse(source) if token.children
    ]


def test_a_red_gate_is_explained_before_anything_is_folded_away():
    report = digits_report(max_risk=0.05, require=("samples.undecided<=0",))
    visible = "\n".join(texts(markdown.render(report).partition("<details>")[0]))
    assert "gate failed (1 of 2 checks)" in visible
    assert "--max-risk 0.05: refuted." in visible
    assert report.gate.checks[0].explanation.replace("`", "") in visible
    assert f"certified\n{report.samples.certified}\n" in visible


def test_without_a_gate_nothing_is_called_passed():
    page = markdown.render(digits_report(training_data=True))
    assert "passed" not in page
    assert "confidence, an adversary" not in page
    assert "says nothing about new inputs" in page


@pytest.mark.parametrize("name", NAMES)
def test_names_add_no_structure(name):
    page = markdown.render(renamed(digits_report(), name))
    assert structure(page) == structure(markdown.render(renamed(digits_report(), "name")))
    assert plain(name) in texts(page)


def test_random_punctuation_stays_text():
    rng = random.Random(0)
    pieces = [*"\\`*_[]()<>|~&$#!-+=.:@ 1a", "`advaudit curve`", "    ", "&lt;", "---"]
    for _ in range(1500):
        name = "".join(rng.choices(pieces, k=rng.randint(1, 7)))
        if not name.strip():
            continue
        assert texts(markdown.table(["h"], [[markdown_name(name)]])) == ["h", name]
        item = f"- {markdown_text(name)}"
        assert structure(item) == structure("- a"), name
        assert texts(item)[0].replace(" ", "").replace("`", "") == name.replace(" ", "").replace("`", "")


def test_what_github_would_link_is_set_as_code():
    assert markdown_text("column @team of www.example.org") == "column `@team` of `www.example.org`"


def test_a_huge_report_fits_a_pull_request_comment():
    report = renamed(digits_report(), "<" * 1500)
    model = replace(report.model, layers=report.model.layers * 200, notes=report.model.notes * 50)
    page = markdown.render(replace(report, model=model, per_class=report.per_class * 20))
    assert len(page.encode()) < 65_536
    assert "and 180 more" in page
