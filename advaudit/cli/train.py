"""`advaudit train`: fit a model on the bound's two data-dependent terms."""

from contextlib import closing
from typing import Any

import click
from click.core import ParameterSource

from advaudit.cli import params
from advaudit.cli.config import config_option
from advaudit.cli.files import check_destinations, is_standard_output, write_atomically
from advaudit.cli.limits import check_address_space
from advaudit.cli.output import deliver
from advaudit.cli.progress import ProgressBar
from advaudit.options import Options, items, kinds
from advaudit.results.document import to_json
from advaudit.results.formatting import plain
from advaudit.train.settings import CRITERIA, HIDDEN, KINDS, PENALTIES, TrainingSettings


def _parse_widths(given: Any) -> tuple[int, ...]:
    widths = [str(width) for width in items(given)]
    if not all(width.isdecimal() and int(width) > 0 for width in widths):
        raise ValueError(f"{given!r} is not a list of layer widths such as 128,64.")
    return tuple(map(int, widths))


@click.command(short_help="Fit an MLP or a linear SVM that the audit can certify.")
@params.data_argument
@params.declared("eps", required=True)
@click.option(
    "-o",
    "--output",
    type=params.OutputFile(),
    metavar="MODEL.onnx",
    required=True,
    help="The file to write.",
)
@click.option("--kind", type=click.Choice(KINDS), default=KINDS[0], show_default=True, help="What to fit.")
@click.option(
    "--hidden",
    type=params.Checked(_parse_widths),
    metavar="W[,W...]",
    default=",".join(map(str, HIDDEN)),
    show_default=True,
    help="The MLP's hidden layers.",
)
@click.option(
    "--init", type=params.InputFile(), metavar="MODEL", help="Fine-tune this linear or dense model."
)
@params.number_option(
    "--eta", kinds.ANY_NUMBER, "ETA", "The penalty's weight, from 0 to 1. Searched if not given."
)
@params.number_option(
    "--gamma", kinds.POSITIVE, "G", "The margin that the loss asks for. Searched if not given."
)
@click.option(
    "--penalty",
    type=click.Choice(PENALTIES),
    help="The paper's bound on lambda+, or only its product of norms. Searched along with --eta; "
    "with --eta given, corollary.",
)
@click.option("--steps", type=click.IntRange(min=1), metavar="N", help="Gradient steps for each fit.")
@click.option(
    "--balance/--no-balance",
    default=True,
    show_default=True,
    help="Give every class the same weight, in the fit and in the choice of a model.",
)
@click.option(
    "--choose",
    type=click.Choice(CRITERIA),
    default=CRITERIA[0],
    show_default=True,
    help="How to choose eta. bound fits a linear SVM on all the data, keeps the smallest uniform bound, "
    "and prints that guarantee.",
)
@params.declared("delta")
@params.group("threat")
@params.declared("source", help="Only rows of these classes are attacked. The others need only be right.")
@params.declared("target")
@params.group("data")
@params.json_option
@params.declared("trust_pickle")
@config_option
def train(data: str, output: str, json_file: str | None, **keywords: Any) -> None:
    """Fit a classifier to DATA that resists an adversary who moves each input by at most E.

    It minimises empirical risk + eta * lambda+ * E, and keeps the eta that certifies most of a validation
    split, with every class weighted equally. DATA must hold numbers, and no missing cells. The written model
    takes it as it is after --scale: --mean and --std describe the --init model, and are built in.

    \b
    Examples:
      advaudit train train.npz --eps 0.5 --scale 255 -o model.onnx
      advaudit train train.csv --eps 0.1 --kind svm -o svm.onnx
      advaudit train train.csv --eps 0.1 --kind svm --choose bound -o svm.onnx
    """
    settings = _settings(**keywords)
    if is_standard_output(output):
        raise click.BadParameter("an ONNX model is binary. Give the name of a file.", param_hint="'-o'")
    check_destinations({"-o": output, "--json": json_file}, [data, settings.init, *settings.options.files])

    check_address_space()
    with closing(ProgressBar()) as bar:
        from advaudit.train.run import run_training
        from advaudit.train.view import as_json, audit_command, training_view

        training, content = run_training(data, settings, bar.show)
    write_atomically(output, content)
    exports = {json_file: lambda: to_json(as_json(settings, training, data, output))}
    deliver(training_view(settings, training, output), exports)
    click.echo(f"\n  {plain(audit_command(settings, training, output))}", err=is_standard_output(json_file))


def _settings(
    kind: str,
    hidden: tuple[int, ...],
    init: str | None,
    eta: float | None,
    gamma: float | None,
    penalty: str | None,
    steps: int | None,
    balance: bool,
    choose: str,
    **keywords: Any,
) -> TrainingSettings:
    source = click.get_current_context().get_parameter_source
    typed = [name for name in ("hidden", "kind") if source(name) is ParameterSource.COMMANDLINE]
    if init is not None and typed:
        raise click.UsageError(f"--init gives the architecture. Leave out --{typed[0]}.")
    if kind == "svm" and "hidden" in typed:
        raise click.UsageError("A linear SVM has no hidden layers. Leave out --hidden, or use --kind mlp.")
    if eta is not None and not 0 <= eta <= 1:
        raise click.BadParameter(f"{eta:g} is not a number from 0 to 1.", param_hint="'--eta'")
    options, hidden = Options.from_keywords(**keywords), () if kind == "svm" else hidden
    return TrainingSettings(options, hidden, init, eta, gamma, penalty, steps, balance, choose)
