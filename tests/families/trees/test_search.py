"""Verdicts and distances against enumeration with the library's own `predict`, and against a MILP."""

import itertools
import pickle
import time

import lightgbm
import numpy as np
import pytest
import xgboost
from distributed import LocalCluster
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)

import advaudit
from advaudit.readers.models import read_model
from tests.families.trees.milp import has_error

ORDERS = {"inf": np.inf, "2": 2, "1": 1}
MODELS = {
    # An even number of pure trees, whose votes often tie.
    "forest": lambda: RandomForestClassifier(6, random_state=0),
    "threaded forest": lambda: RandomForestClassifier(4, random_state=0, n_jobs=2),
    "boosting": lambda: GradientBoostingClassifier(n_estimators=12, learning_rate=0.4, random_state=0),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=5, max_depth=4),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=12, max_depth=4, n_jobs=1),
    "lightgbm": lambda: lightgbm.LGBMClassifier(
        n_estimators=12, num_leaves=8, min_child_samples=5, zero_as_missing=True, verbose=-1, n_jobs=1
    ),
}


def fitted(name, classes, folder, features=3, whole=True):
    """A model, its file, and rows that it has not seen. A file has no runtime to lean on."""
    random = np.random.default_rng(classes)
    x = (
        random.integers(-4, 5, (340, features)).astype(float)
        if whole
        else 3 * random.normal(size=(340, features))
    )
    signal = x[:, 0] + x[:, 1] * np.sign(x[:, 2] + 0.1) + random.normal(size=len(x))
    y = np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes))
    model = MODELS[name]().fit(x[40:], y[40:])
    (path := folder / "model.pkl").write_bytes(pickle.dumps(model))
    return model, path, x[:40], y[:40]


def verdicts(report):
    found = report.evidence.verdicts
    return "".join(found.verdict_names[at][0] for at in found.verdict)


def replay(model, report, x, eps, order, is_error):
    witnesses = report.evidence.witnesses
    assert (np.linalg.norm(witnesses.x - x[witnesses.row], order, axis=1) <= eps).all()
    assert not len(witnesses.x) or is_error(model.predict(witnesses.x), witnesses.label).all()


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", MODELS)
def test_whole_numbers_agree_with_enumeration(name, classes, tmp_path):
    model, path, x, y = fitted(name, classes, tmp_path)
    x[::5, 1] = x[::5, 1] if name == "boosting" else np.nan
    threat = {
        "default": {"integer": True, "min": -4, "max": 4},
        "features": {"2": {"budget": 2, "integer": True, "direction": "up"}},
    }
    moves = np.array(list(itertools.product(range(-3, 4), range(-3, 4), range(7))), float)
    points = x[:, None] + moves
    labels = model.predict(points.reshape(-1, 3)).reshape(len(x), -1)
    valid = ~(np.abs(points[..., :2]) > 4).any(-1)
    for (norm, order), eps in zip(ORDERS.items(), (1, 1.5, 2), strict=True):
        allowed = valid & (np.linalg.norm(moves / [1, 1, 2], order, axis=1) <= eps)
        broken = (allowed & (labels != y[:, None])).any(1)
        truth = np.select([model.predict(x) != y, broken], ["m", "a"], "c")
        assert verdicts(advaudit.audit(path, (x, y), eps, norm=norm, threat=threat)) == "".join(truth)


def distances_by_enumeration(model, path, x, y, order):
    """The nearest point of each cell lies at the sample or just beside a cut, in each feature."""
    nodes = read_model(path).function.nodes
    sides = [np.unique(nodes.cuts[nodes.feature[nodes.owners] == at]) for at in range(3)]
    distances = []
    for row, label in zip(x, y, strict=True):
        axes = [
            np.r_[at, np.where(cuts < at, cuts, np.nextafter(cuts, np.inf))]
            for at, cuts in zip(row, sides, strict=True)
        ]
        points = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
        distances.append(np.linalg.norm(points - row, order, axis=1)[model.predict(points) != label].min())
    return np.array(distances)


@pytest.mark.parametrize(("name", "classes"), [("forest", 2), ("forest", 3), ("xgboost", 3), ("lightgbm", 2)])
@pytest.mark.parametrize("norm", ORDERS)
def test_a_curve_has_each_exact_distance(name, classes, norm, tmp_path):
    model, path, x, y = fitted(name, classes, tmp_path)
    x, y = x[:16] + np.random.default_rng(0).uniform(-0.4, 0.4, (16, 3)), y[:16]
    truth = distances_by_enumeration(model, path, x, y, ORDERS[norm])
    curve = advaudit.risk_curve(path, (x, y), None if norm == "2" else [0.1, 0.5], norm=norm)
    assert (curve.radii.proven <= truth * (1 + 1e-15)).all()
    assert (truth <= curve.radii.attacked * (1 + 1e-15)).all()
    np.testing.assert_allclose(curve.radii.proven, curve.radii.attacked, 1e-9)
    assert not any(point.undecided for point in curve.points)
    if norm == "2":
        assert 0.3 < curve.points[-1].eps / np.quantile(truth[truth > 0], 0.75) < 3


@pytest.mark.parametrize(
    ("name", "classes", "targets"), [("xgboost", 2, None), ("boosting", 3, None), ("histogram", 4, [0, 2])]
)
@pytest.mark.parametrize(("norm", "eps"), [("inf", 0.9), ("2", 1.3), ("1", 1.7)])
def test_verdicts_agree_with_a_milp(name, classes, targets, norm, eps, tmp_path):
    model, path, x, y = fitted(name, classes, tmp_path, features=6, whole=False)
    kept = ~np.isin(y, targets or [])
    x, y, trees = x[kept][:20], y[kept][:20], read_model(path).function

    def is_error(predicted, labels):
        return predicted != labels if targets is None else np.isin(predicted, targets)

    report = advaudit.audit(path, (x, y), eps, norm=norm, target=targets, keep_examples=True)
    broken = [has_error(trees, *row, eps, ORDERS[norm], targets) for row in zip(x, y, strict=True)]
    assert verdicts(report) == "".join(
        np.select([is_error(model.predict(x), y), np.array(broken)], ["m", "a"], "c")
    )
    assert {"a", "c"} <= set(verdicts(report))
    replay(model, report, x, eps, ORDERS[norm], is_error)


@pytest.mark.parametrize("norm", ORDERS)
def test_distances_in_many_dimensions_agree_with_a_milp(norm):
    """Just inside its distance a sample is as hard as it can be, so these searches need the relaxation."""
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 30))
    y = (x.sum(1) > 0).astype(int)
    model = xgboost.XGBClassifier(n_estimators=50, max_depth=3, n_jobs=1).fit(x, y).get_booster()
    radii, trees = (
        advaudit.risk_curve(model, (x[:3], y[:3]), 1e3, norm=norm).radii,
        read_model(model).function,
    )
    for row, label, proven, attacked in zip(x, y, radii.proven, radii.attacked, strict=False):
        assert attacked == pytest.approx(proven, rel=1e-9)
        assert has_error(trees, row, label, attacked * 1.001, ORDERS[norm]) is True
        assert has_error(trees, row, label, attacked * 0.999, ORDERS[norm]) is False


@pytest.mark.parametrize("norm", ["inf", "1"])
def test_distances_of_whole_numbers_that_add_up_to_eps(norm, tmp_path):
    """Thresholds halfway between whole numbers put many cells at a distance of 1, give or take an ulp."""
    for name in ("histogram", "lightgbm"):
        model, path, x, y = fitted(name, 2, tmp_path)
        report = advaudit.audit(path, (x, y), 1, norm=norm, keep_examples=True)
        assert "u" not in verdicts(report)
        replay(model, report, x, 1, ORDERS[norm], np.not_equal)


@pytest.mark.parametrize("name", ["forest", "histogram", "xgboost", "lightgbm"])
@pytest.mark.parametrize("eps", [0.5, 1])
def test_a_ball_that_ends_on_a_threshold_is_decided(name, eps, tmp_path):
    model, path, x, y = fitted(name, 2, tmp_path)
    report = advaudit.audit(path, (x, y), eps, norm="inf", keep_examples=True)
    moves = np.array(list(itertools.product(np.arange(-eps, eps + 0.1, 0.25), repeat=3)))
    broken = (model.predict((x[:, None] + moves).reshape(-1, 3)).reshape(len(x), -1) != y[:, None]).any(1)
    assert verdicts(report) == "".join(np.select([model.predict(x) != y, broken], ["m", "a"], "c"))
    replay(model, report, x, eps, np.inf, np.not_equal)


def test_a_live_model_and_attacks_alone_find_the_same_errors(tmp_path):
    model, path, x, y = fitted("xgboost", 3, tmp_path)
    exact = verdicts(advaudit.audit(path, (x, y), 1.2, clip=(-4, 4)))
    assert verdicts(advaudit.audit(model, (x, y), 1.2, clip=(-4, 4))) == exact
    assert verdicts(advaudit.audit(model.get_booster(), (x, y), 1.2, clip=(-4, 4))) == exact
    assert verdicts(advaudit.audit(path, (x, y), 1.2, clip=(-4, 4), effort="attack")) == exact.replace(
        "c", "u"
    )


def test_a_normalisation_is_folded_into_the_thresholds(tmp_path):
    _, path, x, y = fitted("xgboost", 2, tmp_path, whole=False)
    moved = advaudit.audit(path, (4 * x + 3, y), 4, norm="inf", mean=3, std=4)
    assert verdicts(moved) == verdicts(advaudit.audit(path, (x, y), 1, norm="inf"))


def test_a_timeout_ends_a_long_search():
    random = np.random.default_rng(0)
    x, y = random.random((600, 60)), random.integers(0, 2, 600)
    model = RandomForestClassifier(60, random_state=0).fit(x, y)
    advaudit.audit(model, (x[:2], y[:2]), 0.001)  # compiles
    started = time.monotonic()
    curve = advaudit.risk_curve(model, (x, y), [0.2, 0.4, 0.6], norm="2", effort="thorough", timeout=1)
    assert curve.run.stopped == "timeout"
    assert time.monotonic() - started < 30
    assert (curve.radii.proven <= curve.radii.attacked).all()


def test_a_cluster_gives_the_same_verdicts(tmp_path):
    _, path, x, y = fitted("forest", 4, tmp_path)
    local = advaudit.audit(path, (x, y), 1.2)
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None, silence_logs=50) as cluster:
        assert verdicts(advaudit.audit(path, (x, y), 1.2, cluster=cluster.scheduler_address)) == verdicts(
            local
        )
