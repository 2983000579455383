"""Numbers at the edge of what floating point holds must not become proofs or witnesses."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from advaudit.attacks.confirm import confirm
from advaudit.core.dataset import Dataset
from advaudit.core.linear_maps import Dense
from advaudit.core.verdicts import CERTIFIED, UNDECIDED
from advaudit.engine import attack_stages as attacks
from advaudit.engine.batch import Batch
from advaudit.engine.clean import evaluate_clean
from advaudit.families.network import open_bounds as attempt
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.registry import family_of
from advaudit.threats.threat import Threat
from tests.engine.cases import ORDER, classifier, distance, mlp, random_threat, samples, verdicts


def tensor(*values):
    return torch.tensor(values, dtype=torch.float64)


def scalar_network(*layers):
    """x ↦ w·x + b for each (w, b), with ReLU between."""
    builder = Builder(1)
    value = builder.input
    for at, (weight, bias) in enumerate(layers):
        value = builder.apply(value, activation("relu")) if at else value
        value = builder.linear(value, Dense(tensor([weight])), tensor(bias))
    return classifier(builder.finish(value), dtype=np.float64)


def one_sample(x, label=1):
    return Dataset(np.array([[x]]), torch.tensor([label]), np.arange(1))


@pytest.fixture
def no_attacks(monkeypatch):
    """The provers alone must hold back."""
    monkeypatch.setattr(Batch, "offer", lambda *_: None)
    monkeypatch.setattr(attempt, "follow", lambda *_: None)
    monkeypatch.setattr(attacks, "full_attack", lambda batch, passes: None)


@pytest.mark.parametrize(
    ("layers", "x", "eps"),
    [
        ([(1e-23, 0), (1e-23, 0), (1e23, 0), (-1e23, 0.6)], 0.5, 0.5),  # underflow
        ([(1e30, 0), (1e30, 0)], 0.5, 1.0),  # overflow
        ([(2, 0), (-5e-38, 2)], 0.0, 1e38),  # the width of a range overflows
        ([(1, 1e4), (1, -1e4)], 1.0, 1 + 1e-6),  # cancellation
    ],
)
@pytest.mark.parametrize("norm", ["2", "inf"])
def test_a_reachable_error_is_never_certified(no_attacks, layers, x, eps, norm):
    model = scalar_network(*layers)
    assert model.function.forward(tensor([x - eps], [x + eps])).min() <= 0
    assert verdicts(model, one_sample(x), Threat(norm, eps, 1), "standard").verdict[0] == UNDECIDED


@pytest.mark.parametrize("bias", [10.0, 1e4])
def test_tuned_bounds_allow_for_rounding_in_a_layer_without_activation(no_attacks, bias):
    builder, one = Builder(1), Dense(tensor([1.0]))
    hidden = builder.apply(builder.linear(builder.input, one, tensor(bias)), activation("relu"))
    total = builder.add(builder.add(hidden, builder.input), builder.input)
    model = classifier(builder.finish(builder.linear(total, Dense(tensor([-1.0])), tensor(bias + 3 - 1e-7))))
    assert model.function.forward(tensor([1.0])) < 0
    assert verdicts(model, one_sample(0.0), Threat("inf", 1.0, 1), "standard").verdict[0] == UNDECIDED


@pytest.mark.parametrize("bias", [1e3, 1e9, 1e17])
def test_the_lipschitz_radius_allows_for_biases_that_cancel(bias):
    model = scalar_network((1, bias), (1, -bias))
    x = np.linspace(8.1, 9.9, 50)
    data = Dataset(x[:, None], torch.ones(50, dtype=torch.long), np.arange(50))
    assert (evaluate_clean(family_of(model), data, Threat("2", 1, 1)).radius.numpy() <= x).all()


@pytest.mark.parametrize("norm", ORDER)
def test_a_linear_models_radius_is_exact_without_a_box(norm):
    rng = np.random.default_rng(4)
    model = classifier(mlp(rng, [5, 3]), dtype=np.float64)
    data, threat = samples(rng, model, 4), replace(random_threat(rng, 5, norm, 1), _clip=None)
    radius = evaluate_clean(family_of(model), data, threat).radius.numpy()
    for at, eps in enumerate(radius * (1 + 1e-8)):
        outcome = verdicts(model, data, replace(threat, eps=eps), "theory")
        example = torch.from_numpy(outcome.examples[outcome.attacked == at])
        assert distance(data.take(slice(at, at + 1)), example, threat) >= radius[at]


def test_a_huge_box_inside_the_ball_is_not_empty():
    region = Threat("2", 1, 2).region(tensor([0.0, 0.0]), tensor(1e20), torch.float32)
    assert not replace(region, low=region.high / 2).is_empty


def test_no_witness_lies_outside_a_box_that_the_dtype_cannot_hit():
    model = replace(scalar_network((-1, 0.1 + 1e-10)), dtype=np.dtype(np.float32))
    threat = Threat("inf", 1, 1, (0.1, 0.1))
    assert not confirm(model, threat, tensor([0.1]), torch.tensor([1]), tensor(1.0), tensor([1.0]))[0]


def test_a_winner_that_loses_a_duel_is_certified_at_zero():
    builder = Builder(1)
    scores = builder.linear(builder.input, Dense(tensor([1.0], [-1.0], [1.0])))  # a cycle, which class 0 wins
    model = classifier(builder.finish(scores), votes=3)
    assert verdicts(model, one_sample(1.0, 0), Threat("2", 0.0, 1), "theory").verdict[0] == CERTIFIED


def test_thorough_effort_leaves_an_exact_tie_at_once():
    model = scalar_network((1, 0), (0, 0))
    assert verdicts(model, one_sample(0.1, 0), Threat("2", 1.0, 1), "thorough").verdict[0] == UNDECIDED
