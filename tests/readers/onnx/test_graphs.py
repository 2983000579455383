"""Batches, inputs and outputs: what surrounds the layers."""

import numpy as np
import pytest
import torch
from onnx import helper

from advaudit.core.rules import OneScore
from advaudit.errors import InputError
from advaudit.readers.onnx import read_onnx
from tests.readers.onnx.graphs import Sketch, assert_reads, nonlinearities, samples, scores_of


def read(proto, sample_shape=None):
    return read_onnx(proto, sample_shape, name="model.onnx")


def batch_length(g, x):
    return g.Unsqueeze(g.Gather(g.Shape(x), 0), [0])


@pytest.mark.parametrize("batch", ["N", 1, 4])
@pytest.mark.parametrize(
    "flatten",
    [
        lambda g, batch: g.Reshape("x", g.Concat(batch_length(g, "x"), [-1], axis=0)),
        lambda g, batch: g.Reshape("x", g.Concat([-1], g.ReduceProd(g.Shape("x", start=1)), axis=0)),
        lambda g, batch: g.Reshape("x", [0, -1]),
        lambda g, batch: g.Reshape("x", [1 if batch == "N" else batch, 6]),
    ],
)
def test_any_way_to_flatten_replays_any_number_of_samples(flatten, batch):
    g = Sketch(2, 3, batch=batch)
    proto = g.model(g.Softmax(g.MatMul(flatten(g, batch), g.weights(6, 3))))
    model = assert_reads(proto, 4 if batch == 4 else 1, lambda scores: scores.softmax(1))
    x = samples(model, 7)
    assert model.runtime.predict(x, None).tolist() == scores_of(model, x).argmax(1).tolist()


def test_a_batch_of_one_may_use_its_axis():
    g = Sketch(5, batch=1)
    hidden = g.Relu(g.Gemm(g.weights(4, 5), "x", transB=1))
    assert_reads(g.model(g.MatMul(g.weights(3, 4), g.Squeeze(hidden))), 1)


def test_an_input_without_a_batch_axis():
    g = Sketch(batch=5)
    weight = g.weights(5, 3)
    model = read(g.model(g.MatMul("x", weight)))
    x = samples(model)
    assert model.runtime.predict(x, x @ weight).tolist() == (x @ weight).argmax(1).tolist()


MIXING = {
    "mean": lambda g: g.Sub("x", g.ReduceMean("x", [0])),
    "reversal": lambda g: g.Slice("x", [-1], [-(2**62)], [0], [-1]),
    "transpose": lambda g: g.Transpose("x"),
    "reshape": lambda g: g.Reshape(g.Reshape("x", [2, -1]), [-1, 4]),
    "offsets by row": lambda g: g.Add("x", g.weights(4, 4)),
    "weights first": lambda g: g.MatMul(g.weights(4, 4), "x"),
    "softmax": lambda g: g.Softmax("x", axis=0),
    "first sample": lambda g: g.Add("x", g.Gather("x", [0])),
}


@pytest.mark.parametrize("batch", ["N", 4])
@pytest.mark.parametrize("name", MIXING)
@pytest.mark.usefixtures("bounded_only")
def test_mixing_samples_is_not_bounded(name, batch):
    g = Sketch(4, batch=batch)
    with pytest.raises(InputError, match="across the samples"):
        read(g.model(MIXING[name](g)))


@pytest.mark.parametrize("batch", ["N", 4])
@pytest.mark.parametrize("name", [name for name in MIXING if name != "reshape"])  # that one undoes it
def test_mixing_samples_is_not_attacked_either(name, batch):
    g = Sketch(4, batch=batch)
    with pytest.raises(InputError, match=r"across the samples|not one score a class|does not run on"):
        read(g.model(MIXING[name](g)))


def test_the_batch_size_may_not_enter_the_scores():
    g = Sketch(4)
    with pytest.raises(InputError, match="size of the batch"):
        read(g.model(g.Div("x", g.Cast(batch_length(g, "x"), to=1))))
    g = Sketch(4)
    assert_reads(g.model(g.Div("x", g.Cast(g.Gather(g.Shape("x"), 1), to=1))))


@pytest.mark.parametrize("stored", [(6, 6, 3), (3, 6, 6), (108,)])
def test_open_lengths_come_from_the_data(stored):
    g = Sketch(3, "height", "width")
    proto = g.model(g.Flatten(g.GlobalAveragePool(g.Conv("x", g.weights(4, 3, 3, 3)))))
    assert read(proto, stored).input_shape == (3, 6, 6)
    with pytest.raises(InputError, match=r"shape open \(3, \?, \?\)"):
        read(proto)


def test_initializers_listed_as_inputs():
    g = Sketch(5)
    proto = g.model(g.MatMul("x", g.weights(5, 3)))
    proto.graph.input.append(helper.make_tensor_value_info("c0", 1, [5, 3]))
    assert assert_reads(proto).input_shape == (5,)


@pytest.mark.parametrize(
    ("head", "after"),
    [
        (lambda g, z: g.Softmax(z), lambda z: z.softmax(1)),
        (lambda g, z: g.LogSoftmax(z), lambda z: z.log_softmax(1)),
        (lambda g, z: g.Log(g.Softmax(z)), lambda z: z.log_softmax(1)),
        (lambda g, z: g.LogSoftmax(g.Softmax(z)), lambda z: z.softmax(1).log_softmax(1)),
        (lambda g, z: g.Identity(g.Sigmoid(z)), torch.sigmoid),
        (lambda g, z: g.Flatten(g.Softmax(g.Unsqueeze(z, [2]), axis=1)), lambda z: z.softmax(1)),
    ],
)
def test_final_squashing_is_stripped(head, after):
    g = Sketch(5)
    model = assert_reads(g.model(head(g, g.MatMul("x", g.weights(5, 3)))), after=after)
    assert model.function.is_affine
    assert "stripped" in model.notes[0]


@pytest.mark.parametrize("batch", ["N", 1])
def test_one_probability_is_one_score(batch):
    g = Sketch(5, batch=batch)
    proto = g.model(g.Squeeze(g.Sigmoid(g.MatMul("x", g.weights(5, 1)))))
    rule = assert_reads(proto, 1, torch.sigmoid).rule
    assert rule == OneScore((0, 1), head=rule.head)


def test_softmax_over_a_single_score_is_refused():
    g = Sketch(5)
    with pytest.raises(InputError, match="does not run over the classes"):
        read(g.model(g.Softmax(g.MatMul("x", g.weights(5, 1)))))


def test_a_final_relu_stays_and_its_ties_go_to_the_first_class():
    g = Sketch(3)
    model = assert_reads(g.model(g.Relu("x")))
    assert nonlinearities(model) == ["relu"]
    assert model.runtime.predict(-np.ones((1, 3)), np.zeros((1, 3))).tolist() == [0]


def test_several_outputs_must_state_one_decision():
    g = Sketch(5)
    logits = g.MatMul("x", g.weights(5, 3))
    assert_reads(g.model(logits, g.Softmax(logits), g.ArgMax(logits, axis=1)))
    with pytest.raises(InputError, match="several outputs"):
        read(g.model(logits, g.Relu("x")))


def test_classes_in_the_metadata():
    g = Sketch(3)
    proto = g.model(g.Neg("x"))
    helper.set_model_props(proto, {"classes": '["cat", "dög", "emu"]'})
    model = assert_reads(proto)
    assert model.rule.classes == ("cat", "dög", "emu")
    helper.set_model_props(proto, {"classes": "[1, 2]"})
    with pytest.raises(InputError, match="2 different class labels"):
        read(proto)


PROBABILITIES = {
    "indexed": lambda g, z: g.Gather(g.Sigmoid(z), 0, axis=1),
    "clipped": lambda g, z: g.Clip(g.Sigmoid(z), 1e-7, 1 - 1e-7),
    "hard": lambda g, z: g.HardSigmoid(z),
    "ensemble": lambda g, z: g.Mean(g.Sigmoid(z), g.Sigmoid(g.Mul(z, 2.0))),
    "tanh": lambda g, z: g.Mul(g.Add(g.Tanh(z), 1.0), 0.5),
}


@pytest.mark.parametrize("name", PROBABILITIES)
def test_one_probability_is_cut_at_a_half_however_it_is_made(name):
    g = Sketch(5)
    weight = g.weights(5, 1)
    model = assert_reads(g.model(PROBABILITIES[name](g, g.MatMul("x", weight))), after=lambda h: h + 0.5)
    x = samples(model)
    assert model.runtime.predict(x, None).tolist() == (x @ weight > 0).ravel().tolist()


@pytest.mark.parametrize("op", ["Tanh", "Relu"])
def test_one_score_that_can_leave_the_unit_interval_is_cut_at_zero(op):
    g = Sketch(5)
    assert_reads(g.model(getattr(g, op)(g.MatMul("x", g.weights(5, 1)))))


def test_a_lost_keras_normalization_is_explained():
    g = Sketch(5)
    proto = g.model(g.Sub("x", mean := "model/normalization/Sub/y:0"))
    proto.graph.input.append(helper.make_tensor_value_info(mean, 1, [1, 5]))
    with pytest.raises(InputError, match=r"Normalization layer.*--mean and --std"):
        read(proto)


@pytest.mark.parametrize(
    "state",
    [
        lambda g, shape: g.Expand(np.ones(1, np.float32), shape),
        lambda g, shape: g.ConstantOfShape(shape),
        lambda g, shape: g.Tile(np.ones((1, 1), np.float32), shape),
    ],
)
def test_an_initial_state_for_each_sample_leaves_the_model_to_the_attacks(state):
    g = Sketch(4)
    shape = g.Concat(batch_length(g, "x"), [4], axis=0)
    assert read(g.model(g.Tanh(g.Add("x", state(g, shape))))).kind == "opaque"
