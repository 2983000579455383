"""A real Dask cluster on loopback."""

import os
import signal
import socket
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import LocalCluster

from advaudit.engine.executors import cluster
from advaudit.errors import AuditError, InputError
from advaudit.threats.threat import Threat
from tests.engine.cases import classifier, mlp, samples, verdicts

SETTINGS = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "silence_logs": 50}


@pytest.fixture
def case(monkeypatch):
    monkeypatch.setattr("advaudit.engine.stage.TASK_WORK", 10**7)
    rng = np.random.default_rng(0)
    model = classifier(mlp(rng, [20, 16, 16, 3]))
    return model, samples(rng, model, 60), Threat("inf", 0.07, 20, (0.0, 1.0)), "standard"


def test_verdicts_equal_the_local_runs_even_if_a_worker_is_killed(case):
    with LocalCluster(n_workers=2, **SETTINGS) as workers:
        victims = [workers.workers[0].pid]

        def kill_one(stage, share, counts):
            if stage == "full attack" and share > 0 and victims:
                os.kill(victims.pop(), signal.SIGKILL)

        remote = verdicts(*case, cluster=workers.scheduler_address, progress=kill_one)
    local = verdicts(*case)
    assert not victims and remote.stopped is None
    assert np.array_equal(remote.method, local.method) and np.array_equal(remote.examples, local.examples)


def test_a_cluster_without_workers_is_an_error(case, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0.2)
    with LocalCluster(n_workers=0, **SETTINGS) as empty, pytest.raises(AuditError, match="no worker"):
        verdicts(*case, cluster=empty.scheduler_address)


def test_an_unreachable_scheduler_is_an_error(case, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:  # bound, so that nothing else has the port, and never listening
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            verdicts(*case, cluster=f"tcp://127.0.0.1:{ours.getsockname()[1]}")


def test_a_worker_whose_clock_is_ahead_ends_the_run(case, monkeypatch):
    behind = SimpleNamespace(time=lambda: time.time() - 3600, monotonic=time.monotonic)
    monkeypatch.setattr(cluster, "time", behind)
    with LocalCluster(n_workers=1, **SETTINGS) as ahead, pytest.raises(AuditError, match="clock"):
        verdicts(*case, cluster=ahead.scheduler_address, deadline=time.monotonic() + 600)


def test_the_documented_commands_listen_on_loopback_only():
    lines = (Path(__file__).parents[3] / "docs/scaling.md").read_text(encoding="utf-8").splitlines()
    commands = [line for line in lines if line.startswith("dask ")]
    assert commands
    for command in commands:
        assert "--host 127.0.0.1 " in command and "--dashboard-address 127.0.0.1:" in command
