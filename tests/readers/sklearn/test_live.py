"""Live estimators, subclasses, and files that need trust."""

import pickle
import sys
from copy import deepcopy

import joblib
import numpy as np
import pytest
import skops.io
import torch
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from advaudit.errors import InputError
from advaudit.readers.models import read_model
from tests.readers.sklearn import zoo
from tests.readers.sklearn.compare import assert_same, refusal

pytestmark = pytest.mark.filterwarnings("ignore")
X = zoo.probes()[:100]
DUMPS = {
    "pickle": lambda thing, path: path.write_bytes(pickle.dumps(thing)),
    "joblib": lambda thing, path: joblib.dump(thing, path, compress=3),
    "skops": skops.io.dump,
}


class Logged(LogisticRegression):
    def fit(self, X, y):
        self.rows_ = len(X)
        return super().fit(X, y)

    def describe(self):
        return f"fitted on {self.rows_} rows"


class RenamedScaler(StandardScaler):
    pass


class Thresholded(LogisticRegression):
    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.9).astype(int)


class Negating:
    def decision_function(self, X):
        return -super().decision_function(X)


class Mixed(Negating, RidgeClassifier):
    pass


class Squashing(StandardScaler):
    def transform(self, X):
        return np.tanh(super().transform(X))


class HomeMade(BaseEstimator):
    def fit(self, X, y):
        self.classes_, self.coef_, self.intercept_ = np.arange(2), np.ones((1, 5)), np.zeros(1)
        return self


class Exits:
    def __reduce__(self):
        return sys.exit, (0,)


@pytest.mark.parametrize("name", ["object_labels", "columns", "standard", "svc_break_ties", "bool_labels"])
def test_the_original_is_the_estimators_own_predict(name):
    estimator, x = zoo.fitted(name, 4), X.copy()
    model = read_model(estimator)
    original = pickle.loads(pickle.dumps(model.runtime))
    numbers = original.predict(x, model.function.forward(torch.tensor(x)).numpy())
    assert estimator.classes_[numbers].tolist() == zoo.answers(estimator, X)[0].tolist()
    assert (x == X).all()
    assert original.predict(x[:0], None).shape == (0,)


def test_the_model_does_not_share_the_estimators_arrays():
    estimator = deepcopy(zoo.fitted("logistic", 4))
    model, theirs = read_model(estimator), zoo.answers(estimator, X)
    estimator.coef_[:] = 0
    assert_same(model, X, *theirs)


def test_an_estimator_that_predicts_otherwise_stops_the_audit(monkeypatch):
    model = read_model(zoo.fitted("logistic", 2))
    monkeypatch.setattr(LogisticRegression, "predict", Thresholded.predict)
    with pytest.raises(InputError, match="predictions differ"):
        model.runtime.predict(X, model.function.forward(torch.tensor(X)).numpy())


def test_subclasses_that_leave_prediction_alone_are_read():
    estimator = make_pipeline(RenamedScaler(), Logged()).fit(*zoo.samples(4))
    assert_same(read_model(estimator), X, *zoo.answers(estimator, X))


@pytest.mark.parametrize("file_format", DUMPS)
@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (Thresholded(), "Thresholded, which overrides predict"),
        (Mixed(), "Mixed, which overrides decision_function"),
        (make_pipeline(Squashing(), RidgeClassifier()), "Squashing, which overrides transform"),
    ],
)
def test_custom_prediction_is_only_attacked_even_with_trust(estimator, words, file_format, tmp_path):
    DUMPS[file_format](estimator.fit(*zoo.samples(2)), path := tmp_path / "model")
    assert words in read_model(estimator).function.reason
    assert "--trust-pickle" in refusal(path)
    assert words in read_model(path, trust_pickle=True).function.reason


def test_an_object_that_does_not_predict_is_refused_even_with_trust(tmp_path):
    DUMPS["pickle"](HomeMade(), path := tmp_path / "model")
    assert refusal(path, trust_pickle=True).startswith(f"{path}: HomeMade is not a classifier")


def test_a_method_replaced_on_the_instance_is_not_bounded(tmp_path):
    estimator = deepcopy(zoo.fitted("logistic", 2))
    estimator.predict = np.sign
    DUMPS["pickle"](estimator, tmp_path / "model")
    assert "predict method was replaced" in refusal(tmp_path / "model")
    estimator.predict = lambda x: estimator.classes_[(x[:, 0] > 0).astype(int)]
    assert "predict method was replaced" in read_model(estimator).function.reason


@pytest.mark.parametrize("file_format", DUMPS)
def test_a_custom_class_needs_trust(file_format, tmp_path):
    estimator = Logged().fit(*zoo.samples(4))
    DUMPS[file_format](estimator, path := tmp_path / "model")
    assert "Logged" in refusal(path) and "--trust-pickle" in refusal(path)
    model = read_model(path, trust_pickle=True)
    assert_same(model, X, *zoo.answers(estimator, X))
    assert (model.format, model.path) == (file_format, str(path))


def test_a_torch_module_in_a_plain_pickle(tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(5, 3)).double().eval()
    DUMPS["pickle"](module, path := tmp_path / "model")
    assert "--trust-pickle" in refusal(path) and "torch.save" in refusal(path)
    scores = read_model(path, trust_pickle=True).function.forward(torch.tensor(X))
    assert torch.allclose(scores, module(torch.tensor(X)))


def test_custom_code_is_named_before_steps_that_cannot_be_bounded(tmp_path):
    DUMPS["pickle"](make_pipeline(Normalizer(), Logged()).fit(*zoo.samples(2)), tmp_path / "model")
    assert "would run code (tests.readers.sklearn.test_live.Logged)" in refusal(tmp_path / "model")


def test_trust_loads_nothing_that_can_be_read_without(tmp_path):
    DUMPS["pickle"](zoo.fitted("ridge", 2), tmp_path / "model")
    assert read_model(tmp_path / "model", trust_pickle=True).runtime is None


def test_a_trusted_file_whose_class_is_missing(tmp_path):
    (tmp_path / "model").write_bytes(b"cno_such_package\nModel\n)\x81.")
    assert "PYTHONPATH" in refusal(tmp_path / "model", trust_pickle=True)


def test_a_trusted_file_cannot_choose_the_exit_status(tmp_path):
    DUMPS["pickle"](Exits(), tmp_path / "model")
    assert "SystemExit" in refusal(tmp_path / "model", trust_pickle=True)
