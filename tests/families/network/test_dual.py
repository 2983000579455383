"""No allowed point beats the separable dual, and it proves what linear relaxation cannot."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import advaudit
from advaudit.core.dataset import Dataset
from advaudit.core.linear_maps import Dense
from advaudit.core.verdicts import ATTACKED, CERTIFIED, UNDECIDED, Control
from advaudit.engine import cascade
from advaudit.engine.clean import evaluate_clean
from advaudit.engine.decide import decide
from advaudit.families.network import family
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.network.crown.branch import Specifications
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.families.network.crown.optimise import AdamSchedule, crown_bound
from advaudit.families.network.dual import stages
from advaudit.families.network.dual.ascent import Schedule, ascend, problems
from advaudit.families.network.dual.balls import norms_of_layers, propagate_balls
from advaudit.families.network.dual.neurons import Multipliers, segments
from advaudit.families.network.dual.pool import windows
from advaudit.families.network.dual.promise import Promise
from advaudit.families.network.dual.proofs import DUAL
from advaudit.families.network.dual.tighten import tighten_last_layer
from advaudit.families.network.model import Layer, MaxPool
from advaudit.families.network.relaxation import NeuronBounds
from advaudit.families.registry import family_of
from advaudit.readers.onnx import read_onnx
from advaudit.threats.threat import Threat
from tests.engine.cases import (
    ACTIVATIONS,
    ORDER,
    allowed_points,
    classifier,
    dense,
    exact_margin,
    mlp,
    normal,
    random_graph,
    random_threat,
    samples,
    verdicts,
)
from tests.families.network.test_runtime_rounding import near_the_edge, random_file, runner

TO_THE_END = Schedule(steps=15, gives_up=False, goal=torch.inf)


def dual_of(network, x, threat, rows, dtype=torch.float32, crown=False):
    """The problems for one row a sample, and the boxes."""
    graph = BoundGraph.of(network, threat.input_map, dtype, "cpu", lambda: None)
    region = threat.region(x, torch.full((len(x),), threat.eps, dtype=torch.float64), dtype)
    bounds, everyone = LayerBounds.around(graph, x, region), torch.arange(len(x))
    if crown:
        bounds.propagate()
    balls = propagate_balls(bounds, norms_of_layers(graph, threat.input_map), blocks=crown)
    specifications = Specifications(everyone, *bounds.objective(rows[:, None]))
    return problems(bounds, balls, specifications, everyone), bounds


def attacked(network, x, threat, rows, region, start):
    """The points on a descent of each row."""
    u, points = region.project(start), []
    for step in range(12):
        points.append(threat.input_map.perturb(x, u[:, 0].double() * (1 - 1e-5)))
        gradient = threat.input_map.backward(network.linearise(points[-1])[1](rows))
        u = region.project(u + 0.7**step * region.steepest_descent(gradient[:, None].to(u.dtype), u))
    points = torch.stack(points, 1)
    return points.clamp(*threat._clip) if threat._clip else points


def lowest_seen(network, rows, points):
    return (network.forward(points) * rows[:, None]).sum(-1).amin(-1)


def always(monkeypatch):
    """Let the dual have every sample, whether or not it is likely to pay."""
    monkeypatch.setattr(Promise, "lipschitz_share", lambda self, batch, at, scores=None: torch.ones(len(at)))
    monkeypatch.setattr(stages, "_CROWDED", 0)
    monkeypatch.setattr(stages, "_BETTER", torch.inf)


def without_crown(monkeypatch):
    """Treat every network as too large for linear relaxation."""
    monkeypatch.setattr(cascade, "MOST_RELAXATION_WORK", 0)
    monkeypatch.setattr(family, "MOST_RELAXATION_WORK", 0)


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs(seed):
    rng = np.random.default_rng(seed)
    network, norm = random_graph(rng), ["2", "2", "1", "inf"][seed % 4]
    eps = {"inf": 0.05, "2": 0.4, "1": 1.5}[norm] * 10 ** rng.uniform(-2, 0.5)
    threat = random_threat(rng, network.in_size, norm, eps)
    x, rows = torch.from_numpy(rng.random((3, network.in_size)).round(1)), normal(rng, 3, 3).float().double()
    dtype = torch.float64 if seed % 5 == 0 else torch.float32
    dual, bounds = dual_of(network, x, threat, rows, dtype, crown=seed % 3 == 0)
    found = ascend(dual, dual.start(), TO_THE_END)
    worst = attacked(network, x, threat, rows, dual.region, found.perturbation)
    points = torch.cat([allowed_points(rng, x, threat, 50), worst], 1)

    assert found.bound.isfinite().all() and (found.bound <= lowest_seen(network, rows, points)).all()
    trace = bounds.graph.exact.trace(points)
    for box, ball, z in zip(bounds.neurons, dual.balls, trace, strict=False):
        assert (box.lower <= z).all() and (z <= box.upper).all()
        assert (((z - box.centre) * ball.live).norm(dim=-1, keepdim=True) <= ball.radius).all()


def small_network(rng, dim, kind):
    if kind not in ("residual", "pool", "overlapping pool"):
        return mlp(rng, [dim, 8, 6, 2], kind)
    builder, relu = Builder(dim), activation("relu")
    value = builder.apply(dense(builder, builder.input, 8, rng), relu)
    if kind == "residual":
        branch = dense(builder, builder.apply(dense(builder, value, 5, rng), relu), 8, rng)
        value = builder.apply(
            builder.add(builder.add(value, branch), dense(builder, builder.input, 8, rng)), relu
        )
    else:
        value = builder.apply(value, MaxPool(torch.arange(8).unfold(0, 4, 4 if kind == "pool" else 2)))
    return builder.finish(dense(builder, value, 2, rng))


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("kind", [*ACTIVATIONS, "residual", "pool", "overlapping pool"], ids=str)
def test_few_features_agree_with_brute_force(kind, dim):
    rng = np.random.default_rng([dim, len(str(kind))])
    network, norm = small_network(rng, dim, kind), "21"[len(str(kind)) % 2 * (dim == 3)]
    threat, x = Threat(norm, 0.3, dim, (0.0, 1.0)), torch.from_numpy(rng.random((4, dim)))
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, 81 if dim == 2 else 21, dtype=torch.float64)] * dim)
    grid = grid / grid.norm(p=ORDER[norm], dim=1, keepdim=True).clamp(min=1)
    rows = normal(rng, 4, 2).float().double()
    least = lowest_seen(network, rows, (x[:, None] + 0.3 * grid).clamp(0, 1))
    dual, _ = dual_of(network, x, threat, rows, crown=True)
    bound = ascend(dual, dual.start(), TO_THE_END._replace(steps=25)).bound
    assert (bound <= least).all()
    clean = lowest_seen(network, rows, x[:, None])
    assert (clean - bound).sum() < 3 * (clean - least).sum() + 0.02


@pytest.mark.parametrize("kind", [None, *ACTIVATIONS], ids=str)
def test_each_neurons_minimum_agrees_with_a_fine_grid(kind):
    rng, count = np.random.default_rng(0), 200
    layer = Layer("", (), torch.zeros(count), kind and activation(*kind))
    centre, down, up, w, g = (3 * normal(rng, 1, 1, count) for _ in range(5))
    lower = centre + down.abs() * torch.from_numpy(
        rng.choice([-1, -1, 0.3], count)
    )  # a split may leave it out
    box = NeuronBounds(centre, lower, lower + 2 * up.abs(), torch.zeros_like(centre))
    neurons = segments(layer, box, torch.ones_like(centre))
    later = torch.full((1, 1, 1), 0.4, dtype=torch.float64)
    multipliers = Multipliers(w, g, later * neurons.growth + 0.3, later)

    z = torch.lerp(box.lower, box.upper, torch.linspace(0, 1, 2001, dtype=torch.float64)[:, None])
    a, h = z - centre, layer.activate(z) - layer.activate(centre)
    least = (w * h - g * a + multipliers.ball / 2 * a**2 - later / 2 * h**2).amin(1, keepdim=True)
    found = neurons.minimum(multipliers).values
    assert (found <= least + 1e-9).all()
    assert (least - found).mean() < (0.1 if kind and layer.nonlinearity.is_smooth else 0.005)


def test_each_windows_minimum_agrees_with_a_fine_grid():
    rng, count = np.random.default_rng(0), 60
    layer = Layer("", (), torch.zeros(3), MaxPool(torch.arange(3)[None]))
    centre, down, up, g = (normal(rng, count, 1, 3) for _ in range(4))
    lower = centre + down.abs() * torch.from_numpy(rng.choice([-1, -1, 0.3], (count, 1, 3)))
    box = NeuronBounds(centre, lower, lower + 2 * up.abs(), torch.zeros_like(centre))
    w, later = 2 * normal(rng, count, 1, 1), normal(rng, count, 1, 1).abs()
    multipliers = Multipliers(w, g, later + 0.5, later)

    z = torch.lerp(box.lower, box.upper, torch.cartesian_prod(*[torch.linspace(0, 1, 25).double()] * 3))
    a, h = z - centre, layer.activate(z) - layer.activate(centre)
    terms = (multipliers.ball / 2 * a**2 - g * a).sum(-1, keepdim=True) + w * h - later / 2 * h**2
    least, found = (
        terms.amin(1, keepdim=True),
        windows(layer, box, torch.ones_like(centre)).minimum(multipliers),
    )
    assert (found.values <= least + 1e-9).all() and (least - found.values).mean() < 0.01


def orthogonal_network(rng, size=40):
    """Each spectral norm is 1, as is each row's length, so the balls say far more than the boxes."""
    builder = Builder(size)
    value = builder.input
    for _ in range(3):
        weight = torch.linalg.qr(normal(rng, size, size)).Q
        value = builder.apply(
            builder.linear(value, Dense(weight), 0.1 * normal(rng, size)), activation("relu")
        )
    return builder.finish(dense(builder, value, 3, rng))


def test_it_beats_alpha_crown_and_the_lipschitz_bound():
    rng = np.random.default_rng(0)
    network, x, rows = orthogonal_network(rng), 0.3 * normal(rng, 8, 40), normal(rng, 8, 3).float().double()
    dual, bounds = dual_of(network, x, Threat("2", 0.5, 40), rows, crown=True)
    change = ascend(dual, dual.start(), TO_THE_END).bound - dual.offset[:, 0]
    relaxed = crown_bound(bounds.relaxed, dual.form, AdamSchedule(20))[:, 0]
    assert (change > 0.8 * relaxed).all() and (change > -0.8 * 0.5 * dual.form[3].norm(dim=-1)[:, 0]).all()


def test_it_tightens_the_last_boxes_and_no_attack_leaves_them():
    rng = np.random.default_rng(0)
    network, x, threat = orthogonal_network(rng), 0.3 * normal(rng, 1, 40), Threat("2", 0.5, 40)
    dual, bounds = dual_of(network, x, threat, normal(rng, 1, 3), crown=True)
    box = bounds.neurons[2]
    before = (box.upper - box.lower).sum()
    tighten_last_layer(bounds, dual.balls)
    assert (box.upper - box.lower).sum() < 0.95 * before

    hidden = replace(network, layers=(*network.layers[:2], replace(network.layers[2], nonlinearity=None)))
    rows, region = torch.cat([torch.eye(40), -torch.eye(40)]).double(), dual.region[torch.zeros(80).long()]
    z = hidden.forward(attacked(hidden, x.expand(80, -1), threat, rows, region, 0 * region.low))
    assert (box.lower <= z).all() and (z <= box.upper).all()


@pytest.mark.parametrize("large", [False, True])
def test_the_cascade_uses_it_from_fast_on(large, monkeypatch):
    if large:
        without_crown(monkeypatch)
        monkeypatch.setattr(family, "_DUAL_PASSES", 1)
    rng = np.random.default_rng(1)
    model = classifier(orthogonal_network(rng))
    data, threat = samples(rng, model, 60), Threat("2", 0.35, 40)
    fast, standard = (verdicts(model, data, threat, effort) for effort in ("fast", "standard"))
    assert (np.array(fast.methods)[fast.method] == DUAL).sum() >= 3
    assert standard.counts.certified > fast.counts.certified
    assert bool(fast.skipped) == large


def test_it_is_not_tried_where_it_cannot_pay(monkeypatch):
    monkeypatch.setattr(stages.OpenDuals, "of", lambda *_, **__: pytest.fail("the dual ran"))
    rng = np.random.default_rng(0)
    model = classifier(mlp(rng, [30, *[30] * 8, 3]))
    data = samples(rng, model, 20)
    assert verdicts(model, data, Threat("2", 0.1, 30), "fast").counts.certified


@pytest.mark.parametrize("seed", range(4))
def test_its_branching_agrees_with_a_mixed_integer_solver(seed, monkeypatch):
    always(monkeypatch), without_crown(monkeypatch)
    monkeypatch.setattr(family, "_DUAL_PASSES", 1)
    monkeypatch.setattr(stages, "_BRANCHES", 1.0)
    rng = np.random.default_rng(seed)
    model = classifier(mlp(rng, [4, 6, 5, 2]))
    data, threat = samples(rng, model, 10), random_threat(rng, 4, "1", 0.7)
    # With no attack, only the soundness of the bound keeps a sample from a certificate.
    monkeypatch.setattr("advaudit.engine.batch.Batch._accept", lambda *_: None)
    outcome = verdicts(model, data, threat, "standard")
    rows = model.rule.rows(data.y).numpy()
    robust = np.array(
        [
            exact_margin(model.function, *each, threat) > 0
            for each in zip(rows[:, 0], data.stored, strict=True)
        ]
    )
    assert not (~robust & (outcome.verdict == CERTIFIED)).any()
    assert (robust & (outcome.verdict == UNDECIDED)).sum() <= 1 and not (outcome.verdict == ATTACKED).any()


def test_float32_bounds_survive_heavy_cancellation():
    rng = np.random.default_rng(0)
    network, x = mlp(rng, [40, 30, 30, 2]), torch.from_numpy(rng.random((50, 40)) + 1e5)
    threat, rows = Threat("2", 1e-3, 40), torch.tensor([[1.0, -1.0]]).double().expand(50, 2)
    dual, _ = dual_of(network, x, threat, rows)
    found = ascend(dual, dual.start(), TO_THE_END)
    worst = attacked(network, x, threat, rows, dual.region, found.perturbation)
    assert (found.bound <= lowest_seen(network, rows, worst)).all()


@pytest.mark.parametrize("hidden", [("Relu",), ("Tanh", "LeakyRelu")], ids=len)
@pytest.mark.parametrize("head", ["Softmax", "Sigmoid"])
@pytest.mark.parametrize(("dtype", "offset", "eps"), [(np.float16, 6, 1e-2), (np.float32, 3e4, 5e-3)])
def test_no_certified_sample_falls_on_the_runtime(dtype, offset, eps, head, hidden, monkeypatch):
    always(monkeypatch), without_crown(monkeypatch)
    monkeypatch.setattr(family, "_DUAL_PASSES", 1)
    rng = np.random.default_rng([len(hidden), int(offset), len(head)])
    proto = random_file(rng, dtype, head, hidden, offset)
    model, run, threat = read_onnx(proto, name="model"), runner(proto, dtype), Threat("2", eps, 6)
    x = near_the_edge(rng, run, offset + rng.normal(size=(150, 6)), eps / 2).astype(dtype).astype(float)
    y = run(x).argmax(1)
    data = Dataset(x, torch.from_numpy(y), np.arange(len(x)))
    points = allowed_points(rng, torch.from_numpy(x), threat, 300).numpy()
    falls = (run(points.reshape(-1, 6)).argmax(1).reshape(len(x), -1) != y[:, None]).any(1)

    # Without the file no attack can use the runtime's errors, and so hide a false certificate.
    clean = evaluate_clean(family_of(model), data, threat)
    proofs = family_of(replace(model, runtime=None)), data, threat, replace(clean, radius=0 * clean.radius)
    certified = decide(*proofs, Control("fast")).verdict == CERTIFIED
    assert certified.sum() >= 10 and falls.any()
    assert not (falls & certified).any()


def test_budgets_targets_and_curves():
    rng = np.random.default_rng(2)
    layers = [torch.nn.Linear(30, size) for size in (30, 30, 3)]
    for layer in layers:
        layer.weight.data = torch.linalg.qr(normal(rng, 30, 30)).Q[: layer.out_features].float()
        layer.bias.data.zero_()
    module = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.LeakyReLU(0.1), layers[2])
    x = torch.from_numpy(rng.normal(size=(60, 30))).float()
    data, eps = (x.numpy(), module(x).argmax(1).numpy()), 0.6
    options = {"effort": "fast", "feature_scale": [1.0] * 25 + [0.5] * 4 + [0.0]}

    plain, targeted = (advaudit.audit(module, data, eps, **options, **more) for more in ({}, {"target": [0]}))
    for report in (plain, targeted):
        assert DUAL in str(report.to_dict())
    curve = advaudit.risk_curve(module, data, [eps / 2, eps], **options)
    assert curve.points[-1].certified >= plain.to_dict()["samples"]["certified"]
