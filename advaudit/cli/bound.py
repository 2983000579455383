"""`advaudit bound`: the audit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from advaudit.cli import params
from advaudit.cli.config import config_option
from advaudit.cli.files import check_destinations
from advaudit.cli.output import GATE_FAILED, deliver
from advaudit.cli.session import session
from advaudit.options import Options, kinds
from advaudit.results.document import to_json

if TYPE_CHECKING:
    from advaudit.results.report import Report


class Export(NamedTuple):
    help: str
    render: Callable[[Report], str | bytes]
    seconds: float = 0.0  # to set aside for it under --timeout


def _renderer(module: str, function: str = "render") -> Callable[[Report], Any]:
    """Return a renderer of `advaudit.report` that is imported only when it is called."""
    return lambda report: getattr(import_module(f"advaudit.report.{module}"), function)(report)


EXPORTS = {
    "json": Export(
        "Write the report as JSON. For any export, - is standard output.", lambda r: to_json(r.to_dict())
    ),
    "markdown": Export("Write a summary for a pull request.", _renderer("markdown")),
    "html": Export("Write one self-contained page for a reviewer.", _renderer("html"), 1.0),
    "junit": Export("Write the gates as JUnit XML.", _renderer("junit")),
    "samples": Export("Write each sample's verdict as CSV.", _renderer("samples", "render_csv")),
    "adversarial": Export("Write every adversarial example as .npz.", _renderer("samples", "render_npz")),
}
REPORT_SECONDS = 0.1


@click.command(short_help="Bound the adversarial risk of a model, and gate on it.")
@params.model_argument
@params.data_argument
@params.declared("eps", required=True, type=params.AsTyped(kinds.EPSILON.check))
@params.group("threat")
@params.declared("radius")
@params.group("data")
@params.group("rows")
@params.declared("training_data")
@params.declared("delta")
@params.declared("gamma")
@params.group("work")
@params.group("gates")
@params.stack(*(params.export_option(name, export.help) for name, export in EXPORTS.items()))
@params.verbose_option
@params.declared("output")
@params.declared("trust_pickle")
@config_option
def bound(model: str, data: str, verbose: bool, **keywords: Any) -> None:
    """Audit MODEL on DATA: how often can an adversary who moves each input by at most E make it err?

    MODEL is an ONNX, scikit-learn, PyTorch, XGBoost or LightGBM file, or an MLflow folder. DATA holds
    labelled samples: an .npz, .npy, CSV, Parquet or Feather file, or a folder of images with a subfolder for
    each class. If the model was trained on them, say so with --training-data.

    \b
    Examples:
      advaudit bound model.onnx test.npz --eps 0.1 --max-risk 0.2
      advaudit bound cnn.onnx images.npz --scale 255 --norm inf --eps 2/255
    """
    files = {name: path for name in EXPORTS if (path := keywords.pop(f"{name}_file")) is not None}
    options = Options.from_keywords(**keywords, keep_examples="adversarial" in files)

    from advaudit.gates.conditions import conditions

    conditions(options)  # a mistyped gate is refused before torch loads
    check_destinations({f"--{name}": path for name, path in files.items()}, [model, data, *options.files])

    with session() as running:
        from advaudit.report.terminal import report_view
        from advaudit.workflows.audit import run_audit

        reserve = REPORT_SECONDS + sum(EXPORTS[name].seconds for name in files)
        with running.working():
            report = run_audit(model, data, options, running.control(options, reserve))
        exports = {path: partial(EXPORTS[name].render, report) for name, path in files.items()}
        deliver(report_view(report, verbose), exports)
    if report.gate is not None and not report.gate.passed:
        raise click.exceptions.Exit(GATE_FAILED)
