"""Every line is checked against its function, in float64, on a fine grid."""

import itertools

import numpy as np
import pytest
import torch

from advaudit.families.network.activations import activation
from advaudit.families.network.model import MaxPool
from advaudit.families.network.relaxation import NeuronBounds, output_range, relax
from tests.engine.cases import ACTIVATIONS, normal

DTYPES = [torch.float32, torch.float64]


def random_bounds(rng, dtype, size=300):
    """Ranges from a point to far into saturation. The centre may lie outside, as it does after a split."""
    middle = normal(rng, size, 1, 1) * torch.from_numpy(10 ** rng.uniform(-2, 1.5, (size, 1, 1)))
    radius = torch.from_numpy(10 ** rng.uniform(-7, 2, (size, 1, 1)) * (rng.random((size, 1, 1)) > 0.05))
    centre = middle + radius * normal(rng, size, 1, 1)
    return NeuronBounds(*(part.to(dtype) for part in (centre, middle - radius, middle + radius, 0 * middle)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ACTIVATIONS, ids=str)
def test_lines_enclose_the_activation(kind, dtype):
    rng, function = np.random.default_rng(0), activation(*kind)
    bounds = random_bounds(rng, dtype)
    centre, lower, upper, _ = (part.double() for part in bounds)
    z = torch.lerp(lower, upper, torch.linspace(0, 1, 801, dtype=torch.float64))
    z = torch.cat([z, torch.linspace(-3, 3, 601, dtype=torch.float64).clamp(lower, upper)], -1)
    change, relaxation = function.forward(z) - function.forward(centre), relax(function, bounds)
    low, high = output_range(function, bounds)
    assert (low <= change).all() and (change <= high).all()
    for sign in (1, -1):
        rows = torch.full_like(bounds.centre, sign)
        lines = [relaxation.backward(rows)]
        for slopes in (torch.zeros_like, torch.ones_like, torch.rand_like):
            lines.append(
                relaxation.backward_along(rows, relaxation.choose(rows, slopes(relaxation.initial_slopes)))
            )
        for slope, constant in lines:
            assert (slope * (z - centre) + constant[..., None] <= sign * change).all()


@pytest.mark.parametrize("kind", ACTIVATIONS, ids=str)
def test_lines_are_tight_on_a_narrow_range(kind):
    centre = torch.tensor([-1.0, 0.7, 2.0]).view(3, 1, 1)
    _, _, _, gap = relax(
        activation(*kind), NeuronBounds(centre, centre - 0.01, centre + 0.01, 0 * centre)
    ).lines
    assert (gap < 2e-4).all()


@pytest.mark.parametrize("kind", ACTIVATIONS, ids=str)
def test_derivative_and_slope_range_match_autograd(kind):
    function, z = activation(*kind), torch.linspace(-9.01, 9, 4001, dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(function.forward(z).sum(), z)
    assert torch.allclose(function.derivative(z.detach()), slope)
    assert function.slopes[0] <= slope.min() and slope.max() <= function.slopes[1]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [1, 2, 4, 9])
def test_planes_enclose_max_pooling(size, dtype):
    rng = np.random.default_rng(size)
    pool = MaxPool(torch.from_numpy(rng.integers(0, 12, (5, size))))  # overlapping, with repeats
    centre, radius = normal(rng, 100, 1, 12).to(dtype), (normal(rng, 100, 1, 12).clamp(min=0) ** 2).to(dtype)
    bounds = NeuronBounds(centre, centre - radius, centre + radius / 2, 0 * centre)
    shares = torch.from_numpy((rng.random((100, 400, 12)) * 2 - 0.5).clip(0, 1))
    z, rows = (
        torch.lerp(bounds.lower.double(), bounds.upper.double(), shares),
        normal(rng, 100, 6, 5).to(dtype),
    )
    relaxation = relax(pool, bounds)
    planes = [relaxation.backward(rows)]
    for alpha in (torch.zeros, torch.ones, torch.rand):
        chosen = relaxation.choose(rows, alpha(100, 6, relaxation.slope_count, dtype=dtype))
        planes.append(relaxation.backward_along(rows, chosen))
    change = z[..., pool.windows].amax(-1) - centre.double()[..., pool.windows].amax(-1)
    for slopes, constant in planes:
        assert (slopes.double() @ (z - centre).mT + constant[..., None] <= rows.double() @ change.mT).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_tuned_planes_hold_at_every_corner_of_a_window(size, dtype):
    """With ties, wide magnitudes and centres outside their ranges. A maximum is convex, so corners decide."""
    rng, pool = np.random.default_rng(size), MaxPool.stacked(size, 1, torch.device("cpu"))
    shape = (3000, 1, size)
    scale, shift = (torch.from_numpy(10 ** rng.uniform(-5, 5, (3000, 1, 1))) for _ in range(2))
    middle, radius = normal(rng, *shape).round(decimals=1), normal(rng, *shape).round(decimals=1).clamp(min=0)
    parts = middle + radius * normal(rng, *shape), middle - radius, middle + radius
    bounds = NeuronBounds(
        *((part * scale + shift).to(dtype) for part in parts), torch.zeros(shape, dtype=dtype)
    )
    centre, lower, upper, _ = (part.numpy().astype(np.longdouble) for part in bounds)
    z = np.where(np.array(list(itertools.product([False, True], repeat=size))), lower, upper)
    change, relaxation = z.max(-1) - centre.max(-1), relax(pool, bounds)
    for sign, alpha in itertools.product((1, -1), (torch.zeros, torch.ones, torch.rand)):
        rows = torch.full((3000, 1, 1), sign, dtype=dtype)
        chosen = relaxation.choose(rows, alpha(3000, 1, 2, dtype=dtype))
        slopes, constant = (part.numpy() for part in relaxation.backward_along(rows, chosen))
        assert ((slopes * (z - centre)).sum(-1) + constant <= sign * change).all()


def test_the_gradient_of_the_pooling_planes_matches_differences():
    rng, pool = np.random.default_rng(0), MaxPool(torch.arange(12).view(3, 4))
    centre, radius, change = normal(rng, 50, 1, 12), normal(rng, 50, 1, 12).abs(), normal(rng, 50, 2, 12)
    relaxation = relax(pool, NeuronBounds(centre, centre - radius, centre + radius, 0 * centre))
    rows, alpha = normal(rng, 50, 2, 3), torch.from_numpy(rng.random((50, 2, 6)))

    def value(alpha):
        return rows * relaxation.forward_along(change, relaxation.choose(rows, alpha))

    gradient = torch.empty_like(alpha)
    relaxation.slope_gradient(rows, change, relaxation.choose(rows, alpha), gradient)
    for half, found in zip(torch.eye(2).repeat_interleave(3, 1), gradient.chunk(2, -1), strict=True):
        difference = value(alpha + 1e-6 * half) - value(alpha)
        clear = difference.abs() > 1e-10
        assert clear.sum() > 50 and torch.equal(difference[clear].sign(), found[clear].sign())


@pytest.mark.parametrize("kind", [None, "max_pool", *ACTIVATIONS], ids=str)
def test_the_untuned_choice_is_the_plain_pass(kind):
    rng = np.random.default_rng(0)
    function = MaxPool(torch.arange(12).view(4, 3)) if kind == "max_pool" else kind and activation(*kind)
    centre, radius = normal(rng, 50, 1, 12), normal(rng, 50, 1, 12).abs()
    relaxation = relax(function, NeuronBounds(centre, centre - radius, centre + radius, radius / 10))
    rows = normal(rng, 50, 3, 4 if kind == "max_pool" else 12)
    chosen = relaxation.backward_along(rows, relaxation.choose(rows, relaxation.initial_slopes))
    for plain, tuned in zip(relaxation.backward(rows), chosen, strict=True):
        assert torch.allclose(plain, tuned, atol=1e-6)
