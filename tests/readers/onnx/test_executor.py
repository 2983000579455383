"""Each operator of the torch executor against onnxruntime: values, batching and gradients."""

import numpy as np
import onnxruntime
import pytest
import torch

from advaudit.readers.onnx.executor.program import OPERATORS, compile_graph
from advaudit.readers.onnx.graph import OnnxGraph
from advaudit.readers.onnx.signature import signatures
from tests.readers.onnx.graphs import Sketch

SHAPE = (4, 5, 6)
MS = {"domain": "com.microsoft"}


def plain(op, *operands, **attributes):
    return lambda g, x: getattr(g, op)(x, *operands, **attributes)


def bounded(op):
    return lambda g, x: getattr(g, op)(g.Add(g.Mul(g.Sigmoid(x), 0.8), 0.1))


def masked(condition):
    return lambda g, x: g.Where(condition(g, x), x, g.Sin(x))


def recurrent(op, gates, result=0, **attributes):
    def build(g, x):
        sides = 1 + (attributes.get("direction") == "bidirectional")
        steps = g.Reshape(x, [20, 1, 6])
        weights = g.weights(sides, 3 * gates, 6), g.weights(sides, 3 * gates, 3), g.weights(sides, 6 * gates)
        first = [g.weights(sides, 1, 3) for _ in range(1 + (op == "LSTM"))]
        layer = getattr(g, op)
        return layer(steps, *weights, "", *first, hidden_size=3, outputs=1 + len(first), **attributes)[result]

    return build


def resize(sizes=(9, 4), scales=None, **attributes):
    given = [np.float32([1, 1, *scales])] if scales else ["", [1, 4, *sizes]]
    return plain("Resize", "", *given, **attributes)


def scattered(g, x):
    return g.ScatterND(x, [[0, 1]], g.Sin(g.Gather(g.Squeeze(x, [0]), [2])))


def attention(**attributes):
    def build(g, x):
        x = g.Reshape(x, [1, 20, 6]) if "q_num_heads" in attributes else x
        return g.Attention(x, g.Sin(x), g.Cos(x), **attributes)

    return build


UNARY = (
    "Abs Atan Celu Cos Cosh Dropout Elu Erf Exp Gelu GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish"
)
UNARY += " Identity LeakyRelu LogSoftmax Mish Neg Relu Selu Sigmoid Sin Sinh Softmax Softplus Softsign Tanh"
UNARY += " Flatten Squeeze Swish ThresholdedRelu Transpose Trilu"
REDUCTIONS = "L1 L2 LogSumExp Max Mean Min Prod Sum SumSquare"
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2]}
SMOOTH = {
    **{op: plain(op) for op in UNARY.split()},
    **{op: bounded(op) for op in ("Acos", "Asin", "Log", "Reciprocal", "ReduceLogSum", "Sqrt", "Tan")},
    **{f"Reduce{op}": plain(f"Reduce{op}", [1, -1], keepdims=0) for op in REDUCTIONS.split()},
    **{op: plain(op, np.float32([1, 2, 3, 4, 5, 6])) for op in ("Add", "Sub", "Mul", "Div", "PRelu")},
    **{op: plain(op, 0.3, -0.2) for op in ("Max", "Min", "Sum", "Mean")},
    **{op: masked(plain(op, 0.3)) for op in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")},
    **{op: masked(plain(op)) for op in ("IsInf", "IsNaN")},
    **{
        op: masked(lambda g, x, op=op: getattr(g, op)(g.Less(x, 1.0), g.Not(g.Less(x, -1.0))))
        for op in ("And", "Or", "Xor")
    },
    **{
        op: lambda g, x, op=op: g.GatherElements(x, getattr(g, op)(x, axis=2), axis=2)
        for op in ("ArgMax", "ArgMin")
    },
    "Attention": attention(is_causal=1),
    "Attention joined": attention(q_num_heads=2, kv_num_heads=2, scale=0.3),
    "AveragePool": plain("AveragePool", pads=[1, 0, 2, 1], **WINDOW),
    "AveragePool counted": plain(
        "AveragePool", pads=[1, 1, 1, 0], count_include_pad=1, ceil_mode=1, **WINDOW
    ),
    "BatchNormalization": lambda g, x: g.BatchNormalization(x, *g.weights(3, 4), abs(g.weights(4))),
    "CastLike": lambda g, x: g.CastLike(g.Cast(x, to=11), x),
    "Clip": plain("Clip", "", 0.4),
    "Conv": lambda g, x: g.Conv(
        x, g.weights(6, 2, 3, 2), g.weights(6), group=2, pads=[1, 0, 2, 1], dilations=[1, 2]
    ),
    "Conv same": lambda g, x: g.Conv(x, g.weights(3, 4, 2, 3), auto_pad="SAME_LOWER", strides=[2, 2]),
    "Conv 1d": lambda g, x: g.Conv(g.Reshape(x, [0, 4, -1]), g.weights(3, 4, 3), pads=[1, 1]),
    "ConvTranspose": lambda g, x: g.ConvTranspose(
        x, g.weights(4, 2, 3, 3), strides=[2, 2], pads=[1, 0, 1, 1], output_padding=[1, 0]
    ),
    "CumSum": plain("CumSum", 2, exclusive=1, reverse=1),
    "DepthToSpace": lambda g, x: g.DepthToSpace(g.Concat(x, g.Sin(x), axis=1), blocksize=2),
    "DepthToSpace CRD": lambda g, x: g.DepthToSpace(g.Tile(x, [1, 2, 1, 1]), blocksize=2, mode="CRD"),
    "Einsum": plain("Einsum", "x", equation="ncij,nckj->ncik"),
    "Expand": plain("Expand", [2, 1, 1, 1, 6]),
    "Gather": plain("Gather", [[0, -1], [2, 2]], axis=2),
    "GatherND": plain("GatherND", [[[1, 2], [3, 0]]], batch_dims=1),
    "Gelu tanh": plain("Gelu", approximate="tanh"),
    "Gelu contributed": plain("Gelu", **MS),
    "Gemm": lambda g, x: g.Gemm(g.Flatten(x), g.weights(3, 120), g.weights(3), transB=1, alpha=0.5, beta=2.0),
    "GroupNormalization": lambda g, x: g.GroupNormalization(x, *g.weights(2, 4), num_groups=2),
    "InstanceNormalization": lambda g, x: g.InstanceNormalization(x, *g.weights(2, 4)),
    "LayerNormalization": lambda g, x: g.LayerNormalization(x, *g.weights(2, 5, 6), axis=2),
    "LpNormalization": plain("LpNormalization", axis=1),
    "LRN": plain("LRN", size=3, alpha=0.5),
    "MatMul": lambda g, x: g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2])),
    "MaxPool": plain("MaxPool", pads=[1, 0, 1, 1], ceil_mode=1, **WINDOW),
    "MaxPool 1d": lambda g, x: g.MaxPool(g.Reshape(x, [1, 4, 30]), kernel_shape=[3], auto_pad="SAME_UPPER"),
    "Mod": plain("Mod", 0.7, fmod=1),
    **{
        f"Pad {mode}": plain("Pad", [0, 0, 1, 2, 0, 0, 2, 0], mode=mode)
        for mode in ("edge", "reflect", "wrap")
    },
    "Pad": plain("Pad", [1, -1], 0.5, [-1]),
    "Pow": plain("Pow", 3.0),
    "RMSNormalization": lambda g, x: g.RMSNormalization(x, g.weights(6)),
    "Scaler": lambda g, x: g.Scaler(g.Flatten(x), offset=[0.5], scale=[2.0], domain="ai.onnx.ml"),
    "ScatterND": scattered,
    "shapes": lambda g, x: g.Add(
        g.Add(x, g.ConstantOfShape(g.Shape(x, start=-2))), g.Cast(g.Range(0, g.Div(g.Size(x), 19), 1), to=1)
    ),
    "Slice": plain("Slice", [-1, 1], [-(2**62), 2**62], [3, 1], [-2, 2]),
    "SpaceToDepth": lambda g, x: g.SpaceToDepth(g.Slice(x, [1], [5], [2]), blocksize=2),
    "Split": lambda g, x: g.Split(x, axis=2, num_outputs=2, outputs=2)[1],
    "TopK": lambda g, x: g.TopK(x, [2], outputs=2)[0],
    "Unsqueeze": plain("Unsqueeze", [-1, 1]),
    "RNN": recurrent("RNN", 1, direction="reverse"),
    "GRU": recurrent("GRU", 3),
    "GRU as PyTorch": recurrent("GRU", 3, 1, linear_before_reset=1, direction="bidirectional"),
    "LSTM": recurrent("LSTM", 4, direction="bidirectional"),
    "LSTM cell": recurrent("LSTM", 4, 2),
    **{
        f"Resize {mode} {how}": resize(mode=mode, coordinate_transformation_mode=how)
        for mode in ("nearest", "linear", "cubic")
        for how in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    },
    "Resize floor": resize(
        scales=(1.5, 2), nearest_mode="floor", coordinate_transformation_mode="asymmetric"
    ),
    "Resize antialias": resize((3, 2), mode="linear", antialias=1, exclude_outside=1),
}

IN, OUT = (0.03, np.uint8(120)), (0.05, np.uint8(100))


def whole(g, *shape):
    return g.random.integers(-60, 60, shape).astype(np.int8)


def on_integers(step):
    return lambda g, x: g.DequantizeLinear(step(g, g.QuantizeLinear(x, *IN)), *OUT)


def dynamic(step):
    def build(g, x):
        q, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
        return g.Mul(g.Cast(step(g, q, zero), to=1), g.Mul(scale, 0.002))

    return build


def dynamic_lstm(g, x):
    weights, settings = (whole(g, 1, 6, 12), whole(g, 1, 3, 12)), (np.float32([0.005]), np.int8([0])) * 2
    steps = g.Reshape(x, [20, 1, 6])
    return g.DynamicQuantizeLSTM(steps, *weights, g.weights(1, 24), *[""] * 4, *settings, hidden_size=3, **MS)


CHANNELS = np.float32([0.002, 0.003, 0.004]), np.zeros(3, np.int8)
STEPPED = {
    **{op: plain(op) for op in ("Ceil", "Floor", "Round", "Sign")},
    "per channel": lambda g, x: g.DequantizeLinear(
        g.QuantizeLinear(x, *(by := (np.float32([0.02, 0.03, 0.04, 0.01]), np.int8([0, 3, -5, 9])))), *by
    ),
    "contributed": lambda g, x: g.DequantizeLinear(g.QuantizeLinear(x, *IN, **MS), *IN, **MS),
    "QLinearConv": on_integers(
        lambda g, q: g.QLinearConv(
            q, *IN, whole(g, 3, 4, 3, 3), *CHANNELS, *OUT, np.int32([900, 0, -4000]), pads=[1] * 4
        )
    ),
    "QLinearMatMul": on_integers(lambda g, q: g.QLinearMatMul(q, *IN, whole(g, 6, 3), *CHANNELS, *OUT)),
    "QGemm": on_integers(
        lambda g, q: g.QGemm(
            g.Flatten(q), *IN, whole(g, 3, 120), *CHANNELS, np.int32([900, 0, -4000]), *OUT, transB=1, **MS
        )
    ),
    **{
        op: on_integers(plain(op, *IN, np.uint8([140]), *IN, *OUT, **MS))
        for op in ("QLinearAdd", "QLinearMul")
    },
    **{
        op: on_integers(plain(op, *IN, *OUT, **attributes, **MS))
        for op, attributes in {
            "QLinearAveragePool": WINDOW,
            "QLinearGlobalAveragePool": {},
            "QLinearLeakyRelu": {"alpha": 0.2},
            "QLinearSigmoid": {},
        }.items()
    },
    "QLinearSoftmax": lambda g, x: g.DequantizeLinear(
        g.QLinearSoftmax(g.QuantizeLinear(x, *IN), *IN, 1 / 256, np.uint8(0), axis=-1, opset=13, **MS),
        1 / 256,
    ),
    "QLinearConcat": on_integers(lambda g, q: g.QLinearConcat(*OUT, q, *IN, q, *OUT, axis=1, **MS)),
    "QLinearWhere": on_integers(lambda g, q: g.QLinearWhere([True, False] * 3, q, *IN, q, *OUT, *OUT, **MS)),
    "MatMulInteger": dynamic(lambda g, q, zero: g.MatMulInteger(q, whole(g, 6, 3), zero, np.int8(2))),
    "ConvInteger": dynamic(
        lambda g, q, zero: g.ConvInteger(q, whole(g, 3, 4, 2, 2).view("u1"), zero, pads=[1] * 4)
    ),
    "DynamicQuantizeLSTM": dynamic_lstm,
}


def sketched(build):
    g = Sketch(*SHAPE, batch=1, opset=24)
    proto = g.model(build(g, "x"))
    for domain in ("com.microsoft", "ai.onnx.ml"):
        proto.opset_import.add(domain=domain, version=1)
    return proto


def both(proto):
    """The program, and onnxruntime on one sample at a time."""
    graph, options = OnnxGraph(proto), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)

    def expected(x):
        return np.stack([session.run(None, {"x": one.reshape(1, *SHAPE)})[0].ravel() for one in x.numpy()])

    return compile_graph(graph, signatures(graph, None)[0], proto.graph.output[0].name), expected


def points(count, seed=0):
    return torch.randn(count, np.prod(SHAPE), generator=torch.Generator().manual_seed(seed))


def slopes(program, expected, step):
    """For each of many samples, a random derivative by the program and by onnxruntime's differences."""
    x, direction = points(24).requires_grad_(), points(24, 1)
    values = program(x)
    rows = torch.randn(values.shape, generator=torch.Generator().manual_seed(2))
    ours = (torch.autograd.grad(values, x, rows)[0] * direction).sum(1).numpy()
    change = expected(x.detach() + step * direction) - expected(x.detach() - step * direction)
    return ours, (change * rows.numpy()).sum(1) / (2 * step)


@pytest.mark.parametrize("name", SMOOTH)
def test_an_operator_and_its_gradient_are_onnxruntimes(name):
    program, expected = both(sketched(SMOOTH[name]))
    for form in (program, program.channels_last()):
        np.testing.assert_allclose(form(points(3)), expected(points(3)), 1e-4, 1e-5)
    ours, theirs = slopes(program, expected, 1e-3)
    assert np.median(abs(ours - theirs)) < 0.01 * np.median(abs(theirs))  # a few steps cross a kink


@pytest.mark.parametrize("name", STEPPED)
def test_rounding_is_onnxruntimes_and_has_the_slope_of_its_trend(name):
    program, expected = both(sketched(STEPPED[name]))
    gaps = abs(program(points(3)).numpy() - expected(points(3)))
    assert gaps.max() < 0.051 and gaps.mean() < 0.003  # a rare rounding goes the other way
    ours, theirs = slopes(program, expected, 0.5)
    assert np.corrcoef(ours, theirs)[0, 1] > (0.3 if name == "Sign" else 0.5)


def test_every_operator_is_compared():
    graphs = (OnnxGraph(sketched(build)) for build in (*SMOOTH.values(), *STEPPED.values()))
    used = {node.op for graph in graphs for node in graph.producer.values()}
    assert OPERATORS.keys() - used == {"Erfc", "Upsample"}  # onnxruntime lacks the first


@pytest.mark.parametrize(
    "build",
    [
        plain("Upsample", np.float32([1, 1, 2, 2]), mode="linear"),
        plain("Softmax", axis=2),
        plain("Clip", min=-0.5),
        plain("Slice", starts=[1], ends=[-1], axes=[2]),
        plain("Pad", pads=[0, 0, 1, 0, 0, 0, 0, 2], value=2.0),
        plain("ReduceMean", axes=[2]),
    ],
)
def test_old_opsets(build):
    g = Sketch(*SHAPE, batch=1, opset=9)
    program, expected = both(g.model(build(g, "x")))
    np.testing.assert_allclose(program(points(3)), expected(points(3)), 1e-4, 1e-5)


def test_constants_and_shapes_are_computed_once():
    program, _ = both(sketched(SMOOTH["shapes"]))
    assert [step.op for step in program.steps] == ["Add", "Add"]


def test_a_fixed_batch_takes_any_number_of_samples():
    g = Sketch(*SHAPE, batch=4)
    graph = OnnxGraph(g.model(last := g.Sin(g.Reshape("x", [4, -1]))))
    assert torch.equal(compile_graph(graph, signatures(graph, None)[0], last)(points(6)), points(6).sin())
