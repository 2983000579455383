"""Start-up, signals, and a machine that runs out of something."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from advaudit.cli.group import cli
from advaudit.cli.limits import cpu_quota
from advaudit.workflows import audit as auditing
from tests.cli.svm import BOUND, DATA

PASSING = (*BOUND, "--eps", "0.1", "--max-risk", "1")
COMMAND = (sys.executable, "-m", "advaudit")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and devices")


def before_deciding(monkeypatch, action):
    decide = auditing.decide
    monkeypatch.setattr(auditing, "decide", lambda *arguments: (action(), decide(*arguments))[1])


def raising(error):
    def action(*_):
        raise error

    return action


@pytest.mark.parametrize("arguments", ["--help", "bound --help", "bound m d --eps 1 --require no<=1"])
def test_help_and_usage_errors_import_nothing_heavy(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments.split()], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == (0 if "--help" in arguments else 2)
    assert "click" in imported and not imported & {"torch", "numpy", "rich", "scipy", "onnx", "jinja2"}


def test_shell_completion(workspace):
    env = {
        "_ADVAUDIT_COMPLETE": "bash_complete",
        "COMP_WORDS": "advaudit bound --effort th",
        "COMP_CWORD": "3",
    }
    assert CliRunner().invoke(cli, env=env).stdout.split() == ["plain,theory", "plain,thorough"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_a_valid_report_and_no_passed_gate(run, monkeypatch, number):
    handler = signal.getsignal(number)
    before_deciding(monkeypatch, lambda: signal.raise_signal(number))
    result = run("bound", "sample_models/mlp.pkl", DATA, "--eps", 0.3, "--max-risk", 1, "--json", "r.json")
    report = json.loads(Path("r.json").read_text())
    assert result.exit_code == 130 and "Interrupted" in result.stdout
    assert report["run"]["interrupted"] and report["samples"]["undecided"] > 0
    assert sum(report["samples"].values()) == 600
    assert not report["gate"]["passed"] and not report["gate"]["checks"][0]["passed"]
    assert signal.getsignal(number) is handler


def test_a_second_ctrl_c_ends_at_once_and_leaves_no_draft(tmp_path):
    script = """if True:
        import signal, time
        from advaudit.cli.session import session
        from advaudit.cli.files import replacing
        with session(), replacing("r.json"):
            signal.raise_signal(signal.SIGINT)
            print("first", flush=True)
            time.sleep(0.1)
            signal.raise_signal(signal.SIGINT)
            print("second", flush=True)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (130, "first\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "error, message",
    [
        (ZeroDivisionError("oops"), "failed unexpectedly"),
        (SystemExit(0), "failed unexpectedly"),
        (MemoryError(), "Out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "Out of memory"),
    ],
)
def test_a_crash_is_not_mistaken_for_a_failed_gate(run, monkeypatch, error, message):
    before_deciding(monkeypatch, raising(error))
    result = run(*PASSING, "--json", "r.json")
    assert result.exit_code == 2 and message in result.stderr and "Traceback" not in result.stderr
    assert not Path("r.json").exists()


def test_what_a_model_prints_stays_out_of_an_export(run, monkeypatch):
    before_deciding(monkeypatch, lambda: print("debugging"))
    result = run(*PASSING, "--json", "-")
    assert json.loads(result.stdout)["gate"]["passed"] and "debugging" in result.stderr


def test_a_full_disk_keeps_the_earlier_file_and_still_shows_the_report(run, workspace, monkeypatch):
    Path("r.json").write_text("earlier")
    before = set(workspace.iterdir())
    monkeypatch.setattr(os, "fsync", raising(OSError(errno.ENOSPC, "No space left on device")))
    result = run(*PASSING, "--json", "r.json")
    assert result.exit_code == 2 and "r.json" in result.stderr and "No space" in result.stderr
    assert Path("r.json").read_text() == "earlier" and set(workspace.iterdir()) == before
    assert "With 95% confidence" in result.stdout


def test_a_closed_pipe_is_an_error_and_the_exports_are_whole(workspace):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        [*COMMAND, *PASSING, "--json", "r.json"], stdout=writing, stderr=subprocess.PIPE, text=True
    )
    os.close(writing)
    assert done.returncode == 2 and done.stderr == "Error: The output could not be written (Broken pipe).\n"
    assert json.loads(Path("r.json").read_text())["data"]["n"] == 600


@on_linux
def test_a_memory_cap_is_an_error(workspace):
    capped = ["sh", "-c", 'ulimit -v 200000 && exec "$@"', "sh", *COMMAND, *PASSING, "--json", "r.json"]
    done = subprocess.run(capped, capture_output=True, text=True)
    assert done.returncode == 2 and "memory" in done.stderr.lower() and "Traceback" not in done.stderr
    assert not Path("r.json").exists()


@on_linux
@pytest.mark.parametrize(
    "event, status",
    [("ctypes.CDLL(None).exit(1)", 2), ("__import__('absent')", 2), ("signal.raise_signal(15)", 130)],
)
def test_no_other_ending_is_mistaken_for_a_failed_gate(event, status):
    script = f"""if True:
        import ctypes, signal
        from advaudit.cli import group, main
        group.cli.main = lambda **_: {event}
        main()
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == status


@pytest.mark.parametrize(
    "files, expected",
    [
        ({}, None),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu.max": "150000 100000"}, 2),
        ({"jobs/cpu.max": "100000 100000", "jobs/one/cpu.max": "400000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_tightest_cpu_quota_is_found(tmp_path, files, expected):
    for name, content in (files | {"membership": "0::/jobs/one\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert cpu_quota(tmp_path, tmp_path / "membership") == expected
