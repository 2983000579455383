"""Small grids, against a listing of every allowed point."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from advaudit.core.dataset import Dataset
from advaudit.core.linear_maps import Dense
from advaudit.core.verdicts import ATTACKED, CERTIFIED, UNDECIDED, Control
from advaudit.engine import enumeration
from advaudit.engine.clean import evaluate_clean
from advaudit.engine.decide import decide
from advaudit.engine.family import Family
from advaudit.engine.radii import bracket
from advaudit.families.network.builder import Builder
from advaudit.families.registry import family_of
from advaudit.readers.threat import make_threat
from advaudit.threats.grid import small_grids
from tests.engine.cases import Runtime, classifier, dense, kernel_machine, mlp, verdicts
from tests.threats.grids import EPS, grid_case, grid_points, is_allowed, truly_attacked

NORMS = ["inf", "2", "1"]


def centred(rng, sizes):
    """A network on inputs around 3, so that its classes meet among the samples."""
    builder = Builder(4)
    ones = torch.ones(4, dtype=torch.float64)
    return builder.finish(
        builder.network(builder.scale(builder.input, ones / 2, -1.5 * ones), mlp(rng, sizes))
    )


def model_of(kind, rng):
    if kind == "kernel":
        machine = kernel_machine(rng, 4, 3)
        return classifier(replace(machine, front=centred(rng, (4, 4))))
    sizes = {"linear": (4, 3), "votes": (4, 6), "network": (4, 12, 3)}[kind]
    return classifier(centred(rng, sizes), votes=4 * (kind == "votes"))


def check(outcome, truth, data, norm):
    assert outcome.verdict.tolist() == np.where(truth, ATTACKED, CERTIFIED).tolist()
    assert 0 < truth.sum() < len(truth)
    for row, example in zip(data.stored[outcome.attacked], outcome.examples, strict=True):
        counts = np.round(example * data.scale)
        assert (counts / data.scale == example).all() and is_allowed(row, counts, norm)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", ["linear", "votes", "network", "kernel"])
def test_small_grids_are_decided_exactly_at_fast_effort(kind, norm):
    rng = np.random.default_rng(1)
    model = model_of(kind, rng)
    data, threat = grid_case(rng, model, norm)
    check(verdicts(model, data, threat, "fast"), truly_attacked(model, data, norm), data, norm)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", ["linear", "network"])
def test_splitting_alone_decides_them_too(kind, norm, monkeypatch):
    monkeypatch.setattr(enumeration, "_LEVELS", {})
    rng = np.random.default_rng(1)
    model = model_of(kind, rng)
    data, threat = grid_case(rng, model, norm)
    check(verdicts(model, data, threat, "standard"), truly_attacked(model, data, norm), data, norm)


class Unprovable(Family):
    def stages(self, plan):
        yield from ()


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("scale", [1.0, 7.0])
def test_a_family_without_proofs_is_decided_on_its_runtime(norm, scale):
    rng = np.random.default_rng(2)
    inner = model_of("network", rng)
    builder = Builder(4)
    stretched = builder.scale(builder.input, torch.full((4,), scale, dtype=torch.float64))
    model = classifier(builder.finish(builder.network(stretched, inner.function)))
    model = replace(model, runtime=Runtime(lambda x: model.function.forward(x).argmax(1)))
    data, threat = grid_case(rng, model, norm, scale=scale)
    family = Unprovable(model)
    outcome = decide(family, data, threat, evaluate_clean(family, data, threat), Control("fast"), keep=None)
    check(outcome, truly_attacked(model, data, norm), data, norm)


@pytest.mark.parametrize("norm", NORMS)
def test_a_curve_agrees_at_every_point(norm):
    rng = np.random.default_rng(1)
    model = model_of("network", rng)
    data, threat = grid_case(rng, model, norm, count=20)
    family, points = family_of(model), ["0.5", "1", EPS[norm]]
    clean = evaluate_clean(family, data, threat)
    radii = bracket(family, data, threat, clean, Control("fast"), list(map(float, points)))
    for eps in points:
        truth = truly_attacked(model, data, norm, eps=eps)
        assert ((radii.upper <= float(eps)) == truth).all() and ((radii.lower > float(eps)) == ~truth).all()


@pytest.mark.parametrize("norm", NORMS)
def test_the_listed_grid_is_the_allowed_set(norm):
    rng = np.random.default_rng(3)
    data, threat = grid_case(rng, model_of("linear", rng), norm, count=15)
    x, eps = data.take(slice(None)), torch.full((15,), threat.eps, dtype=torch.float64)
    expected = [set(map(tuple, grid_points(row, norm))) for row in data.stored]
    most = sorted(map(len, expected))[7]
    listed = [set() for _ in expected]
    for grid in small_grids(threat.feature_box(x, eps), x, eps, most):
        for sample, point in zip(grid.sample, grid.points(x, torch.arange(len(grid.sample))), strict=True):
            listed[sample].add(tuple(point.tolist()))
    assert listed == [points if len(points) <= most else set() for points in expected]
    for row, points in zip(x[:4], expected, strict=False):
        around = row + torch.tensor(list(itertools.product(range(-4, 5), range(-1, 6), (0, 1), range(-4, 2))))
        allowed = threat.allows(row.expand_as(around), around, eps[:1].expand(len(around)))
        assert set(map(tuple, around[allowed].tolist())) == points


@pytest.mark.parametrize("norm", ["2", "1"])
def test_mixed_features_of_a_linear_model_are_decided(norm):
    rng = np.random.default_rng(4)
    builder = Builder(4)
    shifted = builder.scale(builder.input, torch.ones(4).double(), torch.full((4,), -3.0).double())
    model = classifier(builder.finish(dense(builder, shifted, 1, rng)))
    data, threat = grid_case(rng, model, norm, count=80, integer=(False, True, True, True))
    truth, power = [], int(norm)
    for row, label in zip(data.stored, data.y, strict=True):
        points = grid_points(row, norm)
        points = points[points[:, 0] == row[0]]
        left = threat.eps**power - (np.abs((points - row)[:, [1, 3]] / [2, 1.5]) ** power).sum(1)
        room = np.outer(left.clip(min=0) ** (1 / power), [1, 0, 0, 0])
        ends = torch.from_numpy(np.r_[points - room, points + room].clip(0, 6))
        truth.append(bool((model.rule.predict(model.function.forward(ends)) != label).any()))
    outcome = verdicts(model, data, threat, "fast")
    assert outcome.verdict.tolist() == np.where(truth, ATTACKED, CERTIFIED).tolist() and any(truth)
    for row, example in zip(data.stored[outcome.attacked], outcome.examples, strict=True):
        assert is_allowed(row, example, norm) and (example[1:] % 1 == 0).all()


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    ("eps", "budget", "verdict"),
    [(0.3, 10, ATTACKED), (1 / 3, 9, ATTACKED), (3, 1, ATTACKED), (np.nextafter(3, 0), 1, CERTIFIED)],
)
def test_a_move_of_exactly_the_budget_is_allowed(norm, eps, budget, verdict):
    builder = Builder(1)
    score = builder.linear(builder.input, Dense(torch.ones(1, 1).double()), torch.tensor([-2.5]).double())
    model, data = (
        classifier(builder.finish(score)),
        Dataset(np.zeros((1, 1)), torch.tensor([0]), np.arange(1)),
    )
    threat = make_threat(data, norm, float(eps), threat_file={"default": {"budget": budget, "integer": True}})
    assert verdicts(model, data, threat, "fast").verdict[0] == verdict


def test_a_point_that_rounding_decides_is_not_certified():
    builder = Builder(1)
    score = builder.linear(builder.input, Dense(torch.ones(1, 1).double()), torch.tensor([-1.0]).double())
    model, data = (
        classifier(builder.finish(score)),
        Dataset(np.zeros((1, 1)), torch.tensor([0]), np.arange(1)),
    )
    threat = make_threat(data, "inf", 1, threat_file={"default": {"integer": True}})
    assert verdicts(model, data, threat, "standard").verdict[0] == UNDECIDED
