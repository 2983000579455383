"""A pickle is never run, so its verdicts must hold for the arithmetic and the version that would run it."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

import advaudit
from advaudit.attacks.confirm import surely_wrong
from advaudit.families.network.model import Network
from advaudit.readers.models import read_model
from advaudit.threats.threat import Threat
from tests.readers.sklearn.compare import refusal

pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(200, 5)) + 300, RNG.integers(2, size=200)
RECIPES = {
    "ridge": lambda: [RidgeClassifier()],
    "scaler": lambda: [StandardScaler(), LogisticRegression()],
    "range": lambda: [MinMaxScaler(clip=True), LogisticRegression()],
    "pca": lambda: [PCA(3, whiten=True), LogisticRegression()],
    "linear svc": lambda: [SVC(kernel="linear")],
    "rbf": lambda: [StandardScaler(), SVC()],
    "one-vs-rest": lambda: [OneVsRestClassifier(make_pipeline(StandardScaler(), RidgeClassifier()))],
}


def saved(estimator, folder):
    (folder / "model.pkl").write_bytes(pickle.dumps(estimator))
    return folder / "model.pkl"


def on_the_edge(estimator, dtype):
    """Points as close to the decision boundary as this type allows."""
    x = X.astype(dtype)
    positive = estimator.predict(x) == 1
    count = min(positive.sum(), (~positive).sum())
    inside, outside = x[positive][:count], x[~positive][:count]
    for _ in range(60):
        middle = (inside + outside) / 2
        same = (estimator.predict(middle) == 1)[:, None]
        inside, outside = np.where(same, middle, inside), np.where(same, outside, middle)
    assert count > 10
    return np.concatenate([inside, outside])


@pytest.mark.parametrize("given", [np.float32, np.float64])
@pytest.mark.parametrize("fitted_on", [np.float32, np.float64])
@pytest.mark.parametrize("name", RECIPES)
def test_the_librarys_scores_lie_within_the_allowance(name, fitted_on, given, tmp_path):
    estimator = make_pipeline(*RECIPES[name]()).fit(X.astype(fitted_on), Y)
    function = read_model(saved(estimator, tmp_path)).given(np.dtype(given)).function
    x = torch.from_numpy(X.astype(given)).double()
    error = function.rounding_error(x) if isinstance(function, Network) else function.score_error(x, 0 * x)
    gap = np.abs(function.forward(x)[:, 0].numpy() - estimator.decision_function(X.astype(given)))
    assert (gap <= error[:, 0].numpy()).all()
    assert error.max() < (1e-4 if given == fitted_on == np.float64 else 0.5)


@pytest.mark.parametrize("name", ["pca", "linear svc", "rbf", "mlp"])
def test_an_error_is_claimed_only_where_the_library_errs(name, tmp_path):
    steps = [StandardScaler(), MLPClassifier((8,), random_state=0)] if name == "mlp" else RECIPES[name]()
    estimator = make_pipeline(*steps).fit(X.astype(np.float32), Y)
    model, edge = read_model(saved(estimator, tmp_path)), on_the_edge(estimator, np.float64)
    for points, flipped in ((edge, False), (X, True)):
        x, y = torch.from_numpy(points), torch.from_numpy(estimator.predict(points) ^ flipped)
        claimed = (
            surely_wrong(model, Threat("2", 0, x.shape[1]), x, model.function.forward(x), y).double().mean()
        )
        assert claimed > 0.95 if flipped else claimed == 0


def test_float32_data_is_certified_for_float32_arithmetic(tmp_path):
    estimator = make_pipeline(*RECIPES["scaler"]()).fit(X, Y)
    path, x = saved(estimator, tmp_path), on_the_edge(estimator, np.float32)
    y = estimator.predict(x.astype(np.float64))
    narrow, wide = (
        advaudit.audit(path, (x.astype(dtype), y), eps=1e-10).to_dict()["samples"]["certified"]
        for dtype in (np.float32, np.float64)
    )
    assert narrow == 0 and wide > 0.9 * len(x)


def saved_by(version, estimator, folder, monkeypatch):
    monkeypatch.setattr("sklearn.base.__version__", version)
    return saved(estimator, folder)


@pytest.mark.parametrize(("version", "spread"), [("1.2.2", 1e-20), ("1.4.2", 1e-20), ("1.5.0", 2.0**-52)])
def test_whitening_follows_the_version(version, spread, tmp_path, monkeypatch):
    estimator = make_pipeline(*RECIPES["pca"]()).fit(X, Y)
    pca, linear = estimator
    pca.explained_variance_[-1] = 1e-40
    model = read_model(saved_by(version, estimator, tmp_path, monkeypatch))
    features = (X - pca.mean_) @ pca.components_.T / [*np.sqrt(pca.explained_variance_[:-1]), spread]
    scores = model.function.forward(torch.from_numpy(X))[:, 0]
    np.testing.assert_allclose(scores, linear.decision_function(features), rtol=1e-6)
    assert f"Saved by scikit-learn {version}, whose predict the audit follows." in model.notes


def test_old_whitening_without_variance_is_refused(tmp_path, monkeypatch):
    estimator = make_pipeline(*RECIPES["pca"]()).fit(X, Y)
    estimator[0].explained_variance_[-1] = 0
    assert "infinite weights" in refusal(saved_by("1.2.2", estimator, tmp_path, monkeypatch))


def test_constant_imputation_kept_every_column_before_1_8(tmp_path, monkeypatch):
    estimator = make_pipeline(SimpleImputer(strategy="constant"), LogisticRegression()).fit(X, Y)
    expected = estimator.decision_function(X)
    estimator[0].statistics_[0] = np.nan
    model = read_model(saved_by("1.7.2", estimator, tmp_path, monkeypatch))
    np.testing.assert_allclose(model.function.forward(torch.from_numpy(X))[:, 0], expected, atol=1e-9)
