"""Run an ONNX file on onnxruntime as it is. A second graph shows the scores where the file hides them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from advaudit.core.aliases import Array
from advaudit.errors import InputError
from advaudit.readers.onnx.graph import OnnxGraph
from advaudit.readers.onnx.head import OnnxHead, stored_classes
from advaudit.readers.onnx.side_branches import check_side_branches
from advaudit.readers.onnx.signature import Signature


@dataclass(frozen=True, eq=False)
class Program:
    """A serialised graph, and how to call it."""

    model: bytes
    signature: Signature
    batch: int | None  # how many samples a call takes; None: any number
    keys: tuple[object, ...] = ()  # of the answer, if a ZipMap has made a dictionary of it

    def __reduce__(self) -> tuple[type[Program], tuple[object, ...]]:
        return Program, (self.model, self.signature, self.batch, self.keys)

    @cached_property
    def session(self) -> Any:
        import onnxruntime

        # The optimisations stay as a user gets them, since they decide the rounding.
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # An arena would keep the largest batch's memory for good.
        options.enable_cpu_mem_arena = self.batch is not None
        return onnxruntime.InferenceSession(
            self.model, options, ["CPUExecutionProvider"], enable_fallback=False
        )

    def failure(self) -> str | None:
        """Why onnxruntime cannot load the graph, if it cannot."""
        try:
            _ = self.session
        except Exception as error:  # onnxruntime's errors share no narrower base
            return _one_line(error)
        return None

    def run(self, x: Array, outputs: list[str]) -> list[Array]:
        """These outputs for flat samples, one row for each."""
        count, size = len(x), self.batch or len(x)
        with np.errstate(over="ignore"):
            x = np.ascontiguousarray(x, self.signature.dtype)
        if count % size:  # copies fill the last batch
            x = np.pad(x, ((0, -count % size), (0, 0)), "edge")
        run, feed = self.session.run, self.signature.feed
        calls = [run(outputs, feed(part)) for part in x.reshape(-1, size, x.shape[1])]
        return [self._array(parts).reshape(len(x), -1)[:count] for parts in zip(*calls, strict=True)]

    def _array(self, parts: tuple[Any, ...]) -> Array:
        if isinstance(parts[0], list):
            return np.array([[row[key] for key in self.keys] for part in parts for row in part], np.float32)
        return np.array(parts)


@dataclass(frozen=True, eq=False)
class OnnxRuntime:
    """The `Runner` of an ONNX file."""

    name: str
    file: Program  # it alone decides the class
    answer: str  # the output of `file` that holds the labels, or numbers whose largest wins
    scores: str
    exposed: Program | None = None  # it gives the scores, if `file` does not
    failure: str | None = None  # why onnxruntime cannot load the real file, if `file` is extracted from it
    engine: str = "onnxruntime"

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.file.signature.dtype

    def answers(self, x: Array) -> Array:
        """The file's answer for flat samples, one row for each."""
        return self._run(self.file, x, self.answer)[0]

    def run(self, x: Array) -> tuple[Array, Array]:
        """The answer and the scores."""
        if self.exposed:
            return self.answers(x), self._run(self.exposed, x, self.scores)[0]
        results = self._run(self.file, x, *dict.fromkeys((self.answer, self.scores)))
        return results[0], results[-1]

    def _run(self, program: Program, x: Array, *outputs: str) -> list[Array]:
        try:
            return program.run(x, list(outputs))
        except Exception as error:
            raise InputError(
                f"{self.name} does not run on onnxruntime, so advaudit cannot check its reading of it: "
                f"{_one_line(error)} Export the model again."
            ) from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def open_runtime(
    name: str, graph: OnnxGraph, head: OnnxHead, signature: Signature, batch: int | None
) -> OnnxRuntime:
    """Load the file in onnxruntime, to be called on `batch` samples at a time, or on any number if None."""
    check_side_branches(graph, head.output)
    answer, keys = _answer(graph, head)
    file = Program(graph.file.SerializeToString(), signature, batch, keys)
    if failure := file.failure():
        fallback = _extracted(graph, head, file)
        if signature.dtype == np.float64 and fallback.failure():  # no float64 convolution, among others
            single = replace(signature, dtype=np.dtype(np.float32))
            fallback = replace(fallback, model=_in_float32(fallback.model), signature=single)
        return OnnxRuntime(name, fallback, head.output, head.scores, failure=failure)
    # A classifier node's second output may have passed a transform.
    if not head.classifier and any(entry.name == head.scores for entry in graph.file.graph.output):
        return OnnxRuntime(name, file, answer, head.scores)
    # One more output can change the optimisations and so the rounding. It is therefore a second session.
    if not head.classifier and any(head.scores in node.output for node in graph.file.graph.node):
        more = onnx.GraphProto(output=[helper.make_empty_tensor_value_info(head.scores)])
        exposed = replace(file, model=file.model + onnx.ModelProto(graph=more).SerializeToString())
    else:
        exposed = _extracted(graph, head, file)
    return OnnxRuntime(name, file, answer, head.scores, exposed)


def _answer(graph: OnnxGraph, head: OnnxHead) -> tuple[str, tuple[object, ...]]:
    """The file's output for the head's, and the keys if that is a dictionary."""
    outputs = [entry.name for entry in graph.file.graph.output]
    if head.output not in outputs:
        for output in outputs:
            if (node := graph.producer.get(output)) and node.op == "ZipMap" and node.inputs == [head.output]:
                return output, stored_classes(node)
    return head.output, ()


def _extracted(graph: OnnxGraph, head: OnnxHead, file: Program) -> Program:
    """Extract the subgraph that computes the answer and the scores, with both as outputs."""
    outputs = dict.fromkeys((head.output, head.scores))
    nodes = [
        node.plain_copy({}) if node is head.classifier else node.proto
        for node in graph.ancestors(outputs, as_stored=True)
    ]
    used = {name for node in nodes for name in node.input}
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    model = onnx.ModelProto(
        ir_version=min(max(graph.proto.ir_version, 4), 10),
        opset_import=graph.proto.opset_import,
        graph=helper.make_graph(nodes, "stand-in", graph.inputs, results),
    )
    # Serialised messages merge when they are joined, which takes far less memory than one large message.
    weights = (
        _with_initializer(one, graph.constants[one]) for one in sorted(used.intersection(graph.constants))
    )
    return replace(file, model=b"".join(part.SerializeToString() for part in chain([model], weights)))


def _with_initializer(name: str, constant: Array) -> onnx.ModelProto:
    return onnx.ModelProto(graph=onnx.GraphProto(initializer=[numpy_helper.from_array(constant, name)]))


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
