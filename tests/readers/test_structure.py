"""A sound model that cannot be bounded is told from a broken one, and only it reaches a later reader."""

import pickle

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from torch import nn

from advaudit.errors import InputError, UnsupportedStructure
from advaudit.readers import models, pytorch
from advaudit.readers.models import ModelFormat, read_model
from advaudit.readers.onnx import STRUCTURE_READERS, read_onnx
from advaudit.readers.sklearn.unwrap import unwrap
from advaudit.readers.sklearn.view import EstimatorView, ReadState

X = np.random.default_rng(0).normal(size=(12, 3))
Y = np.arange(12) % 2


def graph(op, weight, **attributes):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node(op, ["h"], ["y"], **attributes)]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 3]) for name in "xy")
    body = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(weight.astype("f"), "w")])
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


class Reached(BaseException):
    pass


def last_reader(opened, objections):
    raise Reached(opened, objections)


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


@pytest.mark.usefixtures("bounded_only")
def test_an_unknown_operator_reaches_the_next_reader_with_a_model_that_runs():
    with pytest.raises(Reached) as caught:
        read_onnx(graph("Sin", np.eye(3)), name="m", readers=[*STRUCTURE_READERS, last_reader])
    opened, objections = caught.value.args
    assert objections == ("it uses operators that advaudit cannot bound: Sin",)
    runner = opened.runner(opened.signatures()[0], None)
    np.testing.assert_allclose(runner.answers(X), np.sin(X), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "cause"),
    [(graph("Relu", np.full((3, 3), np.nan)), "NaN"), (graph("Softmax", np.eye(3), axis=0), "across the")],
)
def test_a_broken_graph_reaches_no_later_reader(model, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read_onnx(model, name="m", readers=[*STRUCTURE_READERS, last_reader])
    assert not isinstance(caught.value, UnsupportedStructure)


def test_a_reader_can_pass_a_model_on():
    model = read_onnx(graph("Relu", np.eye(3)), name="m", readers=[lambda *_: None, *STRUCTURE_READERS])
    assert model.function.forward(torch.tensor(X)).tolist() == X.clip(min=0).tolist()


@pytest.mark.parametrize(
    ("module", "cause"),
    [(nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3)), "layer_norm"), (Branching(3, 3), "input's values")],
)
@pytest.mark.usefixtures("bounded_only")
def test_a_module_that_cannot_be_bounded_reaches_the_next_reader(module, cause, monkeypatch):
    with pytest.raises(UnsupportedStructure, match=r"^The \w+ module (uses|reads) "):
        read_model(module)
    monkeypatch.setattr(pytorch, "STRUCTURE_READERS", [*pytorch.STRUCTURE_READERS, last_reader])
    with pytest.raises(Reached) as caught:
        read_model(module)
    opened, (objection,) = caught.value.args
    assert cause in objection
    expected = module(torch.tensor(X, dtype=torch.float32)).detach()
    np.testing.assert_allclose(opened.runtime.answers(X), expected, atol=1e-5)


def test_an_unknown_estimator_is_told_from_a_truncated_file(tmp_path):
    path, saved = tmp_path / "m.pkl", pickle.dumps(KNeighborsClassifier(algorithm="brute").fit(X, Y))
    path.write_bytes(saved)
    with pytest.raises(InputError, match=r"m\.pkl: .*contains KNeighborsClassifier.*--trust-pickle"):
        read_model(path)
    path.write_bytes(saved[:-40])
    with pytest.raises(InputError, match="damaged") as caught:
        read_model(path)
    assert not isinstance(caught.value, UnsupportedStructure)


def test_nested_wrappers_flatten_in_the_order_of_the_data():
    inner = make_pipeline(MinMaxScaler(), RFE(LogisticRegression(), n_features_to_select=2))
    search = GridSearchCV(inner, {"rfe__step": [1]}, cv=2)
    model = make_pipeline(make_pipeline(StandardScaler(), "passthrough"), search).fit(X, Y)
    flat = unwrap(EstimatorView(model, ReadState()))
    assert [step.title for step in flat.transformers] == ["StandardScaler", "MinMaxScaler", "RFE"]
    assert flat.final.title == "LogisticRegression"


def test_a_folder_is_read_only_by_a_format_that_claims_it(tmp_path, monkeypatch):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(LogisticRegression().fit(X, Y)))
    with pytest.raises(InputError, match="this is a folder"):
        read_model(tmp_path)
    entry = ModelFormat(lambda file: "m.pkl" in file.members, lambda file: read_model(file.path / "m.pkl"))
    monkeypatch.setattr(models, "FORMATS", [entry, *models.FORMATS])
    model = read_model(tmp_path)
    assert (model.path, model.sha256) == (str(tmp_path), read_model(tmp_path / "m.pkl").sha256)
