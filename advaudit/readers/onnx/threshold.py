"""A graph whose label is a threshold on one number: a comparison, or the ½ of a calibrated probability."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx
from numpy.typing import NDArray

from advaudit.core.aliases import Array
from advaudit.core.classifier import Classifier, SourceRuntime
from advaudit.core.curves import CurvedStep
from advaudit.core.link import Link
from advaudit.core.preprocessing import first_true
from advaudit.core.steps import Arithmetic, Interpolate, Step
from advaudit.errors import InputError
from advaudit.readers.onnx.errors import unsupported
from advaudit.readers.onnx.graph import FLOATS, Node, OnnxGraph, Pattern
from advaudit.readers.onnx.head import OnnxHead, behind_reshapes
from advaudit.readers.onnx.opened import OpenedGraph, open_graph
from advaudit.readers.onnx.replay import Replay, Runner, class_numbers, raise_mismatch
from advaudit.readers.onnx.runtime import OnnxRuntime
from advaudit.readers.onnx.trees import TreeReplay
from advaudit.readers.threshold import thresholded
from advaudit.results.counts import Label

_SINGLE = float(np.finfo(np.float32).eps)
_BEYOND_ROUNDING = 1e-3
# For each comparison: which of its inputs is the greater when it is true, and whether it is strict.
_COMPARISONS = {
    "Greater": (0, True),
    "GreaterOrEqual": (0, False),
    "Less": (1, True),
    "LessOrEqual": (1, False),
}
_PAIR: Pattern = ("Concat", ("Sub", 1, "p"), "p")
# What skl2onnx writes for a CalibratedClassifierCV with two classes and one fold.
_ONE_FOLD: Pattern = ("Div", ("Sum", _PAIR), 1)
_SIGMOID: Pattern = ("Sigmoid", ("Neg", ("Add", ("Mul", "slope", "x"), "offset")))
_NEAREST: Pattern = ("ArrayFeatureExtractor", "values", ("ArgMin", ("Abs", ("Sub", "x", "knots"))))


@dataclass(frozen=True)
class Threshold:
    source: str  # the scores or probabilities of the two classes, or the second's alone
    is_pair: bool
    value: Array
    strict: bool
    answers: tuple[Label, ...] | None  # the file's, below and above the threshold; None for false and true
    steps: tuple[Step, ...] = ()  # from the second class's number to the one that is compared
    error: float = 0.0  # of those steps
    is_reversed: bool = False  # the comparison is true below the threshold


@dataclass(frozen=True, eq=False)
class _FileDecides:
    """The file's own label counts. `scored` runs the part before the threshold, to check its reading."""

    file: Runner
    answers: tuple[object, ...]
    scored: SourceRuntime

    def predict(self, x: NDArray[np.float64], scores: NDArray[np.float64] | None) -> NDArray[np.int64]:
        if not len(x):
            return np.empty(0, np.int64)
        classes = class_numbers(self.file, self.file.answers(x), self.answers)
        if scores is None:
            classes[self.scored.predict(x, None) < 0] = -1
        else:
            differs = classes != self.scored.predict(x, scores)
            if (np.abs(scores[differs]) > _BEYOND_ROUNDING).any():
                raise_mismatch(self.file, "its label is not the one that its threshold gives")
        return classes


def find_threshold(graph: OnnxGraph, head: OnnxHead) -> Threshold | None:
    node, answers = graph.producer.get(behind_reshapes(graph, head.output)), None
    if node and node.op in ("ArrayFeatureExtractor", "Gather") and node.inputs[0] in graph.constants:
        answers = tuple(graph.constants[node.inputs[0]].ravel().tolist())
        node = graph.producer.get(behind_reshapes(graph, node.inputs[1]))
    elif node and node.op == "Where" and all(_scalar(graph, name) is not None for name in node.inputs[1:]):
        answers = tuple(graph.constants[name].item() for name in node.inputs[:0:-1])
        node = graph.producer.get(behind_reshapes(graph, node.inputs[0]))
    if node is None or (answers is not None and len(set(answers)) != 2):
        return None
    if node.op == "ArgMax" and node.attributes.get("axis") == 1 and not head.last_wins:
        found = _calibrated(graph, node.inputs[0], np.array(0.5))
        return found and replace(found, answers=answers)
    if node.op not in _COMPARISONS:
        return None
    above, strict = _COMPARISONS[node.op]
    side = int(node.inputs[0] in graph.constants)
    if (value := _scalar(graph, node.inputs[1 - side])) is None:
        return None
    source, is_pair = _second_class(graph, node.inputs[side])
    found = (_calibrated(graph, source, value) if is_pair else None) or Threshold(
        source, is_pair, value, True, None
    )
    return replace(found, strict=strict == (side == above), answers=answers, is_reversed=side != above)


def is_mean_of_pairs(graph: OnnxGraph, name: str) -> bool:
    """Whether the tensor is the mean of several folds' calibrated probabilities (1 − p, p)."""
    node = graph.producer.get(name)
    total = graph.producer.get(node.inputs[0]) if node and node.op == "Div" else None
    if not (total and total.op == "Sum" and graph.match(name, ("Div", "total", len(total.inputs)))):
        return False
    return all(graph.match(fold, _PAIR) for fold in total.inputs)


def _scalar(graph: OnnxGraph, name: str) -> Array | None:
    value = graph.constants.get(name)
    return value.reshape(()) if value is not None and value.size == 1 else None


def _copied(graph: OnnxGraph, name: str) -> str:
    """The first tensor with the same entries, but for a rounding to float32."""
    while (
        node := graph.producer.get(name := behind_reshapes(graph, name, casts=False))
    ) and node.op == "Cast":
        if FLOATS.get(node.attributes["to"]) not in (np.float32, np.float64):
            break
        name = node.inputs[0]
    return name


def _second_class(graph: OnnxGraph, name: str) -> tuple[str, bool]:
    """The tensor whose second column this one is, and True. Otherwise this tensor, and False."""
    node = graph.producer.get(name := _copied(graph, name))
    if node and _takes_second(graph, node):
        return _copied(graph, node.inputs[0]), True
    return name, False


def _takes_second(graph: OnnxGraph, node: Node) -> bool:
    given = [
        graph.constants[one].ravel().tolist() if one in graph.constants else None for one in node.inputs[1:]
    ]
    if node.op == "Slice":
        starts, ends, axes, *steps = (
            [*given, None] if given else map(node.attributes.get, ("starts", "ends", "axes"))
        )
        is_second = starts in ([1], [-1]) and axes in ([1], [-1]) and steps[:1] in ([], [None], [[1]])
        return is_second and bool(ends and ends[0] >= 2)
    on_classes = node.op == "Gather" and node.attributes.get("axis") in (1, -1)
    return (on_classes or node.op == "ArrayFeatureExtractor") and given in ([[1]], [[-1]])


def _calibrated(graph: OnnxGraph, pair: str, value: Array) -> Threshold | None:
    """The threshold on the second of a pair of calibrated probabilities."""
    if not (found := graph.match(pair, _ONE_FOLD)):
        return None
    share = _copied(graph, found["p"])
    if (found := graph.match(share, _SIGMOID)) and {
        found["slope"],
        found["offset"],
    } <= graph.constants.keys():
        slope, offset = (-graph.constants[found[name]].item() for name in ("slope", "offset"))
        steps: tuple[Step, ...] = (
            Arithmetic("multiply", slope),
            Arithmetic("add", offset),
            CurvedStep("expit"),
        )
        error, score = 16 * _SINGLE * (1 + abs(slope) + abs(offset)), found["x"]
    elif (found := graph.match(share, _NEAREST)) and {
        found["values"],
        found["knots"],
    } <= graph.constants.keys():
        knots, values = (graph.constants[found[name]].ravel() for name in ("knots", "values"))
        clip = graph.match(_copied(graph, found["x"]), ("Clip", "score", "low", "high"))
        if not clip or [_scalar(graph, clip[end]) for end in ("low", "high")] != [knots[0], knots[-1]]:
            return None
        if (table := _nearest(knots, values)) is None:
            return None
        steps, error, score = (table,), 0.0, clip["score"]
    else:
        return None
    return Threshold(*_second_class(graph, score), value, True, None, steps, error)


def _nearest(knots: Array, values: Array) -> Interpolate | None:
    """The value at the nearest knot, as skl2onnx exports an isotonic regression, if it never falls."""
    if (
        len(knots) < 2
        or len(values) != len(knots)
        or (np.diff(knots) <= 0).any()
        or (np.diff(values) < 0).any()
    ):
        return None
    rises = np.flatnonzero(np.diff(values))
    # Rounded distances to very close knots can tie, and the first knot then wins from beyond the second.
    reach = np.diff(knots, append=knots[-1])[rises + 1]
    if not len(rises) or (np.diff(knots)[rises] <= 4 * _SINGLE * reach).any():
        return None

    def passed(x: Array) -> Array:
        x = x.clip(knots[rises], knots[rises + 1]).astype(knots.dtype)
        return np.asarray(knots[rises + 1] - x < x - knots[rises])

    edges = first_true(passed, len(rises))
    corners = np.column_stack([np.nextafter(edges, -np.inf), edges]).ravel()
    return Interpolate(
        corners, np.column_stack([values[rises], values[rises + 1]]).ravel().astype(np.float64)
    )


def read_thresholded(
    model: OpenedGraph, found: Threshold, read: Callable[[OpenedGraph], Classifier]
) -> Classifier:
    """Read the graph up to the compared number with `read`, and put the threshold on that model."""
    before = _up_to(model, found.source)
    plain = read(before)
    link, value = _link(before, plain, found), float(str(found.value))  # 0.3, and not float32's 0.30000001
    link = replace(link, error=link.error + abs(value - float(found.value)))
    if found.steps and found.steps[-1].reproducible:  # a table's entries are compared as they are
        link, value = replace(link, error=0.0), float(found.value)
    answers = (found.answers or (0, 1))[:: -1 if found.is_reversed else 1]
    names = before.head.classes or model.head.declared or plain.rule.classes
    classes = answers if found.answers or found.is_reversed else names
    plain = replace(plain, link=link, rule=replace(plain.rule, classes=classes))
    try:
        whole = thresholded(plain, link, value, found.strict)
    except InputError:
        raise unsupported(
            "gives one class for every input, but for rounding", "Check its threshold."
        ) from None
    assert isinstance(plain.runtime, Replay | TreeReplay) and whole.runtime
    assert isinstance(plain.runtime.runtime, OnnxRuntime)
    program = plain.runtime.runtime.file
    file = replace(model, head=replace(model.head, scores=model.head.output)).runner(
        program.signature, program.batch
    )
    return replace(whole, runtime=_FileDecides(file, answers, whole.runtime))


def _up_to(model: OpenedGraph, source: str) -> OpenedGraph:
    """The same file with this tensor as its output, or with the outputs of the classifier that gives it."""
    graph = model.graph
    node = _svm_behind(graph, source) or graph.producer.get(source)
    if node and node.op == "Normalizer" and node.attributes.get("norm") == "L1":
        node = graph.producer.get(node.inputs[0])
        if not (
            node and node.op == "LinearClassifier" and node.attributes.get("post_transform") == "LOGISTIC"
        ):
            node = None
    proto = onnx.ModelProto()
    proto.CopyFrom(graph.proto)
    del proto.graph.output[:]
    proto.graph.output.append(onnx.helper.make_empty_tensor_value_info(source))
    if node and node.op.endswith("Classifier"):
        label = proto.graph.output[0]
        label.name, is_text = node.outputs[0], "classlabels_strings" in node.attributes
        label.type.tensor_type.elem_type = onnx.TensorProto.STRING if is_text else onnx.TensorProto.INT64
    return open_graph(model.name, proto, model.sample_shape, None, replace(model.hints, output=None))


def _svm_behind(graph: OnnxGraph, name: str) -> Node | None:
    """The SVM whose scores this tensor negates. Its second column is then the decision function."""
    found = graph.match(name, ("Mul", "scores", -1))
    node = graph.producer.get(scores := _copied(graph, found["scores"])) if found else None
    return node if node and node.op == "SVMClassifier" and scores == node.outputs[1] else None


def _link(before: OpenedGraph, plain: Classifier, found: Threshold) -> Link:
    """From the plain model's margin to the number that the graph compares."""
    head, link, graph = before.head, plain.link, before.graph
    operations = {node.op for node in (*head.stripped, head.classifier) if node}
    has_two = bool(operations & {"Concat", "Softmax"}) or plain.function.out_size == 2
    is_pair = head.gives_labels or has_two
    is_normalised = (node := graph.producer.get(found.source)) and node.op == "Normalizer"
    if (
        link is None
        or is_pair != found.is_pair
        or operations & {"Log", "LogSoftmax"}
        or ("SVMClassifier" in operations and (not _svm_behind(graph, found.source) or link.steps))
        or (head.gives_labels and not (node and found.source == node.outputs[-1]))
        or (is_normalised and plain.function.out_size == 2)
    ):
        raise unsupported(
            "compares a number that does not follow from one margin", "Export its probabilities."
        )
    if found.steps and found.steps[-1].reproducible and not all(step.reproducible for step in link.steps):
        raise unsupported("calibrates a rounded probability with a table", "Calibrate its raw scores.")
    if not link.steps or link.second_alone:
        link = replace(link, second_alone=plain.function.out_size == 2)
    link = replace(
        link.then(*found.steps) if found.steps else link, error=link.error + found.error
    ).in_float32()
    if not link.rises:
        raise unsupported("has a calibration that reverses its scores", "Check the calibration.")
    return link
