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

# Tests that meet a fault of an older onnxruntime, with a version that is known to be free of it.
RUNTIME_FAULTS = {
    "[narrowed sigmoid-first-float16]": ("1.32", "it cannot load the graph"),
    "[narrowed softmax-first-float16]": ("1.32", "it cannot load the graph"),
    "test_steps_on_images[pad, then max]": ("1.32", "it pools over zero padding differently"),
    "test_files_of_the_tracing_exporter[9]": ("1.32", "it pools over zero padding differently"),
    "[AveragePool-VALID]": ("1.30", "it counts cells beyond the input in an average"),
}


def pytest_collection_modifyitems(items):
    import onnxruntime  # after advaudit, which turns its telemetry off

    installed = onnxruntime.__version__
    for item in items:
        for ending, (sound, fault) in RUNTIME_FAULTS.items():
            if item.name.endswith(ending) and installed < sound:
                item.add_marker(pytest.mark.xfail(reason=f"onnxruntime {installed}: {fault}"))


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
