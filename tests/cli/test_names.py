"""A file's name cannot start a line of its own in a log, or steer a terminal."""

import shutil
from pathlib import Path

import pytest

from tests.cli.svm import BOUND, DATA, MODEL

NAME = "a\nMARK\rMARK\x1b[31m\x85MARK\u2028MARK"
AUDIT = *BOUND, "--eps", 0.1


def assert_escaped(result):
    output = (result.stdout_bytes + result.stderr_bytes).decode()
    assert r"a\nMARK" in output
    assert not any(raw in output for raw in ("a\nMARK", "\r", "\x1b", "\x85", "\u2028"))


@pytest.mark.parametrize("debug", ["", "1"])
@pytest.mark.parametrize(
    "arguments",
    [
        ("bound", NAME, DATA, "--eps", 0.1),
        ("curve", MODEL, NAME),
        ("curve", MODEL, DATA, "--plot", NAME),
        ("inspect", NAME),
        ("inspect", MODEL, NAME),
        ("compare", NAME, NAME),
        ("train", NAME, "--eps", 0.1, "-o", "out.onnx"),
        (NAME,),
        (*AUDIT, f"--{NAME}"),
        (*AUDIT, "--json", f"{NAME}/out.json"),
        *((*AUDIT, option, NAME) for option in ("--config", "--labels", "--feature-scale")),
    ],
)
def test_in_errors(run, monkeypatch, arguments, debug):
    monkeypatch.setenv("ADVAUDIT_DEBUG", debug)
    result = run(*arguments)
    assert result.exit_code == 2
    assert_escaped(result)


@pytest.mark.parametrize("export", ["--json", "--markdown", "--junit"])
def test_in_results(run, export):
    model, data = shutil.copy(MODEL, f"{NAME}.pkl"), shutil.copy(DATA, f"{NAME}.npz")
    Path(f"{NAME}.toml").write_text("eps = 0.1")
    result = run("bound", model, data, "--config", f"{NAME}.toml", export, "-")
    assert result.exit_code == 0
    assert_escaped(result)


def test_the_help_page_keeps_its_lines(run):
    assert "\nCommands:\n" in run().output
