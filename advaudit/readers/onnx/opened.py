"""An ONNX model whose inputs, outputs and classes are known, whatever lies between them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx

from advaudit.core.aliases import Shape
from advaudit.readers.hints import NO_HINTS, Hints
from advaudit.readers.onnx.errors import GraphError
from advaudit.readers.onnx.graph import Node, OnnxGraph
from advaudit.readers.onnx.head import OnnxHead, declared, find_head
from advaudit.readers.onnx.idioms import simplify_idioms
from advaudit.readers.onnx.replay import Runner
from advaudit.readers.onnx.runtime import OnnxRuntime, open_runtime
from advaudit.readers.onnx.signature import Signature, signatures
from advaudit.readers.onnx.tree_nodes import check_trees

RunnerFactory = Callable[[OnnxHead], Runner]


@dataclass(frozen=True, eq=False)
class OpenedGraph:
    """What every structure reader starts from."""

    name: str  # what messages call the model
    graph: OnnxGraph
    head: OnnxHead
    sample_shape: Shape | None  # the data's, for a graph that leaves its own open
    other_runner: RunnerFactory | None  # for a graph that only describes a model of another runtime
    hints: Hints = NO_HINTS
    notes: tuple[str, ...] = ()  # sentences for the report, whichever family reads it

    def signatures(self) -> list[Signature]:
        """The ways to call the graph, likeliest first."""
        return signatures(self.graph, self.sample_shape)

    def runner(self, signature: Signature, batch: int | None) -> Runner:
        """The model on its own runtime, called on `batch` samples at a time, or on any number if None."""
        if self.other_runner:
            return self.other_runner(self.head)
        return open_runtime(self.name, self.graph, self.head, signature, batch)

    def feature_names(self, signature: Signature, features: int) -> tuple[str, ...] | None:
        """The names of the inputs, or those in the metadata, if there is one for each feature."""
        names = signature.names if len(signature.names) > 1 else self._metadata("feature_names")
        return names if len(names) == features and features > 1 else None

    @property
    def training_digests(self) -> tuple[str, ...]:
        return self._metadata("training_digests")

    def _metadata(self, key: str) -> tuple[str, ...]:
        return tuple(map(str, declared(self.graph, key) or ()))


def open_graph(
    name: str,
    proto: onnx.ModelProto,
    sample_shape: Shape | None,
    other_runner: RunnerFactory | None,
    hints: Hints = NO_HINTS,
) -> OpenedGraph:
    """Find the outputs and the classes, and reject a graph that no family could audit."""
    graph = OnnxGraph(proto)
    check_trees(graph)
    simplify_idioms(graph)
    head, notes = find_head(graph, name, hints)
    nodes = graph.ancestors([head.end])
    if training := [node for node in nodes if _is_training(graph, node)]:
        raise GraphError(
            f"was exported in training mode: its {training[0]} is random or depends on the batch. "
            "Call model.eval() and export it again."
        )
    return OpenedGraph(name, graph, head, sample_shape, other_runner, hints, notes)


def runner_notes(runner: Runner) -> list[str]:
    """Sentences for the report on how the model is run."""
    if isinstance(runner, OnnxRuntime) and runner.failure:
        return [
            "onnxruntime cannot load the file as it is, so its verdicts come from a copy that it can run "
            f"({runner.failure})."
        ]
    return []


def _is_training(graph: OnnxGraph, node: Node) -> bool:
    if node.op == "BatchNormalization":
        return bool(node.attributes.get("training_mode") or any(node.outputs[1:]))
    if node.op == "Dropout" and any(node.inputs[2:]):
        return bool(np.any(graph.constants.get(node.inputs[2], True)))
    return False
