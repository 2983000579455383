"""Defaults from `[tool.advaudit]` in pyproject.toml, or from the file that `--config` names.

Keys are the options' names. Those at the top serve every command that has the option, except that output
files there are `bound`'s alone. A table named after a command serves that command.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from advaudit.cli.files import STANDARD_OUTPUT, is_standard_output
from advaudit.cli.params import InputFile, OutputFile
from advaudit.errors import InputError
from advaudit.options import FEATURE_STATISTICS, suggestion

# Whoever can change a repository's files must not be able to run code, or to send the data elsewhere.
FLAGS_ONLY = ("trust-pickle", "cluster")


def _apply(ctx: click.Context, _: click.Parameter, given: str | None) -> str | None:
    """Make the file's settings the command's defaults. Returns the file's name if there is one."""
    if given == "":  # an unset variable in a script must not drop the file's gates
        raise InputError("--config: the name is empty. Give a TOML file, or leave the option out.")
    if ctx.resilient_parsing:
        return None
    for path in [Path(given)] if given else _pyprojects():
        table = _read(path, named=bool(given))
        if table is not None:
            ctx.default_map = _defaults(path, table, ctx, named=bool(given))
            return str(path)
    return None


def _defaults(path: Path, table: dict[str, Any], ctx: click.Context, named: bool) -> dict[str, Any]:
    """Check the keys of the whole table, and return the values for the command that is running."""
    running = ctx.command.name or ""
    root = ctx.find_root().command
    commands = root.commands if isinstance(root, click.Group) else {running: ctx.command}
    sections = {name: table.pop(name) for name in commands if isinstance(table.get(name), dict)}
    every_key = {key for command in commands.values() for key in _options(command)}
    shared = _by_key(path, table, every_key)
    own = {name: _by_key(path, section, set(_options(commands[name]))) for name, section in sections.items()}

    options = _options(ctx.command)
    inherited = {key: shared[key] for key in shared if key in options and _inherits(running, options[key])}
    defaults = {}
    for key, value in (inherited | own.get(running, {})).items():
        option = options[key]
        default = _default(path, key, value, option, ctx)
        if not named and isinstance(option.type, OutputFile):
            _require_in_repository(path, key, default)
        defaults[option.name or ""] = default
    return defaults


config_option = click.option(
    "--config",
    type=InputFile(),
    metavar="FILE",
    is_eager=True,
    callback=_apply,
    help="A TOML file of defaults, in place of [tool.advaudit] in pyproject.toml.",
)


def _pyprojects() -> Iterator[Path]:
    """Yield each pyproject.toml in this folder and above it, within the repository, the nearest first."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if os.path.isfile(candidate := folder / "pyproject.toml"):
            yield Path(os.path.relpath(candidate))
        if os.path.exists(folder / ".git"):
            break


def _require_in_repository(path: Path, key: str, output: str) -> None:
    """Let a configuration that was found, and not named by the user, write only in its own working tree."""
    if is_standard_output(output) or output == os.devnull:
        return
    home = Path(os.path.realpath(path.parent))
    root = next((folder for folder in (home, *home.parents) if os.path.exists(folder / ".git")), home)
    target = Path(os.path.realpath(output))
    if not target.is_relative_to(root) or ".git" in map(str.lower, target.relative_to(root).parts):
        raise InputError(
            f"{path}: {key} leads to {target}, outside the working tree of {root}. Choose a file inside it, "
            f"or remove the key and give --{key} on the command line."
        )


def _read(path: Path, named: bool) -> dict[str, Any] | None:
    import tomllib

    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except ValueError as error:
        raise InputError(f"{path}: this is not valid TOML: {error}. Correct the file.") from error
    tools = document.get("tool")
    if isinstance(tools, dict) and "advaudit" in tools:
        if not isinstance(tools["advaudit"], dict):
            raise InputError(f"{path}: tool.advaudit is not a table. Write its heading as [tool.advaudit].")
        return dict(tools["advaudit"])
    if named and path.name == "pyproject.toml":
        raise InputError(f"{path}: there is no [tool.advaudit] table. Add one, or leave out --config.")
    return document if named else None


def _options(command: click.Command) -> dict[str, click.Option]:
    """Return a command's options by their long flags, without the dashes in front."""
    options = (param for param in command.params if isinstance(param, click.Option))
    return {max(option.opts, key=len)[2:]: option for option in options if option.name != "config"}


def _by_key(path: Path, table: dict[str, Any], known: set[str]) -> dict[str, Any]:
    settings = {}
    for written, value in table.items():
        key = written.replace("_", "-")
        if key in FLAGS_ONLY:
            raise InputError(f"{path}: a file may not set {written!r}. Give --{key} on the command line.")
        if key not in known:
            advice = suggestion(key, known) or " Keys are named like the options in --help."
            raise InputError(f"{path}: unknown key {written!r}.{advice}")
        if key in settings:
            raise InputError(f"{path}: {key!r} is set twice. Remove one.")
        settings[key] = value
    return settings


def _inherits(command: str, option: click.Option) -> bool:
    """Whether a top-level key serves this command. Output files, and the one ε, do not serve every one."""
    is_points = command == "curve" and option.name == "eps"
    return command == "bound" or not (is_points or isinstance(option.type, OutputFile))


def _default(path: Path, key: str, value: Any, option: click.Option, ctx: click.Context) -> Any:
    """Spell the value as the command line would, and check it here so that an error names the file."""
    if option.is_flag:
        if not isinstance(value, bool):
            raise InputError(f"{path}: {key} = {value!r} should be true or false.")
        return value
    entries = value if isinstance(value, list) else [value]
    if any(isinstance(entry, dict | list) for entry in entries):
        raise InputError(f"{path}: {key} should be a number, a string or a list of those.")
    words = [str(entry) for entry in entries]
    if isinstance(option.type, click.Path):
        special = (STANDARD_OUTPUT,) if isinstance(option.type, OutputFile) else FEATURE_STATISTICS
        words = [word if word in special else str(path.parent / word) for word in words]
    if option.name == "classes" and len(words) == 1 and "," not in words[0]:  # a file of names
        words = [str(path.parent / words[0])]
    spelled = words if option.multiple or option.nargs > 1 else ",".join(words)
    try:
        option.type_cast_value(ctx, spelled)
    except click.BadParameter as error:
        raise InputError(f"{path}: {key}: {error.message}") from error
    return spelled
