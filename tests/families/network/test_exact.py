"""Verdicts against exact answers, sample by sample."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from advaudit.core.dataset import Dataset
from advaudit.core.linear_maps import Dense
from advaudit.core.verdicts import ATTACKED, CERTIFIED, UNDECIDED, Method
from advaudit.families.network import family
from advaudit.families.network.builder import Builder
from advaudit.threats.threat import Threat
from tests.engine.cases import (
    ORDER,
    Runtime,
    allowed_points,
    check_witnesses,
    classifier,
    distance,
    exact_margin,
    kernel_machine,
    mlp,
    random_threat,
    samples,
    verdicts,
)


@pytest.mark.parametrize("seed", range(6))
def test_small_relu_networks_agree_with_a_mixed_integer_solver(seed, monkeypatch):
    monkeypatch.setattr(family, "FEW_FEATURES", 16 * (seed >= 4))  # mostly by splitting neurons alone
    rng, norm = np.random.default_rng(seed), ["inf", "1"][seed % 2]
    model = classifier(mlp(rng, [4, 6, 5, 2 + seed % 2]))
    data, threat = samples(rng, model, 10), random_threat(rng, 4, norm, 0.3 if norm == "inf" else 0.7)
    outcome = verdicts(model, data, threat, "thorough")
    for x, rows, verdict in zip(data.stored, model.rule.rows(data.y).numpy(), outcome.verdict, strict=True):
        worst = min(exact_margin(model.function, row, x, threat) for row in rows)
        assert verdict == (CERTIFIED if worst > 0 else ATTACKED)
    check_witnesses(model, data, threat, outcome)


@pytest.mark.parametrize("seed", range(3))
def test_branching_decides_a_hair_from_the_exact_radius(seed, monkeypatch):
    monkeypatch.setattr(family, "FEW_FEATURES", 0)
    rng = np.random.default_rng(seed)
    model = classifier(mlp(rng, [5, 7, 6, 1]))
    data = samples(rng, model, 1)
    row = model.rule.rows(data.y)[0, 0].numpy()
    threat = Threat("inf", 0.4, 5)
    worst = exact_margin(model.function, row, data.stored[0], threat)
    for gap, expected in ((1e-4, CERTIFIED), (-1e-4, ATTACKED)):
        builder = Builder(5)
        scores = builder.shift(
            builder.network(builder.input, model.function), torch.from_numpy(row * (gap - worst))
        )
        assert verdicts(classifier(builder.finish(scores)), data, threat, "thorough").verdict[0] == expected


@pytest.mark.parametrize("norm", ORDER)
@pytest.mark.parametrize("kind", ["tanh", "gelu", "relu", "kernel", "kernel votes", "linear votes"])
def test_two_features_agree_with_brute_force(kind, norm):
    rng = np.random.default_rng(len(kind) + len(norm))
    function = kernel_machine(rng, 2, 6 if "votes" in kind else 1) if "kernel" in kind else None
    function = function or (mlp(rng, [2, 6]) if "linear" in kind else mlp(rng, [2, 8, 8, 3], (kind,)))
    model = classifier(function, votes=4 * ("votes" in kind))
    model = replace(model, runtime=Runtime(lambda x: model.rule.predict(function.forward(x))))
    data, threat = samples(rng, model, 25), Threat(norm, 0.25, 2, (0.0, 1.0))
    outcome = verdicts(model, data, threat, "thorough")
    x, grid = (
        data.take(slice(None)),
        torch.cartesian_prod(*[torch.linspace(0, 1, 121, dtype=torch.float64)] * 2),
    )
    labels = model.rule.predict(function.forward(grid))
    broken = ((distance(x[:, None], grid, threat) <= threat.eps) & (labels != data.y[:, None]).numpy()).any(1)
    assert UNDECIDED not in outcome.verdict and (outcome.verdict[broken] == ATTACKED).all()
    check_witnesses(model, data, threat, outcome)


@pytest.mark.parametrize("norm", ORDER)
@pytest.mark.parametrize("seed", range(3))
def test_linear_models_are_decided_by_theory_alone(norm, seed):
    rng = np.random.default_rng(seed)
    model = classifier(mlp(rng, [6, 1 + 2 * seed]), dtype=[np.float32, np.float64][seed % 2])
    data, threat = samples(rng, model, 200), random_threat(rng, 6, norm, 0.2)
    outcome = verdicts(model, data, threat, "theory")
    assert UNDECIDED not in outcome.verdict
    check_witnesses(model, data, threat, outcome)
    safe = torch.from_numpy(outcome.verdict == CERTIFIED)
    points = allowed_points(rng, data.take(slice(None))[safe], threat, 300)
    assert (
        model.rule.predict(model.function.forward(points.flatten(0, 1))).view(-1, 300) == data.y[safe, None]
    ).all()


def test_the_linear_certificate_uses_the_box():
    weight, x = np.array([3.0, 1.0, -2.0]), np.array([0.05, 0.5, 0.9])
    # The least ℓ1 step inside the unit cube that brings the score to 0.
    bounds = [(0, room) for room in (*(1 - x), *x)]
    radius = linprog(np.ones(6), [np.r_[weight, -weight]], [-(weight @ x + 1.7)], bounds=bounds).fun
    builder = Builder(3)
    scores = builder.linear(
        builder.input, Dense(torch.from_numpy(weight[None])), torch.tensor([1.7]).double()
    )
    model, data = classifier(builder.finish(scores)), Dataset(x[None], torch.tensor([1]), np.arange(1))
    for share, method in ((0.9999, Method.CLOSED_FORM), (1.0001, Method.CLOSED_FORM_ATTACK)):
        outcome = verdicts(model, data, Threat("1", radius * share, 3, (0, 1)), "theory")
        assert outcome.methods[outcome.method[0]] == method


def test_a_tie_is_neither_certified_nor_searched_for_ever():
    builder = Builder(1)
    model = classifier(builder.finish(builder.input))  # class 0 wins at 0, so no step of 0.5 is an error
    data = Dataset(np.array([[-0.5]]), torch.tensor([0]), np.arange(1))
    assert verdicts(model, data, Threat("inf", 0.5, 1), "thorough").verdict[0] == UNDECIDED
