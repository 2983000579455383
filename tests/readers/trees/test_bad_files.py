"""Models that are no classifiers, damaged files, and what reading a file does not need."""

import json
import subprocess
import sys
from functools import cache

import joblib
import lightgbm
import numpy as np
import pytest
import torch
import xgboost
from sklearn.ensemble import IsolationForest, RandomForestClassifier, RandomForestRegressor

import advaudit
from advaudit import InputError
from advaudit.families.trees import nodes
from advaudit.readers.models import read_model
from advaudit.readers.trees import common

X = np.random.default_rng(0).normal(size=(200, 3))
Y = (X[:, 0] * X[:, 1] > 0).astype(int)
SMALL = {"n_estimators": 3, "n_jobs": 1}


def loss(labels, scores):
    return scores - labels, np.ones_like(scores)


@cache
def saved(kind):
    if kind == "txt":
        return lightgbm.LGBMClassifier(**SMALL, verbose=-1).fit(X, Y).booster_.model_to_string().encode()
    return bytes(xgboost.XGBClassifier(**SMALL).fit(X, Y).get_booster().save_raw(kind))


@pytest.mark.parametrize(
    ("estimator", "named"),
    [
        (RandomForestRegressor(2), "regressor"),
        (IsolationForest(n_estimators=2), "isolation forest"),
        (xgboost.XGBRegressor(**SMALL), "regressor"),
        (xgboost.XGBRegressor(**SMALL, objective="reg:logistic"), "regressor"),
        (xgboost.XGBRanker(**SMALL), "ranker"),
        (xgboost.XGBClassifier(**SMALL, objective=loss), "custom objective"),
        (xgboost.XGBClassifier(**SMALL, booster="gblinear"), "gblinear"),
        (lightgbm.LGBMRegressor(**SMALL, verbose=-1), "regressor"),
        (lightgbm.LGBMRanker(**SMALL, verbose=-1), "ranker"),
        (lightgbm.LGBMClassifier(**SMALL, verbose=-1, objective=loss), "custom objective"),
        (lightgbm.LGBMClassifier(**SMALL, verbose=-1, linear_tree=True), "linear leaves"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_other_models_are_refused_by_name(estimator, named, tmp_path):
    estimator.fit(X, Y, **({"group": [200]} if named == "ranker" else {}))
    joblib.dump(estimator, tmp_path / "model.joblib")
    if hasattr(estimator, "booster_"):
        estimator.booster_.save_model(tmp_path / "model.txt")
    elif hasattr(estimator, "save_model") and named != "custom objective":
        estimator.save_model(tmp_path / "model.json")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name}.*{named}"):
            read_model(path)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("left_children", 0, "cycle"),
        ("left_children", 2, "two parents"),
        ("right_children", 10**6, "out of range"),
        ("right_children", -1, "out of range"),
        ("split_indices", 3, "out of range"),
        ("split_indices", -1, "out of range"),
        ("split_conditions", float("nan"), "NaN"),
    ],
)
def test_damaged_xgboost_trees(key, value, cause, run, workspace):
    document = json.loads(saved("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][1][key][0] = value
    (workspace / "model.json").write_text(json.dumps(document))
    result = run("inspect", "model.json")
    assert result.exit_code == 2
    assert cause in " ".join(result.output.split())


@pytest.mark.parametrize(("field", "value"), [("left_child", 0), ("right_child", 10**6), ("feature", 3)])
def test_damaged_scikit_learn_trees(field, value, tmp_path):
    forest = RandomForestClassifier(2).fit(X, Y)
    table = forest.estimators_[1].tree_.__getstate__()["nodes"]
    joblib.dump(forest, path := tmp_path / "model.joblib")
    damaged = np.frombuffer(bytearray(table.data), table.dtype)
    damaged[field][0] = value
    path.write_bytes(path.read_bytes().replace(bytes(table.data), bytes(damaged.data)))
    with pytest.raises(InputError, match=r"cycle|out of range"):
        read_model(path)


def test_the_weights_of_dropout_count_wherever_they_are_kept(tmp_path):
    """XGBoost 3.4 saves a DART model as gbtree, with the weights beside the trees."""
    model = xgboost.XGBClassifier(**SMALL, booster="dart", rate_drop=0.9).fit(X, Y)
    document = json.loads(model.get_booster().save_raw("json"))
    if (booster := document["learner"]["gradient_booster"])["name"] == "dart":
        booster["gbtree"]["model"]["weight_drop"] = booster["weight_drop"]
        document["learner"]["gradient_booster"] = booster["gbtree"]
    (tmp_path / "model.json").write_text(json.dumps(document))
    found = read_model(tmp_path / "model.json").function.forward(torch.tensor(X))[:, 0]
    np.testing.assert_allclose(found, model.predict(X, output_margin=True), atol=1e-5)


@pytest.mark.parametrize("limit", ["MAX_NODES", "MAX_CUTS", "MAX_DEPTH"])
def test_sizes_are_limited(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(nodes, limit, 2)
    (tmp_path / "model.txt").write_bytes(saved("txt"))
    with pytest.raises(InputError, match="limit"):
        read_model(tmp_path / "model.txt")


@pytest.mark.parametrize("kind", ["json", "ubj", "txt"])
def test_a_mutated_file_is_refused_or_audited(kind, tmp_path):
    random, path, refused = np.random.default_rng(0), tmp_path / f"model.{kind}", 0
    for turn in range(60):
        contents = bytearray(saved(kind))
        for at in random.integers(30, min(len(contents), 3000), 2):
            contents[at] = random.choice(list(b"0123456789-"))
        path.write_bytes(contents[: random.integers(30, len(contents))] if turn % 6 == 0 else contents)
        try:
            advaudit.audit(path, (X[:4], Y[:4]), 0.3)
        except InputError:
            refused += 1
    assert 0 < refused < 60


@pytest.mark.parametrize("start", [b"CBM1\x10\0\0\0", b'{\n  "features_info": {}}'])
def test_catboost_gets_the_line_that_exports_it(start, tmp_path):
    (tmp_path / "model").write_bytes(start)
    with pytest.raises(InputError, match=r"CatBoost.*save_model\('model.onnx', format='onnx'\)"):
        read_model(tmp_path / "model")


def test_inspect_shows_the_size_and_needs_no_library(tmp_path):
    forest = RandomForestClassifier(3, max_depth=4).fit(X, Y)
    joblib.dump(forest, tmp_path / "forest.joblib")
    joblib.dump(xgboost.XGBClassifier(**SMALL).fit(X, Y), tmp_path / "xgboost.joblib")
    joblib.dump(lightgbm.LGBMClassifier(**SMALL, verbose=-1).fit(X, Y), tmp_path / "lightgbm.joblib")
    script = """
import json, sys
sys.modules.update(dict.fromkeys(["sklearn", "xgboost", "lightgbm", "joblib", "numba"]))
from advaudit.workflows.inspect import run_inspection
print(json.dumps([run_inspection(path, None, False, id).to_dict()["facts"] for path in sys.argv[1:]]))
"""
    output = subprocess.check_output([sys.executable, "-c", script, *sorted(tmp_path.iterdir())])
    first, *others = json.loads(output)
    assert first == {"trees": 3, "depth": 4, "leaves": sum(tree.get_n_leaves() for tree in forest)}
    assert [facts["trees"] for facts in others] == [3, 3]


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_sets_of_categories_are_counted_before_they_become_thresholds(library, tmp_path, monkeypatch):
    codes = np.random.default_rng(0).integers(0, 12, (400, 1))
    y = np.isin(codes[:, 0], [1, 4, 7, 9])
    if library == "xgboost":
        data = xgboost.DMatrix(codes, y, feature_types=["c"], enable_categorical=True)
        booster, path = xgboost.train({"objective": "binary:logistic"}, data, 3), tmp_path / "model.json"
    else:
        data = lightgbm.Dataset(codes, y, categorical_feature=[0], params={"min_data_per_group": 5})
        booster, path = (
            lightgbm.train({"objective": "binary", "verbose": -1}, data, 3),
            tmp_path / "model.txt",
        )
    booster.save_model(path)
    read_model(path)
    monkeypatch.setattr(common, "MAX_CUTS", 2)
    with pytest.raises(InputError, match="categories in its splits"):
        read_model(path)
