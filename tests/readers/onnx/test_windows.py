"""Seeded combinations of the attributes of convolutions and pools, against onnxruntime."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from advaudit.errors import InputError
from advaudit.readers.onnx import read_onnx
from tests.readers.onnx.graphs import Sketch, assert_reads, run, samples, scores_of


def drawn(op, mode, random):
    """A graph whose window fits its input, and the window's attributes."""
    axes, channels = int(random.integers(1, 3)), int(random.choice([1, 2, 16]))
    opset = int(random.choice([11, 19, 22]))
    g = Sketch(channels, *random.integers(7, 12, axes).tolist(), opset=opset)
    kernel = random.integers(1, 4, axes).tolist()
    settings = {"auto_pad": mode, "strides": random.integers(1, 6, axes).tolist()}
    if random.random() < 0.4 and (op != "AveragePool" or opset >= 19):
        settings["dilations"] = random.integers(1, 3, axes).tolist()
    if mode == "NOTSET":
        settings["pads"] = random.integers(0, kernel * 2).tolist()
    operands = []
    if op == "Conv":
        settings["group"] = int(random.choice([1, channels]))
        operands = [g.weights(channels, channels // settings["group"], *kernel)]
    else:
        settings |= {"kernel_shape": kernel, "ceil_mode": int(random.integers(2))}
    if op == "AveragePool":
        settings["count_include_pad"] = int(random.integers(2))
    flat = g.Flatten(getattr(g, op)("x", *operands, **settings))
    return g.model(g.Concat(flat, flat, axis=1)), settings


@pytest.mark.parametrize("mode", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("op", ["Conv", "MaxPool", "AveragePool"])
@pytest.mark.usefixtures("bounded_only")
def test_a_window_is_read_as_it_runs_or_refused(op, mode):
    random, compared, refused = np.random.default_rng(0), 0, []
    for _ in range(60):
        proto, settings = drawn(op, mode, random)
        try:
            model = read_onnx(proto, name="model.onnx")
        except InputError as error:
            refused.append(str(error))
            continue
        x = samples(model, 3)
        scores = scores_of(model, x)
        try:
            (expected,) = run(proto, x.astype(np.float32).reshape(3, *model.input_shape))
        except (Fail, InvalidArgument, RuntimeException):  # most of its pools take no negative padding
            continue
        np.testing.assert_allclose(scores, expected, 1e-4, 1e-4, err_msg=str(settings))
        model.runtime.predict(x, scores)  # with onnxruntime's optimisations, which choose other kernels
        compared += 1
    assert compared >= 15
    assert all("explicit pads" in message for message in refused)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("length", range(6, 12))
def test_a_stride_above_the_kernel_crops_the_input_and_its_zeros(mode, length):
    g = Sketch(2, length, 7)
    padded = g.Pad("x", [0, 0, 1, 1, 0, 0, 0, 1])
    assert_reads(g.model(g.Flatten(g.Conv(padded, g.weights(3, 2, 1, 3), auto_pad=mode, strides=[6, 2]))))
