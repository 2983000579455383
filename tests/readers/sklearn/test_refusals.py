"""Models that cannot be audited are refused with the file, the cause and the remedy."""

import pickle
from copy import deepcopy

import joblib
import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    Normalizer,
    PolynomialFeatures,
    PowerTransformer,
    StandardScaler,
)
from sklearn.svm import SVC, SVR

from advaudit.readers.models import read_model
from tests.readers.sklearn import zoo
from tests.readers.sklearn.compare import refusal

pytestmark = pytest.mark.filterwarnings("ignore")
X, Y = zoo.samples(3)
SEVERAL = np.stack([Y > 0, Y < 2], 1).astype(int)


@pytest.fixture
def refused(tmp_path):
    """The message for a file, having checked that the live object gets the same."""

    def check(estimator):
        joblib.dump(estimator, path := tmp_path / "model.joblib")
        name, _, cause = refusal(path).partition(": ")
        assert name == str(path)
        if "--trust-pickle" in cause:
            assert read_model(estimator).function.reason in cause
        else:
            assert refusal(estimator) == f"{type(estimator).__name__}: {cause}"
        return cause

    return check


@pytest.mark.parametrize(
    ("estimator", "y", "words"),
    [
        (LinearRegression(), Y, "LinearRegression, a regressor"),
        (Lasso(), Y, "Lasso, a regressor"),
        (MLPRegressor(max_iter=1), Y, "MLPRegressor, a regressor"),
        (make_pipeline(StandardScaler(), SVR()), Y, "SVR, a regressor"),
        (OneVsRestClassifier(Ridge()), Y, "Ridge, a regressor"),
        (CalibratedClassifierCV(SVC(decision_function_shape="ovo"), cv=2), Y, "decision_function_shape"),
        (StandardScaler(), Y, "cannot audit StandardScaler."),
        (make_pipeline(StandardScaler(), "passthrough"), Y, "does not end in a classifier"),
        (SVC(kernel="poly"), Y, "SVC with kernel='poly'"),
        (make_pipeline(PCA(), MinMaxScaler(clip=True), SVC()), Y, "clip=True between a step that mixes"),
        (make_pipeline(FunctionTransformer(np.sin), SVC()), Y, "with the function sin"),
        (make_pipeline(PCA(), PowerTransformer(), SVC()), Y, "PowerTransformer behind a step that mixes"),
        (OneVsRestClassifier(zoo.mlp(activation="identity")), Y, "anything but linear models"),
        (OneVsRestClassifier(make_pipeline(StandardScaler(), SVC())), Y, "anything but linear models"),
        (GridSearchCV(zoo.ridge(), {}, cv=2, refit=False), Y, "refit=False"),
        (zoo.mlp(), SEVERAL, "multilabel"),
        (zoo.ridge(), SEVERAL, "multilabel"),
        (OneVsRestClassifier(zoo.ridge()), SEVERAL, "multilabel"),
        (zoo.mlp(), 0 * Y, "only one class"),
    ],
)
def test_fitted_models_that_cannot_be_audited(estimator, y, words, refused):
    assert words in refused(estimator.fit(X, y))


def test_all_unsupported_steps_are_listed_at_once(refused):
    inner = make_column_transformer((PolynomialFeatures(), [0]), (MinMaxScaler(clip=True), [1]))
    pipeline = make_pipeline(make_pipeline(Normalizer(), StandardScaler()), inner, SVC(kernel="sigmoid"))
    message = refused(pipeline.fit(X, Y))
    assert all(step in message for step in ("Normalizer", "PolynomialFeatures", "'sigmoid'"))
    assert "StandardScaler" not in message


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(),
        LogisticRegression(),
        zoo.mlp(),
        zoo.ridge(),
        make_pipeline(StandardScaler(), SVC()),
        GridSearchCV(SVC(), {}),
        OneVsRestClassifier(SVC()),
    ],
)
def test_unfitted_models(estimator, refused):
    assert "is not fitted" in refused(estimator)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("logistic", lambda model: model.coef_),
        ("svc_rbf", lambda model: model.support_vectors_),
        ("svc_rbf", lambda model: model._intercept_),
        ("mlp_relu", lambda model: model.coefs_[1]),
        ("standard", lambda model: model[0].mean_),
    ],
)
def test_weights_that_are_not_finite(name, weights, value, refused):
    estimator = deepcopy(zoo.fitted(name, 4))
    weights(estimator).flat[0] = value
    assert "NaN or infinite" in refused(estimator)


def test_a_scale_of_zero(refused):
    estimator = deepcopy(zoo.fitted("standard", 4))
    estimator[0].scale_[0] = 0
    assert "NaN or infinite" in refused(estimator)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("logistic", "coef_", np.ones((3, 5))),
        ("logistic", "intercept_", np.ones(3)),
        ("logistic", "classes_", np.array([0, 1, 1, 2])),
        ("svc_rbf", "_n_support", np.ones(4)),
        ("svc_rbf", "_gamma", -1.0),
        ("svc_frame", "feature_names_in_", np.array(["a"])),
        ("mlp_relu", "n_layers_", 3),
    ],
)
def test_attributes_that_do_not_fit_together(name, key, value, refused):
    estimator = deepcopy(zoo.fitted(name, 4))
    setattr(estimator, key, value)
    assert "damaged" in refused(estimator)


@pytest.mark.parametrize(
    ("thing", "words"),
    [
        ({"weights": X, "scaler": None}, "a dict with the keys 'weights', 'scaler'"),
        ([SVC()], "type list"),
        (X, "an array"),
    ],
    ids=["dict", "list", "array"],
)
def test_things_that_are_not_estimators(thing, words, refused):
    assert words in refused(thing)


@pytest.mark.parametrize("compress", [0, 3, ("gzip", 3), ("bz2", 3), ("xz", 3)])
def test_truncated_files(compress, tmp_path):
    joblib.dump(zoo.fitted("svc_frame", 4), path := tmp_path / "model", compress=compress)
    contents = path.read_bytes()
    for kept in (8, len(contents) // 2, len(contents) - 1):
        path.write_bytes(contents[:kept])
        assert "truncated or damaged" in refusal(path)


def test_a_class_in_place_of_an_instance(tmp_path):
    (tmp_path / "model").write_bytes(pickle.dumps(SVC))
    assert "the class or function sklearn.svm._classes.SVC" in refusal(tmp_path / "model")
