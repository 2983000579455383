"""The replay stops an audit on a real difference, and never on rounding."""

import pickle
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper

from advaudit.errors import InputError
from advaudit.readers.onnx import read_onnx
from tests.readers.onnx.graphs import Sketch, samples, scores_of


def network(dtype, depth=3, op="Relu", gain=1.5, outputs=4):
    g, x = Sketch(64, dtype=dtype), "x"
    for _ in range(depth):
        x = getattr(g, op)(g.Gemm(x, gain * g.weights(64, 64), g.weights(64)))
    return read_onnx(g.model(g.MatMul(x, g.weights(64, outputs))), name="model.onnx")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("settings", "scale"),
    [
        ({"depth": 30}, 1),
        ({"depth": 12, "op": "Tanh", "gain": 4}, 1),
        ({"op": "Sigmoid", "gain": 10}, 255),
        ({"outputs": 1}, 255),
    ],
    ids=["deep", "chaotic", "saturated", "one score"],
)
def test_rounding_passes(dtype, settings, scale):
    model = network(dtype, **settings)
    x = scale * np.random.default_rng(0).random((300, 64))
    assert model.runtime.predict(x, scores_of(model, x)).shape == (300,)


@pytest.mark.parametrize(("dtype", "change"), [(np.float16, 0.3), (np.float32, 3e-3), (np.float64, 1e-10)])
def test_one_wrong_score_stops_the_audit(dtype, change):
    model = network(dtype)
    x = samples(model, scale=1)
    scores = scores_of(model, x)
    scores[5, 2] += change
    with pytest.raises(InputError, match=r"model\.onnx is not read as onnxruntime runs it: a score differs"):
        model.runtime.predict(x, scores)


def test_wrong_labels_stop_the_audit():
    g = Sketch(3)
    model = read_onnx(g.model(g.ArgMax("x", axis=1)), name="model.onnx")
    x = samples(model)
    with pytest.raises(InputError, match="label is not the one"):
        replace(model.runtime, labels=(1, 2, 0)).predict(x, x)


def test_a_label_that_flips_by_rounding_is_returned_as_the_runtime_gives_it():
    g = Sketch(2)
    for output, x in ((g.Identity("x"), [[1, 1 + 1e-12]]), (g.Sigmoid("x"), [[30.0, 40.0]])):
        model = read_onnx(g.model(output), name="model.onnx")
        assert model.runtime.predict(np.array(x), np.array(x)).tolist() == [0]


def test_overflow_is_explained():
    model = network(np.float16)
    x = np.full((1, 64), 1e6)
    with pytest.raises(InputError, match="overflows float16"):
        model.runtime.predict(x, scores_of(model, x))


def test_a_used_replay_can_be_pickled():
    model = network(np.float32)
    x = samples(model)
    labels = model.runtime.predict(x, None)
    assert pickle.loads(pickle.dumps(model)).runtime.predict(x, None).tolist() == labels.tolist()
    assert model.runtime.predict(x[:0], None).tolist() == []


HEADS = {
    "scores": (3, lambda g, z: z),
    "softmax": (3, lambda g, z: g.Softmax(z)),
    "log-softmax": (3, lambda g, z: g.LogSoftmax(z)),
    "sigmoids": (3, lambda g, z: g.Sigmoid(z)),
    "half-precision sigmoids": (3, lambda g, z: g.Cast(g.Sigmoid(z), to=TensorProto.FLOAT16)),
    "label of sigmoids": (3, lambda g, z: g.ArgMax(g.Sigmoid(z), axis=1)),
    "one sigmoid": (1, lambda g, z: g.Sigmoid(z)),
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("batch", ["N", 1, 4])
@pytest.mark.parametrize("name", HEADS)
def test_the_class_is_what_the_files_own_output_says(name, batch, dtype):
    size, head = HEADS[name]
    g = Sketch(5, batch=batch, dtype=dtype)
    proto = g.model(head(g, g.MatMul(g.Mul("x", 3.0), g.weights(5, size))))
    model = read_onnx(proto, name="model.onnx")
    # Scores from ties to saturation.
    x = (samples(model, 60) * np.logspace(-9, 2.5, 60)[:, None]).astype(dtype)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    parts = [x] if batch == "N" else x.reshape(-1, batch, 5)
    output = np.concatenate([session.run(None, {"x": part})[0] for part in parts])
    labels = output[:, 0] if "label" in name else output[:, 0] > 0.5 if size == 1 else output.argmax(1)
    x = x[1:].astype(float)  # so that the last batch is not full
    for scores in (None, scores_of(model, x)):
        assert model.runtime.predict(x, scores).tolist() == labels[1:].tolist()
    if "sigmoid" in name:
        assert (labels[1:] != model.rule.predict(torch.from_numpy(scores)).numpy()).any()


def test_a_dictionary_of_probabilities_as_the_only_output():
    g = Sketch(3)
    proto = g.model(g.ZipMap(g.Sigmoid("x"), classlabels_int64s=[7, 3, 5], domain="ai.onnx.ml"))
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    model = read_onnx(proto, name="model.onnx")
    x = np.array([[0.0, 2, 1], [0, 1, 2], [-1, 30, 40]])
    assert model.runtime.predict(x, x).tolist() == [1, 2, 1]


def test_a_file_that_onnxruntime_cannot_load_is_said_to_run_as_a_copy():
    g = Sketch(3)
    proto = g.model(g.Neg("x"))
    assert not read_onnx(proto, name="model.onnx").notes
    proto.ir_version = 999
    model = read_onnx(proto, name="model.onnx")
    x = samples(model)
    assert model.runtime.predict(x, -x).tolist() == x.argmin(1).tolist()
    assert "cannot load the file as it is" in model.notes[0]


def test_nodes_that_the_answer_does_not_need_are_limited():
    g = Sketch(3)
    g.ConstantOfShape([2**20, 2**20])
    with pytest.raises(InputError, match="too large"):
        read_onnx(g.model(g.Neg("x")), name="model.onnx")
    g = Sketch(3)
    g.Loop("", "", body=helper.make_graph([], "forever", [], []))
    with pytest.raises(InputError, match="might never end"):
        read_onnx(g.model(g.Neg("x")), name="model.onnx")
