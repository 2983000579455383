"""The report as one HTML page that needs no other file, no network and no script."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from advaudit.report import charts, examples
from advaudit.report.escaping import COMMAND
from advaudit.report.wording import answer_text, gate_text, inputs, notes, verdicts
from advaudit.report.wording.class_text import class_risk
from advaudit.report.wording.next_step import next_step
from advaudit.report.wording.sections import term_share
from advaudit.results import formatting
from advaudit.results.report import Report

_CODE = re.compile(
    rf"{COMMAND.pattern}|(?<![\w-])(--effort (?:attack|standard|thorough)|--[a-z]+(?:-[a-z]+)*)"
)


def render(report: Report) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else formatting.plain(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=formatting.number, percent=formatting.percent, prose=_prose, inline=_inline
    )
    return environment.get_template("report.html").render(
        report=report,
        examples=examples.show(report),
        charts=charts,
        next_step=next_step,
        answer_text=answer_text,
        gate_text=gate_text,
        inputs=inputs,
        notes=notes,
        class_risk=class_risk,
        verdicts=verdicts,
        term_share=term_share,
    )


def _prose(sentence: str) -> Markup:
    """Escape a sentence, and set its commands and options as code."""
    escaped = str(escape(formatting.plain(sentence)))
    return Markup(_CODE.sub(lambda found: f"<code>{found[1] or found[2]}</code>", escaped))


def _inline(svg: bytes, description: str) -> Markup:
    """Turn an SVG file into an element of the page, without its prologue, fixed size and group ids."""
    found = re.search(r'<svg [^>]*viewBox="([^"]*)"[^>]*>(.*)', svg.decode(), re.DOTALL)
    assert found is not None
    body = re.sub(r'<g id="[^"]*"', "<g", found[2])
    return Markup('<svg viewBox="{}" role="img" aria-label="{}">').format(found[1], description) + Markup(
        body
    )
