"""Click's arguments and options. Those of an audit are built from the fields in `advaudit.options`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from advaudit.options import DECLARATIONS, kinds

Command = TypeVar("Command", bound=Callable[..., Any])


class Checked(click.types.StringParamType):
    """A value that `check` converts, or refuses with a ValueError."""

    def __init__(self, check: Callable[[Any], Any]) -> None:
        self.check = check

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.check(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class AsTyped(Checked):
    """A value that is checked and left as text, so that a report can repeat it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        super().convert(value, param, ctx)
        return value


class InputFile(click.Path):
    """A file to read. Its reader says what is wrong with it."""

    def __init__(self) -> None:
        super().__init__(readable=False)


class OutputFile(click.Path):
    """A file to write, or `-`. Pass it to `check_destinations` before the work."""

    def __init__(self) -> None:
        super().__init__(readable=False, allow_dash=True)


def declared(name: str, **overrides: Any) -> Callable[[Command], Command]:
    """Return the option for a field of Options or DataOptions, with any of click's settings changed."""
    default, kind, text, metavar, *_ = DECLARATIONS[name]
    word = name.replace("_", "-")
    flag = f"--{word}"
    settings: dict[str, Any] = {"help": text, "metavar": metavar}
    if default is not None and not isinstance(kind, kinds.Flag | kinds.Repeated):
        settings |= {"default": default, "show_default": True}
    match kind:
        case kinds.Flag():
            flag = f"--{word}/--no-{word}" if kind.negatable else flag
            settings["is_flag"] = True
        case kinds.Repeated():
            settings["multiple"] = True
        case kinds.OneOf():
            settings["type"] = click.Choice(kind.words, case_sensitive=False)
        case kinds.File():
            settings["type"] = InputFile()
        case kinds.NumberRange():
            settings |= {"type": Checked(kinds.ANY_NUMBER.check), "nargs": 2}
        case _:
            settings["type"] = Checked(kind.check)
    if overrides.get("required"):
        settings.pop("default", None)
    return click.option(flag, **settings | overrides)


def group(name: str) -> Callable[[Command], Command]:
    """Return every option that is declared in this group."""
    return stack(*(declared(option) for option, found in DECLARATIONS.items() if found.group == name))


def stack(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Return one decorator that lists these options in this order."""

    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def export_option(name: str, text: str) -> Callable[[Command], Command]:
    """Return the option `--name FILE`, which is passed as `name_file`."""
    return click.option(f"--{name}", f"{name}_file", type=OutputFile(), metavar="FILE", help=text)


def number_option(
    flag: str, kind: kinds.Number, metavar: str, text: str, default: float | None = None
) -> Callable[[Command], Command]:
    """Return a numeric option that only one command has."""
    return click.option(
        flag, type=Checked(kind.check), metavar=metavar, help=text, default=default, show_default=True
    )


model_argument = click.argument("model", type=InputFile())
data_argument = click.argument("data", type=InputFile())
verbose_option = click.option(
    "--verbose/--no-verbose", "-v", help="Print the fine print too. The exports always have it."
)
json_option = export_option("json", "Write the result as JSON; - is standard output.")
