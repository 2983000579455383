"""The scheduler's promises: repeatable, monotone in effort, and safe when cut short."""

import itertools
import os
import signal
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from advaudit.attacks.confirm import confirm
from advaudit.core.dataset import Dataset
from advaudit.core.linear_maps import Dense
from advaudit.core.verdicts import ATTACKED, CERTIFIED, UNDECIDED, Control, Method
from advaudit.engine import attack_stages as attacks
from advaudit.engine import cascade
from advaudit.engine.decide import decide
from advaudit.engine.precision import exact_arithmetic
from advaudit.engine.radii import bracket
from advaudit.errors import AuditError, SoundnessError
from advaudit.families.network import stages as networks
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.registry import family_of
from advaudit.threats.threat import Threat
from tests.engine.cases import (
    ORDER,
    Runtime,
    allowed_points,
    check_witnesses,
    classifier,
    kernel_machine,
    mlp,
    random_graph,
    random_threat,
    samples,
    screened,
    verdicts,
)


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    model = classifier(mlp(rng, [20, 16, 16, 3]))
    return model, samples(rng, model, 80), Threat("inf", 0.07, 20, (0.0, 1.0))


def test_more_effort_keeps_every_verdict(case):
    outcomes = [verdicts(*case, effort) for effort in ("theory", "fast", "standard", "thorough")]
    for less, more in itertools.pairwise(outcomes):
        decided = less.verdict != UNDECIDED
        assert (less.method[decided] == more.method[decided]).all()
    assert outcomes[1].counts.undecided > 0 == outcomes[-1].counts.undecided


def test_verdicts_and_examples_do_not_depend_on_the_cores(case, monkeypatch):
    monkeypatch.setattr("advaudit.engine.stage.TASK_WORK", 10**7)
    before, outcomes = torch.get_num_threads(), []
    for threads, may_fork in ((1, False), (3, False), (2, True)):
        torch.set_num_threads(threads)
        outcomes.append(verdicts(*case, "standard", may_fork=may_fork))
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    for other in outcomes[1:]:
        assert np.array_equal(outcomes[0].method, other.method)
        assert np.array_equal(outcomes[0].examples, other.examples)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_killed_worker_process_is_an_error(case, monkeypatch):
    parent = os.getpid()

    def die(*_):
        assert os.getpid() != parent
        os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr("advaudit.engine.stage.TASK_WORK", 10**6)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(attacks, "follow", die)
    with pytest.raises(AuditError, match="worker process was killed"):
        verdicts(*case, "fast", may_fork=True)


@pytest.mark.parametrize("seed", range(6))
def test_no_sampled_point_beats_a_certificate_on_random_graphs(seed, monkeypatch):
    monkeypatch.setattr(cascade, "_SHARED_BRANCHING", 0)
    monkeypatch.setattr(cascade, "_SUBPROBLEMS", 12)
    rng, norm = np.random.default_rng(100 + seed), list(ORDER)[seed % 3]
    model = classifier(random_graph(rng))
    data = samples(rng, model, 6)
    threat = random_threat(rng, data.dim, norm, {"inf": 0.04, "2": 0.3, "1": 0.6}[norm])
    outcome = verdicts(model, data, threat, "standard")
    check_witnesses(model, data, threat, outcome)
    points = allowed_points(rng, data.take(slice(None)), threat, 150).flatten(0, 1)
    kept = (model.rule.predict(model.function.forward(points)).view(6, -1) == data.y[:, None]).all(1).numpy()
    assert kept[outcome.verdict == CERTIFIED].all() and outcome.counts.undecided < 6


@pytest.mark.parametrize("checks", [1, 5, 30, 90, 200])
def test_an_interrupt_at_any_moment_leaves_true_verdicts(case, checks):
    class Impatient(Control):
        calls = 0

        @property
        def expired(self):
            self.calls += 1
            self.interrupted = self.calls > checks
            return self.interrupted

    model, data, threat = case
    cut, whole = (
        decide(family_of(model), data, threat, screened(model, data, threat), Impatient("thorough")),
        verdicts(*case, "thorough"),
    )
    decided = cut.verdict != UNDECIDED
    assert cut.stopped == "interrupted" and (cut.verdict[decided] == whole.verdict[decided]).all()


def test_a_deadline_that_has_passed_leaves_samples_undecided(case):
    outcome = verdicts(*case, "thorough", deadline=time.monotonic())
    assert outcome.stopped == "timeout" and outcome.counts.undecided == 80


def test_a_settled_gate_ends_the_run(case):
    outcome = verdicts(*case, "thorough", settled=lambda verdict: (verdict == ATTACKED).any())
    assert outcome.stopped == "settled" and outcome.counts.attacked > 0 == outcome.counts.certified


def test_a_network_too_large_to_relax_is_still_attacked(case, monkeypatch):
    monkeypatch.setattr(cascade, "MOST_RELAXATION_WORK", 1000)
    outcome = verdicts(*case, "thorough")
    assert outcome.counts.attacked > 0 == outcome.counts.certified
    assert "relaxation was skipped" in outcome.skipped[0]


def test_a_certificate_for_an_attacked_sample_stops_the_run(case, monkeypatch):
    def faulty(batch, attack_steps):
        everyone = batch.open
        attacks.follow(batch, everyone, None, None, 30, Method.FULL_ATTACK)
        batch.certify(everyone, Method.RELAXATION)

    monkeypatch.setattr(networks, "relax_once", faulty)
    monkeypatch.setattr(attacks, "short_attack", lambda batch, steps: None)
    with pytest.raises(SoundnessError):
        verdicts(*case, "fast")


def test_a_close_call_is_settled_in_float64():
    builder, one = Builder(1), torch.ones(1, 1, dtype=torch.float64)
    hidden = builder.apply(builder.linear(builder.input, Dense(one)), activation("relu"))
    model = classifier(builder.finish(builder.linear(hidden, Dense(one), -one[0] / 2)))
    data = Dataset(np.array([[1.0]]), torch.tensor([1]), np.arange(1))
    assert verdicts(model, data, Threat("inf", 0.5 - 1e-10, 1), "fast").verdict[0] == CERTIFIED
    assert verdicts(model, data, Threat("inf", 0.5, 1), "thorough").verdict[0] != CERTIFIED


def test_an_example_counts_only_if_the_original_errs_too(case):
    model, data, threat = case
    x = data.take(slice(None))
    stubborn = replace(model, runtime=Runtime(lambda points: data.y[torch.cdist(points, x).argmin(1)]))
    assert verdicts(model, data, threat, "fast").counts.attacked > 0
    assert verdicts(stubborn, data, threat, "fast").counts.attacked == 0


def test_what_the_runtime_misclassifies_is_misclassified(case):
    model, data, threat = case
    contrary = replace(
        model, runtime=Runtime(lambda x: (model.rule.predict(model.function.forward(x)) + 1) % 3)
    )
    assert verdicts(contrary, data, threat, "standard").counts.misclassified == 80


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("norm", ORDER)
def test_a_step_that_is_too_long_is_brought_inside_before_it_counts(norm, dtype):
    rng = np.random.default_rng(0)
    model = classifier(mlp(rng, [30, 1]), dtype=dtype)
    x = torch.from_numpy(rng.uniform(0.1, 0.9, (100, 30)))
    y, threat = model.rule.predict(model.function.forward(x)), Threat(norm, 0.3, 30, (0.1, 0.9))
    steps = -100 * (2 * y[:, None] - 1) * model.function.layers[0].terms[0].op.weight
    found, examples, *_ = confirm(model, threat, x, y, torch.full((100,), 0.3, dtype=torch.float64), steps)
    points = examples[found].numpy()
    assert 0 < len(points) < 100 and np.array_equal(points, points.astype(dtype))
    assert np.linalg.norm(points - x[found].numpy(), ORDER[norm], 1).max() <= 0.3
    assert points.min() >= 0.1 and points.max() <= 0.9


def test_the_attack_crosses_a_saturated_activation():
    builder, rng = Builder(10), np.random.default_rng(0)
    steep = builder.apply(
        builder.linear(builder.input, Dense(500 * torch.eye(10).double())), activation("tanh")
    )
    model = classifier(builder.finish(builder.linear(steep, Dense(torch.ones(1, 10).double()))))
    data = Dataset(rng.uniform(0.5, 0.9, (20, 10)), torch.ones(20, dtype=torch.long), np.arange(20))
    assert verdicts(model, data, Threat("inf", 1.0, 10), "standard").counts.attacked == 20


def test_the_attack_finds_a_kernel_machines_small_class_from_afar():
    rng = np.random.default_rng(1)
    machine = kernel_machine(rng, 8, 1)
    machine = replace(
        machine,
        gamma=50.0,
        coefficients=machine.coefficients.map(lambda a: -torch.ones(1, 12).double()),
        intercept=torch.tensor([0.5]).double(),
    )
    data = Dataset(rng.uniform(3, 4, (10, 8)), torch.ones(10, dtype=torch.long), np.arange(10))
    assert verdicts(classifier(machine), data, Threat("2", 100.0, 8), "standard").counts.attacked == 10


@pytest.mark.parametrize("points", [[0.0, 0.02, 0.05, 0.1, 0.2], None])
def test_radii_agree_with_an_audit_at_each_point(points):
    rng = np.random.default_rng(2)
    model = classifier(mlp(rng, [6, 8, 8, 3]))
    data, threat = samples(rng, model, 30), Threat("inf", 1.0, 6, (0.0, 1.0))
    radii = bracket(
        family_of(model), data, threat, screened(model, data, threat), Control("thorough"), points
    )
    assert len(radii.points) == len(points or range(10))
    assert points or (radii.upper <= radii.points[-1]).mean() > 0.6 > (radii.upper <= radii.points[1]).mean()
    for eps in radii.points[1::2]:
        verdict = verdicts(model, data, replace(threat, eps=eps), "thorough").verdict
        assert np.array_equal(radii.lower > eps, verdict == CERTIFIED)
        assert np.array_equal(radii.upper <= eps, verdict == ATTACKED)


def test_the_callers_fast_arithmetic_is_suspended_and_restored():
    torch.set_float32_matmul_precision("medium")
    try:
        with exact_arithmetic("cpu"):
            value = torch.full((256, 256), 1 + 2.0**-20)
            assert torch.equal(value @ torch.eye(256), value)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_coarse_arithmetic_is_refused(monkeypatch):
    monkeypatch.setattr(Dense, "forward", lambda self, x: x.bfloat16().float() @ self.weight.T)
    with pytest.raises(AuditError, match="coarsely"), exact_arithmetic("cpu"):
        pass
