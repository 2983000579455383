"""Options that several commands share. Their values go to `Options.from_keywords` as they are."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from advaudit.options import CHOICES, Options, items, number

Command = TypeVar("Command", bound=Callable[..., Any])


class Number(click.types.StringParamType):
    """A finite number or a fraction, in the range that `advaudit.options` gives the option."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return number(param.name or "" if param else "", value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Numbers(Number):
    """Several, with commas between them."""

    name = "numbers"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        one = super().convert
        return tuple(one(item, param, ctx) for item in items(value))


class Source(click.Path):
    """A file to read. Its reader says what is wrong with it."""

    def __init__(self) -> None:
        super().__init__(readable=False)


class Destination(click.Path):
    """A file to write, or `-`. Pass it to `check_destinations` before the work."""

    def __init__(self) -> None:
        super().__init__(readable=False, allow_dash=True)


def stack(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator that lists these options in this order."""

    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def export_option(name: str, text: str) -> Callable[[Command], Command]:
    """`--name FILE`, passed as `name_file`."""
    return click.option(f"--{name}", f"{name}_file", type=Destination(), metavar="FILE", help=text)


def number_option(flag: str, metavar: str, text: str, **settings: Any) -> Callable[[Command], Command]:
    return click.option(flag, type=Number(), metavar=metavar, help=text, show_default=True, **settings)


def _choice_option(name: str, text: str, default: str | None = None) -> Callable[[Command], Command]:
    kind = click.Choice(CHOICES[name], case_sensitive=False)
    return click.option(f"--{name}", type=kind, default=default, show_default=True, help=text)


model_argument = click.argument("model", type=Source())
data_argument = click.argument("data", type=Source())

eps_option = number_option(
    "--eps",
    "E",
    "How far the adversary may move an input: a number or a fraction (8/255), in the data's units after "
    "--scale.",
    required=True,
)
threat_options = stack(
    _choice_option("norm", "The adversary's norm.", Options.norm),
    number_option("--clip", "LO HI", "Valid input range. Data outside it is an error.", nargs=2),
    click.option(
        "--feature-scale",
        type=Source(),
        metavar="FILE|std|range",
        help="Multiplies E for each feature; 0 freezes a feature.",
    ),
)
normalisation_options = stack(
    click.option(
        "--mean", type=Numbers(), metavar="M[,M...]", help="The model expects this subtracted from its input."
    ),
    click.option(
        "--std",
        type=Numbers(),
        metavar="S[,S...]",
        help="...and then division by this, a channel or feature.",
    ),
)
scale_option = number_option(
    "--scale", "S", "Divide the data by S. Pixel data needs --scale 255 or --scale 1."
)
reading_options = stack(
    click.option("--label", metavar="COLUMN", help="The column of labels: a name, or a position from 0."),
    click.option("--labels", type=Source(), metavar="FILE", help="A separate file of labels."),
    click.option("--x-key", metavar="KEY", help="The array of samples in an .npz file."),
    click.option("--y-key", metavar="KEY", help="The array of labels in an .npz file."),
    click.option("--drop", metavar="COLUMN", multiple=True, help="A column that is no feature. Repeatable."),
    click.option("--classes", metavar="A,B,...", help="The label of each model output, in order."),
    _choice_option("layout", "The layout of the data's images."),
    number_option("--limit", "N", "Use a random subsample of N rows."),
    number_option("--seed", "N", "Seeds every random choice.", default=0),
)
data_options = stack(
    scale_option,
    normalisation_options,
    reading_options,
    click.option(
        "--training-data/--no-training-data", help="The model saw this data, so make no held-out claim."
    ),
)
delta_option = number_option(
    "--delta", "D", "Bounds hold with probability at least 1 - D.", default=Options.delta
)
work_options = stack(
    _choice_option("effort", "More effort leaves fewer samples undecided.", Options.effort),
    number_option("--timeout", "SECONDS", "Limit for the whole command. What is left open is undecided."),
    click.option(
        "--device", metavar="DEVICE", default=Options.device, show_default=True, help="A torch device."
    ),
    click.option("--cluster", metavar="ADDRESS", help="Send the work to this Dask scheduler."),
)
trust_option = click.option("--trust-pickle", is_flag=True, help="Allow the model file to run code.")
json_option = export_option("json", "Write the result as JSON; - is standard output.")
