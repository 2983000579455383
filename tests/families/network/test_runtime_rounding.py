"""Certificates hold for the file as onnxruntime runs it."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper

from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.linear_maps import Dense
from advaudit.core.rules import ArgMax, OneScore
from advaudit.core.verdicts import CERTIFIED, Control, Obstacle
from advaudit.engine.clean import evaluate_clean
from advaudit.engine.decide import decide
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.network.rounding import activation_error, float_type
from advaudit.families.registry import family_of
from advaudit.readers.onnx import read_onnx
from advaudit.threats.threat import Threat


def chain(dtype, shape, steps):
    """A file in which each step, (operator, *constants), acts on the result of the one before."""
    nodes, constants, last = [], [], "x"
    for at, (op, *operands) in enumerate(steps):
        names = [f"c{at}_{number}" for number in range(len(operands))]
        constants += map(numpy_helper.from_array, (np.asarray(one, dtype) for one in operands), names)
        nodes.append(helper.make_node(op, [last, *names], [last := f"v{at}"]))
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = helper.make_tensor_value_info("x", kind, ["N", *shape]), helper.make_empty_tensor_value_info(last)
    graph = helper.make_graph(nodes, "chain", [x], [y], constants)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])


def runner(proto, dtype):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return lambda x: session.run(None, {"x": x.astype(dtype)})[0].astype(float)


def random_file(rng, dtype, head, hidden, offset, dim=6):
    """Features near `offset`, which the model takes off only after its first product."""
    sizes, steps = [dim, *[10] * len(hidden), 3], []
    for at, after in enumerate([*hidden, head]):
        weight = rng.normal(size=sizes[at : at + 2]).astype(dtype).astype(float)
        weight *= 8 if after == "Sigmoid" and at == len(hidden) else 1
        steps += [
            ("MatMul", weight),
            ("Add", rng.normal(size=sizes[at + 1]) - offset * weight.sum(0) * (not at)),
        ]
        steps += [(after,)] if after else []
    return chain(dtype, [dim], steps)


def near_the_edge(rng, run, x, eps):
    """Each point moved to between ε and a few ε from where the runtime changes its answer."""
    inside, outside, y = x.copy(), x[rng.permutation(len(x))], run(x).argmax(1)
    way = np.sign(inside - outside)
    for _ in range(30):
        middle = (inside + outside) / 2
        same = (run(middle).argmax(1) == y)[:, None]
        inside, outside = np.where(same, middle, inside), np.where(same, outside, middle)
    return inside + way * eps * 2 ** rng.uniform(0, 9, (len(x), 1))


def broken(rng, model, run, x, y, eps):
    """Whether the runtime errs at a random corner, or near the one that some score's gradient points to."""
    rows = torch.cat(
        [model.rule.rows(torch.from_numpy(y)), ArgMax(model.rule.classes).score_rows(torch.from_numpy(y))], 1
    )
    pullback = model.function.linearise(torch.from_numpy(x))[1]
    corners = np.stack([-pullback(row).sign().numpy() for row in rows.unbind(1)], 1).repeat(20, 1)
    steps = np.concatenate(
        [corners * rng.uniform(0.8, 1, corners.shape), corners, np.sign(rng.normal(size=corners.shape))], 1
    )
    answers = run((x[:, None] + eps * steps).reshape(-1, x.shape[1])).argmax(1)
    return (answers.reshape(len(x), -1) != y[:, None]).any(1)


@pytest.mark.parametrize("hidden", [(), ("Relu",), ("Tanh", "Relu")], ids=len)
@pytest.mark.parametrize("head", [None, "Softmax", "Sigmoid"])
@pytest.mark.parametrize(
    ("dtype", "offset", "eps"),
    [(np.float16, 0, 2e-3), (np.float16, 6, 4e-3), (np.float32, 0, 1e-3), (np.float32, 3e4, 2e-3)],
)
def test_no_certified_sample_falls_on_the_runtime(dtype, offset, eps, head, hidden):
    rng = np.random.default_rng([len(hidden), int(offset), len(head or "")])
    proto = random_file(rng, dtype, head, hidden, offset)
    model, run, threat = read_onnx(proto, name="model"), runner(proto, dtype), Threat("inf", eps, 6)
    x = near_the_edge(rng, run, offset + rng.normal(size=(150, 6)), eps).astype(dtype).astype(float)
    y = run(x).argmax(1)
    data, falls = Dataset(x, torch.from_numpy(y), np.arange(len(x))), broken(rng, model, run, x, y, eps)
    clean = evaluate_clean(family_of(model), data, threat)
    assert not (falls & (clean.radius.numpy() > eps)).any()

    # Without the file no attack can use the runtime's errors, and so hide a false certificate.
    proofs = family_of(replace(model, runtime=None)), data, threat, replace(clean, radius=0 * clean.radius)
    certified = decide(*proofs, Control("standard" if len(hidden) == 1 else "fast")).verdict == CERTIFIED
    assert certified.sum() >= 10
    assert not (falls & certified).any()


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("seed", range(4))
def test_the_error_bound_covers_steps_that_the_runtime_folds(dtype, seed):
    rng = np.random.default_rng(seed)
    norm = rng.normal(size=4), rng.normal(size=4), 20 * rng.normal(size=4), rng.uniform(0.1, 3, 4)
    steps = [("Sub", 5.0), ("Div", 0.3), ("Conv", rng.normal(size=(4, 2, 3, 3)), rng.normal(size=4))]
    steps += [("BatchNormalization", *norm), ("Mul", rng.normal(size=(4, 1, 1))), ("Gelu",), ("Flatten",)]
    proto = chain(
        dtype, [2, 4, 4], [*steps, ("MatMul", rng.normal(size=(16, 9))), ("MatMul", rng.normal(size=(9, 3)))]
    )
    network, x = read_onnx(proto, name="model").function, torch.from_numpy(5 + rng.normal(size=(300, 32)))
    error = (torch.from_numpy(runner(proto, dtype)(x.view(-1, 2, 4, 4).numpy())) - network.forward(x)).abs()
    share = error / network.rounding_error(x)
    assert 1e-3 < share.max() <= 1


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("op", ["Sigmoid", "Tanh", "Softplus", "Gelu", "Elu"])
def test_curved_activations_stay_well_within_their_stated_error(op, dtype):
    z = np.r_[np.linspace(-30, 30, 200_001), np.geomspace(1e-6, 6e4, 5000), -np.geomspace(1e-6, 6e4, 5000)]
    z, function = z.astype(dtype), activation(op.lower(), *[1.0] * (op == "Elu"))
    points = torch.from_numpy(z)
    exact = function.forward(points.double())
    allowed = activation_error(function, float_type(dtype), points.double().abs(), exact.abs())
    theirs = torch.from_numpy(runner(chain(dtype, [], [(op,)]), dtype)(z))
    for found in (theirs, getattr(torch.nn.functional, op.lower())(points)):
        assert ((found - exact).abs() <= allowed / 3).all()


def one_feature(dtype, weights, bias, hidden):
    """x times each weight in turn, plus the bias."""
    builder = Builder(1, dtype)
    value = builder.input
    for weight in weights:
        value = builder.linear(value, Dense(torch.tensor([[weight]], dtype=torch.float64)))
        value = builder.apply(value, activation("relu")) if hidden else value
    network = builder.finish(builder.shift(value, torch.tensor([bias], dtype=torch.float64)))
    return Classifier(network, OneScore((0, 1)), (1,), np.dtype(dtype), "test")


def outcome(model, x, eps, y=1):
    data, threat = Dataset(np.array([[x]]), torch.tensor([y]), np.arange(1)), Threat("inf", eps, 1)
    return decide(
        family_of(model), data, threat, evaluate_clean(family_of(model), data, threat), Control("standard")
    )


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize(
    ("dtype", "weights", "bias", "x", "eps"),
    [
        (np.float16, [1.0], -1024.0, 1025.0, 0.6),  # 1024.4 is rounded to 1024
        (np.float32, [1.0], -(2.0**23), 2.0**23 + 1, 0.6),
        (np.float16, [2.0**-14, 2.0**-12, 2.0**14], 0.0, 1.0, 0.1),  # a product underflows to 0
        (np.float16, [256.0, 256.0, 2.0**-14], 0.0, 2.0, 0.1),  # a product overflows
    ],
)
def test_what_only_the_real_valued_function_gets_right_is_left_open(dtype, weights, bias, x, eps, hidden):
    assert outcome(one_feature(np.float64, weights, bias, hidden), x, eps).verdict[0] == CERTIFIED
    found = outcome(one_feature(dtype, weights, bias, hidden), x, eps)
    assert found.verdict[0] != CERTIFIED and found.radius[0] <= eps
    assert found.obstacle[0] == Obstacle.ROUNDING


@pytest.mark.parametrize("hidden", [[], [("Relu",)]], ids=len)
def test_a_head_that_may_saturate_is_named_as_the_obstacle(hidden):
    scores = [*hidden, ("MatMul", [[1.0, 2.0]])]
    assert outcome(read_onnx(chain(np.float32, [1], scores), name="model"), 13.0, 1.5).verdict[0] == CERTIFIED
    found = outcome(read_onnx(chain(np.float32, [1], [*scores, ("Sigmoid",)]), name="model"), 13.0, 1.5)
    assert found.obstacle[0] == Obstacle.SATURATION


def test_normalising_keeps_the_rounding_of_the_model_and_adds_its_own():
    model, x = one_feature(np.float32, [1.0], 0.0, False), torch.tensor([[1e6 + 0.3]], dtype=torch.float64)
    mean, std = x[0].round(), torch.ones(1, dtype=torch.float64)
    assert family_of(model).normalised(mean, std).function.rounding_error(x) >= (x.float() - x).abs()
    half = family_of(one_feature(np.float16, [1.0], 0.0, False)).normalised(0 * mean, 1000 * std)
    assert ((x / 1000).half() - x / 1000).abs() <= half.function.rounding_error(x) < 2


def test_a_factor_folded_into_float16_weights_may_make_them_subnormal():
    steps = [("Conv", np.full((2, 1, 1, 1), 3e-4)), ("Mul", np.full((2, 1, 1), 1.3e-4)), ("Flatten",)]
    proto, x = chain(np.float16, [1, 1, 1], steps), torch.tensor([[3e4]], dtype=torch.float64)
    network = read_onnx(proto, name="model").function
    theirs = torch.from_numpy(runner(proto, np.float16)(x.view(1, 1, 1, 1).numpy()))
    assert ((theirs - network.forward(x)).abs() <= network.rounding_error(x)).all()
