"""The gap that a rule asks for is enough on onnxruntime, whatever the head does to the scores."""

import itertools

import numpy as np
import pytest
import torch
from onnx import TensorProto

from advaudit.core.head import Head, HeadStep
from advaudit.core.rules import ArgMax
from advaudit.readers.onnx import read_onnx
from tests.readers.onnx.graphs import Sketch, run


def spelled_out(g, x):
    return g.Reciprocal(g.Add(g.Exp(g.Mul(x, -1.0)), 1.0))


def normalised(g, p):
    return g.Div(p, g.ReduceSum(p, [1]))


HEADS = {
    "sigmoid": lambda g, x: g.Sigmoid(x),
    "spelled out": spelled_out,
    "normalised sigmoid": lambda g, x: normalised(g, g.Sigmoid(x)),
    "normalised spelled out": lambda g, x: normalised(g, spelled_out(g, x)),
    "log of sigmoid": lambda g, x: g.Log(g.Sigmoid(x)),
    "narrowed sigmoid": lambda g, x: g.Cast(g.Sigmoid(x), to=TensorProto.FLOAT16),
    "softmax": lambda g, x: g.Softmax(x),
    "log-softmax": lambda g, x: g.LogSoftmax(x),
    "log of softmax": lambda g, x: g.Log(g.Softmax(x)),
    "narrowed softmax": lambda g, x: g.Cast(g.Softmax(x), to=TensorProto.FLOAT16),
    "softmax twice": lambda g, x: g.Softmax(g.Softmax(x)),
    "softmax of sigmoid": lambda g, x: g.Softmax(g.Sigmoid(x)),
    "sigmoid of softmax": lambda g, x: g.Sigmoid(g.Softmax(x)),
}
ENDINGS = {
    "numbers": lambda g, p: p,
    "first": lambda g, p: g.ArgMax(p, axis=1),
    "last": lambda g, p: g.ArgMax(p, axis=1, select_last_index=1),
}
DTYPES = [np.float16, np.float32, np.float64]


def close_scores(dtype, count=20_000):
    """Three scores a row, at every level up to saturation and beyond, and at every distance apart."""
    rng = np.random.default_rng(0)
    level = rng.uniform(-1, 1, (count, 1)) * rng.choice([1e-3, 1, 20, 45, 120], (count, 1))
    spread = np.exp(rng.uniform(np.log(np.finfo(dtype).eps / 8), np.log(60), (count, 1)))
    return (level + spread * rng.normal(size=(count, 3))).astype(dtype)


def proven(rule, scores, y, slack=0.0):
    """The rule's verdict on these scores, given bounds on each of them that are loose by `slack`."""

    def lowest(at, rows):
        return (rows @ scores[at, :, None])[..., 0] - slack

    return rule.proves(lowest, rule.margins(scores, y), y).numpy()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("head", "ending"), [*itertools.product(HEADS, ["numbers", "first"]), ("sigmoid", "last")]
)
def test_a_proven_label_is_the_runtimes(head, ending, dtype):
    g = Sketch(3, dtype=dtype)
    proto = g.model(ENDINGS[ending](g, HEADS[head](g, "x")))
    rule, x = read_onnx(proto, name="model.onnx").rule, close_scores(dtype)
    answer = run(proto, x)[0]
    theirs = answer.argmax(1) if ending == "numbers" else answer[:, 0]
    scores = torch.from_numpy(x).double()
    for label, slack in itertools.product(range(3), [0.0, 2.0]):
        sure = proven(rule, scores, torch.full((len(x),), label), slack)
        assert sure.sum() > 100
        assert (theirs[sure] == label).all()
    if ending == "numbers" or dtype != np.float16:  # onnxruntime ranks a float16 head's results in float32
        assert (theirs != scores.argmax(1).numpy()).any()  # so a positive margin alone would not do


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("paired", [False, True])
def test_one_score_needs_a_gap_from_its_threshold(dtype, paired):
    g = Sketch(1, dtype=dtype)
    p = g.Sigmoid("x")
    proto = g.model(g.ArgMax(g.Concat(g.Sub(1.0, p), p, axis=1), axis=1) if paired else p)
    rule, eps = read_onnx(proto, name="model.onnx").rule, np.finfo(dtype).eps
    x = (np.linspace(-64, 64, 4001)[:, None] * eps).astype(dtype)
    theirs = run(proto, x)[0][:, 0] > 0.5
    assert paired or (theirs != (x[:, 0] > 0)).any()
    for label in (0, 1):
        sure = proven(rule, torch.from_numpy(x).double(), torch.full((len(x),), label))
        assert sure.sum() > 500
        assert (theirs[sure] == label).all()


def sigmoid_rule(operation="logistic"):
    return ArgMax((0, 1, 2), head=Head((HeadStep(operation, torch.float32),), 3))


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0, 1e-4, 0], True),
        ([12, 13, 12], True),
        ([-80, -79, -80], True),
        ([5, 900, 900], True),  # class 1 wins a tie with class 2
        ([20, 900, 0], False),  # and loses one with class 0
        ([-900, -100, -900], False),
    ],
)
def test_only_saturation_needs_a_wide_gap(scores, expected):
    rule, scores = sigmoid_rule(), torch.tensor([scores], dtype=torch.float64)
    assert proven(rule, scores, torch.tensor([1])).item() == expected
    assert (rule.answer(scores).item() == 1) == expected


@pytest.mark.parametrize(
    ("scores", "row"), [([0, 1, 0], [-1, 1, 0]), ([15, 90, 0], [-1, 0, 0]), ([-300, -85, -300], [0, 1, 0])]
)
def test_the_attack_aims_at_the_nearest_way_to_lose(scores, row):
    scores = torch.tensor([scores], dtype=torch.float64)
    assert sigmoid_rule().pressure(scores, torch.tensor([1]), torch.tensor([0])).tolist() == [row]
