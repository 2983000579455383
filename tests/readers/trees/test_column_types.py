"""XGBoost's thresholds are values of the data, so the last bit of a scaler in front of it decides splits."""

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler

import advaudit
from advaudit.errors import InputError

STEPS = {
    "one scaler": lambda: [make_column_transformer((StandardScaler(), ["a", "b"]))],
    "imputer": lambda: [
        make_column_transformer((make_pipeline(SimpleImputer(), StandardScaler()), ["b", "a"]))
    ],
    "a scaler each": lambda: [make_column_transformer((StandardScaler(), ["a"]), (StandardScaler(), ["b"]))],
    "scaler behind an encoder": lambda: [
        make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough"),
        StandardScaler(),
    ],
    "a column in two branches": lambda: [
        make_column_transformer((StandardScaler(), ["a"]), (MinMaxScaler(), ["a", "b"]))
    ],
    "the wide branch first": lambda: [
        make_column_transformer((MinMaxScaler(), ["a", "b"]), (StandardScaler(), ["a"]))
    ],
    "a logarithm of each": lambda: [make_column_transformer((FunctionTransformer(np.log1p), ["a", "b"]))],
    "a logarithm of the joined table": lambda: [
        make_column_transformer(("passthrough", ["a", "b"])),
        FunctionTransformer(np.log1p),
    ],
}


@pytest.mark.parametrize("second", ["float16", "float32", "float64", "int64", "int8"])
@pytest.mark.parametrize("name", STEPS)
def test_each_branch_computes_in_the_type_of_its_columns(name, second, tmp_path):
    random = np.random.default_rng(0)
    a, b = random.integers(0, 15, (2, 300))
    frame = pd.DataFrame({"kind": random.choice(["u", "v"], 300), "b": b.astype(second), "a": a.astype("f4")})
    y = (a + (b > 6) * b) % 2
    pipeline = make_pipeline(*STEPS[name](), xgboost.XGBClassifier(n_estimators=20, n_jobs=1)).fit(frame, y)
    joblib.dump(pipeline, tmp_path / "model.joblib")
    frame.assign(label=y).iloc[:, ::-1].to_parquet(tmp_path / "data.parquet")
    for model in (tmp_path / "model.joblib", pipeline):
        report = advaudit.audit(model, tmp_path / "data.parquet", 0.1, norm="inf", label="label")
        np.testing.assert_array_equal(report.evidence.verdicts.prediction, pipeline.predict(frame))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_narrow_array_stays_so_in_a_live_model_and_in_separate_preprocessing(dtype):
    x = np.random.default_rng(0).integers(0, 15, (300, 2)).astype(dtype)
    y = (x[:, 0] + (x[:, 1] > 6) * x[:, 1]).astype(int) % 2
    pipeline = make_pipeline(StandardScaler(), xgboost.XGBClassifier(n_estimators=20, n_jobs=1)).fit(x, y)
    assert (pipeline.predict(x) != pipeline.predict(x.astype(float))).any()
    for model, options in ((pipeline, {}), (pipeline[1], {"preprocess": pipeline[0]})):
        report = advaudit.audit(model, (x, y), 0.1, norm="inf", **options)
        np.testing.assert_array_equal(report.evidence.verdicts.prediction, pipeline.predict(x))
        assert report.samples.attacked


COLUMN_STEPS = (
    StandardScaler,
    MinMaxScaler,
    SimpleImputer,
    VarianceThreshold,
    lambda: SimpleImputer(strategy="most_frequent"),
    lambda: FunctionTransformer(np.log1p),
    lambda: FunctionTransformer(np.arcsinh, validate=True),
)


@pytest.mark.filterwarnings("ignore:When `set_output`")
@pytest.mark.parametrize("seed", range(30))
def test_random_branches_on_columns_of_random_types(seed, tmp_path):
    random, names = np.random.default_rng(seed), list("abc")
    cells = random.integers(0, 15, (3, 300))
    types = random.choice(["float32", "float64", "int8", "int16", "int64"], 3)
    frame = pd.DataFrame(dict(zip(names, map(np.ndarray.astype, cells, types), strict=True)))
    y = (cells[0] + (cells[1] > 6) * cells[1] + (cells[2] > 3)) % 2

    def steps(count):
        return [COLUMN_STEPS[at]() for at in random.integers(len(COLUMN_STEPS), size=count)]

    branches = [(make_pipeline(*steps(count)), random.permutation(names)[:2].tolist()) for count in (1, 2)]
    trees = xgboost.XGBClassifier(n_estimators=20, n_jobs=1)
    pipeline = make_pipeline(make_column_transformer(*branches), *steps(seed % 2), trees)
    pipeline.set_output(transform="default" if seed % 3 else "pandas").fit(frame, y)
    joblib.dump(pipeline, tmp_path / "model.joblib")
    report = advaudit.audit(tmp_path / "model.joblib", (frame, y), 0.1, norm="inf", effort="theory")
    np.testing.assert_array_equal(report.evidence.verdicts.prediction, pipeline.predict(frame))


def test_lightgbm_is_not_audited_on_an_array_of_integers_that_it_would_round():
    small = np.random.default_rng(0).integers(0, 3000, (300, 2))
    y, large = small[:, 0] // 100 % 2, small + 1_700_000_000
    settings = {"n_estimators": 10, "min_child_samples": 3, "n_jobs": 1, "verbose": -1}
    frame = pd.DataFrame(large, columns=["a", "b"])
    for x in (small, frame, large.astype(float)):
        model = lightgbm.LGBMClassifier(**settings).fit(x, y)
        report = advaudit.audit(model, (x, y), 1, norm="inf")
        np.testing.assert_array_equal(report.evidence.verdicts.prediction, model.predict(x))
    assert (model.predict(large) != model.predict(large.astype(float))).any()
    passing = make_column_transformer(("passthrough", ["a", "b"]))
    pipeline = make_pipeline(passing, lightgbm.LGBMClassifier(**settings)).fit(frame, y)
    for rounding, x in ((model, large), (pipeline, frame)):
        with pytest.raises(InputError, match="rounds to float32"):
            advaudit.audit(rounding, (x, y), 1, norm="inf")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rising", [False, True])
@pytest.mark.parametrize(
    "rejecting", [FunctionTransformer(np.arcsinh, validate=True), SimpleImputer(missing_values=99)]
)
def test_no_certificate_where_a_step_rejects_the_nan_that_a_curve_makes(rejecting, rising, tmp_path):
    x = np.linspace(0, 10, 200)[:, None]
    y = ((x[:, 0] > 5) == rising).astype(int)
    trees = xgboost.XGBClassifier(n_estimators=5, n_jobs=1)
    pipeline = make_pipeline(FunctionTransformer(np.sqrt), rejecting, trees).fit(x, y)
    with pytest.raises(ValueError, match="NaN"):
        pipeline.predict([[-0.5]])
    joblib.dump(pipeline, path := tmp_path / "model.joblib")
    assert advaudit.audit(path, (x[:5], y[:5]), 1, norm="inf").samples.undecided == 5
    assert advaudit.audit(path, (x[40:45], y[40:45]), 1, norm="inf").samples.certified == 5
