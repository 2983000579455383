"""The replay stops an audit on a real difference, and never on rounding."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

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
    assert model.original.predict(x, scores_of(model, x)).shape == (300,)


@pytest.mark.parametrize(("dtype", "change"), [(np.float16, 0.3), (np.float32, 3e-3), (np.float64, 1e-10)])
def test_one_wrong_score_stops_the_audit(dtype, change):
    model = network(dtype)
    x = samples(model, scale=1)
    scores = scores_of(model, x)
    scores[5, 2] += change
    with pytest.raises(InputError, match=r"model\.onnx is not read as onnxruntime runs it: a score differs"):
        model.original.predict(x, scores)


def test_wrong_labels_stop_the_audit():
    g = Sketch(3)
    model = read_onnx(g.model(g.ArgMax("x", axis=1)), name="model.onnx")
    x = samples(model)
    with pytest.raises(InputError, match="label is not the one"):
        replace(model.original, labels=(1, 2, 0)).predict(x, x)


def test_a_label_that_flips_by_rounding_is_returned_as_the_runtime_gives_it():
    g = Sketch(2)
    for output, x in ((g.Identity("x"), [[1, 1 + 1e-12]]), (g.Sigmoid("x"), [[30.0, 40.0]])):
        model = read_onnx(g.model(output), name="model.onnx")
        assert model.original.predict(np.array(x), np.array(x)).tolist() == [0]


def test_overflow_is_explained():
    model = network(np.float16)
    x = np.full((1, 64), 1e6)
    with pytest.raises(InputError, match="overflows float16"):
        model.original.predict(x, scores_of(model, x))


def test_a_used_replay_can_be_pickled():
    model = network(np.float32)
    x = samples(model)
    labels = model.original.predict(x, None)
    assert pickle.loads(pickle.dumps(model)).original.predict(x, None).tolist() == labels.tolist()
    assert model.original.predict(x[:0], None).tolist() == []
