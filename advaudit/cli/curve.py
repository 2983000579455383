"""`advaudit curve`: risk against ε."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click

from advaudit.cli import params
from advaudit.cli.config import config_option
from advaudit.cli.files import check_destinations
from advaudit.cli.output import GATE_FAILED, deliver
from advaudit.cli.session import session
from advaudit.errors import InputError
from advaudit.options import Options, kinds
from advaudit.results.document import to_json

if TYPE_CHECKING:
    from advaudit.results.curve import Curve

POINTS = kinds.Numbers(kinds.EPSILON)
PLOT_FORMATS = ("png", "svg")
VIEW_SECONDS, PLOT_SECONDS = 0.1, 1.0  # to set aside under --timeout


@click.command(short_help="Show risk against eps, and the largest eps that can be claimed.")
@params.model_argument
@params.data_argument
@click.option(
    "--eps",
    type=params.AsTyped(POINTS.check),
    metavar="A,B,...",
    help="The points: numbers or fractions, in the data's units after --scale. By default ten are chosen.",
)
@params.group("threat")
@params.group("data")
@params.group("rows")
@params.declared("training_data")
@params.declared("delta")
@params.group("work")
@params.declared("max_risk", help="Find the largest eps whose risk is at most R. Fail if there is none.")
@params.declared("max_class_risk", help="Find the largest eps at which every class's risk is at most R.")
@params.json_option
@params.export_option("plot", "Draw the curve in a .png or .svg file.")
@params.export_option("samples", "Write each sample's proven and attacked radius as CSV.")
@params.verbose_option
@params.declared("output")
@params.declared("trust_pickle")
@config_option
def curve(
    model: str,
    data: str,
    eps: str | None,
    json_file: str | None,
    plot_file: str | None,
    samples_file: str | None,
    verbose: bool,
    **keywords: Any,
) -> None:
    """Show how the risk of MODEL on DATA grows with the adversary's budget.

    \b
    Examples:
      advaudit curve model.onnx test.npz --max-risk 0.2 --plot curve.png
      advaudit curve cnn.onnx images.npz --scale 255 --norm inf --eps 1/255,2/255
    """
    options = replace(Options.from_keywords(**keywords), fractions=kinds.fractions(eps))
    plot_format = PurePath(plot_file or "").suffix[1:].lower()
    if plot_file is not None and plot_format not in PLOT_FORMATS:
        raise InputError(f"--plot {plot_file}: the name must say the format. End it in .png or .svg.")
    outputs = {"--json": json_file, "--plot": plot_file, "--samples": samples_file}
    check_destinations(outputs, [model, data, *options.files])

    with session() as running:
        from advaudit.report.curve_view import curve_view
        from advaudit.report.samples import render_radii
        from advaudit.workflows.curve import run_curve

        reserve = VIEW_SECONDS + (PLOT_SECONDS if plot_file else 0)
        with running.working():
            points = list(POINTS.check(eps)) if eps else None
            found = run_curve(model, data, points, options, running.control(options, reserve))
        exports: dict[str | None, Callable[[], str | bytes]] = {
            json_file: lambda: to_json(found.to_dict()),
            samples_file: lambda: render_radii(found),
            plot_file: lambda: _plot(found, plot_format),
        }
        deliver(curve_view(found, verbose), exports)
    if found.gate is not None and not found.gate.passed:
        raise click.exceptions.Exit(GATE_FAILED)


def _plot(found: Curve, file_format: str) -> bytes:
    from advaudit.report.charts import risk_curve

    return risk_curve(found, file_format)
