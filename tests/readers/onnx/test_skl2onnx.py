"""skl2onnx's exports against scikit-learn's own predictions and decision functions."""

import numpy as np
import pandas as pd
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.svm import SVC, LinearSVC, NuSVC

from advaudit.core.rules import ArgMax, OneScore
from advaudit.core.votes import Votes
from advaudit.errors import InputError
from advaudit.readers.onnx import read_onnx
from tests.readers.onnx.graphs import scores_of

pytestmark = pytest.mark.filterwarnings("ignore")
X, Y = load_wine(return_X_y=True)
X = X.astype(np.float32).astype(float)
NAMES = np.array(["barolo", "grignolino", "ñ"])
ESTIMATORS = {
    "logistic": LogisticRegression(),
    "ridge": RidgeClassifier(),
    "sgd": SGDClassifier(random_state=0),
    "sgd log": SGDClassifier(loss="log_loss", alpha=0.1, random_state=0),
    "svc linear": SVC(kernel="linear"),
    "svc rbf": SVC(),
    "svc probability": SVC(probability=True, random_state=0),
    "nu svc": NuSVC(),
    "mlp": MLPClassifier((8,), max_iter=20, random_state=0),
    "mlp logistic": MLPClassifier((8,), "logistic", max_iter=20, random_state=0),
    "rest logistic": OneVsRestClassifier(LogisticRegression()),
}


def export(estimator, dtype=np.float32):
    return read_onnx(to_onnx(estimator, X[:1].astype(dtype)), name="model.onnx")


def assert_predicts(model, estimator, x=X):
    scores = scores_of(model, x)
    for numbers in (model.runtime.predict(x, scores), model.rule.predict(torch.from_numpy(scores))):
        assert [model.rule.classes[number] for number in numbers] == estimator.predict(x).tolist()
    return scores


@pytest.mark.parametrize("labels", [NAMES[Y], 2 * (Y == 1) - 1], ids=["three names", "two signs"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators(name, labels):
    pipeline = make_pipeline(StandardScaler(), clone(ESTIMATORS[name])).fit(X, labels)
    model = export(pipeline)
    scores = assert_predicts(model, pipeline)
    votes = isinstance(pipeline[-1], SVC | NuSVC)
    assert type(model.rule) is (OneScore if len(set(labels)) == 2 else Votes if votes else ArgMax)
    if name.startswith("mlp"):
        assert len(model.function.layers) == 2
    else:
        pipeline[-1].decision_function_shape = "ovo"
        np.testing.assert_allclose(scores.squeeze(), pipeline.decision_function(X), 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("estimator", "labels"), [(LinearSVC(), Y), (LinearSVC(), Y // 2), (OneVsRestClassifier(LinearSVC()), Y)]
)
def test_linear_svcs(estimator, labels):
    estimator.fit(X, labels)
    scores = assert_predicts(export(estimator), estimator)
    np.testing.assert_allclose(scores.squeeze(), estimator.decision_function(X), 1e-4, 1e-4)


def test_a_binary_linear_classifier_with_one_row():
    estimator = LogisticRegression().fit(X, Y // 2)
    proto = to_onnx(estimator, X[:1].astype(np.float32))
    for entry in proto.graph.node[0].attribute:
        del entry.floats[: len(entry.floats) // 2]
    assert_predicts(read_onnx(proto, name="model.onnx"), estimator)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "step", [MinMaxScaler(), MaxAbsScaler(), RobustScaler(), PCA(4, whiten=True)], ids=str
)
def test_affine_steps_merge_into_one_layer(step, dtype):
    pipeline = make_pipeline(step, LogisticRegression()).fit(X, Y == 1)
    model = export(pipeline, dtype)
    np.testing.assert_allclose(
        assert_predicts(model, pipeline)[:, 0], pipeline.decision_function(X), 1e-4, 1e-4
    )
    assert len(model.function.layers) == 1


@pytest.mark.usefixtures("bounded_only")
def test_an_imputer_changes_nothing_unless_it_replaces_a_number():
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), SVC()).fit(X, Y)
    assert_predicts(export(pipeline), pipeline)
    pipeline, x = make_pipeline(SimpleImputer(missing_values=0.0), SVC()).fit(X, Y), X.astype(float)
    x[::2, -1] = 0
    model = export(pipeline)
    assert model.runtime.predict(x, scores_of(model, x)).tolist() == pipeline.predict(x).tolist()


def test_modified_huber_follows_the_files_clipped_probabilities():
    pipeline = make_pipeline(StandardScaler(), SGDClassifier("modified_huber", random_state=0)).fit(X, Y)
    model = export(pipeline)
    x = np.random.default_rng(0).permuted(X, axis=0)  # off the data, where several or no classes saturate
    expected = pipeline.predict_proba(x).argmax(1).tolist()
    assert expected != pipeline.predict(x).tolist()
    scores = scores_of(model, x)
    assert model.runtime.predict(x, scores).tolist() == scores.argmax(1).tolist() == expected


def test_support_vectors_are_kept_behind_the_scaler():
    pipeline = make_pipeline(StandardScaler(), SVC()).fit(X, Y)
    front, vectors = export(pipeline).support_vectors
    np.testing.assert_allclose(front.forward(torch.from_numpy(X[pipeline[-1].support_])), vectors, atol=1e-5)


def test_cancellation_in_a_linear_svc_on_raw_features_is_only_rounding():
    x, y = load_breast_cancer(return_X_y=True)
    svc = SVC(kernel="linear", C=0.01).fit(x[:150], y[:150])
    model = read_onnx(to_onnx(svc, x[:1].astype(np.float32)), name="model.onnx")
    assert (model.runtime.predict(x, scores_of(model, x)) == svc.predict(x)).mean() > 0.99


def test_one_input_for_each_column_gives_feature_names():
    table = pd.DataFrame(X[:, :3].astype(np.float32), columns=["alcohol", "acid", "ash"])
    columns = ColumnTransformer([("a", StandardScaler(), ["ash", "acid"]), ("b", "passthrough", ["alcohol"])])
    pipeline = make_pipeline(columns, LogisticRegression()).fit(table, Y)
    model = read_onnx(to_onnx(pipeline, table[:1]), name="model.onnx")
    x = table.to_numpy(float)
    assert (model.feature_names, model.kind) == (("alcohol", "acid", "ash"), "linear")
    assert model.runtime.predict(x, scores_of(model, x)).tolist() == pipeline.predict(table).tolist()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LinearRegression(), "regressor"),
        (MLPRegressor(hidden_layer_sizes=(3,), max_iter=2), "regressor"),
        (StandardScaler(), "transformer"),
        (SVC(kernel="poly"), "POLY kernel"),
        (OneVsRestClassifier(SVC()), "Give the scikit-learn model itself"),
    ],
)
@pytest.mark.usefixtures("bounded_only")
def test_refusals(estimator, message):
    with pytest.raises(InputError, match=message):
        export(estimator.fit(X, Y))
