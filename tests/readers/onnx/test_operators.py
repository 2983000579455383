"""Each operator's rule against onnxruntime."""

import itertools
import math

import numpy as np
import pytest
import torch
from onnx import helper

from advaudit.errors import InputError
from advaudit.readers.onnx import read_onnx
from tests.readers.onnx.graphs import Sketch, assert_reads, layer_types, nonlinearities, samples, scores_of


def on_image(step, shape=(4, 7, 6), **options):
    g = Sketch(*shape, **options)
    return g.model(g.Flatten(step(g, "x")))


def on_vector(step, **options):
    g = Sketch(5, **options)
    hidden = step(g, g.Gemm("x", g.weights(5, 6), g.weights(6)))
    return g.model(g.MatMul(hidden, g.weights(6, 3)))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"strides": [2, 3], "pads": [2, 0, 1, 3]},
        {"dilations": [2, 1], "pads": [1, 1, 1, 1]},
        {"group": 2},
        {"group": 4, "strides": [2, 2]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID"},
    ],
    ids=str,
)
def test_convolution(settings):
    channels = 4 // settings.get("group", 1)
    model = assert_reads(
        on_image(lambda g, x: g.Conv(x, g.weights(8, channels, 3, 2), g.weights(8), **settings))
    )
    assert layer_types(model) == ["Conv"]


@pytest.mark.parametrize(("op", "counting"), [("MaxPool", None), ("AveragePool", 0), ("AveragePool", 1)])
def test_pooling_in_every_geometry(op, counting):
    for kernel, stride, pad, ceil in itertools.product((2, 3), (1, 2, 3), (0, 1), (0, 1)):
        g = Sketch(2, 7, 6)
        window = {"kernel_shape": [kernel, 3], "strides": [stride, 2], "pads": [pad, 0, pad, pad]}
        assert_reads(
            g.model(g.Flatten(getattr(g, op)("x", ceil_mode=ceil, count_include_pad=counting, **window)))
        )


IMAGE_STEPS = {
    "dilated max": lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2]),
    "same max": lambda g, x: g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    "same average": lambda g, x: g.AveragePool(x, kernel_shape=[2, 2], auto_pad="SAME_LOWER"),
    "global average": lambda g, x: g.GlobalAveragePool(x),
    "global max": lambda g, x: g.GlobalMaxPool(x),
    "mean": lambda g, x: g.ReduceMean(x, [-1, -2], keepdims=0),
    "channels-last mean": lambda g, x: g.ReduceMean(x, [1, 2]),
    "sum": lambda g, x: g.ReduceSum(x, [2]),
    "max": lambda g, x: g.ReduceMax(x, [1]),
    "centring": lambda g, x: g.Sub(x, g.ReduceMean(x, [2, 3])),
    "pad with a number": lambda g, x: g.Pad(x, [0, 1, 2, 0, 0, 0, 1, 1], 0.5),
    "pad by reflection": lambda g, x: g.Pad(x, [0, 0, 2, 1, 0, 0, 1, 2], mode="reflect"),
    "pad by the edge": lambda g, x: g.Pad(x, [1, 2], "", [-1], mode="edge"),
    "pad that crops": lambda g, x: g.Pad(x, [0, 0, -1, 1, 0, 0, 0, -2]),
    "pad, then max": lambda g, x: g.MaxPool(g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), kernel_shape=[2, 2]),
    "pad, then average": lambda g, x: g.AveragePool(
        g.Pad(x, [0, 0, 1, 1] * 2), kernel_shape=[2, 2], pads=[1] * 4
    ),
    "transposed max": lambda g, x: g.MaxPool(g.Transpose(x, perm=[0, 3, 1, 2]), kernel_shape=[2, 2]),
    "slice": lambda g, x: g.Slice(x, [0, 1, -1], [2**62, 9, -9], [0, 2, 3], [1, 2, -2]),
    "gather": lambda g, x: g.Gather(x, [2, -1, 2], axis=1),
    "concat": lambda g, x: g.Concat(x, g.Relu(x), g.Mul(x, 2.0), axis=2),
    "split": lambda g, x: g.Concat(*reversed(g.Split(x, [1, 3], axis=1, outputs=2)), axis=1),
    "normalisation": lambda g, x: g.Div(g.Sub(x, g.weights(4, 1, 1)), 3 + g.weights(1, 4, 1, 1)),
    "constant minus": lambda g, x: g.Sub(g.weights(6), x),
    "batch norm": lambda g, x: g.BatchNormalization(x, *g.weights(3, 4), g.weights(4) ** 2, epsilon=0.01),
    "residual": lambda g, x: g.Relu(g.Add(x, g.Conv(g.Relu(x), g.weights(4, 4, 3, 3), pads=[1] * 4))),
    "dense on rows": lambda g, x: g.MatMul(x, g.weights(6, 2)),
    "weights with axes of one": lambda g, x: g.MatMul(g.weights(1, 2, 7), g.MatMul(x, g.weights(1, 1, 6, 2))),
    "weights first": lambda g, x: g.MatMul(g.weights(2, 7), x),
    "slopes by channel": lambda g, x: g.PRelu(x, g.weights(4, 1, 1)),
    "rows in the batch": lambda g, x: g.Reshape(g.Gemm(g.Reshape(x, [-1, 6]), g.weights(6, 2)), [-1, 56]),
}


@pytest.mark.parametrize("name", IMAGE_STEPS)
def test_steps_on_images(name):
    assert_reads(on_image(IMAGE_STEPS[name]))


def test_one_spatial_axis():
    def step(g, x):
        x = g.Conv(g.Pad(x, [0, 0, 2, 0, 0, 1]), g.weights(3, 2, 3), strides=[2], pads=[0, 1], dilations=[2])
        return g.AveragePool(g.MaxPool(x, kernel_shape=[2]), kernel_shape=[2], pads=[1, 0])

    assert layer_types(assert_reads(on_image(step, (2, 15))))[0] == "Conv"


def test_scaling_padding_and_batch_norm_leave_a_plain_convolution():
    def step(g, x):
        x = g.Pad(g.Mul(g.Sub(x, 0.5), g.weights(4, 1, 1)), [0, 0, 0, 1, 0, 0, 2, 1])
        return g.BatchNormalization(g.Conv(x, g.weights(3, 4, 3, 3)), *g.weights(3, 3), g.weights(3) ** 2)

    model = assert_reads(on_image(step))
    assert layer_types(model) == ["Conv"]
    assert model.function.layers[0].terms[0].op.padding == (0, 1, 2, 1)


def test_a_convolution_over_the_whole_input_is_dense():
    assert layer_types(assert_reads(on_image(lambda g, x: g.Conv(x, g.weights(5, 4, 7, 6))))) == ["Dense"]


def tanh_gelu(g, x, cube):
    inner = g.Mul(math.sqrt(2 / math.pi), g.Add(x, g.Mul(0.044715, cube)))
    return g.Mul(g.Mul(x, 0.5), g.Add(1.0, g.Tanh(inner)))


def keras_elu(g, x):
    above, elu = g.Greater(x, 0.0), g.Elu(x)
    kind = helper.np_dtype_to_tensor_dtype(g.dtype)
    return g.Add(g.Mul(g.Cast(above, to=kind), elu), g.Mul(g.Mul(0.5, elu), g.Cast(g.Not(above), to=kind)))


ACTIVATIONS = [
    ("elu", keras_elu),
    ("elu", lambda g, x: g.Where(g.Greater(x, 0.0), elu := g.Elu(x, alpha=3.0), g.Mul(0.5, elu))),
    ("leaky_relu", lambda g, x: g.LeakyRelu(x)),
    ("leaky_relu", lambda g, x: g.PRelu(x, 0.3)),
    ("elu", lambda g, x: g.Elu(x, alpha=1.5)),
    ("elu", lambda g, x: g.Selu(x)),
    ("elu", lambda g, x: g.Celu(x, alpha=2.0)),
    ("clip", lambda g, x: g.Clip(x, -0.5, 1.0)),
    ("clip", lambda g, x: g.Clip(x, "", 1.0)),
    ("clip", lambda g, x: g.Min(1.0, x)),
    ("clip", lambda g, x: g.HardSigmoid(x)),
    ("relu", lambda g, x: g.Max(x, 0.0)),
    ("sigmoid", lambda g, x: g.Sigmoid(x)),
    ("tanh", lambda g, x: g.Tanh(x)),
    ("softplus", lambda g, x: g.Softplus(x)),
    ("softplus", lambda g, x: g.Where(g.Greater(x, 20.0), x, g.Softplus(x))),
    ("silu", lambda g, x: g.Mul(g.Sigmoid(x), x)),
    ("silu", lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, 1.702)))),
    ("gelu", lambda g, x: g.Gelu(x)),
    ("gelu", lambda g, x: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5)),
    ("gelu", lambda g, x: g.Mul(x, g.Add(0.5, g.Mul(0.5, g.Erf(g.Mul(x, 0.5**0.5)))))),
    ("gelu", lambda g, x: g.Mul(g.Mul(0.5, x), g.Sub(1.0, g.Erf(g.Mul(g.Neg(x), 0.5**0.5))))),
    ("gelu_tanh", lambda g, x: g.Gelu(x, approximate="tanh")),
    ("gelu_tanh", lambda g, x: tanh_gelu(g, x, g.Pow(x, 3.0))),
    ("gelu_tanh", lambda g, x: tanh_gelu(g, x, g.Mul(g.Mul(x, x), x))),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("name", "step"), ACTIVATIONS)
def test_activations(name, step, dtype):
    proto = on_vector(step, opset=20, dtype=dtype)
    if dtype == np.float32 or proto.graph.node[1].op_type != "Celu":  # Celu is defined for float32 only
        model = assert_reads(proto)
        assert (nonlinearities(model), layer_types(model)) == ([name], ["Dense", "Dense"])


@pytest.mark.parametrize(
    "step",
    [
        lambda g, x: g.Erf(x),
        lambda g, x: g.Mul(x, x),
        lambda g, x: g.Mul(x, g.Tanh(x)),
        lambda g, x: g.Mul(x, g.Add(g.Erf(x), 1.001)),
        lambda g, x: g.Mul(x, g.Sigmoid(g.Add(x, 1.0))),
        lambda g, x: g.Mul(x, g.Sigmoid(g.MatMul(x, g.weights(6, 6)))),
        lambda g, x: tanh_gelu(g, x, g.Mul(g.Pow(x, 3.0), 1.01)),
        lambda g, x: g.Where(g.Greater(x, 2.0), x, g.Softplus(x)),
        lambda g, x: g.Cast(g.Cast(x, to=7), to=1),
        lambda g, x: g.Where(g.Greater(x, 1.0), elu := g.Elu(x), g.Mul(0.5, elu)),
        lambda g, x: g.Where(g.Greater(x, 0.0), elu := g.Elu(g.Neg(x)), g.Mul(0.5, elu)),
    ],
)
@pytest.mark.usefixtures("bounded_only")
def test_what_only_resembles_an_activation_is_refused(step):
    with pytest.raises(InputError, match="cannot be audited"):
        read_onnx(on_vector(step), name="model.onnx")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("transposed", [False, True])
def test_tensorflows_gelu_is_read_and_replayed_although_onnx_has_no_erfc(dtype, transposed):
    g = Sketch(5, opset=15, dtype=dtype)
    branches = g.Mul(0.5, "x"), g.Mul(g.Neg("x"), 0.5**0.5)
    half, inner = (g.Transpose(one, perm=[0, 1]) if transposed else one for one in branches)
    model = read_onnx(g.model(g.Mul(half, g.Erfc(inner))), name="model.onnx")
    x = samples(model)
    expected = torch.nn.functional.gelu(torch.from_numpy(x)).numpy()
    np.testing.assert_allclose(scores_of(model, x), expected, 2e-3, 1e-6)
    assert model.runtime.predict(x, expected).tolist() == expected.argmax(1).tolist()


def split_elu(g, x, turn):
    elu, above = g.Elu(x), g.Greater(turn(x), 0.0)
    return g.Add(
        g.Mul(g.Cast(above, to=1), turn(elu)), g.Mul(turn(g.Mul(0.3, elu)), g.Cast(g.Not(above), to=1))
    )


SPLIT_ACTIVATIONS = {
    "elu": split_elu,
    "gelu": lambda g, x, turn: g.Mul(turn(g.Mul(0.5, x)), g.Add(1.0, g.Erf(turn(g.Mul(x, 0.5**0.5))))),
    "gelu_tanh": lambda g, x, turn: tanh_gelu(g, turn(x), g.Pow(turn(x), 3.0)),
    "silu": lambda g, x, turn: g.Mul(turn(x), turn(g.Sigmoid(x))),
}


@pytest.mark.parametrize("name", SPLIT_ACTIVATIONS)
def test_activations_with_a_transpose_in_each_branch(name):
    def step(g, x):
        x = g.Conv(x, g.weights(3, 4, 3, 3))
        return SPLIT_ACTIVATIONS[name](g, x, lambda branch: g.Transpose(branch, perm=[0, 2, 3, 1]))

    assert nonlinearities(assert_reads(on_image(step))) == [name]


def test_a_cube_between_transposes_that_undo_each_other():
    def step(g, x):
        cube = g.Mul(g.Pow(g.Transpose(x, perm=[0, 2, 3, 1]), 3.0), np.ones((1, 1, 1, 1), np.float32))
        return tanh_gelu(g, x, g.Transpose(cube, perm=[0, 3, 1, 2]))

    assert nonlinearities(assert_reads(on_image(step))) == ["gelu_tanh"]


def test_branches_with_different_transposes_keep_them():
    def step(g, x):
        return g.Add(g.Transpose(x, perm=[0, 2, 3, 1]), g.Transpose(g.Relu(x), perm=[0, 3, 1, 2]))

    assert_reads(on_image(step, (3, 3, 3)))


@pytest.mark.usefixtures("bounded_only")
def test_a_stack_of_matrices_is_refused_as_such():
    with pytest.raises(InputError, match="stack of matrices"):
        read_onnx(on_image(lambda g, x: g.MatMul(x, g.weights(4, 6, 2))), name="model.onnx")


def test_gemm_settings_and_folded_weights():
    g = Sketch(5)
    weight = g.Transpose(g.Mul(g.weights(5, 3), g.Sqrt(2.0)))
    assert_reads(g.model(g.Gemm("x", weight, g.weights(1, 3), alpha=0.5, beta=-2.0, transB=1)))


@pytest.mark.parametrize("opset", [7, 9])
def test_old_opsets_give_settings_as_attributes(opset):
    g = Sketch(2, 4, 4, opset=opset)
    x = g.Clip(g.Pad("x", pads=[0, 0, 1, 1] * 2, value=0.25), min=-1.0, max=1.0)
    x = g.Dropout(g.Slice(x, starts=[1], ends=[5], axes=[2]), ratio=0.5)
    x = g.Unsqueeze(g.Squeeze(g.ReduceMean(x, axes=[2]), axes=[2]), axes=[1])
    assert_reads(g.model(g.Softmax(g.Flatten(x))), after=lambda scores: scores.softmax(1))


def test_float64_convolutions_replay_although_onnxruntime_has_none():
    g = Sketch(1, 4, 4, dtype=np.float64)
    weight = g.weights(2, 1, 3, 3)
    model = read_onnx(g.model(g.Flatten(g.Conv("x", weight))), name="model.onnx")
    x = samples(model)
    expected = (
        torch.conv2d(torch.from_numpy(x).view(-1, 1, 4, 4), torch.from_numpy(weight)).flatten(1).numpy()
    )
    np.testing.assert_allclose(scores_of(model, x), expected, atol=1e-12)
    assert model.runtime.predict(x, expected).tolist() == expected.argmax(1).tolist()
