"""An ONNX graph as plain Python values, indexed by the tensors that its nodes produce."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from advaudit.core.aliases import Array
from advaudit.readers.onnx.errors import check_nodes
from advaudit.readers.onnx.functions import inlined

FLOATS: dict[int, np.dtype[Any]] = {
    onnx.TensorProto.FLOAT16: np.dtype(np.float16),
    onnx.TensorProto.FLOAT: np.dtype(np.float32),
    onnx.TensorProto.DOUBLE: np.dtype(np.float64),
}

# An operator with its inputs' patterns, a constant number, or a name for whatever tensor is there.
Pattern = tuple["Pattern", ...] | int | str


@dataclass(frozen=True, eq=False)
class Node:
    proto: onnx.NodeProto

    @cached_property
    def op(self) -> str:
        standard = self.proto.domain in ("", "ai.onnx", "ai.onnx.ml")
        return str(self.proto.op_type) if standard else f"{self.proto.domain}.{self.proto.op_type}"

    @cached_property
    def inputs(self) -> list[str]:
        return list(self.proto.input)

    @cached_property
    def outputs(self) -> list[str]:
        return list(self.proto.output)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {entry.name: _plain(helper.get_attribute_value(entry)) for entry in self.proto.attribute}

    def plain_copy(self, renamed: Mapping[str, str]) -> onnx.NodeProto:
        """A copy with tensors renamed. It drops a classifier's calibration, which the labels ignore."""
        inputs, outputs = (
            [renamed.get(name, name) for name in names] for names in (self.inputs, self.outputs)
        )
        node = helper.make_node(self.proto.op_type, inputs, outputs, domain=self.proto.domain)
        dropped = ("post_transform", "prob_a", "prob_b")
        node.attribute.extend(entry for entry in self.proto.attribute if entry.name not in dropped)
        return node

    def __str__(self) -> str:
        return f"{self.op} node {self.proto.name or self.outputs[0]!r}"


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list) and value and isinstance(value[0], bytes):
        return [entry.decode() for entry in value]
    return value


class OnnxGraph:
    """The nodes as advaudit reads them, which `rewrite` may simplify, and as the file stores them."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self.file = proto
        proto = inlined(proto) if proto.functions else proto
        check_nodes(len(proto.graph.node))
        self.proto = proto
        self.opsets = {entry.domain: entry.version for entry in proto.opset_import}
        self.opset: int = self.opsets.get("", self.opsets.get("ai.onnx", 7))
        self.constants: dict[str, Array] = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer
        }
        self.producer: dict[str, Node] = {}
        for node in map(Node, proto.graph.node):
            if node.op == "Constant":
                ((kind, value),) = node.attributes.items()
                self.constants[node.outputs[0]] = np.asarray(value, np.float32 if "float" in kind else None)
            else:
                self.producer.update((name, node) for name in node.outputs if name)
        self._stored = dict(self.producer)  # the nodes that onnxruntime is given
        # Old exporters list the weights among the inputs.
        self.inputs = [entry for entry in proto.graph.input if entry.name not in self.constants]

    def rewrite(self, proto: onnx.NodeProto, *, run: bool = False) -> None:
        """Read the node's outputs from this node. onnxruntime keeps the file's own node, unless `run`."""
        node = Node(proto)
        for name in node.outputs:
            self.producer[name] = node
            if run or name not in self._stored:
                self._stored[name] = node

    def starting_at(self, source: onnx.ValueInfoProto, nodes: Iterable[onnx.NodeProto]) -> OnnxGraph:
        """A copy with this one input, from which these nodes compute the tensors that they replace."""
        graph = copy(self)
        graph.inputs, graph.constants = [source], dict(self.constants)
        graph.producer, graph._stored = dict(self.producer), dict(self._stored)
        vars(graph).pop("varying", None)
        for node in nodes:
            graph.rewrite(node, run=True)
        return graph

    def match(
        self, name: str, pattern: Pattern, known: Mapping[str, str] | None = None
    ) -> dict[str, str] | None:
        """The tensors for the pattern's names, if this tensor is computed as the pattern says."""
        found, pending = dict(known or {}), [(name, pattern)]
        while pending:
            name, pattern = pending.pop()
            if isinstance(pattern, str):
                fits = found.setdefault(pattern, name) == name
            elif isinstance(pattern, int):
                constant = self.constants.get(name)
                fits = constant is not None and constant.size == 1 and constant.item() == pattern
            else:
                node = self.producer.get(name)
                fits = node is not None and (node.op, len(node.inputs)) == (pattern[0], len(pattern) - 1)
                pending += zip(node.inputs if node else (), pattern[1:], strict=False)
            if not fits:
                return None
        return found

    def ancestors(self, names: Iterable[str], *, as_stored: bool = False) -> list[Node]:
        """The nodes that these tensors are computed by, in an order in which they can run."""
        producer = self._stored if as_stored else self.producer
        needs: dict[Node, list[Node]] = {}
        pending = [producer[name] for name in names if name in producer]
        while pending:
            node = pending.pop()
            if node not in needs:
                needs[node] = [producer[name] for name in node.inputs if name in producer]
                pending += needs[node]
        try:
            return list(TopologicalSorter(needs).static_order())
        except CycleError:
            raise ValueError("its nodes form a cycle") from None

    @cached_property
    def varying(self) -> set[str]:
        """The tensors that depend on the input's values, and not just on its shape."""
        names = {entry.name for entry in self.inputs}
        for node in self.ancestors(entry.name for entry in self.proto.graph.output):
            control_flow = node.op in ("If", "Loop", "Scan")  # their bodies may use any tensor
            read = {"Shape": [], "CastLike": node.inputs[:1]}.get(node.op, node.inputs)
            if control_flow or names.intersection(read):
                names.update(filter(None, node.outputs))
        return names
