import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from advaudit.core.linear_maps import Chain, Conv, Dense, diagonal
from advaudit.core.rules import ArgMax, OneScore
from advaudit.core.votes import Votes
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.network.lipschitz import constants as lipschitz
from advaudit.families.network.lipschitz import lipsdp
from advaudit.families.network.model import Layer, MaxPool, Network, Term
from advaudit.families.registry import family_of
from tests.bounds.minimax.models import RELU, classifier, mlp, random_weights, tensor

ACTIVATIONS = [
    ("relu",),
    ("tanh",),
    ("sigmoid",),
    ("softplus",),
    ("gelu",),
    ("silu",),
    ("elu", 1.7),
    ("elu", -0.5),
    ("leaky_relu", 0.1),
    ("leaky_relu", 2.0),
    ("leaky_relu", -1.0),
    ("clip", 0.5, 2.0),
]


def analyse(model):
    return family_of(model).lipschitz


def steepest_rows(model, seed=0):
    """The largest slope of each margin row over sampled chords, short ones along the gradient among them."""
    rng, function, rule = np.random.default_rng(seed), model.function, model.rule
    x = tensor(rng.normal(size=(300, function.in_size)) * rng.choice([0.03, 0.3, 2], (300, 1)))
    slopes = torch.zeros(len(rule.classes), len(rule.classes) - 1, dtype=torch.float64)
    scores, pullback = function.linearise(x)
    for label, which in np.ndindex(slopes.shape):
        row = rule.row(torch.tensor(label), torch.tensor(which))
        along = torch.nn.functional.normalize(pullback(row.expand(len(x), -1)) + 1e-9)
        for length in (1e-3, 1.0):
            rise = (function.forward(x + length * along) - scores) @ row
            slopes[label, which] = max(slopes[label, which], rise.abs().max() / length)
    return slopes * (1 - 1e-9)


def lipsdp_value(weights, rows, diagonals):
    """The recursion as it is usually written, with explicit inverses."""
    inverse = np.eye(weights[0].shape[1])
    for weight, entries in zip(weights, diagonals, strict=True):
        d = np.diag(entries(weight @ inverse @ weight.T))
        m = d - d @ weight @ inverse @ weight.T @ d / 4
        if np.linalg.eigvalsh(m)[0] <= 0:
            return math.inf
        inverse = np.linalg.inv(m)
    return math.sqrt(((rows @ inverse) * rows).sum(1).max())


def eclipse_fast(weights):
    last = weights[-1]
    rows = (last[:, None] - last).reshape(-1, last.shape[1])

    def greedy(gram):
        return np.full(len(gram), 2 / np.linalg.eigvalsh(gram)[-1])

    return lipsdp_value(weights[:-1], rows, [greedy] * (len(weights) - 1))


@pytest.mark.parametrize("spec", ACTIVATIONS, ids=str)
def test_no_chord_of_an_mlp_beats_its_row_constants(spec):
    rng = np.random.default_rng(0)
    for sizes in ((2, 2, 1), (3, 5, 4, 3), (1, 1, 1, 2)):
        biases = [rng.normal(size=size) for size in sizes[1:]]
        model = mlp(random_weights(rng, *sizes), biases, activation(*spec))
        found = analyse(model)
        assert (steepest_rows(model) <= found.rows).all()
        assert found.upper == found.rows.max() <= math.sqrt(2) * found.product * (1 + 1e-9)


def test_lipsdp_is_not_used_where_slopes_can_be_negative():
    absolute = activation("leaky_relu", -1.0)
    model = mlp([[[1.0], [1.0]], [[1.0, -1.0]]], [[1, -1], [0]], absolute)  # |x + 1| − |x − 1|
    assert analyse(model).upper == pytest.approx(2)
    assert analyse(mlp([[[1.0], [1.0]], [[1.0, -1.0]]])).upper == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("entries", [2**23, 100, 1])
def test_no_chord_of_a_pooled_residual_cnn_beats_its_row_constants(seed, entries, monkeypatch):
    monkeypatch.setattr(lipschitz, "MATRIX_ENTRIES", entries)
    rng, builder = np.random.default_rng(seed), Builder(16)

    def conv(inputs):
        return Conv(tensor(rng.normal(size=(2, inputs, 3, 3))) / 4, (inputs, 4, 4), padding=(1, 1, 1, 1))

    first = builder.apply(builder.linear(builder.input, conv(1)), RELU)
    value = builder.apply(builder.add(builder.linear(first, conv(2)), first), RELU)
    value = builder.apply(value, MaxPool(torch.arange(32).unfold(0, 3, 2)))
    if seed % 2:
        value = builder.apply(builder.linear(value, Dense(tensor(rng.normal(size=(6, 15))))), RELU)
        value = builder.linear(value, Dense(tensor(rng.normal(size=(3, 6)))))
    else:
        value = builder.linear(value, Conv(tensor(rng.normal(size=(1, 1, 1, 13))), (1, 1, 15)))
    model = classifier(builder.finish(value))
    found = analyse(model)
    assert (steepest_rows(model) <= found.rows).all()
    assert [(layer.kind, layer.activation) for layer in found.layers[:2]] == [
        ("conv", "relu"),
        ("sum", "relu+max_pool"),
    ]
    assert found.layers[1].rho == math.sqrt(2)


def test_branches_add_their_constants():
    builder = Builder(1)
    branch = builder.scale(builder.apply(builder.scale(builder.input, tensor([2])), RELU), tensor([3]))
    found = analyse(classifier(builder.finish(builder.add(branch, builder.input))))
    assert (found.product, found.upper) == pytest.approx((7, 7))


@pytest.mark.parametrize("rule", [ArgMax((0, 1, 2)), Votes((0, 1, 2))])
def test_linear_rows_are_exact_despite_a_large_shared_part(rule):
    weight = np.random.default_rng(0).normal(size=(3, 5)) + 1e7
    exact = (rule.rows(torch.arange(3)) @ tensor(weight)).norm(dim=2)
    found = analyse(mlp([weight], rule=rule))
    assert found.method == "exact"
    assert (exact <= found.rows).all()
    assert found.rows.numpy() == pytest.approx(exact.numpy(), rel=1e-10)


def test_an_affine_network_of_several_layers_is_one_layer():
    a, b = tensor([[1, 2], [0, -1]]), tensor([[1, 2]])
    layers = (
        Layer("a", (Term(0, Dense(a)),), tensor([1, 1])),
        Layer("b", (Term(1, Dense(b)), Term(0, Dense(tensor([[2, 4]])))), tensor([0])),
    )
    found = analyse(classifier(Network(2, layers)))
    assert [layer.spectral_norm for layer in found.layers] == pytest.approx([5])
    assert found.upper == pytest.approx(5)


def test_rows_fold_into_the_last_factor_of_a_large_chain(monkeypatch):
    monkeypatch.setattr(lipschitz, "MATRIX_ENTRIES", 1)
    op = Chain((diagonal(tensor([2, 2])), Dense(tensor([[4, 5], [1, 1]]))))
    model = classifier(Network(2, (Layer("", (Term(0, op),), tensor([0, 0])),)))
    assert analyse(model).upper == pytest.approx(10)


def test_leading_and_trailing_nonlinearities_get_identity_layers():
    builder = Builder(2)
    value = builder.linear(builder.apply(builder.input, RELU), Dense(tensor([[3, 0], [0, 1]])))
    value = builder.apply(builder.apply(value, activation("sigmoid")), activation("leaky_relu", 2.0))
    found = analyse(classifier(builder.finish(value)))
    assert [(layer.kind, layer.rho) for layer in found.layers] == [
        ("identity", 1),
        ("dense", 0.5),
        ("identity", 1),
    ]
    assert found.product == pytest.approx(1.5)


def test_the_certified_factor_matches_the_recursion_and_repairs_bad_multipliers():
    rng = np.random.default_rng(0)
    *hidden, last = random_weights(rng, 4, 5, 3, 1)
    diagonals = [rng.uniform(0.05, 0.1, 5), rng.uniform(0.001, 0.002, 3)]
    factor = lipsdp.certify(list(map(tensor, hidden)), tensor(last), list(map(tensor, diagonals)))
    expected = lipsdp_value(hidden, last, [lambda _, d=d: d for d in diagonals])
    assert expected <= float(factor.norm()) <= expected * (1 + 1e-6)

    repaired = lipsdp.certify(list(map(tensor, hidden)), tensor(last), [tensor(d * 1e6) for d in diagonals])
    assert float(repaired.norm()) >= steepest_rows(mlp([*hidden, last])).max()
    assert lipsdp.certify([tensor(hidden[0])], tensor(hidden[1]), [tensor([math.nan] * 5)]) is None


def test_lipsdp_is_close_to_the_optimum_of_a_general_solver():
    first, last = random_weights(np.random.default_rng(1), 4, 4, 1)
    best = minimize(
        lambda logs: min(1e9, lipsdp_value([first], last, [lambda _: np.exp(logs)])),
        np.full(4, -3.0),
        method="Nelder-Mead",
        options={"maxfev": 1500, "fatol": 1e-6},
    )
    assert 0.99 * best.fun <= analyse(mlp([first, last])).upper <= 1.03 * best.fun


@pytest.mark.parametrize("sizes", [(30, 40, 40, 40, 10), (30, 80, 60, 100)])
def test_lipsdp_beats_the_greedy_multipliers_and_repeats(sizes):
    weights = random_weights(np.random.default_rng(2), *sizes)
    weights[0][3] = weights[1][:, 5] = 0  # dead neurons
    found = analyse(mlp(weights))
    assert found.method == "lipsdp"
    assert found.upper < 0.9 * eclipse_fast(weights)
    assert torch.equal(found.rows, analyse(mlp(weights)).rows)


def test_wide_layers_fall_back_to_their_norm(monkeypatch):
    model = mlp(random_weights(np.random.default_rng(3), 4, 30, 5, 3))
    bounds = []
    for work in (1e9, 2000, 0):
        monkeypatch.setattr(lipschitz, "LIPSDP_WORK", work)
        bounds.append(analyse(model).upper)
    assert steepest_rows(model).max() < bounds[0] < bounds[1] < bounds[2]


def test_zero_and_overflow():
    assert analyse(mlp([np.zeros((2, 2)), np.ones((1, 2))])).upper == 0
    assert analyse(mlp([np.eye(2), np.ones((2, 2))])).upper == 0
    huge = analyse(mlp([1e120 * np.eye(2)] * 3))
    assert (huge.product, huge.upper) == (None, None)
    assert huge.rows.isinf().all()
    assert analyse(mlp([1e-120 * np.eye(2)] * 3)).upper > 0
    assert analyse(mlp([scale * np.eye(2) for scale in (1e200, 1e200, 1e-300)])).product == pytest.approx(
        1e100
    )


@pytest.mark.parametrize("rule", [OneScore((0, 1)), Votes((0, 1, 2)), ArgMax((0, 1, 2))])
def test_rbf_constant(rule):
    rng, builder, scores = np.random.default_rng(0), Builder(2), 1 if isinstance(rule, OneScore) else 3
    vectors, coefficients = rng.normal(size=(6, 2)), rng.normal(size=(scores, 6))
    front = builder.finish(builder.scale(builder.input, tensor([0.5, -3]), tensor([1, 0])))
    machine = KernelMachine(
        front, tensor(vectors), Dense(tensor(coefficients)), tensor(np.zeros(scores)), 0.7
    )
    found = analyse(classifier(machine, rule))
    kernel = np.exp(-0.7 * ((vectors[:, None] - vectors) ** 2).sum(2))
    a = rule.rows(torch.arange(len(rule.classes))).numpy() @ coefficients
    assert found.rows.numpy() == pytest.approx(3 * np.sqrt(2 * 0.7 * ((a @ kernel) * a).sum(2)))
    assert (steepest_rows(classifier(machine, rule)) <= found.rows).all()
    assert found.product is None
