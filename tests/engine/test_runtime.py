"""Errors are the runtime's, and a verdict comes from the call that records it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from advaudit.attacks.confirm import surely_wrong
from advaudit.core.dataset import Dataset
from advaudit.core.head import Head, HeadStep
from advaudit.core.linear_maps import Dense
from advaudit.core.rules import ArgMax
from advaudit.core.verdicts import ATTACKED, CERTIFIED, MISCLASSIFIED, UNDECIDED, Control, Obstacle
from advaudit.engine import attack_stages as attacks
from advaudit.engine.batch import Task
from advaudit.engine.executors.workers import perform
from advaudit.families.network import stages as networks
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.registry import family_of
from advaudit.threats.threat import Threat
from tests.engine.cases import ORDER, Runtime, classifier, distance, kernel_machine, mlp, samples, verdicts


def affine(weight, bias, hidden=False, dtype=np.float64):
    """With `hidden`, behind a ReLU that changes no positive input, so that it counts as a network."""
    weight, bias = (torch.tensor(part, dtype=torch.float64) for part in (weight, bias))
    builder = Builder(weight.shape[1], dtype)
    value = builder.input
    if hidden:
        value = builder.apply(
            builder.linear(value, Dense(torch.eye(value.size).double())), activation("relu")
        )
    return builder.finish(builder.linear(value, Dense(weight), bias))


def dataset(x, y):
    return Dataset(np.array(x, np.float64), torch.tensor(y), np.arange(len(y)))


def attack(model, data, threat, run, **task):
    eps = torch.full((len(data),), threat.eps, dtype=torch.float64)
    return perform(
        family_of(model).context(threat, Control()), run, Task(data.take(slice(None)), data.y, eps, 0, **task)
    )


def full_attack(batch):
    attacks.full_attack(batch, 1000)


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    model = classifier(mlp(rng, [20, 16, 16, 3]))
    return model, samples(rng, model, 40), Threat("inf", 0.07, 20, (0.0, 1.0))


@pytest.mark.parametrize("hidden", [False, True])
def test_the_runtime_decides_where_it_differs_from_the_real_valued_function(hidden):
    # The weights put the boundary at 1, and the runtime at 1.1.
    model = replace(classifier(affine([[1]], [-1], hidden)), runtime=Runtime(lambda x: x[:, 0] > 1.1))
    data = dataset([[1.05], [1.09], [1.01], [0.5]], [1, 0, 0, 1])
    outcome = verdicts(model, data, Threat("inf", 0.02, 1), "standard")
    assert outcome.verdict.tolist() == [MISCLASSIFIED, ATTACKED, UNDECIDED, MISCLASSIFIED]
    assert 1.1 < outcome.examples[0, 0] <= 1.11 and outcome.example_predictions.tolist() == [1]
    assert outcome.obstacle.tolist() == [0, 0, Obstacle.ROUNDING, 0]


@pytest.mark.parametrize("name", ["a new attack", "short attack", "a new proof", "relaxation"])
def test_the_name_of_a_method_carries_no_verdict(case, monkeypatch, name):
    def stage(batch, attack_steps):
        attacks.follow(batch, batch.open, None, None, 10, name)
        batch.certify(batch.open[:3], name)

    monkeypatch.setattr(networks, "intervals", lambda batch: None)
    monkeypatch.setattr(attacks, "short_attack", lambda batch, steps: None)
    monkeypatch.setattr(networks, "relax_once", stage)
    outcome = verdicts(*case, "fast")
    assert outcome.counts.certified == 3 and outcome.counts.attacked == len(outcome.examples) > 0
    assert {outcome.methods[number] for number in outcome.method[outcome.verdict != UNDECIDED]} == {name}


def test_an_obstacle_is_reported_only_for_a_sample_that_stays_open(case, monkeypatch):
    def stage(batch, attack_steps):
        samples = batch.open
        batch.obstruct(samples[:3], Obstacle.SATURATION)
        batch.obstruct(samples[2:4], Obstacle.ROUNDING)
        batch.certify(samples[:1], "relaxation")

    monkeypatch.setattr(networks, "intervals", lambda batch: None)
    monkeypatch.setattr(networks, "relax_once", stage)
    outcome = verdicts(*case, "fast")
    assert (outcome.open_by(Obstacle.SATURATION), outcome.open_by(Obstacle.ROUNDING)) == (2, 1)
    assert not outcome.obstacle[outcome.verdict == CERTIFIED].any()


@pytest.mark.parametrize(
    "sizes, votes, effort, searched",
    [
        ([5, 3], 0, "theory", True),
        ([5, 3], 3, "fast", True),
        ([5, 8, 3], 0, "theory", False),
        ([5, 8, 3], 0, "fast", True),
    ],
)
def test_the_outcome_says_whether_the_open_samples_were_attacked(sizes, votes, effort, searched):
    rng = np.random.default_rng(0)
    model = classifier(mlp(rng, sizes), votes)
    case = model, samples(rng, model, 20), Threat("inf", 0.1, 5)
    assert verdicts(*case, effort).searched == searched
    assert not verdicts(*case, effort, deadline=0.0).searched


@pytest.mark.parametrize("norm", ORDER)
@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("bias", [[4, 30, -9], [-40, -12, -50]], ids=["ceiling", "floor"])
def test_the_attack_finds_a_tie_behind_a_saturating_head(bias, hidden, norm):
    # Class 1 leads by far everywhere. The third feature narrows its lead fastest, and brings no tie.
    weight = [[8, 0, 0], [0, 8, 0], [0, 0, 9]]
    function = affine(weight, np.array(bias) - np.sum(weight, 1) * 2, hidden)
    runtime = Runtime(lambda x: function.forward(x).float().sigmoid().half().argmax(1))
    rule = ArgMax((0, 1, 2), head=Head((HeadStep("logistic", torch.float16),), 3))
    model = replace(classifier(function), rule=rule, runtime=runtime)
    data, threat = dataset([[2, 2, 2]], [1]), Threat(norm, 0.9, 3)
    assert runtime.answer(data.take(slice(None))).tolist() == [1]
    found = attack(model, data, threat, full_attack if hidden else attacks.linear_edges)
    points = torch.from_numpy(found.examples).double()
    assert found.verdict.tolist() == [ATTACKED] and distance(data.take(slice(None)), points, threat) <= 0.9
    assert runtime.answer(points).tolist() == [0] and function.forward(points).argmax(1).tolist() == [1]


@pytest.mark.parametrize("hidden", [False, True])
def test_the_attack_finds_errors_that_only_rounding_makes(hidden):
    # In float32 the two large terms cancel with an error of about 1, and the real margin stays above 0.05.
    def answer(x):
        x = x.float()
        return (x[:, 1] * 3e6 + x[:, 0]) - (x[:, 1] * 1e6 + x[:, 1] * 2e6) > 5

    model = replace(classifier(affine([[1, 1e-3]], [-5], hidden)), runtime=Runtime(answer))
    x = np.stack([np.full(300, 5.2), np.random.default_rng(0).uniform(3, 5, 300).astype(np.float32)], 1)
    x = x[answer(torch.from_numpy(x)).numpy()]
    data, threat = dataset(x, [1] * len(x)), Threat("inf", 0.1, 2)
    run, obstructed = full_attack if hidden else attacks.linear_edges, torch.ones(len(x), dtype=torch.bool)
    found = attack(model, data, threat, run, obstructed=obstructed)
    points = torch.from_numpy(found.examples).double()
    assert len(points) == len(x) > 10 and (distance(torch.from_numpy(x), points, threat) <= 0.1).all()
    assert not answer(points).any() and (model.function.forward(points) > 0.05).all()


@pytest.mark.parametrize("weight, votes", [([[1]], 0), ([[-1], [1]], 0), ([[-1], [-1], [1]], 3)])
@pytest.mark.parametrize("dtype, expected", [(np.float32, UNDECIDED), (np.float64, MISCLASSIFIED)])
def test_without_a_runtime_an_error_counts_only_beyond_rounding(weight, votes, dtype, expected):
    model = classifier(affine(weight, -1000 * np.array(weight)[:, 0], dtype=dtype), votes, dtype)
    outcome = verdicts(model, dataset([[1000 - 1e-5], [999]], [1, 1]), Threat("inf", 1e-6, 1), "standard")
    assert outcome.verdict.tolist() == [expected, MISCLASSIFIED]


def test_without_a_runtime_a_kernel_machines_error_counts_only_beyond_rounding():
    machine, x = kernel_machine(np.random.default_rng(0), 4, 1), torch.full((1, 4), 0.5, dtype=torch.float64)
    for depth, certain in ((1e-15, False), (1e-9, True)):
        shifted = replace(machine, intercept=machine.intercept - machine.forward(x)[0] - depth)
        scores = shifted.forward(x)
        assert (
            scores < 0
            and surely_wrong(classifier(shifted), Threat("2", 0, 1), x, scores, torch.tensor([1])) == certain
        )


def test_no_effort_is_spent_on_a_proof_that_an_unconfirmed_error_rules_out(case):
    model, data, threat = case
    x = data.take(slice(None))
    stubborn = replace(model, runtime=Runtime(lambda points: data.y[torch.cdist(points, x).argmin(1)]))
    rounds = []

    def progress(stage, share, counts):
        rounds.extend([stage] * (stage == "branching" and not share))

    outcome = verdicts(stubborn, data, threat, "thorough", progress=progress)
    broken = verdicts(*case, "thorough").verdict == ATTACKED
    assert broken.any() and (outcome.obstacle[broken] == Obstacle.ROUNDING).all()
    assert len(rounds) <= 3
