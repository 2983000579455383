"""Random models and threats, and answers worked out without the code under test."""

import itertools
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, milp

from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.linear_maps import Conv, Dense
from advaudit.core.rules import ArgMax, OneScore
from advaudit.core.verdicts import ATTACKED, Control
from advaudit.core.votes import Votes
from advaudit.engine.clean import evaluate_clean
from advaudit.engine.decide import decide
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.network.model import MaxPool
from advaudit.families.registry import family_of
from advaudit.threats.threat import Threat

ORDER = {"1": 1, "2": 2, "inf": np.inf}
ACTIVATIONS = [
    ("relu",),
    ("leaky_relu", 0.1),
    ("leaky_relu", -0.5),
    ("leaky_relu", 2.0),
    ("elu", 1.0),
    ("elu", 1.7),
    ("elu", -0.4),
    ("clip", -0.3, 0.5),
    ("clip", -np.inf, 0.2),
    ("sigmoid",),
    ("tanh",),
    ("softplus",),
    ("gelu",),
    ("gelu_tanh",),
    ("silu",),
]


class Runtime:
    """A runtime that answers with a function of the inputs."""

    def __init__(self, answer):
        self.answer = answer

    def predict(self, x, scores):
        return self.answer(torch.from_numpy(x)).long().numpy()


def normal(rng, *shape):
    return torch.from_numpy(rng.normal(size=shape))


def dense(builder, value, size, rng):
    weight = normal(rng, size, value.size) * 1.5 / value.size**0.5
    return builder.linear(value, Dense(weight), 0.2 * normal(rng, size))


def mlp(rng, sizes, kind=("relu",)):
    builder = Builder(sizes[0])
    value = builder.input
    for size in sizes[1:-1]:
        value = builder.apply(dense(builder, value, size, rng), activation(*kind))
    return builder.finish(dense(builder, value, sizes[-1], rng))


def random_graph(rng):
    """Convolutions, pooling, residual sums and dense layers, with any activations."""

    def bent(value):
        kind = ("relu",) if rng.random() < 0.5 else ACTIVATIONS[rng.integers(len(ACTIVATIONS))]
        return builder.apply(value, activation(*kind))

    def convolved(value, conv):
        return builder.linear(value, conv, 0.2 * normal(rng, conv.out_size))

    shape = (2, int(rng.integers(9, 13)), int(rng.integers(9, 13)))
    builder = Builder(int(np.prod(shape)))
    value = builder.scale(builder.input, 1 + 0.2 * normal(rng, 2).repeat_interleave(shape[1] * shape[2]))
    for _ in range(rng.integers(1, 4)):
        step = rng.choice(["conv", "conv", "residual", "max", "mean"]) if min(shape[1:]) > 3 else "residual"
        if step == "residual":
            first, second = (Conv(normal(rng, 2, 2, 3, 3) / 4, shape, padding=(1, 1, 1, 1)) for _ in range(2))
            value = bent(builder.add(value, convolved(bent(convolved(value, first)), second)))
        elif step == "conv":
            groups, kernel = int(rng.integers(1, 3)), rng.integers(1, 3, 2)
            stride, padding, dilation = (
                tuple(rng.integers(low, 3, n).tolist()) for low, n in ((1, 2), (0, 4), (1, 2))
            )
            conv = Conv(normal(rng, 2, 2 // groups, *kernel) / 2, shape, stride, padding, dilation, groups)
            value, shape = bent(convolved(value, conv)), conv.out_shape
        else:
            stride = int(rng.integers(1, 3))
            mean = Conv(
                torch.full((2, 1, 2, 2), 0.25, dtype=torch.float64), shape, (stride, stride), groups=2
            )
            grid = torch.arange(value.size).view(shape).unfold(1, 2, stride).unfold(2, 2, stride)
            value = (
                builder.apply(value, MaxPool(grid.reshape(-1, 4)))
                if step == "max"
                else builder.linear(value, mean)
            )
            shape = mean.out_shape
    value = dense(builder, bent(dense(builder, value, 8, rng)), 3, rng)
    return builder.finish(bent(value) if rng.random() < 0.2 else value)


def kernel_machine(rng, dim, scores, vectors=12):
    builder = Builder(dim)
    front = builder.scale(builder.input, 1 + normal(rng, dim).abs(), normal(rng, dim) / 4)
    front = builder.finish(dense(builder, front, dim, rng) if rng.random() < 0.4 else front)
    centres = front.forward(torch.from_numpy(rng.random((vectors, dim))))
    return KernelMachine(
        front, centres, Dense(normal(rng, scores, vectors)), normal(rng, scores) / 5, 1.5 / dim
    )


def classifier(function, votes=0, dtype=np.float32):
    classes = tuple(range(votes or max(2, function.out_size)))
    rule = Votes if votes else OneScore if function.out_size == 1 else ArgMax
    return Classifier(function, rule(classes), (function.in_size,), np.dtype(dtype), "test")


def random_threat(rng, dim, norm, eps):
    scale = torch.from_numpy(rng.random(dim) * 2 * (np.arange(dim) % 4 != 1)) if rng.random() < 0.4 else None
    return Threat(norm, eps, dim, (0.0, 1.0) if rng.random() < 0.6 else None, scale)


def samples(rng, model, count):
    """Points of the unit cube, some on its faces, labelled as the model labels them."""
    x = (rng.random((count, model.function.in_size)) * 1.3 - 0.15).clip(0, 1)
    return Dataset(x, model.rule.predict(model.function.forward(torch.from_numpy(x))), np.arange(count))


def screened(model, data, threat):
    """Without Lipschitz certificates, so that the stages have to do all the work."""
    clean = evaluate_clean(family_of(model), data, threat)
    return replace(clean, radius=torch.zeros_like(clean.radius))


def verdicts(model, data, threat, effort, **control):
    return decide(
        family_of(model), data, threat, screened(model, data, threat), Control(effort, **control), keep=None
    )


def allowed_points(rng, x, threat, count):
    """(samples, count, features): mostly on the edge of the allowed set, dense and sparse."""
    u = rng.normal(size=(len(x), count, threat.dim))
    u[:, ::2] = np.sign(u[:, ::2])
    u[:, ::3] *= np.abs(u[:, ::3]) * rng.random(u[:, ::3].shape) > 0.8
    u *= threat.eps / np.linalg.norm(u, ORDER[threat._norm], -1, keepdims=True).clip(min=1e-9)
    u[:, ::5] *= rng.random((len(x), 1, 1))
    points = x[:, None] + torch.from_numpy(u) * (1 if threat._scale is None else threat._scale)
    return points.clamp(*threat._clip) if threat._clip else points


def distance(x, points, threat):
    steps = (points - x).numpy()
    if threat._scale is not None:
        assert not steps[..., threat._scale.numpy() == 0].any()
        steps = steps / threat._scale.clamp(min=1e-300).numpy()
    return np.linalg.norm(steps, ORDER[threat._norm], -1)


def check_witnesses(model, data, threat, outcome):
    assert outcome.attacked.tolist() == np.flatnonzero(outcome.verdict == ATTACKED).tolist()
    index, points = torch.from_numpy(outcome.attacked), torch.from_numpy(outcome.examples).double()
    assert (distance(data.take(index), points, threat) <= threat.eps).all()
    assert threat._clip is None or torch.equal(points, points.clamp(*threat._clip))
    assert (model.rule.predict(model.function.forward(points)) != data.y[index]).all()


def exact_margin(network, row, x, threat):
    """The least of row·scores for a dense ReLU network under ℓ∞ or ℓ1, as a mixed-integer program."""
    dim, hidden = threat.dim, [len(layer.bias) for layer in network.layers[:-1]]
    edges = list(itertools.accumulate([0, dim, dim, dim, *hidden, *hidden]))
    point, up, down, *rest = (np.eye(edges[-1])[a:b] for a, b in itertools.pairwise(edges))
    scale = np.ones(dim) if threat._scale is None else threat._scale.numpy()
    rules = [
        LinearConstraint(point - scale[:, None] * (up - down), x, x),
        LinearConstraint(up + down, 0, threat.eps),
    ]
    if threat._norm == "1":
        rules.append(LinearConstraint((up + down).sum(0), 0, threat.eps))
    value, size = point, np.abs(x) + scale * threat.eps
    for layer, output, on in zip(network.layers, rest[: len(hidden)], rest[len(hidden) :], strict=False):
        weight, bias = layer.terms[0].op.matrix().numpy(), layer.bias.numpy()
        size = np.abs(weight) @ size + np.abs(bias)
        rules += [
            LinearConstraint(output - weight @ value, bias),
            LinearConstraint(output - weight @ value + size[:, None] * on, ub=bias + size),
            LinearConstraint(output - size[:, None] * on, ub=0),
        ]
        value = output
    low, high, binary = (
        np.zeros(edges[-1]),
        np.full(edges[-1], np.inf),
        np.arange(edges[-1]) >= edges[3 + len(hidden)],
    )
    low[:dim], high[:dim] = threat._clip or (-np.inf, np.inf)
    high[binary] = 1
    last = network.layers[-1]
    cost = row @ last.terms[0].op.matrix().numpy() @ value
    answer = milp(
        cost, constraints=rules, integrality=binary, bounds=Bounds(low, high), options={"mip_rel_gap": 0}
    )
    return answer.fun + row @ last.bias.numpy()
