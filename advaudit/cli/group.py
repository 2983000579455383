"""The `advaudit` command, and the exit status of everything that can go wrong in it."""

import errno
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from advaudit.cli.bound import bound
from advaudit.cli.compare import compare
from advaudit.cli.curve import curve
from advaudit.cli.inspect import inspect
from advaudit.cli.output import ERROR, INTERRUPTED
from advaudit.cli.threat import threat
from advaudit.cli.train import train
from advaudit.errors import AuditError
from advaudit.results.formatting import plain
from advaudit.version import __version__

_NO_MEMORY = ("allocate memory", "out of memory", "bad_alloc", "failed to map segment", "start new thread")


class CommandGroup(click.Group):
    """Left alone, click and Python end most failures with status 1, which here means a failed gate."""

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _exit_statuses():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_statuses():
            return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@contextmanager
def _exit_statuses() -> Iterator[None]:
    try:
        yield
    except click.exceptions.Exit:
        raise
    except click.ClickException as error:
        is_help_page = isinstance(error, click.exceptions.NoArgsIsHelpError)
        escaped = click.UsageError(plain(error.format_message()), getattr(error, "ctx", None))
        with suppress(OSError):
            (error if is_help_page else escaped).show()
        raise click.exceptions.Exit(ERROR) from error
    except (KeyboardInterrupt, click.Abort) as error:
        _say("Interrupted.")
        raise click.exceptions.Exit(INTERRUPTED) from error
    except (Exception, SystemExit) as error:  # a trusted model's code may exit, even with 0
        if os.environ.get("ADVAUDIT_DEBUG"):
            _show_traceback(error)
        _say(f"Error: {_describe(error)}")
        raise click.exceptions.Exit(ERROR) from error


def _describe(error: BaseException) -> str:
    if isinstance(error, AuditError):
        return str(error)
    if isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _NO_MEMORY):
        return "Out of memory. Allow the process more, or audit fewer samples with --limit."
    if isinstance(error, OSError) and error.errno in (errno.EPIPE, errno.ENOSPC, errno.EBADF):
        return f"The output could not be written ({error.strerror})."
    return (
        f"advaudit failed unexpectedly, and gives no result ({type(error).__name__}: {error}). "
        "Set ADVAUDIT_DEBUG=1 to see where."
    )


def _show_traceback(error: BaseException) -> None:
    for entry in traceback.format_exception(error):
        is_frame = entry.startswith("  File ")  # the others may hold an exception's message
        for line in entry.splitlines() if is_frame else [entry.strip("\n")]:
            _say(line)


def _say(line: str) -> None:
    """Print exactly one line, so that a line break in a file's name cannot forge a line in a CI log."""
    with suppress(OSError):
        click.echo(plain(line), err=True)


@click.group("advaudit", cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="advaudit")
def cli() -> None:
    """Audit a trained classifier against adversarial inputs.

    \b
    Start with:
      advaudit bound model.onnx test.npz --eps 0.1

    \b
    Exit status:
      0    audited, and every gate passed
      1    a gate failed
      2    anything else: usage, bad input, a crash
      130  interrupted
    """


for command in (bound, inspect, curve, compare, threat, train):
    cli.add_command(command)
