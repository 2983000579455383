"""Fixtures for every test."""

import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from advaudit.cli.group import cli

ROOT = Path(__file__).parent.parent

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers already fill the cores


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty repository with a copy of sample_models/, as the working directory."""
    shutil.copytree(ROOT / "sample_models", tmp_path / "sample_models")
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(workspace):
    """Run `advaudit` with these arguments in the workspace, within this process."""
    return lambda *arguments: CliRunner().invoke(cli, [str(argument) for argument in arguments])
