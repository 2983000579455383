"""Run the commands of README.md and docs/, each page from top to bottom in a workspace of its own.

Blocks fenced as sh, bash or python run, and so do the `advaudit` lines of a yaml block. A toml block becomes
pyproject.toml, or the file that a comment on its first line names. A command must exit 0, or with the status
in a comment such as `# exit 1`.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("sample_models/*.md")]
BLOCK = re.compile(r"^ *```(\w+)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
SET_UP = re.compile(r"python3 -m venv |pip install |pytest\b|source |\.ci/run")  # .ci/run covers these


def name_of(page):
    return str(page.relative_to(ROOT))


def commands(block):
    """Each command of a shell block, with the exit status that it promises."""
    for line in block.replace("\\\n", " ").splitlines():
        code, _, comment = f" {line}".partition(" #")
        promise = re.search(r"\bexits? (\d+)", comment)
        for command in code.replace(".venv/bin/", "").split("&&"):
            if command.strip() and not SET_UP.match(command.strip()):
                yield command.strip(), int(promise[1]) if promise else 0


def execute(command, run):
    if command.startswith("advaudit ") and not re.search(r"\s[|<>]", command):
        result = run(*map(os.path.expandvars, shlex.split(command)[1:]))
        return result.exit_code, result.output
    done = subprocess.run(["bash", "-o", "pipefail", "-c", command], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_command_runs(page, run, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    for language, block in BLOCK.findall(page.read_text("utf-8")):
        if language == "toml":
            named = re.match(r"# (\S+\.toml)\n", block)
            Path(named[1] if named else "pyproject.toml").write_text(block)
        elif language == "python":
            exec(block, {})
        elif language in ("sh", "bash", "shell", "yaml"):
            for command, promised in commands(block):
                if language != "yaml" or command.startswith("advaudit "):
                    status, output = execute(command, run)
                    assert status == promised, f"{command}\n{output}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", BLOCK.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = (line for line in PAGES[0].read_text("utf-8").splitlines() if "bin/pytest" in line)
    assert command in (ROOT / ".ci/run").read_text()
