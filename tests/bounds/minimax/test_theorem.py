"""Each term against arithmetic done here, from the formulas in docs/mathematics.md."""

import json
from dataclasses import asdict, astuple
from math import ceil, hypot, log, log10, pi, prod, sqrt

import numpy as np
import pytest
from pytest import approx

from advaudit.core.linear_maps import Conv, Dense
from advaudit.errors import InputError
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.registry import family_of
from tests.bounds.minimax.models import RELU, audit, classifier, mlp, random_weights, tensor

X, Y = [[1, 0], [0, 0.1], [-0.6, 0.8], [0, -1]], [1, 1, 0, 0]


def t5(maximum, n, log_delta=log(0.05)):  # noqa: B008
    return maximum * sqrt(-log_delta / (2 * n))


def cell(constant):
    k = ceil(log(max(constant, 1e-12)) / log(1.01))
    return 1.01**k, -log(2 * (abs(k) + 1) * (abs(k) + 2))


def t3(s, b, rho, r, width, n, gamma=1):
    ratios = sum(sqrt(bi / si) for bi, si in zip(b, s, strict=True))
    return 288 / (gamma * sqrt(n)) * prod(rho) * prod(s) * r * width * ratios**2


def augment(weights, biases):
    blocks = [np.column_stack([weight, bias]) for weight, bias in zip(weights, biases, strict=True)]
    blocks[:-1] = [np.vstack([block, np.eye(block.shape[1])[-1]]) for block in blocks[:-1]]
    return [np.linalg.norm(block, 2) for block in blocks], [np.linalg.norm(block) for block in blocks]


def test_linear_model_without_a_bias():
    result = audit(mlp([[[3, 4]]]), X, Y, eps=0.5)  # margins 3, 0.4, −1.4, 4; r = 1.5; M = 8.5
    terms = ((0.6 + 2.4) / 4, 5 * 0.5, 144 * 7.5 * sqrt(2) / 2, 12 * sqrt(pi) * 15 * 4 / 2, t5(8.5, 4))
    assert (result.loss, result.corollary, result.largest_term) == ("hinge", 1, "complexity")
    assert astuple(result.terms) == approx(terms)
    assert result.total == approx(sum(terms)) == approx(10**result.log10_total)
    assert astuple(result.lambda_plus) == approx((5, 5, 5, 8))
    assert result.constants.entropy_integral == approx(6 * 7.5 * sqrt(2))
    assert (result.constants.radius_source, result.constants.diam) == ("data", 4)
    assert result.lipschitz_lower == approx(5)
    assert result.vacuous
    assert result.samples_needed is None

    norm, share = cell(5)
    m = 1 + 1.5 * norm
    rest = (
        144 * norm * 1.5 * sqrt(2) / 2 + 24 * sqrt(pi) * min(m / 0.5, 3 * norm) + t5(m, 4, log(0.05) + share)
    )
    assert result.rigorous_total == approx(terms[0] + terms[1] + rest)
    assert result.class_selection == approx(result.rigorous_total - result.total)


def test_two_scores_are_their_difference_and_a_bias_is_a_coordinate():
    result = audit(mlp([[[1, 1], [4, 5]]], [[-2, 10]]), X, Y, eps=2, delta=0.2)
    reach = 13 * hypot(3, 1)
    assert (result.constants.weight_norm, result.constants.M) == approx((13, 1 + reach))
    assert result.terms.complexity == approx(144 * reach * sqrt(3) / 2)
    assert result.constants.lambda_eps == approx((1 + reach) / 2)
    assert result.constants.diam == 7
    assert result.terms.confidence == approx(t5(1 + reach, 4, log(0.2)))


def test_a_norm_of_one_is_on_the_grid():
    result = audit(mlp([[[1, 0]]]), X, Y, eps=0)
    assert result.class_selection == approx(t5(2, 4, log(0.05 / 4)) - t5(2, 4), abs=1e-5)


def test_network_without_biases():
    weights = [[[2, 0], [0, 1], [0, 0]], [[0, 3, 0], [4, 0, 0]]]
    result = audit(mlp(weights), X, Y, eps=0.01, gamma=2)  # margins 8, −0.3, 2.4, 0
    s, b = [2, 4], [sqrt(5), 5]
    assert (result.loss, result.corollary, result.constants.biased) == ("ramp", 2, False)
    assert result.terms.empirical_risk == approx(0.5)
    assert result.terms.complexity == approx(t3(s, b, [1], 1.01, 3, 4, gamma=2))
    assert result.terms.lambda_range == approx(12 * sqrt(pi) * 8 * 3.02 / 2)
    assert result.lambda_plus.corollary == approx(8)
    assert result.terms.adversary == approx(family_of(mlp(weights)).lipschitz.upper / 2.4 * 0.01)

    (s, s_shares), (b, b_shares) = (zip(*map(cell, norms), strict=True) for norms in (s, b))
    rest = t3(s, b, [1], 1.01, 3, 4, gamma=2) + 12 * sqrt(pi) * prod(s) * 3.02 / 2
    rest += t5(1, 4, log(0.05) + sum(s_shares + b_shares))
    assert result.rigorous_total == approx(0.5 + result.terms.adversary + rest, rel=1e-7)


def test_sigmoid_hands_its_offset_to_the_next_bias():
    weights = random_weights(np.random.default_rng(0), 2, 5, 3)
    result = audit(mlp(weights, None, activation("sigmoid")), X, Y, eps=1e-3)
    s, b = augment(weights, [np.zeros(5), weights[1].sum(1) / 2])
    plain = [np.linalg.norm(weight, 2) for weight in weights]
    assert result.terms.complexity == approx(t3(s, b, [1], hypot(1.001, 1), 6, 4))
    assert result.constants.lambda_class == approx(2 * prod(plain) / 4)

    (s, u), (b, v), (plain, w) = (zip(*map(cell, norms), strict=True) for norms in (s, b, plain))
    rest = t3(s, b, [1], hypot(1.001, 1), 6, 4) + 12 * sqrt(pi) * prod(plain) / 2 * 3.002 / 2
    rest += t5(1, 4, log(0.05) + sum(u + v + w))
    assert result.rigorous_total == approx(sum(astuple(result.terms)[:2]) + rest, rel=1e-7)


def test_a_bias_that_cancels_the_offset_is_no_bias():
    model = mlp([np.eye(2), [[2, 4]]], [[0, 0], [-3]], activation("sigmoid"))
    expected = t3([1, sqrt(20)], [sqrt(2), sqrt(20)], [0.25], 1.1, 2, 4)
    assert audit(model, X, Y).terms.complexity == approx(expected)


def test_multi_class_linear_is_a_chain_of_one():
    weight, bias = np.array([[1, 2], [0, 1], [-3, 1]]), np.array([50, 0, -1])
    result = audit(mlp([weight], [bias]), X, Y)
    assert result.terms.complexity == approx(t3(*augment([weight], [bias]), [1], hypot(1.1, 1), 4, 4))
    assert result.lambda_plus.corollary == approx(49.4 + 50.2)  # the third sample scores 51, 0.8 and 1.6


def test_a_convolution_with_a_bias():
    builder = Builder(2)
    conv = Conv(tensor([3, 4]).view(2, 1, 1, 1), (1, 1, 2))
    value = builder.apply(builder.linear(builder.input, conv, tensor([1, 1, 2, 2])), RELU)
    result = audit(classifier(builder.finish(builder.linear(value, Dense(tensor([[1, 1, 1, -1]]))))), X, Y)
    s = [np.linalg.norm([[5, sqrt(10)], [0, 1]], 2), 2]
    assert result.terms.complexity == approx(t3(s, [sqrt(50 + 10 + 1), 2], [1], hypot(1.1, 1), 5, 4))


@pytest.mark.parametrize(
    ("options", "radius", "source"),
    [
        ({"norm": "inf"}, 1 + 0.1 * sqrt(2), "data"),
        ({"norm": "1"}, 1.1, "data"),
        ({"norm": "inf", "scale": tensor([3, 4])}, 1.5, "data"),
        ({"scale": tensor([3, 4])}, 1.4, "data"),
        ({"clip": (-3, 1)}, 3 * sqrt(2), "clip"),
        ({"clip": (-3, float("inf"))}, 1.1, "data"),
        ({"radius": 5}, 5.1, "radius"),
        ({"radius": 5, "clip": (-1, 1)}, sqrt(2), "clip"),
        ({"radius": 1, "clip": (-1, 1)}, 1.1, "radius"),
    ],
)
def test_radius(options, radius, source):
    constants = audit(mlp([[[3, 4]]]), X, Y, **options).constants
    assert (constants.radius, constants.radius_source) == (approx(radius), source)


def test_a_sample_outside_the_radius_is_an_error():
    with pytest.raises(InputError, match=r"Row 1 of data.npz has ℓ2 length 5, outside --radius 2"):
        audit(mlp([[[3, 4]]]), [[1, 0], [3, 4]], [0, 1], radius=2)


def test_no_adversary():
    result = audit(mlp([[[3, 4]]]), X, Y, eps=0)
    assert result.terms.adversary == result.terms.lambda_range == result.constants.lambda_eps == 0
    assert astuple(result.lemma1) == ("trivial", result.lambda_plus.upper, result.lambda_plus.upper)
    assert result.lemma2.local_risk == result.terms.empirical_risk


@pytest.mark.parametrize(
    ("weights", "biases", "lambda_plus"),
    [
        ([[[0, 0]]], None, 0),
        ([[[0, 0]]], [[3]], 4),
        ([np.zeros((2, 2)), np.ones((1, 2))], None, 0),
        ([np.zeros((2, 2)), np.ones((1, 2))], [[0, 0], [0.25]], 0.25),
    ],
)
def test_constant_models(weights, biases, lambda_plus):
    result = audit(mlp(weights, biases), X, Y)
    assert (result.lambda_plus.lower, result.lambda_plus.upper) == approx((lambda_plus, lambda_plus))
    assert (result.terms.complexity == 0) == (biases is None)
    assert result.lipschitz_lower == 0
    json.dumps(asdict(result), allow_nan=False)


def test_a_bound_that_is_not_vacuous_and_the_samples_it_needs():
    model, x, y = mlp([[[0.5]]]), [[1], [-1]], [1, 0]
    few = audit(model, x * 50, y * 50, eps=0.01)
    n = 2 * ceil(few.samples_needed / 2)
    enough = audit(model, np.tile(x, (n // 2, 1)), np.tile(y, n // 2), eps=0.01)
    assert 0.9999 < enough.total <= 1 < enough.rigorous_total
    assert enough.vacuous
    assert not audit(model, np.tile(x, (n, 1)), np.tile(y, n), eps=0.01).vacuous


def test_models_outside_both_corollaries_keep_three_terms():
    builder = Builder(2)
    summed = builder.add(builder.apply(builder.input, RELU), builder.input)
    residual = builder.finish(builder.linear(summed, Dense(tensor([[1, 1]]))))
    kernel = KernelMachine(
        builder.finish(builder.input), tensor([[1, 0]]), Dense(tensor([[2]])), tensor([-1]), 0.5
    )
    for function, word in ((residual, "residual"), (kernel, "kernel")):
        result = audit(classifier(function), X, Y)
        assert word in result.reason
        assert (result.loss, result.corollary, result.total, result.rigorous_total) == (
            "ramp",
            None,
            None,
            None,
        )
        assert (result.terms.complexity, result.terms.lambda_range, result.lemma2.total) == (None, None, None)
        assert result.terms.adversary == approx(0.1 * result.lambda_plus.upper)
        assert result.terms.confidence == approx(t5(1, 4))
        assert 0 < result.lipschitz_lower <= family_of(classifier(function)).lipschitz.upper


@pytest.mark.parametrize("eps", [0, 0.1])
def test_overflow_is_none_and_keeps_its_logarithm(eps):
    weights = [np.diag(pair) for pair in ([1, 1e200], [1, 0], [1, 1e200])]
    result = audit(mlp(weights), X, [0, 0, 0, 0], eps=eps)
    json.dumps(asdict(result), allow_nan=False)
    assert (result.total, result.terms.complexity, result.largest_term) == (None, None, "complexity")
    assert result.log10_total == approx(400 + log10(t3([1] * 3, [1] * 3, [1], 1 + eps, 2, 4)))
    assert "float64" in result.reason
    assert result.lemma2.local_risk <= 1
