"""The report as one HTML page that needs no other file, no network and no script."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from advaudit.bounds.minimax import section as theorem_text
from advaudit.report import charts, examples
from advaudit.report.escaping import COMMAND
from advaudit.report.wording.next_step import next_step
from advaudit.results import formatting
from advaudit.results.report import Report

_CODE = re.compile(rf"{COMMAND.pattern}|(?<![\w-])(--effort (?:standard|thorough)|--[a-z]+(?:-[a-z]+)*)")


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
        facts=facts,
        next_step=next_step,
        sentences=sentences,
        theorem_text=theorem_text,
    )


def _prose(sentence: str) -> Markup:
    """With commands and options set as code."""
    escaped = str(escape(formatting.plain(sentence)))
    return Markup(_CODE.sub(lambda found: f"<code>{found[1] or found[2]}</code>", escaped))


def _inline(svg: bytes, description: str) -> Markup:
    """An SVG file as an element of the page: it loses its prologue, its fixed size and its groups' ids."""
    found = re.search(r'<svg [^>]*viewBox="([^"]*)"[^>]*>(.*)', svg.decode(), re.DOTALL)
    assert found is not None
    body = re.sub(r'<g id="[^"]*"', "<g", found[2])
    return Markup('<svg viewBox="{}" role="img" aria-label="{}">').format(found[1], description) + Markup(
        body
    )
