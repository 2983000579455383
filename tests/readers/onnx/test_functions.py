"""A model's own functions are read as onnxruntime runs them."""

import numpy as np
import onnx
import pytest
from onnx import helper

from advaudit.errors import InputError
from advaudit.readers.onnx import graph, read_onnx
from tests.readers.onnx.graphs import Sketch, assert_reads, samples, scores_of

OPSETS = [helper.make_opsetid("", 19), helper.make_opsetid("local", 1)]


def function(name, op, default=None, domain=""):
    """One node, whose `alpha` is the function's."""
    node = helper.make_node(op, ["a"], ["b"], domain=domain)
    node.attribute.add(name="alpha", ref_attr_name="alpha", type=onnx.AttributeProto.FLOAT)
    required, defaults = (
        (["alpha"], []) if default is None else ([], [helper.make_attribute("alpha", default)])
    )
    return helper.make_function("local", name, ["a"], ["b"], [node], OPSETS, required, defaults)


def calling(g, output, *functions):
    proto = g.model(output)
    proto.functions.extend(functions)
    proto.opset_import.append(OPSETS[1])
    return proto


@pytest.mark.parametrize("given", [None, 0.2])
@pytest.mark.parametrize("outer", [None, 0.4])
@pytest.mark.parametrize("inner", [None, 0.7])
def test_an_attribute_comes_from_the_call_or_the_nearest_default(given, outer, inner):
    g = Sketch(4)
    calls = g.Outer("x", alpha=given, domain="local"), g.Inner("x", domain="local")
    functions = function("Inner", "LeakyRelu", inner), function("Outer", "Inner", outer, "local")
    assert_reads(calling(g, g.Concat(*calls, g.Inner("x", alpha=0.9, domain="local"), axis=1), *functions))


def test_a_tensor_as_a_default():
    weight = helper.make_attribute("weight", onnx.numpy_helper.from_array(np.float32([1, -2, 3])))
    constant = helper.make_node("Constant", [], ["w"])
    constant.attribute.add(name="value", ref_attr_name="weight", type=onnx.AttributeProto.TENSOR)
    nodes = [constant, helper.make_node("Mul", ["a", "w"], ["b"])]
    g = Sketch(3)
    scale = helper.make_function("local", "Scale", ["a"], ["b"], nodes, OPSETS, [], [weight])
    assert_reads(calling(g, g.Scale("x", domain="local"), scale))


@pytest.mark.parametrize("head", ["Identity", "Softmax"])
def test_a_fault_in_inlining_cannot_reach_the_replay(monkeypatch, head):
    def dropping_defaults(proto, inlined=graph.inlined):
        changed = onnx.ModelProto.FromString(proto.SerializeToString())
        changed.functions[0].attribute_proto[0].f = 0.01
        return inlined(changed)

    monkeypatch.setattr(graph, "inlined", dropping_defaults)
    g = Sketch(4)
    proto = calling(g, getattr(g, head)(g.Act("x", domain="local")), function("Act", "LeakyRelu", 0.5))
    model = read_onnx(proto, name="model.onnx")
    x = samples(model)
    with pytest.raises(InputError, match="a score differs"):
        model.runtime.predict(x, scores_of(model, x))


def test_a_function_that_calls_itself_is_refused():
    g = Sketch(4)
    with pytest.raises(InputError, match="not a valid ONNX model"):
        read_onnx(calling(g, g.Act("x", domain="local"), function("Act", "Act", 0.5, "local")), name="model")
