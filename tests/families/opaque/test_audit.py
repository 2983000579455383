"""Audits of models that cannot be bounded, judged by each model's own answers."""

import pickle
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from skl2onnx import to_onnx
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from torch import nn

import advaudit
from advaudit.cli.inspect import inspect
from advaudit.errors import InputError
from advaudit.families.registry import family_of
from advaudit.readers.models import read_model
from advaudit.readers.onnx.executor.program import OPERATORS
from tests.readers.onnx.graphs import Sketch, saved

pytestmark = pytest.mark.filterwarnings("ignore")
X = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
W = np.random.default_rng(1).normal(size=(4, 3)).astype(np.float32)
Y = (X @ W).argmax(1)
EPS = 0.2
# sinh keeps the order of the linear scores, so these are the samples that an exact attack breaks.
BREAKABLE = sum(
    any(x @ (W[:, y] - rival) < EPS * abs(W[:, y] - rival).sum() for rival in np.delete(W, y, 1).T)
    for x, y in zip(X, Y, strict=True)
)


def audited(model, predict, data=(X, Y), **options):
    """The number of attacked samples, after checking every verdict with `predict`."""
    report = advaudit.audit(model, data, EPS, norm="inf", keep_examples=True, **{"effort": "fast"} | options)
    counts, (x, y) = report.to_dict()["samples"], data
    rows, found = report.evidence.witnesses.row, report.evidence.witnesses.x
    assert report.model.kind == "opaque" and counts["certified"] == 0
    assert counts["misclassified"] == (predict(x) != y).sum()
    assert len(rows) and (predict(found) != y[rows]).all() and abs(found - x[rows]).max() <= EPS
    return counts["attacked"]


class Module(nn.Module):
    def __init__(self, finish=lambda scores: scores):
        super().__init__()
        self.weight, self.finish = nn.Parameter(torch.tensor(W.T)), finish

    def forward(self, x):
        return self.finish(nn.functional.linear(x, self.weight).sinh())


def linear(x):
    return (x @ W).argmax(1)


def graph(finish=lambda g, scores: scores, **settings):
    g = Sketch(4, **settings)
    outputs = finish(g, g.Sinh(g.MatMul("x", W)))
    return g.model(*np.ravel(outputs).tolist())


def on_onnxruntime(proto):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return lambda x: np.array([session.run(None, {"x": np.float32([one])})[-1].argmax() for one in x])


Pair = namedtuple("Pair", "features scores")


@pytest.mark.parametrize(
    "finish",
    [
        lambda s: s,
        lambda s: (300 * s).softmax(1),
        lambda s: s.log_softmax(1),
        lambda s: (s.repeat(1, 2), s),
        lambda s: Pair(s[:, :2], s),
        lambda s: {"scores": s, "loss": s.sum()},
        lambda s: SimpleNamespace(hidden=-s, logits=s),
    ],
)
def test_a_module_is_attacked_exactly(finish):
    module = Module(finish)
    assert audited(module, linear, effort="standard") == BREAKABLE
    assert module.weight.requires_grad and module.weight.grad is None


@pytest.mark.parametrize("finish", [lambda s: torch.from_numpy(s.numpy()), lambda s: s.argmax(1)])
def test_a_module_without_a_gradient_is_searched(finish):
    assert audited(Module(finish), linear) > BREAKABLE / 2


@pytest.mark.parametrize("finish", [lambda h: h, torch.sigmoid, lambda h: (h.sigmoid() + h.sigmoid()) / 2])
def test_one_output_is_a_logit_or_a_probability(finish):
    module, y = Module(lambda s: finish(s[:, 0])), (X @ W[:, 0] > 0).astype(int)
    attacked = audited(module, lambda x: x @ W[:, 0] > 0, (X, y))
    assert attacked == (abs(X @ W[:, 0]) < EPS * abs(W[:, 0]).sum()).sum()


@pytest.mark.parametrize("batch", [1, 3, "N"])
@pytest.mark.parametrize(
    "finish", [lambda g, s: s, lambda g, s: g.Softmax(g.Mul(s, 300.0)), lambda g, s: g.ArgMax(s, axis=1)]
)
def test_a_graph_is_attacked_exactly(finish, batch, tmp_path):
    assert audited(saved(graph(finish, batch=batch), tmp_path), linear, effort="standard") == BREAKABLE


def test_a_graph_that_torch_misreads_loses_its_gradient_and_keeps_its_verdicts(tmp_path, monkeypatch):
    path = saved(graph(), tmp_path)
    monkeypatch.setitem(OPERATORS, "Sinh", lambda node, x: -x)
    assert "differ" in family_of(read_model(path)).facts()["gradient"]
    assert audited(path, linear) > BREAKABLE / 2
    monkeypatch.delitem(OPERATORS, "Sinh")
    assert "no gradient for Sinh" in family_of(read_model(path)).facts()["gradient"]


def test_dynamic_quantisation_runs_one_sample_at_a_time(tmp_path):
    def finish(g, scores):
        return g.DequantizeLinear(*g.DynamicQuantizeLinear(scores, outputs=3))

    path = saved(graph(finish), tmp_path)
    assert audited(path, on_onnxruntime(graph(finish))) > BREAKABLE / 2
    assert "one sample at a time" in read_model(path).notes[0]


def test_mean_and_std_come_first(tmp_path):
    for model in (Module(), saved(graph(), tmp_path), KNeighborsClassifier(1).fit(X, Y)):
        predict = getattr(model, "predict", linear)
        assert audited(
            model, lambda x, predict=predict: predict((x - 1) / 0.5), (X / 2 + 1, Y), mean=1, std=0.5
        )


def test_a_threshold_is_on_the_probability():
    module, lead = Module(lambda s: s[:, :2].softmax(1)), lambda x: np.diff(np.sinh(x @ W[:, :2]))[:, 0]
    assert audited(module, lambda x: lead(x) >= np.log(4), (X, (lead(X) > 0).astype(int)), threshold=0.8)
    neighbours = KNeighborsClassifier(5).fit(X, Y % 2)
    assert audited(neighbours, lambda x: neighbours.predict_proba(x)[:, 1] >= 0.2, (X, Y % 2), threshold=0.2)


class Recurrent(nn.GRU):
    def forward(self, x):
        return super().forward(x[:, :, None])[0][:, -1]


@pytest.mark.parametrize(
    "module",
    [
        Recurrent(1, 3, batch_first=True),
        nn.Sequential(nn.Unflatten(1, (1, 4)), nn.InstanceNorm1d(1), nn.Flatten(), nn.Linear(4, 3)),
    ],
)
def test_what_only_seems_to_mix_the_samples_is_run(module):
    model = read_model(module, sample_shape=(4,))
    assert family_of(model).facts()["gradient"] == "exact"
    np.testing.assert_allclose(
        model.function.forward(torch.tensor(X)), module(torch.tensor(X)).detach(), 1e-5
    )


def test_a_curve_has_only_lower_limits():
    points = advaudit.risk_curve(Module(), (X, Y), [EPS / 2, EPS], norm="inf").points
    assert [point.certified for point in points] == [0, 0]
    assert 0 < points[0].attacked < points[1].attacked == BREAKABLE


def test_attacks_alone_do_not_pay_for_torch_export(monkeypatch):
    class Custom(Module):
        def forward(self, x):
            return x @ self.weight.T

    monkeypatch.delattr("advaudit.readers.pytorch.export._export")
    counts = advaudit.audit(Custom(), (X, Y), EPS, norm="inf", effort="attack").to_dict()["samples"]
    assert (counts["attacked"], counts["certified"]) == (BREAKABLE, 0)


def test_a_deep_model_is_not_recorded_to_its_end():
    layers = [nn.Linear(4, 4), *(nn.LayerNorm(4) for _ in range(5)), nn.Mish(), nn.Linear(4, 3)]
    assert read_model(nn.Sequential(*layers)).function.reason.endswith("bound: aten.native_layer_norm")


def test_a_proof_is_never_claimed():
    report = advaudit.audit(Module(), (X, Y), 1e-9, max_risk=0.99, effort="fast")
    assert not report.gate.passed and "sinh" in report.model.why_no_proofs


def test_the_clean_pass_runs_the_model_once():
    sizes = []
    model = read_model(Module(lambda s: sizes.append(len(s)) or s))
    sizes.clear()
    x = torch.tensor(X).double()
    assert (model.runtime.predict(x.numpy(), model.function.forward(x).numpy()) == Y).all()
    assert sizes == [len(X)]


def test_bfloat16_gives_nearly_the_same_gradient():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.Mish(), nn.Conv2d(4, 4, 3), nn.Flatten(), nn.Linear(16, 3)
    model = read_model(nn.Sequential(*layers), sample_shape=(3, 6, 6))
    plain = family_of(model).gradients(model, None, torch.float32, "cpu")
    x, rows = torch.rand(5, 108), torch.randn(5, 3)
    exact, fast = (one.linearise(x)[1](rows) for one in (plain, plain.accelerated()))
    assert 0 < (exact - fast).norm() < 0.05 * exact.norm()


def two_heads(width):
    """A graph that can be bounded, whose second output holds the scores."""
    g = Sketch(4)
    proto = g.model(g.MatMul("x", g.weights(4, width)), g.MatMul("x", W))
    for output, size in zip(proto.graph.output, (width, 3), strict=True):
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, 1, ["N", size]))
    return proto


def test_the_output_is_the_one_that_fits_or_the_one_that_is_named(tmp_path):
    def certified(model, **options):
        return advaudit.audit(model, (X, Y), EPS, norm="inf", **options).to_dict()["samples"]["certified"]

    assert certified(saved(two_heads(8), tmp_path)) == len(X) - BREAKABLE
    path = saved(two_heads(3), tmp_path)
    with pytest.raises(InputError, match=r"several outputs \('MatMul0_0', 'MatMul1_0'\).*--output"):
        certified(path)
    with pytest.raises(InputError, match="has no output '2'"):
        certified(path, output=2)
    assert certified(path, output=1) == certified(path, output="MatMul1_0") == len(X) - BREAKABLE
    assert "'MatMul1_0' is audited" in CliRunner().invoke(inspect, [str(path), "--output", "1"]).output

    class Twins(Module):
        def forward(self, x):
            return -x @ self.weight.T, x @ self.weight.T

    assert certified(Twins(), output=1) == len(X) - BREAKABLE


def test_class_names_come_from_a_hugging_face_configuration():
    module = Module()
    module.config = SimpleNamespace(id2label={0: "crane", 1: "owl", 2: "crane"})
    assert read_model(module).rule.classes == ("crane (0)", "owl", "crane (2)")


def test_subfolders_may_be_the_positions_of_named_classes(tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 12, 1), nn.Mish(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    module.config = SimpleNamespace(id2label=dict(enumerate("abcdefghijkl")))
    for number in (2, 10):
        (tmp_path / str(number)).mkdir()
        Image.new("RGB", (4, 4), (number, 0, 0)).save(tmp_path / str(number) / "photo.png")
    report = advaudit.audit(module, tmp_path, 0.01, scale=255, effort="theory")
    assert sorted(report.evidence.verdicts.label) == [2, 10]


def test_a_graph_that_gives_only_labels_takes_its_classes_from_the_data(tmp_path):
    proto = graph(lambda g, s: g.Cast(g.Greater(g.Gather(s, 0, axis=1), 0.0), to=7))
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    assert audited(saved(proto, tmp_path), lambda x: x @ W[:, 0] > 0, (X, (X @ W[:, 0] > 0).astype(int)))


@pytest.mark.parametrize("y", [Y, Y % 2])
@pytest.mark.parametrize("estimator", [KNeighborsClassifier(3), SVC(kernel="poly")])
def test_an_exported_estimator_is_searched(estimator, y, tmp_path):
    path = saved(to_onnx(estimator.fit(X, y), X[:1]), tmp_path)
    session = onnxruntime.InferenceSession(path)
    assert audited(path, lambda x: session.run(None, {"X": x})[0], (X, y))


class OnlyPredict:
    def predict(self, x):
        return linear(x)


class OnlyProbabilities:
    def predict_proba(self, x):
        return torch.tensor(x @ W).softmax(1).numpy()


class OnlyScores:
    def decision_function(self, x):
        return x @ W


@pytest.mark.parametrize("model", [OnlyPredict(), OnlyProbabilities(), OnlyScores()])
def test_any_predictor_is_searched(model):
    assert audited(model, linear) > BREAKABLE / 2


@pytest.mark.parametrize("y", [Y, np.array(["no", "yes"])[Y % 2]])
@pytest.mark.parametrize("estimator", [KNeighborsClassifier(4), SVC(kernel="poly")])
def test_a_pickle_runs_only_if_it_is_trusted(estimator, y, tmp_path):
    (path := tmp_path / "model.pkl").write_bytes(pickle.dumps(estimator.fit(X, y)))
    with pytest.raises(InputError, match="--trust-pickle"):
        read_model(path)
    assert audited(path, estimator.predict, (X, y), trust_pickle=True)


def test_text_and_codes_stay_as_they_are():
    table = pd.DataFrame({"a": X[:, 0], "town": np.array(["Ayr", "Ely"])[Y % 2], "b": X[:, 1], "code": Y * 5})
    encode = make_column_transformer((OneHotEncoder(), ["town", "code"]), (StandardScaler(), ["a", "b"]))
    y = (X[:, 0] > 0).astype(int)
    estimator = make_pipeline(encode, KNeighborsClassifier(3)).fit(table, y)
    report = advaudit.audit(estimator, (table, y), 0.5, norm="inf", effort="fast", keep_examples=True)
    rows, found = report.evidence.witnesses.row, report.evidence.witnesses.x
    moved = table.iloc[rows].assign(a=found[:, 0].astype(float), b=found[:, 2].astype(float))
    assert len(rows) > 5 and (estimator.predict(moved) != y[rows]).all()
    assert report.to_dict()["samples"]["misclassified"] == (estimator.predict(table) != y).sum()


class Guessing:
    def predict(self, x):
        return np.where(np.random.default_rng().random(len(x)) < 0.5, 0, linear(x) + 1) % 3


class Measuring:
    def predict(self, x):
        return x @ W[:, 0]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Module(lambda s: s + 0.01 * torch.randn_like(s)), "random answers"),
        (Module(lambda s: s - s.mean(0)), "depends on the batch"),
        (nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False), Module()), "depends on the batch"),
        (Module(lambda s: s.reshape(-1, 3, 1) * s.reshape(-1, 1, 3)), "no row of class scores"),
        (graph(lambda g, s: g.Add(s, g.RandomNormalLike(s))), "random answers"),
        (graph(lambda g, s: g.Sub(s, g.ReduceMean(s, [0]))), "depends on the batch"),
        (graph(lambda g, s: g.ReduceSum(g.Expand(s, [2**40, 1, 1]), [0], keepdims=0)), "too large"),
        (Guessing(), "random answers|depends on the batch"),
        (Measuring(), "regressor"),
        (KNeighborsRegressor().fit(X, Y), "KNeighborsRegressor, a regressor"),
        (KMeans(3, n_init=1).fit(X), "KMeans. It is not a classifier"),
    ],
)
def test_refusals(model, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        advaudit.audit(saved(model, tmp_path) if isinstance(model, onnx.ModelProto) else model, (X, Y), EPS)


@pytest.mark.parametrize("score", [np.nan, np.inf])
def test_the_label_decides_where_the_scores_are_not_finite(score):
    def predict(x):
        return (x @ W).argmax(1)

    def decision_function(x):
        is_clean = np.isin(x[:, :1], X[:, 0])
        return np.where(is_clean | (x[:, :1] > 0), x @ W, score)

    model = SimpleNamespace(predict=predict, decision_function=decision_function, classes_=np.arange(3))
    assert audited(model, predict) <= BREAKABLE


def test_steps_that_mix_columns_may_run_before_the_model():
    steps = make_pipeline(StandardScaler(), PCA(3), MinMaxScaler(clip=True)).fit(X.astype(float))
    features = steps.transform(X.astype(float))
    neighbours = KNeighborsClassifier(3).fit(features, Y)
    audited(neighbours, make_pipeline(steps, neighbours).predict, (X.astype(float), Y), preprocess=steps)

    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.Linear(8, 3)).double()

    def predict(x):
        return module(torch.tensor(steps.transform(x))).argmax(1).numpy()

    audited(module, predict, (X.astype(float), predict(X.astype(float))), preprocess=steps)
