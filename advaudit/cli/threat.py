"""`advaudit threat`: a first threat file, measured on the data."""

import os
from typing import Any

import click

from advaudit.cli import params
from advaudit.cli.config import config_option
from advaudit.cli.files import (
    STANDARD_OUTPUT,
    as_bytes,
    check_destinations,
    is_standard_output,
    write_atomically,
)
from advaudit.cli.limits import check_address_space
from advaudit.errors import InputError
from advaudit.options import Options
from advaudit.results.formatting import plain

_READING = ("scale", "label", "labels", "x_key", "y_key", "drop", "features", "self_label")


@click.command(short_help="Write a threat file to start from.")
@params.data_argument
@click.option(
    "-o",
    "--output",
    "destination",
    type=params.OutputFile(),
    default=STANDARD_OUTPUT,
    metavar="FILE.toml",
    help="Where to write it. By default it goes to standard output.",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@params.stack(*map(params.declared, _READING))
@config_option
def threat(data: str, destination: str, force: bool, **keywords: Any) -> None:
    """Write a commented threat file for the features of DATA.

    It has each feature's range, whether it holds whole numbers, and its standard deviation as the budget.

    \b
    Example:
      advaudit threat test.csv -o threat.toml
      advaudit bound model.joblib test.csv --norm inf --eps 0.1 --threat threat.toml
    """
    options = Options.from_keywords(**keywords)
    check_destinations({"-o": destination}, [data, *options.files])
    if not force and not is_standard_output(destination) and os.path.isfile(destination):
        raise InputError(
            f"-o {destination}: the file exists. Choose another name, or replace it with --force."
        )

    check_address_space()
    from advaudit.workflows.threat_file import first_threat_file

    text = first_threat_file(data, options.data)
    if is_standard_output(destination):
        click.echo(as_bytes(text), nl=False)
    else:
        write_atomically(destination, text)
        click.echo(plain(f"Wrote {destination}. Edit it, then audit with --threat."))
