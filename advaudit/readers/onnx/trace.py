"""Follow one sample through the graph, node by node, and prove that no other sample affects it."""

import math
from dataclasses import replace

import numpy as np

from advaudit.families.network.builder import Builder
from advaudit.readers.onnx.constants import COPYING, FOLDABLE, fold
from advaudit.readers.onnx.graph import Graph, Node
from advaudit.readers.onnx.head import Head
from advaudit.readers.onnx.operators import OPERATORS
from advaudit.readers.onnx.operators.layout import sized
from advaudit.readers.onnx.refusal import MALFORMED, MAX_WEIGHTS, MAX_WIDTH, Refusal, checked_size
from advaudit.readers.onnx.signature import Signature
from advaudit.readers.onnx.step import ANY_BATCH, BatchOfOne, BatchSized, Operand, Step, Trace, Traced


def check_operators(graph: Graph, head: Head) -> None:
    """Refuse, before any work, a graph that is in training mode or has operators without a rule."""
    nodes = graph.ancestors([head.end])
    if training := [node for node in nodes if _is_training(graph, node)]:
        raise Refusal(
            f"was exported in training mode: its {training[0]} is random or depends on the batch. "
            "Call model.eval() and export it again."
        )
    unknown = {
        node.op
        for node in nodes
        if node not in head.stripped
        and node.op not in (OPERATORS if graph.varying.intersection(node.outputs) else FOLDABLE)
    }
    if unknown == {"SVMClassifier"}:
        raise Refusal(
            "computes further with an SVM's scores, as the export of a one-vs-rest or calibrated SVC does. "
            "Give the scikit-learn model itself, as a pickle or joblib file, or export a plain SVC."
        )
    if unknown:
        raise Refusal(
            f"uses operators that advaudit cannot bound: {', '.join(sorted(unknown))}. "
            "Give a linear model, a linear or RBF SVM, or a dense, convolutional or residual network "
            "(with softmax only at the end)."
        )
    if graph.opset < 7 and any(node.proto.domain == "" for node in nodes):
        raise Refusal(f"uses ONNX opset {graph.opset}. Export or convert it to opset 7 or later.")


def _is_training(graph: Graph, node: Node) -> bool:
    if node.op == "BatchNormalization":
        return bool(node.attributes.get("training_mode") or any(node.outputs[1:]))
    if node.op == "Dropout" and any(node.inputs[2:]):
        return bool(np.any(graph.constants.get(node.inputs[2], True)))
    return False


def follow(graph: Graph, head: Head, signature: Signature) -> tuple[Trace, Traced]:
    """The trace up to the head's end, and the tensor there."""
    try:
        return _follow(graph, head, signature, signature.batch or ANY_BATCH)
    except BatchOfOne:
        trace, end = _follow(graph, head, signature, 1)
        if not trace.separable:
            raise Refusal(
                "declares a free batch size, but works across the samples of a batch. "
                "Export it with the batch size fixed at 1."
            ) from None
        return trace, end


def _follow(graph: Graph, head: Head, signature: Signature, batch: int) -> tuple[Trace, Traced]:
    trace = Trace(graph, Builder(checked_size(signature.shape), signature.dtype), batch, signature.dtype)
    known: dict[str, Operand] = {"": None, **graph.constants, **signature.tensors(trace.builder)}
    nodes = graph.ancestors([head.end])
    last_use = {name: node for node in nodes for name in node.inputs if name and name != head.end}
    width = folded = 0
    for node in nodes:
        try:
            step = Step(trace, node, [known[name] for name in node.inputs])
            results = _run(step, head)
        except MALFORMED as error:
            raise Refusal(f"is not a valid model: its {node} fails ({error}). Export it again.") from error
        known.update((name, result) for name, result in zip(node.outputs, results, strict=False) if name)
        for name in set(node.inputs):
            if last_use.get(name) is node:
                del known[name]
        width += sum(math.prod(result.shape) for result in results if isinstance(result, Traced))
        folded += sum(result.size for result in results if isinstance(result, np.ndarray))
        if width > MAX_WIDTH or folded > 4 * MAX_WEIGHTS:
            raise Refusal("is too large: its intermediate tensors exceed the limit. Audit a smaller model.")
    end = known[head.end]
    if not isinstance(end, Traced) or end.value is None:
        raise Refusal(
            "ends in a comparison, product or power that advaudit cannot bound. "
            "Export it with the class scores as its output."
        )
    return trace, end


def _run(step: Step, head: Head) -> list[Operand]:
    node = step.node
    if node in head.stripped:
        return [_skip(step, step.traced(node.inputs.index(head.stripped[node])))]
    if not any(isinstance(operand, Traced) for operand in step.operands):
        return _fold(step)
    results = OPERATORS[node.op](_without_repeats(step))
    results = results if isinstance(results, list) else [results]
    if any(isinstance(result, Traced) and 0 in result.shape for result in results):
        raise ValueError("it leaves nothing of the sample")
    return results


def _without_repeats(step: Step) -> Step:
    """Arithmetic with a constant that has the same row for each sample of a fixed batch needs one row."""
    if step.node.op not in ("Add", "Div", "Mul", "Sub") or step.trace.batch == 1:
        return step
    index = int(step.is_traced(0))
    constant, shape = step.operands[index], step.traced(1 - index).shape
    if not isinstance(constant, np.ndarray) or constant.ndim != len(shape):
        return step
    if len(constant) != step.trace.batch * shape[0] or (constant != constant[:1]).any():
        return step
    return replace(step, operands=[constant[:1] if one is constant else one for one in step.operands])


def _fold(step: Step) -> list[Operand]:
    """Constants, or shapes. A free batch size may only be copied and multiplied."""
    node, graph = step.node, step.trace.graph
    growing = [index for index, operand in enumerate(step.operands) if isinstance(operand, BatchSized)]
    allowed = node.op in ("Concat", "Mul") or (growing == [0] and node.op in (*COPYING, "ReduceProd"))
    arrays = [
        operand.array if allowed and isinstance(operand, BatchSized) else step.constant(index)
        for index, operand in enumerate(step.operands)
    ]
    results = fold(graph, node, arrays)
    if growing and node.op == "Cast" and not np.array_equal(results[0], np.asarray(arrays[0])):
        step.refuse("depends on the size of the batch")
    return [sized(result) if growing else result for result in results]


def _skip(step: Step, scores: Traced) -> Traced:
    """Pass over a node of the head, after checking that it ranks all of one sample's scores together."""
    op, size = step.node.op, math.prod(scores.shape)
    if op in ("Log", "Sigmoid"):
        return scores
    if op == "Concat":
        if size != 1:
            step.refuse("joins several probabilities with their complements")
        step.axis(step.get("axis"), scores)
        return replace(scores, formula=None, paired=True)
    if op == "Div":
        total = step.traced(1).shape
        whole = math.prod(total) == 1 and len(total) == len(scores.shape)
    else:
        flattens = op.endswith("Softmax") and step.trace.graph.opset < 13
        axis = step.axis(step.get("axis", 0 if op == "ArgMax" else 1 if flattens else -1), scores)
        whole = (math.prod(scores.shape[axis:]) if flattens else scores.shape[axis]) == size
    if not whole or (size == 1 and not scores.paired):
        step.refuse("does not run over the classes", "Check its axis, and export the model again.")
    return scores
