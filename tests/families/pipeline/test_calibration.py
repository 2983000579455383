"""Calibrated models that make no single network, against scikit-learn's own probabilities."""

import joblib
import numpy as np
import pytest
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer

import advaudit
from advaudit.readers.models import read_model
from tests.families.pipeline.test_verdicts import (
    MODELS,
    NUMBERS,
    ROWS,
    SIGNAL,
    TABLE,
    audited,
    grid,
    pipeline,
)

pytestmark = pytest.mark.filterwarnings("ignore")
BASES = MODELS | {
    "forest": lambda: RandomForestClassifier(4, max_depth=4, random_state=0),
    "boosting": lambda: GradientBoostingClassifier(n_estimators=5, random_state=0),
}
X = TABLE[NUMBERS].fillna(3).to_numpy()


def labels(classes):
    return np.array(["low", "middle", "top"])[np.digitize(SIGNAL, [0] if classes == 2 else [-1, 1])]


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize(
    ("base", "classes"),
    [("rbf", 2), ("forest", 2), ("linear", 3), ("mlp", 3), ("rbf", 3), ("forest", 3), ("boosting", 3)],
)
def test_scores_are_the_library_s_probabilities(base, classes, method):
    model = CalibratedClassifierCV(BASES[base](), method=method, cv=2).fit(X, labels(classes))
    function, x = read_model(model).function, torch.tensor(X + 0.01)
    expected = model.predict_proba(x.numpy())
    expected = expected[:, 1:] - 0.5 if classes == 2 else expected
    np.testing.assert_allclose(function.forward(x), expected, atol=1e-9)
    assert function.score_error(x).median() < 1e-3


@pytest.mark.parametrize(
    ("base", "classes", "method", "ensemble", "norm"),
    [
        ("rbf", 2, "sigmoid", True, "2"),
        ("forest", 2, "isotonic", True, "inf"),
        ("forest", 2, "temperature", False, "inf"),
        ("linear", 3, "sigmoid", True, "1"),
    ],
)
def test_verdicts_hold_with_each_fold_s_own_preprocessing(base, classes, method, ensemble, norm, tmp_path):
    y, table = labels(classes), TABLE.copy()
    table.loc[199, "town"] = "a village"  # which only some folds know, and which shifts their numbering
    inner = pipeline("log", BASES[base]()).set_params(
        columntransformer__onehotencoder__handle_unknown="ignore"
    )
    model = CalibratedClassifierCV(inner, method=method, cv=3, ensemble=ensemble).fit(table, y)
    joblib.dump(model, path := tmp_path / "model.joblib")
    verdicts = audited(model, path, table[-ROWS:], y[-ROWS:], 0.4, norm, grid(np.linspace(-0.4, 0.4, 21)))
    assert (verdicts == "undecided").sum() <= 2


def test_a_threshold_and_a_separate_transformer_apply_to_every_fold(tmp_path):
    y, scaler = labels(2), PowerTransformer().fit(X)
    model = CalibratedClassifierCV(BASES["rbf"](), cv=2).fit(scaler.transform(X), y)
    joblib.dump(model, path := tmp_path / "model.joblib")
    report = advaudit.audit(path, (X[:ROWS], y[:ROWS]), 0.3, norm="inf", preprocess=scaler, threshold=0.8)
    points = X[:ROWS, None] + grid(np.linspace(-0.3, 0.3, 21))
    second = make_pipeline(scaler, model).predict_proba(points.reshape(-1, 2))[:, 1].reshape(ROWS, -1) >= 0.8
    robust = (second == (y[:ROWS, None] == "middle")).all(1)
    assert (report.samples.certified, report.samples.errors) == (robust.sum(), (~robust).sum())
