"""Every estimator that is read gives the library's own scores and labels."""

import pickle
from copy import deepcopy

import joblib
import numpy as np
import pytest
import skops.io
import torch
from sklearn.multiclass import OneVsOneClassifier
from sklearn.svm import SVC

from advaudit.readers.models import read_model
from advaudit.readers.sklearn.ties import VotesThenScores
from tests.readers.sklearn import zoo
from tests.readers.sklearn.compare import assert_same, labels

pytestmark = pytest.mark.filterwarnings("ignore")
X = zoo.probes()
NOT_FOR_SKOPS = {"columns", "randomised"}  # it cannot save a pandas index or a scipy distribution


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", zoo.RECIPES)
def test_scores_and_labels_are_the_librarys(name, classes, tmp_path):
    estimator = zoo.fitted(name, classes)
    (tmp_path / "pickle").write_bytes(pickle.dumps(estimator, protocol=classes))
    joblib.dump(estimator, tmp_path / "joblib")
    if classes == 4 and name not in NOT_FOR_SKOPS:
        skops.io.dump(estimator, tmp_path / "skops")
    theirs = zoo.answers(estimator, X)
    for source in (estimator, *tmp_path.iterdir()):
        assert_same(read_model(source), X, *theirs, tolerance=1e-5 if name == "float32" else 1e-9)


@pytest.mark.parametrize("name", ["svc_frame", "nested", "columns", "grid_over_steps", "object_labels"])
def test_column_names_are_kept(name):
    assert read_model(zoo.fitted(name, 2)).feature_names == tuple(zoo.COLUMNS)


def test_names_made_up_inside_a_pipeline_are_not_column_names():
    pipeline = deepcopy(zoo.fitted("standard", 2)).set_output(transform="pandas").fit(*zoo.samples(2))
    assert hasattr(pipeline[-1], "feature_names_in_")
    assert read_model(pipeline).feature_names is None


def test_the_model_describes_itself():
    model = read_model(zoo.fitted("pca", 4))
    assert (model.kind, model.input_shape, model.dtype) == ("linear", (5,), np.float64)
    assert model.support_vectors is None
    assert "PCA is folded" in model.notes[0]
    assert len(model.function.layers) == 1


@pytest.mark.parametrize(
    "name", ["svc_linear", "svc_rbf", "nu_svc_linear", "nested", "clip_then_svc", "ovr_svc", "ovr_rbf"]
)
def test_support_vectors_are_training_rows_behind_the_front(name):
    front, vectors = read_model(zoo.fitted(name, 4)).support_vectors
    training = front.forward(torch.tensor(zoo.samples(4)[0]))
    assert len(vectors) > 10 and len(front.layers) == 1
    assert (vectors[:, None] - training).norm(dim=2).amin(1).max() < 1e-9


def silenced(estimator):
    """A copy whose scores are all exactly zero."""
    estimator = deepcopy(estimator)
    for part in getattr(estimator, "estimators_", [estimator]):
        for key in ("coef_", "intercept_", "_dual_coef_", "_intercept_", "coefs_", "intercepts_"):
            if (value := vars(part).get(key)) is not None:
                setattr(part, key, [0 * each for each in value] if isinstance(value, list) else 0 * value)
    return estimator


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "name",
    [
        "logistic",
        "ridge",
        "mlp_relu",
        "svc_linear",
        "svc_rbf",
        "svc_break_ties",
        "ovr",
        "ovr_svc",
        "ovo",
        "ovo_rbf",
    ],
)
def test_exact_ties_go_the_librarys_way(name, classes):
    estimator = silenced(zoo.fitted(name, classes))
    model = read_model(estimator)
    assert not model.function.forward(torch.tensor(X)).any()
    assert labels(model, X[:3]) == estimator.predict(X[:3]).tolist()


def test_one_vs_rest_from_before_1_8_gives_a_tie_to_the_last_class(tmp_path, monkeypatch):
    monkeypatch.setattr("sklearn.base.__version__", "1.7.2")
    (tmp_path / "old").write_bytes(pickle.dumps(silenced(zoo.fitted("ovr", 4))))
    assert labels(read_model(tmp_path / "old"), X[:2]) == [3, 3]


def test_the_probes_include_tied_votes():
    by_order, by_scores = (zoo.fitted(name, 4).predict(X) for name in ("svc_linear", "svc_break_ties"))
    assert (by_order != by_scores).any()


def test_an_election_with_scores_for_ties_is_won_only_if_it_always_is():
    rule, generator = VotesThenScores((0, 1, 2, 3)), torch.Generator().manual_seed(0)
    lower = torch.randn(500, 6, generator=generator)
    upper = lower + torch.rand(500, 6, generator=generator) / 2
    y = rule.predict(lower)
    wins = rule.wins(lower, upper, y)
    assert 50 < wins.sum() < 500
    for _ in range(50):
        inside = torch.where(torch.rand(500, 6, generator=generator) < 0.5, lower, upper)
        assert (rule.predict(inside) == y)[wins].all()


def test_three_classes_have_as_many_duels_as_classes():
    estimator = SVC(decision_function_shape="ovo").fit(*zoo.samples(3))
    assert_same(read_model(estimator), X, *zoo.answers(estimator, X))
    estimator = OneVsOneClassifier(zoo.ridge()).fit(*zoo.samples(3))
    assert labels(read_model(estimator), X) == estimator.predict(X).tolist()
