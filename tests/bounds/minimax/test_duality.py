"""ψ̄, λ⁺ and the lemmas against brute force over a grid in two dimensions."""

from math import hypot

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.optimize import linprog

from advaudit.bounds.minimax.duality import Psi
from advaudit.bounds.minimax.losses import Hinge, Ramp
from advaudit.families.network.activations import activation
from advaudit.families.registry import family_of
from tests.bounds.minimax.models import audit, mlp, random_weights, tensor

SIZES = [(2, 1), (2, 2), (2, 3), (2, 6, 1), (2, 5, 4, 3)]


def case(sizes, seed, eps=0.2, clip=None):
    rng = np.random.default_rng(seed)
    weights = [weight * rng.choice([0.3, 1, 3]) for weight in random_weights(rng, *sizes)]
    model = mlp(weights, [rng.normal(size=size) / 2 for size in sizes[1:]], activation("tanh"))
    x = tensor(rng.uniform(*(clip or (-2, 2)), (12, 2)))
    y = model.rule.predict(model.function.forward(x))
    y[:2] = torch.from_numpy(rng.integers(len(model.rule.classes), size=2))
    result = audit(model, x.numpy(), y.numpy(), eps=eps, clip=clip, gamma=0.7)
    return model, x, y, result, model.rule.margin(model.function.forward(x), y).numpy()


def loss_of(result, margin):
    return np.maximum(0, 1 - margin) if result.loss == "hinge" else np.clip(1 - margin / 0.7, 0, 1)


def pairs(result, m, lipschitz):
    """The table of (gain, cost) pairs, as two (pairs, samples) arrays."""
    f, top, one = loss_of(result, m), result.constants.M, np.ones_like(m)
    if result.loss == "ramp":
        gain, cost = np.array([1 - f, 1 - f]), np.array([m / lipschitz, one])
    else:
        gain = np.array([top - f, np.maximum(0, 1 + m) - f, top - f])
        cost = np.array([(top - 1 + m) / lipschitz, one, 1 + (top - 1 - m) / lipschitz])
    return np.maximum(gain, 0), np.where(gain > 0, cost, 1)


def psi(gain, cost, multiplier):
    return np.maximum(0, (gain - multiplier * cost).max(0)).mean()


def every_move(model, x, y, result, margin, clip):
    radius = result.constants.radius
    axis = torch.linspace(*(clip or (-radius, radius)), 121, dtype=torch.float64)
    grid = torch.cartesian_prod(axis, axis)
    near = torch.linspace(-0.1, 0.1, 21, dtype=torch.float64)
    near = (x[:, None] + torch.cartesian_prod(near, near)).flatten(0, 1)
    grid = torch.cat([grid, near.clamp(*clip) if clip else near])
    grid = grid[grid.norm(dim=1) <= radius]
    scores, gains, costs = model.function.forward(grid), [], []
    for label in range(len(model.rule.classes)):
        there = loss_of(result, model.rule.margin(scores, torch.full((len(grid),), label)).numpy())
        gains.append(there[:, None] - loss_of(result, margin))
        costs.append(((grid[:, None] - x).norm(dim=2) + (y != label)).clamp(min=1e-3).numpy())
    return np.concatenate(gains), np.concatenate(costs)


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize(("seed", "clip"), [(0, None), (1, None), (2, (-1, 1)), (3, (1, 2))])
def test_bounds_bracket_brute_force(sizes, seed, clip):
    model, x, y, result, margin = case(sizes, seed, clip=clip)
    moves, table = (
        every_move(model, x, y, result, margin, clip),
        pairs(result, margin, family_of(model).lipschitz.upper),
    )
    true = (moves[0] / moves[1]).max()
    bracket = result.lambda_plus
    assert (bracket.upper, bracket.pairs) == approx([(table[0] / table[1]).max()] * 2)
    assert true <= bracket.upper * (1 + 1e-9) <= bracket.corollary * (1 + 2e-9)
    assert 0.75 * true <= bracket.lower <= 1.1 * true + 1e-9
    assert (moves[0] + loss_of(result, margin)).max() <= result.constants.M

    constant = family_of(model).lipschitz.upper
    loss = Hinge(result.constants.M - 1, constant) if result.loss == "hinge" else Ramp(0.7, constant)
    ours = Psi(*loss.pieces(tensor(margin)), len(x))
    for multiplier in np.linspace(0, 1.1 * bracket.upper, 12):
        assert ours(multiplier) == approx(psi(*table, multiplier))
        assert psi(*moves, multiplier) <= ours(multiplier) + 1e-9


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize("eps", [0.01, 0.3, 30])
def test_lemmas_against_a_linear_programme(sizes, eps):
    model, _, _, result, margin = case(sizes, 4, eps, clip=(-2, 2))
    gain, cost = pairs(result, margin, family_of(model).lipschitz.upper)
    n, lemma, top = len(margin), result.lemma1, result.lambda_plus.upper
    rows = np.vstack([np.column_stack([-costs, -np.eye(n)]) for costs in cost])
    best = linprog([eps, *[1 / n] * n], rows, -gain.ravel())
    assert result.lemma2.local_risk == approx(result.terms.empirical_risk + best.fun)
    assert lemma.lambda_bar == approx(best.x[0], abs=1e-7)
    assert result.lemma2.total == approx(result.total - result.terms.adversary + best.fun)
    assert lemma.case == ("saturated" if top * eps >= result.constants.M else "bracketed")
    assert lemma.lambda_minus <= lemma.lambda_bar <= min(top, result.constants.lambda_eps)
    assert psi(gain, cost, lemma.lambda_minus) == approx(min(top * eps, psi(gain, cost, 0)))


def test_the_smallest_of_several_minimisers():
    assert Psi(tensor([4, 1]), tensor([1, 1]), 2).minimiser(0.5) == 1  # flat on [1, 4]


def test_the_search_stays_inside_the_box():
    # The margin falls only left of the box, so relabelling is the only move that raises the loss.
    model = mlp([[[-1, 0]], [[-100]]], [[0], [0.5]])
    result = audit(model, [[0, 0.5], [0.001, 1]], [1, 1], clip=(0, 1))
    assert (result.lambda_plus.lower, result.lipschitz_lower) == (0.5, 0)


def test_a_gradient_at_a_kink_is_no_witness():
    # relu(x + 9) − 9 − relu(x) + relu(−x) is zero near x = 0, where backpropagation finds the slope 1.
    model = mlp([[[1, 0], [1, 0], [-1, 0]], [[1, -1, 1]]], [[9, 0, 0], [-8.5]])
    assert audit(model, [[0, 0]], [1]).lipschitz_lower < 1e-6


def test_the_margin_slope_is_found_at_a_corner_of_the_box():
    assert audit(mlp([[[3, -4]]]), [[0, 0]], [1], clip=(0, 1)).lipschitz_lower == approx(hypot(3, 4))


def test_rounding_at_the_boundary_is_no_witness():
    # x₁ − 0.3 behind a large offset: Newton's steps shrink until the margin's changes are all rounding.
    model = mlp([[[1, 0]], [[1]]], [[1e6], [-1e6 - 0.3]])
    x = np.random.default_rng(0).uniform(0.31, 1, (64, 2))
    assert audit(model, x, [1] * 64).lipschitz_lower == approx(1, rel=1e-4)
