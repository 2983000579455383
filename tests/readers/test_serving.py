"""Thresholds, calibrators and preprocessing that live beside a model, against the libraries' own answers."""

import joblib
import numpy as np
import onnxruntime
import pytest
import skops.io
import torch
from skl2onnx import to_onnx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelEncoder, PowerTransformer, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import advaudit
from advaudit.errors import InputError
from advaudit.readers.models import read_model
from advaudit.readers.threshold import with_threshold_option
from tests.readers.sklearn.compare import labels

pytestmark = pytest.mark.filterwarnings("ignore")
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(150, 3)) * [1, 2, 3] + 1
SIGNAL = X @ [1, -0.5, 0.2] + RANDOM.normal(size=150)
Y, THREE = (SIGNAL > 1).astype(int), np.digitize(SIGNAL, [0, 1.5])
POINTS = RANDOM.normal(size=(600, 3)) * [1, 2, 3] + 1


def mlp():
    return MLPClassifier((4,), solver="lbfgs", max_iter=20, random_state=0, alpha=1)


def beside_the_boundary(predict):
    """Pairs of points about 10⁻⁸ apart, to which the library gives different classes."""
    first = predict(POINTS) == predict(POINTS[:1])[0]
    inside, outside = POINTS[first][:10], POINTS[~first][:10]
    for _ in range(22):
        middle = (inside + outside) / 2
        same = (predict(middle) == predict(POINTS[:1])[0])[:, None]
        inside, outside = np.where(same, middle, inside), np.where(same, outside, middle)
    return np.concatenate([inside, outside, POINTS])


WRAPPED = {
    "tuned": (TunedThresholdClassifierCV(LogisticRegression(), scoring="f1", cv=2), Y),
    "tuned_first_class": (
        TunedThresholdClassifierCV(mlp(), scoring=make_scorer(f1_score, pos_label=0), cv=2),
        Y,
    ),
    "tuned_one_is_first": (TunedThresholdClassifierCV(LogisticRegression(), scoring="f1", cv=2), Y + 1),
    "tuned_score": (TunedThresholdClassifierCV(make_pipeline(StandardScaler(), SVC()), cv=2), Y),
    "fixed": (
        FixedThresholdClassifier(SGDClassifier("modified_huber", alpha=1, random_state=0), threshold=0.4),
        Y,
    ),
    "fixed_score": (
        FixedThresholdClassifier(
            LogisticRegression(), threshold=0.7, pos_label=0, response_method="decision_function"
        ),
        Y,
    ),
    "sigmoid": (CalibratedClassifierCV(SVC(), ensemble=False, cv=2), Y),
    "isotonic": (CalibratedClassifierCV(mlp(), method="isotonic", ensemble=False, cv=2), Y),
    "temperature": (CalibratedClassifierCV(LinearSVC(), method="temperature", cv=2), Y),
    "frozen": (CalibratedClassifierCV(FrozenEstimator(LinearSVC().fit(X, Y))), Y),
    "folds": (CalibratedClassifierCV(mlp(), cv=2), Y),
    "isotonic_folds": (CalibratedClassifierCV(LinearSVC(), method="isotonic", cv=3), Y),
    "three_classes": (CalibratedClassifierCV(LinearSVC(), ensemble=False, cv=2), THREE),
    "fixed_on_calibrated": (
        FixedThresholdClassifier(CalibratedClassifierCV(LinearSVC(), cv=2), threshold=0.2),
        Y,
    ),
    "tree": (FixedThresholdClassifier(DecisionTreeClassifier(max_depth=3, random_state=0), threshold=0.2), Y),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_wrappers_draw_the_librarys_own_boundary(name, tmp_path):
    estimator = WRAPPED[name][0].fit(X, WRAPPED[name][1])
    joblib.dump(estimator, tmp_path / "a")
    skops.io.dump(estimator, tmp_path / "b")
    points = beside_the_boundary(estimator.predict)
    for source in (estimator, tmp_path / "a", tmp_path / "b"):
        assert labels(read_model(source), points) == estimator.predict(points).tolist()


@pytest.mark.parametrize("name", ["tuned", "sigmoid", "isotonic", "folds", "fixed_on_calibrated"])
def test_the_option_replaces_a_models_own_threshold(name):
    estimator = WRAPPED[name][0].fit(X, Y)
    points = beside_the_boundary(lambda x: estimator.predict_proba(x)[:, 1] >= 0.31)
    model = with_threshold_option(read_model(estimator), 0.31)
    assert labels(model, points) == (estimator.predict_proba(points)[:, 1] >= 0.31).tolist()


def test_platt_scaling_stays_within_the_rules_gap():
    estimator = SVC(probability=True, random_state=0).fit(X, Y)
    model = with_threshold_option(read_model(estimator), 0.3)
    margins = model.function.forward(torch.tensor(POINTS))[:, 0].numpy()
    clear = np.abs(margins) > model.rule.head.gap
    assert clear.mean() > 0.95
    assert ((margins > 0) == (estimator.predict_proba(POINTS)[:, 1] >= 0.3))[clear].all()


def verdicts(model, x=X, **options):
    report = advaudit.audit(model, (x[:60], Y[:60]), 0.2, norm="inf", **options)
    return report, report.evidence.verdicts.verdict.tolist()


def exported(estimator, path):
    options = {"zipmap": False}
    path.write_bytes(to_onnx(estimator, X[:1].astype(np.float32), options=options).SerializeToString())
    return path


def as_module(estimator, pair):
    layer = torch.nn.Linear(3, 1 + pair)
    weights = torch.tensor(np.append(estimator.coef_, estimator.intercept_)).float()
    rows = torch.stack([weights * 0 + 0.5, weights + 0.5]) if pair else weights[None]
    layer.weight.data, layer.bias.data = rows[:, :3].clone(), rows[:, 3].clone()
    return torch.nn.Sequential(layer, torch.nn.Softmax(1) if pair else torch.nn.Sigmoid())


def test_one_threshold_gives_the_same_verdicts_in_every_format(tmp_path):
    estimator = LogisticRegression().fit(X, Y)
    _, expected = verdicts(FixedThresholdClassifier(estimator, threshold=0.2).fit(X, Y))
    assert expected != verdicts(estimator)[1] and verdicts(estimator)[0].model.threshold == 0.5
    for model in (
        estimator,
        exported(estimator, tmp_path / "m.onnx"),
        *(as_module(estimator, n) for n in (0, 1)),
    ):
        report, found = verdicts(model, threshold=0.2)
        assert (found, report.model.threshold, report.model.threshold_on) == (expected, 0.2, "probability")


def test_a_threshold_on_an_exported_network(tmp_path):
    path = exported(mlp().fit(X, Y), tmp_path / "m.onnx")
    theirs = onnxruntime.InferenceSession(path).run(None, {"X": POINTS.astype(np.float32)})[1][:, 1]
    assert labels(with_threshold_option(read_model(path), 0.8), POINTS) == (theirs >= 0.8).tolist()


def test_a_threshold_on_an_opaque_model():
    estimator = KNeighborsClassifier().fit(X, Y)
    report, _ = verdicts(estimator, threshold=0.2, effort="fast")
    assert (report.evidence.verdicts.prediction == (estimator.predict_proba(X[:60])[:, 1] >= 0.2)).all()


@pytest.mark.parametrize(
    ("y", "threshold", "words"), [(THREE, 0.5, "has 3"), (Y, 30, "between 0 and 1"), (Y, 0, "same class")]
)
def test_thresholds_that_mean_nothing(y, threshold, words):
    with pytest.raises(InputError, match=words):
        verdicts(LogisticRegression().fit(X, y), threshold=threshold)


@pytest.mark.parametrize(
    "step", [StandardScaler(), make_pipeline(PowerTransformer(), PCA())], ids=["affine", "curved"]
)
def test_preprocess_gives_the_verdicts_of_one_pipeline(step, tmp_path):
    whole = make_pipeline(step, LogisticRegression()).fit(X, Y)
    joblib.dump(step, path := tmp_path / "step.joblib")
    for model in (whole[1], exported(whole[1], tmp_path / "m.onnx"), as_module(whole[1], 1)):
        assert verdicts(model, preprocess=path, threshold=0.3)[1] == verdicts(whole, threshold=0.3)[1]


@pytest.mark.parametrize(
    "final", [DecisionTreeClassifier(max_depth=3), KNeighborsClassifier()], ids=["tree", "opaque"]
)
def test_preprocess_before_other_families(final):
    whole = make_pipeline(StandardScaler(), final).fit(X, Y)
    report, _ = verdicts(final, preprocess=whole[0], keep_examples=True, effort="fast")
    witnesses = report.evidence.witnesses
    assert (report.evidence.verdicts.prediction == whole.predict(X[:60])).all()
    assert (whole.predict(witnesses.x) != Y[witnesses.row]).all()


@pytest.mark.parametrize(
    ("step", "words"),
    [(PCA(2), "takes 3 features, and the steps before it give 2"), (SVC(), "SVC as a transformer")],
)
def test_preprocess_that_does_not_fit(step, words, tmp_path):
    joblib.dump(step.fit(X, Y), path := tmp_path / "step.joblib")
    with pytest.raises(InputError, match=words):
        verdicts(LogisticRegression().fit(X, Y), preprocess=path)


def test_a_dict_and_an_mlflow_folder(tmp_path):
    estimator = LogisticRegression().fit(X, Y)
    bundle = {"labels": LabelEncoder().fit(Y), "model": estimator, "threshold": 0.3}
    joblib.dump(bundle, tmp_path / "model.pkl")
    (tmp_path / "MLmodel").write_text("flavors:\n  sklearn:\n    pickled_model: model.pkl\n")
    for source in (bundle, tmp_path / "model.pkl", tmp_path):
        model = read_model(source)
        assert labels(model, POINTS) == estimator.predict(POINTS).tolist()
        assert any("--threshold" in note for note in model.notes)
    with pytest.raises(InputError, match="several estimators"):
        read_model(bundle | {"scaler": StandardScaler().fit(X)})
