"""α-CROWN, β-CROWN and the linear program reach the minima known for tiny networks, and never pass them."""

import pytest
import torch

from advaudit.core.linear_maps import Dense
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.network.crown.infeasibility import prove_infeasible
from advaudit.families.network.crown.linear_subproblem import solve_linear_subproblem
from advaudit.families.network.crown.optimise import (
    AdamSchedule,
    SplitConstraints,
    crown_bound,
    optimise_until_positive,
)
from advaudit.threats.threat import Threat
from tests.families.network.test_bounds import propagated

LONG = AdamSchedule(steps=100, decay=0.95)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def problem(slope, name="relu"):
    """The function f(u) + slope·u on −1 ≤ u ≤ 1."""
    builder = Builder(1)
    curved = builder.apply(builder.linear(builder.input, Dense(tensor([[1]]))), activation(name))
    straight = builder.linear(builder.input, Dense(tensor([[slope]])))
    network = builder.finish(builder.add(curved, straight))
    bounds = propagated(network, tensor([[0]]), Threat("inf", 1.0, 1), torch.float64)
    return bounds.relaxed, *bounds.objective(tensor([[[1]]]))


def constraint(side, point):
    """side·u ≥ side·point."""
    first = torch.zeros(1, 1, 1, dtype=torch.long)
    return SplitConstraints(first, first, *(tensor([[[value]]]) for value in (side, side * point, 1)))


@pytest.mark.parametrize("slope", [-0.3, -0.7])
@pytest.mark.parametrize("name", ["relu", "softplus"])
def test_alpha_crown_reaches_the_minimum_of_a_convex_function(name, slope):
    relaxed, form, offset = problem(slope, name)
    u = torch.linspace(-1, 1, 2001, dtype=torch.float64)
    minimum = (activation(name).forward(u) + slope * u).min()
    assert crown_bound(relaxed, form, None) + offset < minimum - 0.05
    assert minimum - 0.01 < crown_bound(relaxed, form, LONG) + offset <= minimum


@pytest.mark.parametrize(("side", "point", "minimum"), [(1, 0.5, 0.25), (-1, -0.5, 0.25), (1, -0.5, 0)])
def test_beta_crown_reaches_the_constrained_minimum(side, point, minimum):
    relaxed, form, offset = problem(-0.5)  # |u| / 2
    start = torch.cat([relaxed.initial_slopes, tensor([[[0]]])], -1)
    found = optimise_until_positive(relaxed, form, offset - 1, start, constraint(side, point), LONG)
    assert minimum - 0.01 < found.bound + 1 <= minimum
    assert found.multipliers >= 0


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(("point", "holds"), [(0.6, True), (0.4, False)])
def test_a_linear_subproblem_is_proven_only_where_its_constraint_suffices(side, point, holds):
    relaxed, form, offset = problem(3 * side)  # CROWN's lower line for the ReLU is 0 or u
    (rate,) = relaxed.substitute(form)[0].abs().flatten()
    proven, perturbation = solve_linear_subproblem(
        relaxed, form, offset - rate / 2, constraint(side, side * point)
    )
    assert proven == holds
    assert holds or point - 1e-9 <= side * perturbation <= 0.5 + 1e-9


@pytest.mark.parametrize(("norm", "reach"), [("inf", 1), ("2", 0.5**0.5), ("1", 0.5)])
@pytest.mark.parametrize("factor", [0.99, 1.01])
def test_infeasibility_is_proven_just_beyond_the_ball(norm, reach, factor):
    """Both coordinates can be at least `reach` at once, and no more."""
    region = Threat(norm, 1.0, 2).region(tensor([[0, 0]]), tensor([1]), torch.float64)
    constants = tensor([factor * reach] * 2)
    assert prove_infeasible(-torch.eye(2), constants, region, lambda: None)[0] == (factor > 1)
