"""Build small ONNX files, and compare what advaudit reads with what onnxruntime computes."""

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper

from advaudit.readers.onnx import read_onnx


class Sketch:
    """`sketch.Relu(x)` adds a node and returns its output's name. Other operands become initializers."""

    def __init__(self, *shape, batch="N", opset=19, dtype=np.float32):
        self.shape, self.opset, self.dtype = [batch, *shape], opset, np.dtype(dtype)
        self.nodes, self.initializers = [], []
        self.random = np.random.default_rng(0)

    def weights(self, *shape):
        return (self.random.normal(size=shape) / np.sqrt(shape[-1])).astype(self.dtype)

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            names = [f"{op}{len(self.nodes)}_{n}" for n in range(outputs)]
            self.nodes.append(helper.make_node(op, list(map(self._name, operands)), names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand, self.dtype if isinstance(operand, float) else None)
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def model(self, *outputs):
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        graph = helper.make_graph(
            self.nodes,
            "sketch",
            [helper.make_tensor_value_info("x", kind, self.shape)],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            self.initializers,
        )
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", self.opset)])


def saved(proto, folder):
    onnx.save(proto, folder / "model.onnx")
    return folder / "model.onnx"


def samples(model, count=12, scale=2):
    size = model.function.in_size
    return (scale * np.random.default_rng(1).normal(size=(count, size))).astype(model.dtype).astype(float)


def scores_of(model, x):
    return model.function.forward(torch.from_numpy(np.asarray(x, float))).numpy()


def run(proto, x):
    """The untouched file's outputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, {session.get_inputs()[0].name: x})


def assert_reads(proto, batch=12, after=lambda scores: scores):
    """Read the file, and require onnxruntime's outputs, up to the stripped function `after`."""
    model = read_onnx(proto, name="model.onnx")
    x = samples(model)
    parts = x.astype(model.dtype).reshape(-1, batch, *model.input_shape)
    expected = np.concatenate([run(proto, part)[0].reshape(batch, -1) for part in parts])
    scores = scores_of(model, x)
    tolerance = 300 * np.finfo(np.float32).eps if model.dtype != np.float16 else 0.03
    np.testing.assert_allclose(after(torch.from_numpy(scores)), expected, tolerance, tolerance)
    labels = model.runtime.predict(x, scores)
    assert labels.tolist() == model.rule.predict(torch.from_numpy(scores)).tolist()
    return model


def layer_types(model):
    return [type(op).__name__ for layer in model.function.layers for _, op in layer.terms]


def nonlinearities(model):
    return [layer.nonlinearity.name for layer in model.function.layers if layer.nonlinearity]
