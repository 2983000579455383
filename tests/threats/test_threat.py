import ast
from pathlib import Path

import numpy as np
import pytest
import torch

import advaudit
from advaudit.core.rules import ArgMax
from advaudit.threats.threat import Threat

NORMS = {"1": 1, "2": 2, "inf": np.inf}
SCALE = torch.tensor([1.0, 0.0, 3.0, 0.25], dtype=torch.float64)


def case(norm, count=200):
    rng = np.random.default_rng(0)
    x, eps = torch.from_numpy(rng.random((count, 4))), torch.from_numpy(rng.random(count) / 2 + 0.01)
    return Threat(norm, 0.3, 4, (0.0, 1.0), SCALE), x, eps, torch.from_numpy(rng.normal(size=(count, 4)))


def test_only_the_threats_package_reads_the_norm_the_range_or_the_scale():
    assert not any(hasattr(Threat("2", 1, 1), name) for name in ("norm", "clip", "scale"))
    package = Path(advaudit.__file__).parent
    readers = [
        f"{path}:{node.lineno}"
        for path in package.rglob("*.py")
        if path.parent != package / "threats"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute)
        and node.attr in ("_norm", "_clip", "_scale", "_factors")
        and ast.unparse(node.value) != "self"
    ]
    assert readers == []


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_points_that_are_allowed_obey_every_limit_and_lie_in_the_outer_sets(norm, dtype):
    threat, x, eps, perturbations = case(norm)
    points = threat.nearest_allowed(x, perturbations, eps, np.dtype(dtype), share=0.99)
    allowed = threat.allows(x, points, eps)
    assert allowed.double().mean() > 0.9
    x, eps, points = x[allowed], eps[allowed], points[allowed]
    moving = [0, 2, 3]
    distance = np.linalg.norm(((points - x) / SCALE)[:, moving].numpy(), NORMS[norm], 1)
    assert (distance <= eps.numpy()).all() and np.allclose(threat.distance(x, points), distance)
    assert torch.equal(points[:, 1], x[:, 1]) and points.min() >= 0 and points.max() <= 1
    assert (points[:, moving].numpy().astype(dtype) == points[:, moving].numpy()).all()

    box, region = threat.feature_box(x, eps), threat.region(x, eps, torch.float32)
    assert (box.lower <= points).all() and (points <= box.upper).all()
    assert np.allclose(np.linalg.norm((box.costs * (points - x))[:, moving], box.order, 1), distance)
    u = threat.input_map.inverse(points - x)[:, None]
    assert (region.low <= u).all() and (u <= region.high).all() and (region.norm(u) <= region.eps).all()


def test_the_feature_box_is_tight_up_to_outward_rounding():
    threat, x, eps, _ = case("inf")
    box = threat.feature_box(x, eps)
    assert torch.allclose(box.lower, (x - eps[:, None] * SCALE).clamp(min=0), rtol=0, atol=1e-15)
    assert torch.allclose(box.upper, (x + eps[:, None] * SCALE).clamp(max=1), rtol=0, atol=1e-15)
    assert torch.equal(box.lower[:, 1], x[:, 1]) and torch.equal(box.upper[:, 1], x[:, 1])


@pytest.mark.parametrize("change", [[0, 1e-9, 0, 0], [0.31, 0, 0, 0], [0, 0, 0.6, 0], [np.nan, 0, 0, 0]])
def test_a_point_that_breaks_one_limit_is_not_allowed(change):
    threat, x, eps = case("2")[0], torch.full((1, 4), 0.5).double(), torch.tensor([0.3]).double()
    assert threat.allows(x, x, eps) and not threat.allows(x, x + torch.tensor(change).double(), eps)


@pytest.mark.parametrize(("norm", "dual"), [("1", np.inf), ("2", 2), ("inf", 1)])
def test_the_dual_norm_ignores_the_range(norm, dual):
    threat, _, _, rows = case(norm)
    exact = np.linalg.norm((rows * SCALE).numpy(), dual, 1)
    assert (threat.dual_norm(rows).numpy() >= exact).all() and np.allclose(threat.dual_norm(rows), exact)


def test_the_rivals_follow_from_what_counts_as_an_error():
    class Targeted(Threat):
        def is_error(self, prediction, y):
            return (prediction == 2) & (y != 2)

    rule, y = ArgMax((0, 1, 2, 3)), torch.tensor([0, 3])
    assert Threat("2", 1, 1).rivals(rule, y).all()
    assert Targeted("2", 1, 1).rivals(rule, y).tolist() == [[False, True, False], [False, False, True]]
