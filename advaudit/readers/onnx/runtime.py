"""Run the file's own nodes on onnxruntime, with the scores as one more output."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from advaudit.errors import InputError
from advaudit.readers.onnx.graph import Array, Node
from advaudit.readers.onnx.head import RESHAPES, Head
from advaudit.readers.onnx.signature import Signature
from advaudit.readers.onnx.step import ANY_BATCH, Trace


@dataclass(frozen=True, eq=False)
class Runtime:
    name: str
    model: bytes  # its first output is the answer, and its last the scores
    signature: Signature
    batched: bool

    def __reduce__(self) -> tuple[type[Runtime], tuple[object, ...]]:
        return Runtime, (self.name, self.model, self.signature, self.batched)

    @cached_property
    def _session(self) -> tuple[Any, np.dtype[Any]]:
        """The session, and the type of its input."""
        from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

        try:
            return _start(self.model), self.signature.dtype
        except NoKernel:  # onnxruntime has no float64 convolution, among others
            if self.signature.dtype != np.float64:
                raise
            return _start(_in_float32(self.model)), np.dtype(np.float32)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._session[1]

    def run(self, x: Array) -> tuple[Array, Array]:
        """The answer and the scores for flat samples, one row for each."""
        try:
            session, dtype = self._session
            with np.errstate(over="ignore"):
                x = np.ascontiguousarray(x, dtype)
            parts = [
                session.run(None, self.signature.feed(part)) for part in ([x] if self.batched else x[:, None])
            ]
            results = [np.stack(result).reshape(len(x), -1) for result in zip(*parts, strict=True)]
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(
                f"{self.name} does not run on onnxruntime, so advaudit cannot check its reading of it: "
                f"{' '.join(str(error).split())} Export the model again."
            ) from error
        return results[0], results[-1]


def _start(model: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = False  # an arena would keep the largest batch's memory for good
    return onnxruntime.InferenceSession(
        model,
        options,
        ["CPUExecutionProvider"],
        enable_fallback=False,
        disabled_optimizers=["Pad_Fusion"],  # up to 1.30 it drops the zeros of a Pad before a MaxPool
    )


def runtime(name: str, trace: Trace, head: Head, signature: Signature) -> Runtime:
    """Only what leads to the answer is kept, and a fixed batch size is freed where that is proven safe."""
    graph, outputs = trace.graph, (head.output, head.scores)
    batched = trace.separable and signature.batch_axis
    freed = batched and trace.batch != ANY_BATCH
    nodes = []
    for node in graph.ancestors(outputs, as_stored=True):
        if node is head.classifier:
            nodes.append(node.plain_copy({}))
        else:
            nodes += _for_any_batch(node, trace) if freed else [node.proto]
    used = {name for node in nodes for name in node.input}
    model = onnx.ModelProto(ir_version=min(max(graph.proto.ir_version, 4), 10))
    model.opset_import.extend(graph.proto.opset_import)
    model.graph.name = "replay"
    model.graph.node.extend(nodes)
    kind = helper.np_dtype_to_tensor_dtype(signature.dtype)
    for entry, sample in signature.feed(np.empty(signature.shape, signature.dtype).reshape(1, -1)).items():
        shape = ["batch", *sample.shape[1:]] if batched else sample.shape
        model.graph.input.append(helper.make_tensor_value_info(entry, kind, shape))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, dict.fromkeys(outputs)))
    # Serialised messages merge when they are joined, which takes far less memory than one large message.
    weights = (_holding(one, graph.constants[one]) for one in sorted(used.intersection(graph.constants)))
    return Runtime(
        name, b"".join(part.SerializeToString() for part in chain([model], weights)), signature, batched
    )


def _holding(name: str, constant: Array) -> onnx.ModelProto:
    return onnx.ModelProto(graph=onnx.GraphProto(initializer=[numpy_helper.from_array(constant, name)]))


def _for_any_batch(node: Node, trace: Trace) -> list[onnx.NodeProto]:
    output = node.outputs[0]
    stand_in = f"{output}/any batch"
    if output in trace.shapes:
        return [_constant(output, trace.shapes[output])]
    if output in trace.rows:
        repeated, row = trace.rows[output]
        return [_constant(stand_in, row), node.plain_copy({repeated: stand_in})]
    if output in trace.reshapes:
        shape = [-1, *trace.reshapes[output][1:]]
    elif node.op in RESHAPES and node.op != "Identity" and output in trace.graph.varying:
        shape = [-1]  # of the labels, past the trace's end
    else:
        return [node.proto]
    reshape = helper.make_node("Reshape", [trace.graph.producer[output].inputs[0], stand_in], [output])
    return [_constant(stand_in, np.array(shape, np.int64)), reshape]


def _constant(name: str, value: Array) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))


def _in_float32(serialised: bytes) -> bytes:
    model = onnx.ModelProto.FromString(serialised)
    double, single = onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT
    settings = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in (*model.graph.initializer, *(attribute.t for attribute in settings)):
        if tensor.data_type == double:
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name)
            )
    for attribute in settings:
        if attribute.name == "to" and attribute.i == double:
            attribute.i = single
    for entry in model.graph.input:
        entry.type.tensor_type.elem_type = single
    return bytes(model.SerializeToString())
