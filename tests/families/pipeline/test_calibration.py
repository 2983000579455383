"""Calibrated models that make no single network, against scikit-learn's own probabilities."""

import joblib
import numpy as np
import pytest
import sklearn
import torch
from scipy.special import expit, logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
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
        ("linear", 3, "sigmoid", False, "inf"),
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


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("base", ["linear", "mlp", "rbf", "forest", "boosting"])
@pytest.mark.parametrize("ensemble", [False, True])
def test_two_classes_are_divided_where_the_library_divides_them(base, method, ensemble, tmp_path):
    model = CalibratedClassifierCV(BASES[base](), method=method, cv=2, ensemble=ensemble).fit(X, labels(2))
    joblib.dump(model, path := tmp_path / "model.joblib")
    read, x = read_model(path), X + 0.01
    clear = abs(model.predict_proba(x)[:, 1] - 0.5) > 1e-6
    found = model.classes_[read.rule.predict(read.function.forward(torch.tensor(x)))]
    assert (found == model.predict(x))[clear].all()


@pytest.mark.parametrize("steepness", [1, 30, 1000])
def test_a_file_s_errors_behind_sigmoids_count_unless_a_tie_could_undo_them(steepness, tmp_path):
    model = CalibratedClassifierCV(LogisticRegression(), cv=2, ensemble=False).fit(X, labels(3))
    for calibrator in model.calibrated_classifiers_[0].calibrators:
        calibrator.a_ *= steepness
    joblib.dump(model, path := tmp_path / "model.joblib")
    shuffled = np.random.default_rng(0).permutation(labels(3))
    verdicts = advaudit.audit(path, (X, shuffled), 0.01, effort="theory").evidence.verdicts
    counted = verdicts.verdict == verdicts.verdict_names.index("misclassified")
    wrong, shares = model.predict(X) != shuffled, model.predict_proba(X)
    behind = shares.max(1) - shares[np.arange(len(X)), model.classes_.searchsorted(shuffled)]
    assert (counted <= wrong).all()
    assert counted[behind > 0.01].mean() > 0.9


@pytest.mark.parametrize("base", ["forest", "boosting"])
def test_the_version_that_saved_the_model_decides_what_is_calibrated(base, tmp_path, monkeypatch):
    """scikit-learn 1.10 puts the logit of the probability through the sigmoid."""
    model = CalibratedClassifierCV(BASES[base](), cv=2).fit(X, labels(2))
    monkeypatch.setattr(sklearn.base, "__version__", "1.10.0")
    joblib.dump(model, path := tmp_path / "model.joblib")
    each = [
        expit(-one.a_ * logit(fold.estimator.predict_proba(X)[:, 1].clip(2.0**-52, 1 - 2.0**-52)) - one.b_)
        for fold in model.calibrated_classifiers_
        for one in fold.calibrators
    ]
    found = read_model(path).function.forward(torch.tensor(X))[:, 0]
    np.testing.assert_allclose(found, np.mean(each, 0) - 0.5, atol=1e-9)


def test_a_threshold_and_a_separate_transformer_apply_to_every_fold(tmp_path):
    y, scaler = labels(2), PowerTransformer().fit(X)
    model = CalibratedClassifierCV(BASES["rbf"](), cv=2).fit(scaler.transform(X), y)
    joblib.dump(model, path := tmp_path / "model.joblib")
    report = advaudit.audit(path, (X[:ROWS], y[:ROWS]), 0.3, norm="inf", preprocess=scaler, threshold=0.8)
    points = X[:ROWS, None] + grid(np.linspace(-0.3, 0.3, 21))
    second = make_pipeline(scaler, model).predict_proba(points.reshape(-1, 2))[:, 1].reshape(ROWS, -1) >= 0.8
    robust = (second == (y[:ROWS, None] == "middle")).all(1)
    assert (report.samples.certified, report.samples.errors) == (robust.sum(), (~robust).sum())
