"""Each reader against its library's own predictions, on points at and beside the thresholds."""

import json
import pickle

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
import xgboost
from sklearn import ensemble, tree
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import advaudit
from advaudit.readers.models import read_model


def table(classes=2, gaps=True, rows=400):
    """Decimals, many zeros, whole numbers and small codes."""
    random = np.random.default_rng(0)
    x = np.column_stack(
        [
            random.normal(size=rows).round(1),
            random.normal(size=rows) * (random.random(rows) < 0.6),
            random.integers(-3, 40, rows),
            random.integers(0, 7, rows),
        ]
    )
    signal = (
        x[:, 0]
        + x[:, 1]
        + 2 * (x[:, 1] == 0)
        + x[:, 2] / 20
        + 2 * (x[:, 3] % 3 == 0)
        + random.normal(size=rows)
    )
    x[:, :2][gaps & (random.random((rows, 2)) < 0.1)] = np.nan
    return x, np.digitize(signal, np.quantile(signal, (np.arange(1, classes) / classes) ** 0.7))


def hard_points(model, x, gaps=True):
    """Rows with cells moved to both sides of our cuts, and to values that the libraries treat specially."""
    random, nodes = np.random.default_rng(1), model.function.nodes
    points = x[random.integers(0, len(x), 3000)]
    for at, column in enumerate(model.columns):
        if column.role == "category":
            continue
        cuts = nodes.cuts[nodes.feature[nodes.owners] == at]
        cuts = cuts[np.abs(cuts) < 1e30]
        narrow = cuts.astype(np.float32)
        special = [0, -0.0, 1e-35, -1e-35, 1e-40, -0.5, -1, 2.5, 100, *[np.nan] * 3 * gaps]
        values = np.r_[
            cuts, np.nextafter(cuts, np.inf), narrow, np.nextafter(narrow, np.float32(np.inf)), special * 5
        ]
        moved = random.random(len(points)) < 0.5
        points[moved, at] = random.choice(values, moved.sum())
    return points


def assert_agrees(model, points, labels, scores=None, exact=True):
    points = torch.from_numpy(points)
    ours = model.function.forward(points)
    error = model.function.score_error(points).numpy()
    if scores is not None:
        assert (np.abs(ours.numpy() - scores.reshape(ours.shape)) <= error).all()
        assert error.max() <= (0 if exact else 1e-4)
    assert [model.rule.classes[at] for at in model.rule.predict(ours)] == list(labels)


def through_file(estimator, folder, dump=joblib.dump):
    dump(estimator, folder / "model")
    return read_model(folder / "model")


def pickling(protocol):
    return lambda estimator, path: path.write_bytes(pickle.dumps(estimator, protocol))


SKLEARN = {
    "tree": tree.DecisionTreeClassifier(max_depth=7, class_weight="balanced"),
    "extra tree": tree.ExtraTreeClassifier(random_state=0),
    "forest": ensemble.RandomForestClassifier(10, min_samples_leaf=2, random_state=0),
    "extra trees": ensemble.ExtraTreesClassifier(6, random_state=0),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=8),
    "boosting from zero": ensemble.GradientBoostingClassifier(n_estimators=8, init="zero"),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=8),
    "histogram with codes": ensemble.HistGradientBoostingClassifier(max_iter=8, categorical_features=[3]),
}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", SKLEARN)
def test_scikit_learn(name, classes, tmp_path):
    gaps = not name.startswith("boosting")
    x, y = table(classes, gaps)
    estimator = SKLEARN[name].fit(x, np.array(["c", "a", "b"])[y])
    points = hard_points(read_model(estimator), x, gaps)
    scores = getattr(estimator, "decision_function", estimator.predict_proba)(points)
    for dump in (joblib.dump, skops.io.dump, pickling(2), pickling(5)):
        model = through_file(estimator, tmp_path, dump)
        assert model.columns[0].accepts_missing == gaps
        assert_agrees(model, points, estimator.predict(points), scores, exact=gaps)


def test_exponential_loss(tmp_path):
    x, y = table(gaps=False)
    estimator = ensemble.GradientBoostingClassifier(n_estimators=8, loss="exponential").fit(x, y)
    points = hard_points(model := through_file(estimator, tmp_path), x, gaps=False)
    assert_agrees(model, points, estimator.predict(points), estimator.decision_function(points), exact=False)


XGBOOST = {
    "default": (2, {}),
    "base score": (2, {"base_score": 0.13}),
    "exact": (2, {"tree_method": "exact", "gamma": 2}),
    "raw margin": (2, {"objective": "binary:logitraw", "base_score": 0.3}),
    "hinge": (2, {"objective": "binary:hinge"}),
    "softprob": (3, {}),
    "softmax": (3, {"objective": "multi:softmax"}),
    "vector leaves": (3, {"multi_strategy": "multi_output_tree"}),
    "dart": (2, {"booster": "dart", "rate_drop": 0.5}),
    "dart with classes": (3, {"booster": "dart", "rate_drop": 0.5}),
    "codes": (2, {"feature_types": ["q", "q", "q", "c"], "enable_categorical": True}),
    "early stopping": (3, {"early_stopping_rounds": 3, "learning_rate": 1.5, "num_parallel_tree": 2}),
}


@pytest.mark.parametrize("name", XGBOOST)
def test_xgboost(name, tmp_path):
    classes, settings = XGBOOST[name]
    x, y = table(classes)
    estimator = xgboost.XGBClassifier(n_estimators=12, max_depth=4, n_jobs=1, **settings)
    estimator.fit(x[100:], y[100:], eval_set=[(x[:100], y[:100])], verbose=False)
    points = hard_points(read_model(estimator), x)
    scores = estimator.predict(points, output_margin=True).astype(float) - 0.5 * (name == "raw margin")
    models = [through_file(estimator, tmp_path, dump) for dump in (joblib.dump, pickling(2), skops.io.dump)]
    for suffix in ("json", "ubj"):
        estimator.save_model(tmp_path / f"model.{suffix}")
        models.append(read_model(tmp_path / f"model.{suffix}"))
    for model in models:
        assert_agrees(model, points, estimator.predict(points), scores, exact="dart" not in name)
    if name == "early stopping":  # a Booster goes on to the last tree
        booster = estimator.get_booster()
        last = booster.inplace_predict(points, predict_type="margin")
        assert not np.array_equal(last, scores)
        booster.save_model(tmp_path / "booster.json")
        for model in (through_file(booster, tmp_path), read_model(tmp_path / "booster.json")):
            assert_agrees(model, points, last.argmax(1), last)


@pytest.mark.parametrize("missing", [0, -1])
def test_xgboost_with_a_number_for_missing(missing, tmp_path):
    x, y = table()
    estimator = xgboost.XGBClassifier(n_estimators=12, n_jobs=1, missing=missing).fit(x, y)
    points = hard_points(model := through_file(estimator, tmp_path), x)
    assert_agrees(model, points, estimator.predict(points), estimator.predict(points, output_margin=True))
    booster = estimator.get_booster()  # as XGBoost 1 saved an XGBClassifier
    booster.set_attr(scikit_learn=json.dumps({"_estimator_type": "classifier", "missing": missing}))
    booster.save_model(tmp_path / "model.json")
    assert_agrees(read_model(tmp_path / "model.json"), points, estimator.predict(points))


LIGHTGBM = {
    "default": (2, {}),
    "zero as missing": (2, {"zero_as_missing": True}),
    "no missing": (2, {"use_missing": False}),
    "classes": (3, {}),
    "one against all": (3, {"objective": "multiclassova"}),
    "forest": (2, {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}),
    "dart": (2, {"boosting_type": "dart", "drop_rate": 0.5}),
    "stumps": (2, {"min_child_samples": 1000}),
    "slope": (2, {"sigmoid": 0.7}),
    "codes": (2, {"min_data_per_group": 5}),
    "early stopping": (3, {"early_stopping_round": 3, "learning_rate": 1.5}),
}


@pytest.mark.parametrize("name", LIGHTGBM)
def test_lightgbm(name, tmp_path):
    classes, settings = LIGHTGBM[name]
    x, y = table(classes)
    estimator = lightgbm.LGBMClassifier(n_estimators=12, verbose=-1, n_jobs=1, **settings)
    codes = [3] if name == "codes" else "auto"
    estimator.fit(x[100:], y[100:] * 5 + 1, eval_set=[(x[:100], y[:100] * 5 + 1)], categorical_feature=codes)
    points = hard_points(read_model(estimator), x)
    scores = estimator.predict(points, raw_score=True)
    assert_agrees(through_file(estimator, tmp_path), points, estimator.predict(points), scores)
    text = estimator.booster_.model_to_string().replace("\n", "\r\n")
    (tmp_path / "model.txt").write_bytes(text.encode())
    assert_agrees(read_model(tmp_path / "model.txt"), points, estimator.predict(points) // 5, scores)


def test_a_lightgbm_booster_stops_at_its_best_iteration(tmp_path):
    x, y = table()
    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1, "num_threads": 1}, lightgbm.Dataset(x, y), 9
    )
    booster.best_iteration = 4
    assert_agrees(
        through_file(booster, tmp_path), x, booster.predict(x) > 0.5, booster.predict(x, raw_score=True)
    )


@pytest.mark.parametrize(
    "estimator",
    [
        xgboost.XGBClassifier(n_estimators=8, enable_categorical=True, n_jobs=1),
        lightgbm.LGBMClassifier(n_estimators=8, min_data_per_group=5, verbose=-1, n_jobs=1),
        ensemble.HistGradientBoostingClassifier(max_iter=8),
    ],
    ids=["xgboost", "lightgbm", "histogram"],
)
def test_pandas_categories(estimator, tmp_path):
    x, y = table()
    frame = pd.DataFrame(x, columns=["a", "b", "n", "kind"])
    frame["kind"] = pd.Categorical(
        np.array(["z", "y", "two words", "w", "v", "u", None])[x[:, 3].astype(int)]
    )
    frame["n"] = pd.Categorical(x[:, 2].astype(int) // 10 * 7 + 10)
    joblib.dump(estimator.fit(frame, y), tmp_path / "model.joblib")
    frame.assign(label=y).iloc[:, ::-1].to_csv(tmp_path / "data.csv", index=False)
    for model in (estimator, tmp_path / "model.joblib"):
        report = advaudit.audit(model, tmp_path / "data.csv", 0.33, norm="inf", label="label")
        np.testing.assert_array_equal(report.evidence.verdicts.prediction, estimator.predict(frame))
        assert report.samples.attacked and not report.samples.undecided


STEPS = {
    "scalers": lambda: make_pipeline(
        SimpleImputer(add_indicator=True), pre.StandardScaler(), pre.MinMaxScaler(clip=True)
    ),
    "gaps pass": pre.RobustScaler,
    "marker": lambda: make_pipeline(SimpleImputer(), SimpleImputer(missing_values=0), pre.StandardScaler()),
    "quantiles": lambda: pre.QuantileTransformer(n_quantiles=30),
    "power": pre.PowerTransformer,
    "logarithm": lambda: pre.FunctionTransformer(np.log1p),
    "falling": lambda: make_column_transformer(("passthrough", [0, 1, 2, 3])).set_params(
        transformer_weights={"passthrough": -2}
    ),
    "bins": lambda: make_pipeline(
        SimpleImputer(), pre.KBinsDiscretizer(6, encode="onehot-dense", strategy="uniform")
    ),
    "one-hot": lambda: make_column_transformer(
        (pre.OneHotEncoder(handle_unknown="ignore"), [3]), remainder="passthrough"
    ),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", STEPS)
def test_steps_are_folded_exactly(name, dtype, tmp_path):
    x, y = table()
    x[x == -1] = -1.5  # where the logarithm is infinite
    pipeline = make_pipeline(STEPS[name](), ensemble.RandomForestClassifier(5, random_state=0)).fit(x, y)
    model = through_file(pipeline, tmp_path).given(np.dtype(dtype))
    points = hard_points(model, x, gaps=name != "one-hot").astype(dtype)
    points = points[~np.isinf(pipeline[0].transform(points)).any(1)]
    assert_agrees(model, points.astype(float), pipeline.predict(points), pipeline.predict_proba(points))


def test_xgboost_takes_the_zeros_of_a_sparse_matrix_as_missing(tmp_path):
    x, y = table(gaps=False)
    steps = make_column_transformer(
        (pre.OneHotEncoder(), [2, 3]), remainder="passthrough", sparse_threshold=1
    )
    pipeline = make_pipeline(steps, xgboost.XGBClassifier(n_estimators=12, n_jobs=1)).fit(x, y)
    points = hard_points(model := through_file(pipeline, tmp_path), x, gaps=False)
    points[:, 2:] = np.resize(x[:, 2:], (len(points), 2))
    assert_agrees(model, points, pipeline.predict(points), pipeline.predict(points, output_margin=True))
