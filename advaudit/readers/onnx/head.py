"""Walk back from the outputs to the scores: past labels, probabilities and whatever keeps their order."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field, replace

import onnx
import torch

from advaudit.core.head import HeadStep, Operation
from advaudit.families.network.rounding import float_type
from advaudit.readers.hints import Hints, output_note
from advaudit.readers.onnx.errors import GraphError
from advaudit.readers.onnx.graph import FLOATS, Node, OnnxGraph, Pattern
from advaudit.results.counts import Label

CLASSIFIERS = ("LinearClassifier", "SVMClassifier")
RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_DECIDING = ("ArgMax", "Greater", "GreaterOrEqual", "LogSoftmax", "Sigmoid", "Softmax")
_POSITIVE = ("Sigmoid", "Softmax")
# SGDClassifier's modified Huber loss: probabilities that are never negative, but can tie.
_HUBER: Pattern = ("Div", ("Add", ("Clip", "score", -1, 1), 1), 2)
_OPERATIONS: dict[str, Operation] = {
    "Cast": "round",
    "Concat": "round",
    "Div": "normalise",
    "Log": "log",
    "LogSoftmax": "log_softmax",
    "LpNormalization": "normalise",
    "Normalizer": "normalise",
    "Sigmoid": "sigmoid",
    "Softmax": "softmax",
}
_DTYPES = {kind: float_type(dtype) for kind, dtype in FLOATS.items()}
_GIVE_FLOAT32 = (*CLASSIFIERS, "Normalizer", "Scaler", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
_REGRESSOR = "is a regressor or a transformer: it predicts no class. Give a classifier."


@dataclass(frozen=True)
class OnnxHead:
    """The end of the graph, from the scores to the output that gives the class."""

    output: str  # the tensor by which the file answers: labels, or numbers whose largest wins
    gives_labels: bool
    end: str  # the tensor to trace up to
    scores: str  # the tensor that holds the scores
    classes: tuple[Label, ...] | None = None
    classifier: Node | None = None  # an ai.onnx.ml node that turns `end` into labels and `scores`
    stripped: dict[Node, str] = field(default_factory=dict)  # each node keeps the order of the input given
    declared: tuple[Label, ...] | None = None  # the classes according to the file's metadata

    def class_labels(self, count: int) -> tuple[Label, ...]:
        """The names of the `count` classes: those that the file stores, or else 0, 1, …"""
        classes = self.classes or self.declared or tuple(range(count))
        if len(classes) != count or len(set(classes)) != count or count < 2:
            raise GraphError(
                f"stores {len(set(classes))} different class labels, but its scores are for {count} classes. "
                "Export it again."
            )
        return classes

    def labels(self, count: int) -> tuple[Label, ...] | None:
        """What the output holds for each of the `count` classes, or None if it holds scores."""
        if not self.gives_labels:
            return None
        return self.classes or tuple(range(count))

    @property
    def threshold(self) -> float:
        """The value of the output when a binary model's single score is zero."""
        level = 0.0
        for node in reversed(self.stripped):
            if node.op == "Sigmoid":
                level = 1 / (1 + math.exp(-level))
            elif node.op == "Log" and level > 0:  # otherwise behind a softmax, so there are several scores
                level = math.log(level)
        return level

    @property
    def saturates(self) -> bool:
        """Whether scores far apart can round to the same answer."""
        return any(node.op == "Sigmoid" for node in self.stripped)

    @property
    def last_wins(self) -> bool:
        """Whether a tie goes to the last class."""
        return any(node.attributes.get("select_last_index") for node in self.stripped)

    def steps(self, graph: OnnxGraph) -> tuple[HeadStep, ...]:
        """What the runtime computes from the scores before it compares them."""
        steps: list[HeadStep] = []
        name = self.end
        while self.stripped and name != self.scores:
            node = graph.producer[name]
            if operation := _OPERATIONS.get(node.op):
                spelled_out = operation == "sigmoid" and graph.ancestors([name], as_stored=True)[-1].op in (
                    "Div",
                    "Reciprocal",
                )
                steps.append(HeadStep("logistic" if spelled_out else operation, _dtype(graph, name)))
            name = self.stripped.get(node, node.inputs[0])
        return tuple(reversed(steps))


def _dtype(graph: OnnxGraph, name: str) -> torch.dtype:
    """The floating type of a tensor that depends on the input."""
    kind = onnx.TensorProto.FLOAT
    while (node := graph.producer.get(name)) and node.op != "Cast" and node.op not in _GIVE_FLOAT32:
        typed = node.inputs[1:] if node.op in ("CastLike", "Where") else node.inputs
        name = next(one for one in typed if one in graph.varying)
    if node is None:
        kind = next(entry.type.tensor_type.elem_type for entry in graph.inputs if entry.name == name)
    elif node.op == "Cast":
        kind = node.attributes["to"]
    return _DTYPES.get(kind, torch.float32)


def find_head(graph: OnnxGraph, name: str, hints: Hints) -> tuple[OnnxHead, tuple[str, ...]]:
    """The head of the model called `name`, and a note if it was chosen among several."""
    _refuse_regressor(graph)
    outputs = [entry for entry in graph.proto.graph.output if entry.name in graph.varying]
    if not outputs:
        raise GraphError("has no output that depends on its input. Export the model again.")
    heads = {entry.name: _head(graph, entry) for entry in outputs}
    chosen = hints.named_output(name, [entry.name for entry in graph.proto.graph.output])
    if chosen is not None and chosen not in heads:
        raise GraphError(f"has an output {chosen!r} that does not depend on its input. Choose another.")
    labelling = [entry for entry in outputs if heads[entry.name].gives_labels]
    # Logits and the probabilities made of them are one answer.
    distinct = {heads[entry.name].scores: entry for entry in reversed(labelling or outputs)}
    if chosen is None and len(distinct) > 1:
        shapes = {entry.name: _sample_shape(entry) for entry in outputs if entry in distinct.values()}
        chosen = hints.fitting_output(name, shapes)
    head = heads[chosen or (labelling or outputs)[0].name]
    if graph.proto.producer_name == "skl2onnx" and head.output == "variable":
        raise GraphError(_REGRESSOR)
    notes = (output_note(chosen),) if chosen and len(outputs) > 1 else ()
    return replace(head, declared=declared(graph, "classes")), notes


def _refuse_regressor(graph: OnnxGraph) -> None:
    """Regression trees pass only as the body of a classifier, which makes a class or probability of them."""
    nodes = graph.producer.values()
    decides = any(node.op in _DECIDING for node in nodes)
    for node in nodes:
        is_trees = node.op in ("TreeEnsemble", "TreeEnsembleRegressor")
        if not (is_trees or node.op.endswith("Regressor")):
            continue
        outputs = [entry.name for entry in graph.proto.graph.output]
        if is_trees and (graph.proto.producer_name, outputs) == ("skl2onnx", ["label", "scores"]):
            raise GraphError("is an isolation forest, which detects outliers. Give a classifier.")
        transforms = node.attributes.get("post_transform", "NONE") not in ("NONE", 0)
        has_scores = node.op == "TreeEnsemble" and node.attributes.get("n_targets", 1) > 1
        if not (is_trees and (decides or transforms or has_scores)):
            raise GraphError(f"is a regressor: its {node.op} predicts no class. Give a classifier.")


def with_classifier(graph: OnnxGraph, head: OnnxHead) -> OnnxHead:
    """The head, with the classes and scores of a classifier node of any kind that gives the labels."""
    node = graph.producer.get(behind_reshapes(graph, head.output))
    if head.gives_labels and head.scores == head.output and node and stored_classes(node):
        return replace(head, classes=stored_classes(node), scores=node.outputs[-1])
    return head


def behind_reshapes(graph: OnnxGraph, name: str, casts: bool = True) -> str:
    """The first tensor that holds the same entries as this one."""
    while (node := graph.producer.get(name)) and (node.op in RESHAPES or (casts and node.op == "Cast")):
        name = node.inputs[0]
    return name


def _sample_shape(output: onnx.ValueInfoProto) -> tuple[int, ...] | None:
    lengths = tuple(dim.dim_value for dim in output.type.tensor_type.shape.dim)
    return lengths[1:] if lengths and all(lengths[1:]) else None


def _head(graph: OnnxGraph, output: onnx.ValueInfoProto) -> OnnxHead:
    name, classes = output.name, None
    if (node := graph.producer.get(name)) and node.op == "ZipMap":
        name, classes = node.inputs[0], stored_classes(node)
    elif head := _from_labels(graph, name):
        return head
    elif output.type.tensor_type.elem_type not in (*FLOATS, onnx.TensorProto.UNDEFINED):
        return OnnxHead(name, True, name, name)  # labels made some other way: tracing names the operators
    scores, stripped = _strip(graph, name)
    return OnnxHead(name, False, name, scores, classes, stripped=stripped)


def _from_labels(graph: OnnxGraph, output: str) -> OnnxHead | None:
    name, table = output, None
    while node := graph.producer.get(name):
        if node.op in CLASSIFIERS and name == node.outputs[0] and table is None:
            return OnnxHead(output, True, node.inputs[0], node.outputs[1], stored_classes(node), node)
        if node.op == "ArgMax":
            scores, stripped = _strip(graph, node.inputs[0])
            return OnnxHead(output, True, name, scores, table, stripped={node: node.inputs[0], **stripped})
        if node.op in ("ArrayFeatureExtractor", "Gather") and node.inputs[0] in graph.constants and not table:
            name, table = node.inputs[1], tuple(graph.constants[node.inputs[0]].ravel().tolist())
        elif node.op in (*RESHAPES, "Cast"):
            name = node.inputs[0]
        else:
            break
    return None


def _strip(graph: OnnxGraph, name: str) -> tuple[str, dict[Node, str]]:
    """The scores behind a tensor, and the nodes in between that keep their order."""
    scores = name
    stripped: dict[Node, str] = {}
    pending: dict[Node, str] = {}  # these keep the order of probabilities only
    while node := graph.producer.get(name):
        if node.op in (*_POSITIVE, "LogSoftmax"):
            if pending and node.op not in _POSITIVE:
                break
            scores = name = node.inputs[0]
            stripped |= {**pending, node: name}
            pending = {}
        elif [one.op for one in pending] == ["Div"] and graph.match(name, _HUBER):
            return name, stripped | pending
        elif (source := _monotone_input(graph, node)) is not None and not (pending and node.op == "Log"):
            name = pending[node] = source
        elif node.op in (*RESHAPES, "Cast"):
            name = node.inputs[0]
        else:
            break
    return scores, stripped


def _monotone_input(graph: OnnxGraph, node: Node) -> str | None:
    """The name of p, if the node computes log p, p over its norm, or the pair (1 − p, p)."""
    if node.op in ("Log", "LpNormalization", "Normalizer"):
        return node.inputs[0]
    if node.op == "Div" and (total := graph.producer.get(node.inputs[1])) and total.op == "ReduceSum":
        return node.inputs[0] if total.inputs[0] == node.inputs[0] else None
    pair = graph.match(node.outputs[0], ("Concat", ("Sub", 1, "p"), "p"))
    return pair["p"] if pair else None


def stored_classes(node: Node) -> tuple[Label, ...]:
    lists = (value for key, value in node.attributes.items() if key.startswith("classlabels_"))
    return tuple(label for labels in lists for label in labels)


def declared(graph: OnnxGraph, key: str) -> tuple[Label, ...] | None:
    """A JSON list in the metadata, where `advaudit train` stores `classes` and `feature_names`."""
    text = {entry.key: entry.value for entry in graph.proto.metadata_props}.get(key, "")
    try:
        labels = json.loads(text)
    except json.JSONDecodeError:  # other tools use the same key for free text
        return None
    return (
        tuple(labels) if isinstance(labels, list) and all(isinstance(one, Label) for one in labels) else None
    )
