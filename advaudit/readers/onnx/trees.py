"""Read a graph whose scores are the sums of one tree operator, with onnxruntime's rule for the label.

onnxruntime splits the sum between its threads, so the proofs cover every order of the trees.
"""

from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray

from advaudit.core.classifier import Classifier
from advaudit.core.head import Head, HeadStep, Operation
from advaudit.core.link import LOGIT, SCORE, Link
from advaudit.core.rules import ArgMax, LastArgMax, OneScore, Rule
from advaudit.core.steps import Arithmetic
from advaudit.families.trees.cuts import Floats
from advaudit.families.trees.folding import NotMonotone
from advaudit.families.trees.model import MAX_VALUES, TreeEnsemble
from advaudit.families.trees.nodes import Nodes, check_size
from advaudit.readers.onnx.errors import unsupported
from advaudit.readers.onnx.front import OnnxFront
from advaudit.readers.onnx.graph import FLOATS, Node
from advaudit.readers.onnx.head import OnnxHead, behind_reshapes, stored_classes, with_classifier
from advaudit.readers.onnx.opened import OpenedGraph, runner_notes
from advaudit.readers.onnx.replay import Runner, class_numbers, raise_mismatch
from advaudit.readers.onnx.tree_nodes import StoredTrees, numbers, stored_trees

_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # by TreeEnsemble's numbers
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_HEAD_STEPS: dict[str, tuple[Operation, ...]] = {
    "NONE": (),
    "SOFTMAX": ("softmax",),
    "LOGISTIC": ("sigmoid",),
}
_SINGLE = float(np.finfo(np.float32).eps)


@dataclass(frozen=True, eq=False)
class _Leaves:
    """The leaves' weights, with one entry for each weight."""

    nodes: Nodes
    leaf: NDArray[np.int64]
    target: NDArray[np.int64]
    weight: Floats

    def always(self, chosen: NDArray[np.bool_]) -> bool:
        """Whether every input reaches one of the chosen weights: whether some tree has one in each leaf."""
        lacking = self.nodes.is_leaf
        lacking[self.leaf[chosen]] = False
        return len(np.unique(self.nodes.tree[lacking])) < len(self.nodes.roots)

    def ensemble(
        self, size: int, base: Floats, precision: np.dtype[Any], only: int | None = None
    ) -> TreeEnsemble:
        """The sums for all targets, or that for one alone."""
        kept = slice(None) if only is None else self.target == only
        leaf, weight = self.leaf[kept], self.weight[kept]
        target = self.target[kept] - (only or 0)
        outputs, tree = np.zeros(len(self.nodes.roots), np.int64), self.nodes.tree[leaf]
        outputs[tree] = target
        if (outputs[tree] == target).all():  # each tree adds to one score, as in boosting
            column, width = np.zeros_like(target), 1
        else:
            column, width, outputs = target, len(base), np.zeros_like(outputs)
        check_size(len(self.nodes.feature) * width, MAX_VALUES, "leaf values")
        values = np.zeros((len(self.nodes.feature), width))
        values[leaf, column] = weight
        return TreeEnsemble(size, self.nodes, values, outputs, base, precision=precision.type)


@dataclass(frozen=True, eq=False)
class _Reading:
    trees: TreeEnsemble
    rule: Rule
    head: OnnxHead
    link: Link | None
    columns: slice | None  # of the runtime's scores, those that the trees give; None if it hides them
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class TreeReplay:
    """The `SourceRuntime` of a tree ensemble. A difference beyond rounding stops the audit."""

    runtime: Runner
    trees: TreeEnsemble
    rule: Rule
    labels: tuple[object, ...] | None
    threshold: float
    columns: slice | None

    def predict(self, x: NDArray[np.float64], scores: NDArray[np.float64] | None) -> NDArray[np.int64]:
        if not len(x):
            return np.empty(0, np.int64)
        classes = class_numbers(self.runtime, self.runtime.answers(x), self.labels, self.threshold)
        if scores is None:
            return classes
        allowed = (len(self.trees.outputs) + 8) * _SINGLE * self.trees.magnitudes / self.trees.divisor
        if self.columns and not (np.abs(self.scores(x) - scores) <= allowed + _SINGLE).all():
            raise_mismatch(self.runtime, "its trees give other scores")
        lower, upper = (torch.from_numpy(scores + sign * allowed) for sign in (-1, 1))
        if self.rule.loses(lower, upper, torch.from_numpy(classes)).any():
            raise_mismatch(self.runtime, "its label is not the one that the scores give")
        return classes

    def scores(self, x: NDArray[np.float64]) -> NDArray[np.float64]:
        """The runtime's own values of the function's scores."""
        assert self.columns
        return self.runtime.run(x)[1][:, self.columns].astype(np.float64) - self.trees.offset


def read_trees(model: OpenedGraph, node: Node, front: OnnxFront) -> Classifier:
    """`front` leads to the input of the tree operator `node`."""
    stored, size = stored_trees(node), len(front.preprocessing.features)
    nodes, source = stored.unrolled(front.dtype)
    leaves = _leaves(node, stored, nodes, source)
    read = _classifier if node.op == "TreeEnsembleClassifier" else _regressor
    reading = read(model, node, leaves, stored.targets, size, front.dtype)
    trees = reading.trees
    if not all(feature.is_reproducible for feature in front.preprocessing.features):
        _refuse(node, "splits on a logarithm or a power, whose last bits depend on the processor")
    try:
        trees = trees if front.only_casts else trees.behind(front.preprocessing)
    except NotMonotone as error:
        _refuse(node, f"follows a step that is not monotone in column {error.args[0]}")
    head, rule, signature = reading.head, reading.rule, front.signature
    runner = replace(model, head=head).runner(signature, signature.batch)
    replay = TreeReplay(runner, trees, rule, head.labels(len(rule.classes)), head.threshold, reading.columns)
    return Classifier(
        trees,
        rule,
        signature.shape,
        signature.precision,
        "onnx",
        replay,
        feature_names=model.feature_names(signature, trees.in_size),
        columns=front.columns(takes_nan=True, codes=stored.categorical.tolist()),
        link=reading.link if len(rule.classes) == 2 and reading.columns else None,
        training_digests=model.training_digests,
        notes=(*reading.notes, *runner_notes(runner)),
    )


def _refuse(node: Node, cause: str) -> NoReturn:
    raise unsupported(f"has a {node.op} that {cause}", "Give the model in its own library's format.")


def _leaves(node: Node, stored: StoredTrees, nodes: Nodes, source: NDArray[np.int64]) -> _Leaves:
    """Give each copy of a leaf the weights of the stored one."""
    order = np.lexsort((stored.target, stored.leaf))
    owner, target = stored.leaf[order], stored.target[order]
    repeats = (np.diff(owner) == 0) & (np.diff(target) == 0)
    if repeats.any():
        _refuse(node, "gives a leaf several weights for one score")
    leaves = np.flatnonzero(nodes.is_leaf)
    starts = np.searchsorted(owner, source[leaves])
    counts = np.searchsorted(owner, source[leaves], side="right") - starts
    check_size(int(counts.sum()), MAX_VALUES, "leaf values")
    entries = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
    return _Leaves(nodes, np.repeat(leaves, counts), target[entries], stored.weight[order][entries])


def _setting(node: Node, name: str, words: tuple[str, ...], default: str) -> str:
    value = node.attributes.get(name, default)
    return value if isinstance(value, str) else words[value]


def _classifier(
    model: OpenedGraph, node: Node, leaves: _Leaves, count: int, size: int, dtype: np.dtype[Any]
) -> _Reading:
    """The label comes from the sums, whatever `post_transform` makes of them."""
    if behind_reshapes(model.graph, model.head.output) != node.outputs[0]:
        return _without_label(model, node, leaves, count, size, dtype)
    head = replace(with_classifier(model.graph, model.head), classifier=node)
    classes, base = head.class_labels(count), numbers(node, "base_values")
    if count == 2:
        return _two_classes(node, head, leaves, base, size, dtype)
    if len(base) > count:
        raise ValueError("its trees have more base values than classes")
    # A class that gets no weight and no base value cannot win, even against negative sums.
    all_compete = all(leaves.always(leaves.target == target) for target in range(len(base), count))
    one_is_positive = min(leaves.weight.min(), base.min(initial=0)) >= 0 and leaves.always(leaves.weight > 0)
    if not (all_compete or one_is_positive):
        _refuse(node, "leaves some classes without a score")
    trees = leaves.ensemble(size, np.pad(base, (0, count - len(base))), dtype)
    return _Reading(trees, ArgMax(classes), head, None, slice(None))


def _without_label(
    model: OpenedGraph, node: Node, leaves: _Leaves, count: int, size: int, dtype: np.dtype[Any]
) -> _Reading:
    """The class is the largest of the node's probabilities, as they are after `post_transform`."""
    head, base = model.head, numbers(node, "base_values")
    transform = _setting(node, "post_transform", _TRANSFORMS, "NONE")
    is_output = behind_reshapes(model.graph, head.scores, casts=False) == node.outputs[1]
    if not is_output or head.steps(model.graph) or head.last_wins or transform not in _HEAD_STEPS:
        _refuse(node, "is followed by further steps")
    _check_axes(node, head)
    classes = head.classes or (None if head.gives_labels else stored_classes(node))
    head = replace(head, classes=classes, classifier=node, scores=node.outputs[1])
    steps = [HeadStep(operation, torch.float32) for operation in _HEAD_STEPS[transform]]
    rounded = Head(tuple(steps), count)
    if dtype != np.float32 or len(base) not in (0, count if count > 2 else 1):
        _refuse(node, "gives only probabilities, from doubles or with base values for some classes")
    if count > 2:
        trees = leaves.ensemble(size, base if len(base) else np.zeros(count), dtype)
        return _Reading(trees, ArgMax(head.class_labels(count), head=rounded), head, None, slice(None))
    if numbers(node, "class_ids").any() or transform == "SOFTMAX":
        _refuse(node, "gives only probabilities, which it makes of two scores")
    by_label = _two_classes(node, head, leaves, base, size, dtype)
    if transform == "NONE":  # the pair is (1 − s, s) or (−s, s), so it changes where the label does
        return by_label
    rule = OneScore(head.class_labels(2), head=rounded)
    return _Reading(replace(by_label.trees, offset=0.0), rule, head, LOGIT.in_float32(), by_label.columns)


def _two_classes(
    node: Node, head: OnnxHead, leaves: _Leaves, base: Floats, size: int, dtype: np.dtype[Any]
) -> _Reading:
    """onnxruntime compares one sum with a constant, and never the two sums with each other.

    If all weights are for one class, the constant is ½ when none is negative, and otherwise 0. If both
    classes have weights, it is 0, and the label is 0 or 1 whatever integers the file lists.
    """
    weighted = np.unique(numbers(node, "class_ids", np.int64)).tolist()
    is_share = len(weighted) == 1 and numbers(node, "class_weights").min() >= 0
    deciding, transform = weighted[-1], _setting(node, "post_transform", _TRANSFORMS, "NONE")
    if len(base) > 2 or (deciding == 1 and (len(base) == 2 or not leaves.always(leaves.target == 1))):
        _refuse(node, "has base values or weights for two classes that no exporter writes")
    start = base[:1] if deciding == 0 and len(base) else np.zeros(1)
    trees = replace(leaves.ensemble(size, start, dtype, only=deciding), offset=0.5 * is_share)
    notes = []
    if len(weighted) == 2 and "classlabels_int64s" in node.attributes and stored_classes(node) != (0, 1):
        head = replace(head, classes=(0, 1))
        notes.append(f"onnxruntime answers 0 or 1 for this file, and not its labels {stored_classes(node)}.")
    if is_share and transform != "NONE":
        notes.append("No leaf is negative, so onnxruntime's label changes at a raw score of ½, and not of 0.")
    if len(weighted) == 2 and numbers(node, "class_weights").min() >= 0:
        notes.append(
            "onnxruntime gives the second class whenever its score is above 0, even if the first leads."
        )
    shift = (Arithmetic("add", 0.5),) if is_share else ()
    links = {"NONE": SCORE.then(*shift) if is_share else SCORE, "LOGISTIC": SCORE.then(*shift, *LOGIT.steps)}
    link = links[transform].in_float32() if transform in links else None
    columns = slice(1, 2) if len(base) < 2 else None
    return _Reading(trees, OneScore(head.class_labels(2)), head, link, columns, tuple(notes))


def _regressor(
    model: OpenedGraph, node: Node, leaves: _Leaves, count: int, size: int, dtype: np.dtype[Any]
) -> _Reading:
    """The sums are the scores of the graph's head, perhaps after a constant is added."""
    head, base = model.head, numbers(node, "base_values")
    transform = _setting(node, "post_transform", _TRANSFORMS, "NONE")
    aggregate = _setting(node, "aggregate_function", _AGGREGATES, "SUM")
    shift, narrows = _after_trees(model, node, count)
    if aggregate not in ("SUM", "AVERAGE") or len(base) not in (0, count):
        _refuse(node, f"takes the {aggregate} of its trees, or has base values for only some scores")
    if transform not in _HEAD_STEPS or (transform != "NONE" and (count == 1 or shift.any())):
        _refuse(node, f"applies {transform} in a way that cannot be bounded")
    own = tuple(HeadStep(operation, torch.float32) for operation in _HEAD_STEPS[transform])
    steps = head.steps(model.graph)
    if own and steps:
        _refuse(node, f"applies {transform} before further steps")
    divisor = len(leaves.nodes.roots) if aggregate == "AVERAGE" else 1
    base = base if len(base) else np.zeros(count)
    trees = replace(leaves.ensemble(size, (base + shift) * divisor, dtype), divisor=divisor)
    is_narrowed = dtype == np.float64 and (narrows or node.op != "TreeEnsemble")
    if shift.any() or is_narrowed or (divisor > 1 and base.any()):
        largest = trees.magnitudes.max() + 2 * divisor * np.abs(shift).max()
        trees = replace(trees, noise=(4 * _SINGLE + len(trees.outputs) * _SINGLE * shift.any()) * largest)
    classes = head.class_labels(max(count, 2))
    rounded = Head(own + steps, len(classes), stored=not head.gives_labels)
    if count == 1 and head.gives_labels and not any(one.op == "Concat" for one in head.stripped):
        _refuse(node, "gives one score, of which the graph takes the largest")
    if count == 1 and any(step.operation not in ("sigmoid", "logistic", "round") for step in steps):
        _refuse(node, "gives one score, which the graph normalises")
    _check_axes(node, head)
    rule: Rule = (LastArgMax if head.last_wins else ArgMax)(classes, head=rounded)
    if count == 1:
        rule = OneScore(classes, int(head.last_wins), head=rounded)
    operations = [step.operation for step in steps if step.operation != "round"]
    is_logit = operations in ([["sigmoid"], ["logistic"]] if count == 1 else [["softmax"]])
    link = LOGIT.in_float32() if is_logit else None if operations else SCORE
    return _Reading(trees, rule, head, link, None if own else slice(None))


def _check_axes(node: Node, head: OnnxHead) -> None:
    for step in head.stripped:
        if step.attributes.get("axis", 0 if step.op == "ArgMax" else -1) not in (1, -1):
            _refuse(node, f"is followed by a {step.op} that does not run over the classes")


def _after_trees(model: OpenedGraph, node: Node, count: int) -> tuple[Floats, bool]:
    """The constant that is added between the trees and the head, and whether there is a cast to float32."""
    graph, name = model.graph, model.head.scores
    shift, narrows = np.zeros(count), False
    while (name := behind_reshapes(graph, name, casts=False)) != node.outputs[0]:
        step = graph.producer[name]
        constants = [graph.constants[one] for one in step.inputs if one in graph.constants]
        if step.op == "Cast" and FLOATS.get(step.attributes["to"]) in (np.float32, np.float64):
            narrows = True
        elif step.op == "Add" and len(constants) == 1 and not shift.any() and constants[0].size in (1, count):
            shift = shift + constants[0].ravel()
        else:
            _refuse(node, f"is followed by {step.op}")
        name = next(one for one in step.inputs if one not in graph.constants)
    return shift, narrows
