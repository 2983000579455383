"""Decision thresholds and calibration on trees, against enumeration with `predict_proba`."""

import itertools

import joblib
import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.preprocessing import StandardScaler

import advaudit

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(-4, 5, (340, 3)).astype(float)
Y = (X[:, 0] + X[:, 1] * np.sign(X[:, 2]) + RANDOM.normal(size=340) > 1).astype(int)
MODELS = {
    "forest": lambda: RandomForestClassifier(10, random_state=0),  # three votes of ten meet the threshold
    "exponential": lambda: GradientBoostingClassifier(n_estimators=20, loss="exponential"),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=10, n_jobs=1),
    "raw margin": lambda: xgboost.XGBClassifier(n_estimators=10, n_jobs=1, objective="binary:logitraw"),
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=20, sigmoid=0.6, verbose=-1, n_jobs=1),
    "two scores": lambda: lightgbm.LGBMClassifier(objective="multiclass", num_class=2, verbose=-1, n_jobs=1),
}


def assert_exact(predict, model, folder, **options):
    x, y = X[:60], Y[:60]
    moves = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    broken = (predict((x[:, None] + moves).reshape(-1, 3)).reshape(len(x), -1) != y[:, None]).any(1)
    joblib.dump(model, folder / "model.joblib")
    threat = {"default": {"integer": True}}
    report = advaudit.audit(folder / "model.joblib", (x, y), 1, norm="inf", threat=threat, **options)
    np.testing.assert_array_equal(
        report.evidence.verdicts.verdict, np.select([predict(x) != y, broken], [0, 1], 2)
    )


@pytest.mark.parametrize("name", MODELS)
def test_the_option(name, tmp_path):
    model = MODELS[name]().fit(X[60:], Y[60:])
    assert_exact(lambda x: model.predict_proba(x)[:, 1] >= 0.3, model, tmp_path, threshold=0.3)


@pytest.mark.parametrize("name", ["forest", "exponential", "xgboost", "lightgbm"])
def test_wrappers(name, tmp_path):
    for wrapper in (
        FixedThresholdClassifier(MODELS[name](), threshold=0.3),
        CalibratedClassifierCV(MODELS[name](), cv=2, ensemble=False),
    ):
        assert_exact(wrapper.fit(X[60:], Y[60:]).predict, wrapper, tmp_path)


def test_a_scaler_beside_the_model(tmp_path):
    scaler = StandardScaler().fit(X[60:])
    model = MODELS["xgboost"]().fit(scaler.transform(X[60:]), Y[60:])
    assert_exact(lambda x: model.predict(scaler.transform(x)), model, tmp_path, preprocess=scaler)
