"""Damaged and unsupported files get one message that names the file."""

import contextlib

import numpy as np
import onnx
import pytest

from advaudit.errors import InputError
from advaudit.readers.onnx import read_onnx
from tests.readers.onnx.graphs import Sketch, samples, saved, scores_of


def small_cnn():
    g = Sketch(1, 5, 5)
    x = g.Conv(g.Pad("x", [0, 0, 1, 1] * 2), g.weights(2, 1, 2, 2), strides=[1, 1], group=1)
    x = g.MaxPool(g.Mul(x, g.Sigmoid(x)), kernel_shape=[2, 2], strides=[3, 3], pads=[0, 0, 1, 1])
    x = g.Reshape(x, g.Concat(g.Shape(x, end=1), [-1], axis=0))
    return g.model(g.Softmax(g.Gemm(x, g.weights(3, 8), transB=1)))


def assert_refused(path, message):
    with pytest.raises(InputError, match=message) as caught:
        read_onnx(path, None)
    assert str(path) in str(caught.value)


@pytest.mark.usefixtures("bounded_only")
def test_all_unsupported_operators_are_listed(tmp_path):
    g = Sketch(4)
    x = g.Secret(g.Softmax(g.Add(g.Sin("x"), g.RandomNormal(shape=[4]))), domain="acme")
    assert_refused(saved(g.model(x), tmp_path), r"RandomNormal, Sin, Softmax, acme\.Secret\.")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda g: g.Dropout("x", 0.5, True), "training mode"),
        (lambda g: g.BatchNormalization("x", *g.weights(4, 4), training_mode=1), "training mode"),
        (lambda g: g.MatMul("x", np.full((4, 2), np.nan, np.float32)), "NaN or infinite"),
        (lambda g: g.Div("x", 0.0), "NaN or infinite"),
        (lambda g: g.BatchNormalization("x", *-np.ones((4, 4), np.float32)), "NaN or infinite"),
        (lambda g: g.MatMul("x", g.weights(5, 2)), "do not fit"),
        (lambda g: g.Add("x", "nowhere"), "not a valid"),
        (lambda g: g.Relu("Relu0_0"), "not a valid"),
        (lambda g: g.Identity("Identity0_0"), "not a valid"),
        (lambda g: g.Add("x", g.ConstantOfShape([10**6, 10**6])), "too large"),
        (lambda g: g.Pad("x", [0, 0, 0, 10**12]), "too large"),
        (lambda g: g.Reshape("x", [-1, 2, 2]), "not one score a class"),
        (lambda g: g.Identity(g.weights(1, 3)), "no output that depends"),
    ],
)
def test_refused_graphs(step, message, tmp_path):
    g = Sketch(4)
    assert_refused(saved(g.model(step(g)), tmp_path), message)


def test_refused_inputs(tmp_path):
    for g, message in (
        (Sketch(4, dtype=np.uint8), "type uint8"),
        (Sketch(10**6, 10**6), "too large"),
        (Sketch(4, opset=6), "opset 6"),
    ):
        assert_refused(saved(g.model(g.Relu("x")), tmp_path), message)


def test_weights_declared_huge(tmp_path):
    proto = small_cnn()
    proto.graph.initializer[1].dims[:] = [10**6, 10**6]
    assert_refused(saved(proto, tmp_path), "too large")


def test_every_truncation(tmp_path):
    content, path = small_cnn().SerializeToString(), tmp_path / "model.onnx"
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        assert_refused(path, "truncated")


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "model.onnx"
    onnx.save(small_cnn(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_data(external):
    model, inline = read_onnx(external, None), read_onnx(small_cnn(), name="inline")
    x = samples(model)
    np.testing.assert_array_equal(scores_of(model, x), scores_of(inline, x))
    data = external.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:-1])
    assert_refused(external, "weights.bin', which is truncated")
    data.unlink()
    assert_refused(external, "weights.bin', which is missing")
    assert model.runtime.predict(x, None).tolist() == scores_of(inline, x).argmax(1).tolist()


def test_external_data_may_not_leave_the_folder(external, tmp_path):
    outside = external.with_name("weights.bin").rename(tmp_path / "weights.bin")
    external.with_name("link.bin").symlink_to(outside)
    proto = onnx.load(external, load_external_data=False)
    for location in ("../weights.bin", str(outside), "link.bin"):
        for tensor in proto.graph.initializer:
            tensor.external_data[0].value = location
        external.write_bytes(proto.SerializeToString())
        assert_refused(external, "outside the model's folder")


def test_mutated_files_are_read_or_refused(tmp_path):
    content, path = small_cnn().SerializeToString(), tmp_path / "model.onnx"
    random, survivors = np.random.default_rng(0), 0
    for _ in range(400):
        mutant = bytearray(content)
        mutant[random.integers(len(mutant))] = random.choice([0, 1, 2, 3, 127, random.integers(256)])
        path.write_bytes(mutant)
        with contextlib.suppress(InputError):
            model = read_onnx(path, (25,))
            x = samples(model, 2)
            model.runtime.predict(x, scores_of(model, x))
            survivors += 1
    assert 0 < survivors < 400
