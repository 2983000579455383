"""No allowed point escapes a bound, on random graphs, kernels and threats."""

import numpy as np
import pytest
import torch

from advaudit.core.linear_maps import Conv, Dense
from advaudit.families.kernel.prover import KernelProver
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.network.crown import graph, windows
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.families.network.crown.optimise import AdamSchedule, crown_bound
from advaudit.families.network.model import MaxPool
from advaudit.threats.threat import Threat
from tests.engine.cases import (
    ORDER,
    allowed_points,
    kernel_machine,
    mlp,
    normal,
    random_graph,
    random_threat,
)


def propagated(network, x, threat, dtype):
    region = threat.region(x, torch.full((len(x),), threat.eps, dtype=torch.float64), dtype)
    layer_bounds = LayerBounds.around(
        BoundGraph.of(network, threat.input_map, dtype, "cpu", lambda: None), x, region
    )
    layer_bounds.propagate()
    return layer_bounds


def with_worst_perturbations(points, x, threat, perturbations):
    moved = x[:, None] + perturbations.double() * (1 - 1e-6) * (1 if threat._scale is None else threat._scale)
    return torch.cat([points, moved.clamp(*threat._clip) if threat._clip else moved], 1)


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs(seed):
    rng = np.random.default_rng(seed)
    network, norm = random_graph(rng), list(ORDER)[seed % 3]
    eps = {"inf": 0.05, "2": 0.4, "1": 1.5}[norm] * 10 ** rng.uniform(-2, 0.5)
    threat, x = (
        random_threat(rng, network.in_size, norm, eps),
        torch.from_numpy(rng.random((2, network.in_size)).round(1)),
    )
    layer_bounds = propagated(network, x, threat, torch.float64 if seed % 4 == 0 else torch.float32)
    layer_bounds.propagate(schedule=AdamSchedule(2))
    rows = normal(rng, 2, 4, 3).float().double()
    form, offset = layer_bounds.objective(rows)
    plain, tuned = (
        layer_bounds.relaxed.lowest(form) + offset,
        crown_bound(layer_bounds.relaxed, form, AdamSchedule(5)) + offset,
    )
    perturbations = layer_bounds.region.minimise(layer_bounds.relaxed.substitute(form)[0], exact=True)[1]
    points = with_worst_perturbations(allowed_points(rng, x, threat, 100), x, threat, perturbations)

    for bounds, z in zip(layer_bounds.neurons, layer_bounds.graph.exact.trace(points), strict=True):
        assert (bounds.lower <= z).all() and (z <= bounds.upper).all()
    seen = (rows @ network.forward(points).mT).amin(-1)
    assert (layer_bounds[:].ibp()(rows) <= seen).all()
    assert plain.isfinite().all() and (plain <= seen).all() and (tuned <= seen).all()


@pytest.mark.parametrize(("dense_up_to", "pooled"), [(0, False), (10**6, False), (10**5, True)])
def test_windows_give_the_bounds_of_whole_rows(dense_up_to, pooled, monkeypatch):
    monkeypatch.setattr(windows, "_DENSE_UP_TO", dense_up_to)
    rng, relu = np.random.default_rng(0), activation("relu")
    builder = Builder(2 * 21 * 20)
    first = Conv(normal(rng, 3, 2, 3, 2) / 3, (2, 21, 20), (2, 1), (1, 0, 2, 1), (1, 2))
    grid = torch.arange(first.out_size).view(first.out_shape).unfold(1, 2, 1).unfold(2, 3, 2)
    shape = tuple(grid.shape[:3]) if pooled else first.out_shape
    second, third = (Conv(normal(rng, 3, 3, 3, 3) / 5, shape, padding=(1, 1, 1, 1)) for _ in range(2))
    value = builder.apply(builder.linear(builder.input, first), relu)
    value = builder.apply(value, MaxPool(grid.reshape(-1, 6))) if pooled else value
    branch = builder.linear(builder.apply(builder.linear(value, second), relu), third)
    value = builder.apply(builder.add(value, branch), relu)
    network = builder.finish(builder.linear(value, Dense(normal(rng, 2, value.size))))
    x, threat = (
        torch.from_numpy(rng.random((2, 840))),
        random_threat(np.random.default_rng(0), 840, "inf", 0.05),
    )

    windowed = propagated(network, x, threat, torch.float64)
    monkeypatch.setattr(BoundGraph, "windows", [None] * 5)
    whole = propagated(network, x, threat, torch.float64)
    assert windowed.graph.__dict__["windows"][-2] is not None
    for ours, theirs in zip(windowed.neurons[:-1], whole.neurons, strict=False):
        unstable = (theirs.lower < 0) & (theirs.upper > 0)
        assert torch.equal(unstable, (ours.lower < 0) & (ours.upper > 0))
        assert torch.allclose(ours.lower[unstable], theirs.lower[unstable]) and torch.allclose(
            ours.upper[unstable], theirs.upper[unstable]
        )


def pooled_network(rng, pool_first=False):
    """A strided, padded convolution whose pool leaves some outputs unread, and a second one on top."""
    builder, relu = Builder(2 * 40 * 37), activation("relu")
    first = Conv(normal(rng, 6, 2, 2, 3) / 3, (2, 40, 37), (1, 1 + pool_first), (1, 0, 2, 1))
    grid = torch.arange(first.out_size).view(first.out_shape).unfold(1, 2, 2).unfold(2, 2, 3)
    second, pool = Conv(normal(rng, 2, 6, 2, 2) / 5, tuple(grid.shape[:3])), MaxPool(grid.reshape(-1, 4))
    value = builder.linear(builder.input, first, normal(rng, first.out_size))
    for step in (pool, relu) if pool_first else (relu, pool):
        value = builder.apply(value, step)
    value = builder.apply(builder.linear(value, second), relu)
    return builder.finish(builder.linear(value, Dense(normal(rng, 3, value.size))))


@pytest.mark.parametrize("pool_first", [False, True])
def test_a_stacked_pool_keeps_the_function_and_its_bounds(pool_first, monkeypatch):
    rng = np.random.default_rng(0)
    network, x = pooled_network(rng, pool_first), torch.from_numpy(rng.random((2, 2960)))
    threat = Threat("inf", 0.03, 2960, (0.0, 1.0))
    stacked = propagated(network, x, threat, torch.float64)
    assert stacked.graph.layers[0].nonlinearity.is_stacked and stacked.graph.windows[2] is not None
    assert torch.allclose(stacked.graph.exact.forward(x), network.forward(x))
    monkeypatch.setattr(graph, "stack_first_pool", lambda network: network)
    plain = propagated(network, x, threat, torch.float64)
    order = plain.graph.layers[0].nonlinearity.columns.flatten()
    assert torch.allclose(
        stacked.neurons[0].rounding_error, plain.neurons[0].rounding_error[..., order], 0.1, 0
    )
    for ours, theirs in zip(stacked.neurons[2], plain.neurons[2], strict=True):
        assert torch.allclose(ours, theirs)


@pytest.mark.parametrize(("outlier", "is_shared"), [(1, True), (1e6, False), (np.inf, False)])
def test_a_shared_allowance_covers_each_sample_and_spares_it_an_outlier(outlier, is_shared):
    rng = np.random.default_rng(0)
    network, x = pooled_network(rng), torch.from_numpy(rng.normal(size=(5, 2960)))
    x[4] *= outlier
    threat = Threat("inf", 0.1, 2960)
    together = propagated(network, x, threat, torch.float32).neurons[0]
    assert torch.equal(together.rounding_error[0], together.rounding_error[1]) == is_shared
    for at in range(4):
        alone = propagated(network, x[at, None], threat, torch.float32).neurons[0]
        assert (together.rounding_error[at] >= 0.999 * alone.rounding_error).all()
        assert torch.allclose(together.upper[at], alone.upper, atol=1e-3)


def test_float32_bounds_survive_heavy_cancellation():
    rng = np.random.default_rng(0)
    network, x = mlp(rng, [40, 30, 30, 2]), torch.from_numpy(rng.random((50, 40)) + 1e5)
    threat = random_threat(np.random.default_rng(1), 40, "inf", 1e-4)
    assert threat._clip is None
    layer_bounds, rows = (
        propagated(network, x, threat, torch.float32),
        torch.tensor([[[1.0, -1.0]]]).double().expand(50, 1, 2),
    )
    form, offset = layer_bounds.objective(rows)
    perturbations = layer_bounds.region.minimise(layer_bounds.relaxed.substitute(form)[0])[1]
    seen = (rows @ network.forward(with_worst_perturbations(x[:, None], x, threat, perturbations)).mT).amin(
        -1
    )
    assert (layer_bounds.relaxed.lowest(form) + offset <= seen).all()


@pytest.mark.parametrize("seed", range(18))
def test_kernel_machines(seed):
    rng, norm = np.random.default_rng(seed), list(ORDER)[seed % 3]
    machine, x = kernel_machine(rng, 3, 2), torch.from_numpy(rng.random((6, 3)).round(1))
    threat, rows = random_threat(rng, 3, norm, 10 ** rng.uniform(-2, 0.3)), normal(rng, 6, 3, 2)
    region = threat.region(x, torch.full((6,), threat.eps, dtype=torch.float64), torch.float64)
    bound = KernelProver.of(machine, threat.input_map, "cpu").minimise(x, region, rows, passes=3)[0]
    seen = (rows @ machine.forward(allowed_points(rng, x, threat, 2000)).mT).amin(-1)
    assert (bound <= seen).all()
    assert threat.eps > 0.03 or (seen - bound).max() < 0.1
