from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import linprog, minimize

from advaudit.core.linear_maps import Conv, Dense
from advaudit.threats.threat import Threat
from tests.engine.cases import ORDER, normal, random_threat


def region_of(rng, norm, dim=6, count=5, dtype=torch.float64):
    x = torch.from_numpy((rng.random((count, dim)) * 1.4 - 0.2).clip(0, 1))
    eps = torch.from_numpy(rng.random(count) * 1.5 + 0.01)
    return random_threat(rng, dim, norm, 1).region(x, eps, dtype)


def solved(row, low, high, eps, norm):
    """min row·u by a general solver."""
    if norm == "1":
        bounds = [
            *zip(low.clip(min=0), high.clip(min=0), strict=True),
            *zip((-high).clip(min=0), (-low).clip(min=0), strict=True),
        ]
        answer = linprog(np.r_[row, -row], np.ones((1, 2 * len(row))), [eps], bounds=bounds)
        return answer.fun if answer.status == 0 else np.inf
    ball = [{"type": "ineq", "fun": lambda u: eps**2 - u @ u, "jac": lambda u: -2 * u}] * (norm == "2")
    start, bounds = np.clip(0, low, high), list(zip(low, high, strict=True))
    answer = minimize(row.__matmul__, start, jac=lambda _: row, bounds=bounds, constraints=ball, tol=1e-12)
    return answer.fun


@pytest.mark.parametrize("norm", ORDER)
@pytest.mark.parametrize("seed", range(4))
def test_the_worst_perturbation_matches_a_general_solver(norm, seed):
    rng = np.random.default_rng(seed)
    region = region_of(rng, norm)
    rows = normal(rng, 5, 2, 6) * torch.tensor([1, 1, 0, 1e-3, 1, 10])
    exact, step = region.minimise(rows, exact=True)
    for at, which in np.ndindex(5, 2):
        low, high, eps = region.low[at, 0].numpy(), region.high[at, 0].numpy(), float(region.eps[at])
        best = solved(rows[at, which].numpy(), low, high, eps, norm)
        assert float(exact[at, which]) == pytest.approx(best, abs=1e-5)
        assert float(rows[at, which] @ step[at, which]) == pytest.approx(best, abs=1e-5)
    reached = (rows * step).sum(-1)
    for bound in (exact, region.lowest(rows), region.minimise(rows)[0]):
        assert (bound <= reached + 1e-14).all()


@pytest.mark.parametrize("norm", ORDER)
def test_bounds_hold_on_boxes_that_leave_out_the_sample(norm):
    rng = np.random.default_rng(1)
    region = region_of(rng, norm, dim=3, count=200)
    ends = torch.lerp(region.low, region.high, torch.from_numpy(rng.random((2, 200, 1, 3)))).sort(0).values
    boxes, rows = replace(region, low=ends[0], high=ends[1]), normal(rng, 200, 4, 3)
    points = torch.lerp(*ends, torch.from_numpy(rng.random((200, 500, 3))).mul(1.4).sub(0.2).clamp(0, 1))
    inside = (region.norm(points) <= region.eps).mT
    seen = (rows @ points.mT).masked_fill(~inside, torch.inf).amin(-1)
    assert (boxes.minimise(rows)[0] <= seen).all() and (boxes.lowest(rows) <= seen).all()
    assert not (boxes.is_empty & inside.flatten(1).any(1)).any()


@pytest.mark.parametrize("norm", ORDER)
@pytest.mark.parametrize("size", [1e-25, 1.0, 1e25])
def test_float32_bounds_stay_below_the_float64_minimum(norm, size):
    rng = np.random.default_rng(2)
    x, eps = torch.from_numpy(rng.random((20, 300)).round(1)), torch.from_numpy(rng.random(20))
    threat, rows = Threat(norm, 1, 300, (0, 1)), (normal(rng, 20, 8, 300) * size).float()
    step = threat.region(x, eps, torch.float64).minimise(rows.double(), exact=True)[1]
    single, reached = threat.region(x, eps, torch.float32), (rows.double() * step).sum(-1)
    assert not (single.lowest(rows) > reached).any() and not (single.minimise(rows)[0] > reached).any()


@pytest.mark.parametrize("norm", ["1", "2"])
@pytest.mark.parametrize("seed", range(3))
def test_the_first_layers_reach_covers_each_rows_extremes(norm, seed):
    rng = np.random.default_rng(seed)
    region = region_of(rng, norm, dim=18)
    for op in (Dense(normal(rng, 4, 18)), Conv(normal(rng, 3, 2, 2, 2), (2, 3, 3), padding=(1, 0, 0, 1))):
        rows, (down, up) = op.matrix().expand(5, -1, -1), region.reach(op)
        assert (down[:, 0] <= (rows * region.minimise(rows, exact=True)[1]).sum(-1)).all()
        assert (up[:, 0] >= (rows * region.minimise(-rows, exact=True)[1]).sum(-1)).all()


@pytest.mark.parametrize("norm", ORDER)
def test_projection_lands_inside_and_keeps_inner_points(norm):
    rng = np.random.default_rng(3)
    region = region_of(rng, norm, count=50)
    points = region.project(normal(rng, 50, 7, 6))
    assert (points >= region.low).all() and (points <= region.high).all()
    assert (region.norm(points) <= region.eps * (1 + 1e-12)).all()
    assert torch.allclose(region.project(points / 2), points / 2)
