"""`advaudit inspect`: a model's layers and norms, without data."""

import re

import click

from advaudit.cli import params
from advaudit.cli.config import config_option
from advaudit.cli.files import check_destinations
from advaudit.cli.output import deliver
from advaudit.cli.session import session
from advaudit.results.document import to_json


def _parse_shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[,x×]\s*", text.strip("()[] ,"))
    if not all(size.isdecimal() and int(size) > 0 for size in sizes):
        raise ValueError(f"{text!r} is not a shape such as 784 or 3,32,32.")
    return tuple(map(int, sizes))


@click.command(short_help="Show how a model is read, with its layers' norms or its trees.")
@params.model_argument
@click.option(
    "--input-shape",
    type=params.Checked(_parse_shape),
    metavar="C,H,W",
    help="The shape of one sample, without the batch, for a model that does not fix it.",
)
@params.json_option
@params.declared("output")
@params.declared("trust_pickle")
@config_option
def inspect(
    model: str,
    input_shape: tuple[int, ...] | None,
    json_file: str | None,
    output: str | None,
    trust_pickle: bool,
    config: str | None,
) -> None:
    """Show MODEL as advaudit reads it: its kind, threshold and classes, and what was folded or stripped.

    A network or an SVM also gets its layers' norms and Lipschitz bounds, and an ensemble its trees' sizes.
    """
    check_destinations({"--json": json_file}, [model, config])
    with session() as running:
        from advaudit.report.terminal import inspection_view
        from advaudit.workflows.inspect import run_inspection

        with running.working():
            found = run_inspection(model, input_shape, trust_pickle, running.bar.show, output)
        deliver(inspection_view(found), {json_file: lambda: to_json(found.to_dict())})
