"""`advaudit compare`: what changed between two reports, as a regression gate."""

import click

from advaudit.cli import params
from advaudit.cli.config import config_option
from advaudit.cli.files import check_destinations
from advaudit.cli.output import GATE_FAILED, deliver
from advaudit.options import kinds
from advaudit.results.document import to_json


@click.command(short_help="Show what changed between two reports, and fail if the risk rose.")
@click.argument("old", type=params.InputFile())
@click.argument("new", type=params.InputFile())
@params.number_option(
    "--tolerance",
    kinds.ANY_NUMBER,
    "T",
    "How far the risk's upper limit may rise: 0.01 is one percentage point.",
    default=0.0,
)
@params.json_option
@params.export_option("markdown", "Write a summary for a pull request.")
@config_option
def compare(
    old: str, new: str, tolerance: float, json_file: str | None, markdown_file: str | None, config: str | None
) -> None:
    """Compare OLD and NEW, two reports from `advaudit bound --json` with the same data and threat.

    \b
    Example:
      advaudit compare main.json branch.json --tolerance 0.01
    """
    check_destinations({"--json": json_file, "--markdown": markdown_file}, [old, new, config])

    from advaudit.compare import compare as compare_reports
    from advaudit.report.comparison_view import comparison_view, render_markdown

    found = compare_reports(old, new, tolerance)
    exports = {json_file: lambda: to_json(found.to_dict()), markdown_file: lambda: render_markdown(found)}
    deliver(comparison_view(found), exports)
    if not found.gate.passed:
        raise click.exceptions.Exit(GATE_FAILED)
