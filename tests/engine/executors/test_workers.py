"""No task is lost in silence, and an audit neither depends on torch's settings nor changes them."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import advaudit
from advaudit.core.verdicts import Control
from advaudit.engine import attack_stages as attacks
from advaudit.engine.context import Expired
from advaudit.engine.executors import workers
from advaudit.engine.precision import exact_arithmetic
from advaudit.errors import AuditError
from advaudit.threats.threat import Threat
from tests.engine.cases import classifier, mlp, samples, verdicts


@pytest.fixture
def case(monkeypatch):
    monkeypatch.setattr("advaudit.engine.stage.TASK_WORK", 10**6)
    monkeypatch.setattr(workers, "_NOTICE", 0.1)
    rng = np.random.default_rng(0)
    model = classifier(mlp(rng, [20, 16, 16, 3]))
    return model, samples(rng, model, 80), Threat("inf", 0.07, 20, (0.0, 1.0))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGHUP])
def test_a_signal_to_one_worker_process_ends_the_run(case, monkeypatch, tmp_path, number):
    parent, follow = os.getpid(), attacks.follow

    def signalled_once(*arguments):
        assert os.getpid() != parent
        try:
            (tmp_path / "signalled").touch(exist_ok=False)
        except FileExistsError:
            pass
        else:
            os.kill(os.getpid(), number)
        follow(*arguments)

    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(attacks, "follow", signalled_once)
    with pytest.raises(AuditError, match="worker process was"):
        verdicts(*case, "fast", may_fork=True)


@pytest.mark.parametrize("error, raised", [(Expired, AuditError), (TimeoutError, TimeoutError)])
def test_a_thread_that_gives_up_its_task_ends_the_run(case, monkeypatch, error, raised):
    def give_up(*_):
        raise error

    monkeypatch.setattr(attacks, "follow", give_up)
    with pytest.raises(raised):
        verdicts(*case, "fast")


def test_a_worker_may_notice_the_deadline_just_before_the_parent():
    cut_short = Future()
    cut_short.set_result(SimpleNamespace(finished=False))
    control = Control(deadline=time.monotonic() + 0.2)
    pool = workers.Workers(control, lambda run, task: cut_short, lambda: 1, lambda: None, grace=0)
    assert list(pool.map(None, ["task"])) == [cut_short.result()] and control.expired


def in_new_thread(action):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result()


def settings():
    return {
        "matmul": torch.get_float32_matmul_precision(),
        "cudnn": torch.backends.cudnn.enabled,
        "nnpack": torch._C._get_nnpack_enabled(),
        "dtype": torch.get_default_dtype(),
        "autocast": torch.is_autocast_enabled("cpu"),
        "gradients": torch.is_grad_enabled(),
        "threads": torch.get_num_threads(),
        "threads of a new thread": in_new_thread(torch.get_num_threads),
    }


def choose(undo, habit):
    if habit == "fast products":
        undo.callback(torch.set_float32_matmul_precision, "highest")
        torch.set_float32_matmul_precision("medium")
    elif habit == "three threads":
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(3)
    elif habit == "autocast":
        undo.enter_context(torch.autocast("cpu"))
    elif habit in ("no_grad", "inference_mode"):
        undo.enter_context(getattr(torch, habit)())
    else:
        undo.callback(torch.set_default_dtype, torch.float32)
        torch.set_default_dtype(getattr(torch, habit))


@pytest.fixture(scope="module", params=["scikit-learn", "torch"])
def audit(request):
    """An audit and a curve of a small network, cut down to their results."""
    from sklearn.neural_network import MLPClassifier

    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (160, 6))
    y = x[:, :3].argmax(1)
    model = MLPClassifier((12, 12), solver="lbfgs", tol=1e-2, random_state=0).fit(x[:100], y[:100])
    if request.param == "torch":
        layers = []
        for weight, bias in zip(model.coefs_, model.intercepts_, strict=True):
            layers += [torch.nn.Linear(*weight.shape), torch.nn.ReLU()]
            layers[-2].load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
        model = torch.nn.Sequential(*layers[:-1]).eval()

    def run():
        report = advaudit.audit(model, (x[100:], y[100:]), 0.1)
        curve = advaudit.risk_curve(model, (x[100:], y[100:]), [0.05, 0.1], effort="fast")
        return report.methods, report.lipschitz, report.theorem1.total, curve.points

    return run, run()


@pytest.mark.parametrize(
    "habit",
    ["fast products", "three threads", "autocast", "no_grad", "inference_mode", "float64", "bfloat16"],
)
def test_the_callers_settings_change_no_result_and_come_back(audit, habit):
    run, expected = audit
    with ExitStack() as undo:
        choose(undo, habit)
        before = settings()
        assert run() == expected
        assert settings() == before


def test_audits_in_threads_give_the_same_results_and_leave_the_settings(audit):
    run, expected = audit
    with ExitStack() as undo:
        for habit in ("fast products", "three threads", "float64"):
            choose(undo, habit)
        before = settings()
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(lambda _: (run(), torch.get_num_threads()), range(3)))
        assert results == [(expected, 3)] * 3 and settings() == before


def test_a_thread_that_starts_during_an_audit_has_all_its_cores(case):
    seen = set()
    with ExitStack() as undo:
        choose(undo, "three threads")
        verdicts(*case, "fast", progress=lambda *_: seen.add(in_new_thread(torch.get_num_threads)))
    assert seen == {3}


def test_the_guard_holds_until_the_last_thread_leaves():
    entered, left = threading.Event(), threading.Event()

    def second():
        with exact_arithmetic("cpu"):
            entered.set()
            assert left.wait(30)
            value = torch.full((256, 256), 1 + 2.0**-20)
            return value.dtype, torch.backends.cudnn.enabled, torch.equal(value @ torch.eye(256), value)

    with ExitStack() as undo, ThreadPoolExecutor(1) as pool:
        choose(undo, "fast products")
        choose(undo, "float64")
        before = settings()
        with exact_arithmetic("cpu"):
            inside = pool.submit(second)
            assert entered.wait(30)
        left.set()
        assert inside.result() == (torch.float32, False, True) and settings() == before
