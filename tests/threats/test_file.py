"""The threat file: what it means, what is refused, and the first one that `advaudit threat` writes."""

import json
import tomllib
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

import advaudit
from advaudit.cli.group import cli
from advaudit.core.columns import InputColumn
from advaudit.core.dataset import Dataset
from advaudit.errors import InputError
from advaudit.readers.threat import make_threat

NAN, INF = float("nan"), float("inf")
COLUMNS = (InputColumn(), InputColumn("category", ("a", "b")), InputColumn(accepts_missing=True))
ROWS = np.array([[30, 1, 0.5], [40, 0, NAN]])
DATA = Dataset(
    ROWS,
    torch.zeros(2).long(),
    np.array([7, 9]),
    feature_names=("age", "job", "debt"),
    columns=COLUMNS,
    path="d.csv",
)
X, ONES = DATA.take(slice(None)), torch.ones(2, dtype=torch.float64)


def threat_of(text, norm="inf", **options):
    return make_threat(DATA, norm, 1.0, threat_file=tomllib.loads(text), **options)


def test_budgets_multiply_and_ranges_intersect():
    text = "[default]\nbudget = 2\n[features.age]\nmax = 41\ndirection = 'up'"
    threat = threat_of(text, clip=(0, 50), feature_scale=[3, 1, 0.5])
    box = threat.feature_box(X, ONES)
    np.testing.assert_allclose(box.lower, [[30, 1, 0], [40, 0, NAN]])
    np.testing.assert_allclose(box.upper, [[33, 1, 1.5], [41, 0, NAN]])


def test_the_hull_of_whole_numbers_ends_on_the_grid():
    threat = threat_of("[features.0]\nbudget = 2.9\nmin = 28.5\ninteger = true")
    box, region = threat.feature_box(X, ONES), threat.region(X, ONES, torch.float64)
    assert (box.lower[:, 0].tolist(), box.upper[:, 0].tolist()) == ([29, 38], [32, 42])
    np.testing.assert_allclose(region.low[:, 0, 0] * 2.9, [-1, -2])
    assert box.whole.tolist() == [True, False, False]


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
@pytest.mark.parametrize(
    "text", [None, "[features.age]\nbudget = 3\ninteger = true\n[features.debt]\nmin = 0"]
)
def test_categories_and_missing_cells_never_move(norm, text):
    threat = make_threat(DATA, norm, 1.0) if text is None else threat_of(text, norm)
    region = threat.region(X, ONES, torch.float32)
    assert region.low.isfinite().all() and region.high.isfinite().all()
    assert (region.high[:, 0] > 0).tolist() == [[True, False, True], [True, False, False]]
    pushed = region.project(torch.ones(2, 1, 3))[:, 0].double()
    points = threat.nearest_allowed(X, pushed, ONES, np.dtype("float32"), 0.99)
    assert threat.allows(X, points, ONES).all() and (points[:, 0] > X[:, 0]).all()
    assert points[:, 1].tolist() == [1, 0] and points[1, 2].isnan()
    for cell, value in (((0, 1), 0), ((1, 2), 0), ((0, 2), NAN)):
        changed = X.clone()
        changed[cell] = value
        assert not threat.allows(X, changed, ONES)[cell[0]]


def test_a_budget_on_numeric_categories_has_no_effect():
    data = replace(DATA, columns=(COLUMNS[0], InputColumn("category", ("1", "2")), COLUMNS[2]))
    threat = make_threat(data, "2", 1, threat_file={"features": {"job": {"budget": 3, "min": 1}}})
    assert threat.reach.tolist() == [1, 0, 1] and threat.describe().fixed_columns == ("job",)


def test_the_fingerprint_is_of_the_meaning():
    def fingerprint(text):
        return threat_of(text).describe().file_sha256

    base = "[features.age]\nbudget = 2\n"
    assert fingerprint(base) == fingerprint("# note\n[default]\nbudget = 1.0\n[features.0]\nbudget = 2.0")
    changes = ["", "min = 0", "max = 99", "direction = 'up'", "direction = 'down'", "integer = true"]
    assert len({fingerprint(base + change) for change in changes}) == len(changes)


def test_ranges_bound_the_domain_of_theorem_1_only_if_every_feature_has_one():
    data = Dataset(np.zeros((1, 2)), torch.zeros(1).long(), np.arange(1))
    features = {"0": {"min": -3, "max": 1}, "1": {"min": 0, "max": 4}}
    assert make_threat(data, "2", 1, threat_file={"features": features}).longest_input == 5
    assert make_threat(data, "2", 1, threat_file={"features": {"0": features["0"]}}).longest_input == INF


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[feature.age]", "unknown key 'feature'. Did you mean 'features'"),
        ("[features.age]\nbudgt = 1", "feature 'age': unknown key 'budgt'. Did you mean 'budget'"),
        ("[features.a.b]\nbudget = 1", "needs quotes"),
        ("[features.agee]", "no feature 'agee'. Did you mean 'age'"),
        ("[features.3]", "no feature '3'.*from 0 to 2"),
        ("[features.age]\n[features.0]", "the same feature"),
        ("[features]\nage = 2", "'age' is not a table"),
        ("features = 1", "features is not a table"),
        ("[default]\nbudget = '1'", "should be a number"),
        ("[default]\nbudget = true", "should be a number"),
        ("[default]\nbudget = nan", "should be a number"),
        ("[default]\nmin = 2020-01-01", "should be a number"),
        ("[default]\nbudget = -1", "from 0 up"),
        ("[default]\nbudget = 0", "nothing could move"),
        ("[default]\nmin = 2\nmax = 1", "no valid value"),
        ("[default]\ndirection = 'left'", "direction = 'left'"),
        ("[default]\ninteger = 1", "true or false"),
        ("[features.job]\nbudget = 1", "'job' has a budget, but it holds text"),
        ("[features.age]\nmax = 35", "d.csv: row 9 .*'age', holds 40, above max = 35"),
        ("[features.age]\nmin = 35", "d.csv: row 7 .*'age', holds 30, below min = 35"),
        ("[features.debt]\ninteger = true", "d.csv: row 7 .*'debt', holds 0.5, which is no whole number"),
        ("[default", "not valid TOML"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "t.toml").write_text(text)
    with pytest.raises(InputError, match=cause) as caught:
        make_threat(DATA, "2", 1.0, threat_file=tmp_path / "t.toml")
    assert "t.toml" in str(caught.value)


NAMES = ["hours per week", 'say "x"', "a.b", "größe\\", "1"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 9, (80, 5)), columns=NAMES)
    frame["a.b"] = rng.normal(size=80)
    y = (frame.sum(axis=1) > 16).astype(int)
    joblib.dump(LogisticRegression().fit(frame, y), "m.joblib")
    frame.assign(label=y).to_csv("d.csv", index=False)
    return frame, y


def run(line):
    return CliRunner().invoke(cli, line.split())


def test_the_first_file_is_accepted_as_it_is(table):
    frame, _ = table
    assert run("threat d.csv -o t.toml").exit_code == 0
    with open("t.toml", "rb") as file:
        features = tomllib.load(file)["features"]
    assert list(features) == NAMES
    for name, rule in features.items():
        assert [rule["min"], rule["max"]] == pytest.approx([frame[name].min(), frame[name].max()])
        assert rule["budget"] == pytest.approx(frame[name].std(ddof=0), 1e-3)
        assert rule["integer"] == (name != "a.b")
    result = run("bound m.joblib d.csv --eps 1 --threat t.toml --json r.json")
    assert result.exit_code == 0, result.output
    with open("r.json") as file:
        report = json.load(file)
    assert report["samples"]["attacked"] and not report["samples"]["undecided"]
    assert report["threat"]["file"] == "t.toml"
    assert run("curve m.joblib d.csv --threat t.toml").exit_code == 0
    trained = run("train d.csv --eps 0.5 --kind svm --eta 0 --threat t.toml -o n.onnx")
    assert trained.exit_code == 0 and "--threat t.toml" in trained.output


def test_the_first_file_may_list_columns_that_the_model_ignores(table):
    frame, y = table
    frame.assign(extra=frame["a.b"] ** 2, note="text", outcome=y).to_csv("d.csv", index=False)
    assert run("threat d.csv -o t.toml").exit_code == 0
    result = run("bound m.joblib d.csv --label outcome --eps 1 --threat t.toml")
    assert result.exit_code == 0, result.output


def test_positions_leave_out_the_label_of_a_table_without_names(table):
    frame, y = table
    np.savetxt("d.csv", np.c_[y, frame + 10.5], delimiter=",")
    features = tomllib.loads(run("threat d.csv").stdout)["features"]
    assert list(features) == list("01234") and features["0"]["min"] == 10.5


def test_an_existing_file_is_kept(table, tmp_path):
    (tmp_path / "t.toml").write_text("mine")
    result = run("threat d.csv -o t.toml")
    assert result.exit_code == 2 and "--force" in result.output
    assert run("threat d.csv -o d.csv --force").exit_code == 2
    assert (tmp_path / "t.toml").read_text() == "mine"
    assert run("threat d.csv -o t.toml --force").exit_code == 0


def test_the_configuration_and_python_take_a_threat_and_a_target(table, tmp_path):
    frame, y = table
    rules = {"default": {"budget": 0}, "features": {"1": {"budget": 2, "integer": True}}}
    report = advaudit.audit("m.joblib", "d.csv", eps=1, threat=rules, target=1)
    worst = joblib.load("m.joblib").predict(frame.assign(**{"1": frame["1"] + 2})[y == 0])
    assert report.samples.certified == (worst == 0).sum() < (y == 0).sum() == report.data.n

    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/t.toml").write_text("default.budget = 0\nfeatures.1 = {budget = 2, integer = true}")
    (tmp_path / "sub/c.toml").write_text("eps = 1\nthreat = 't.toml'\ntarget = [1]")
    result = run("bound m.joblib d.csv --config sub/c.toml --json -")
    assert json.loads(result.stdout)["samples"]["certified"] == report.samples.certified
    unknown = run("bound m.joblib d.csv --eps 1 --target 7")
    assert unknown.exit_code == 2 and "no class '7'" in unknown.output


def test_fractions_in_whole_columns_point_to_the_threat_file(table):
    assert "advaudit threat" in run("bound m.joblib d.csv --eps 0.7").output
    run("threat d.csv -o t.toml")
    assert "advaudit threat" not in run("bound m.joblib d.csv --eps 0.7 --threat t.toml").output
