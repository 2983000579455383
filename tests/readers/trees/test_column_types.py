"""XGBoost's thresholds are values of the data, so the last bit of a scaler in front of it decides splits."""

import joblib
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import advaudit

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
