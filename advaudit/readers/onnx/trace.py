"""Follow one sample through the graph, node by node, and prove that no other sample affects it."""

import math
from dataclasses import replace

import numpy as np
import torch

from advaudit.core.linear_maps import Gather
from advaudit.families.network.builder import Builder
from advaudit.readers.onnx.constants import COPYING, FOLDABLE, fold
from advaudit.readers.onnx.context import (
    ANY_BATCH,
    BatchOfOne,
    BatchSized,
    NodeContext,
    Operand,
    Traced,
    TraceState,
)
from advaudit.readers.onnx.errors import (
    MALFORMED,
    MAX_WEIGHTS,
    MAX_WIDTH,
    GraphError,
    checked_size,
    unsupported,
)
from advaudit.readers.onnx.graph import OnnxGraph
from advaudit.readers.onnx.head import OnnxHead
from advaudit.readers.onnx.operators import OPERATORS
from advaudit.readers.onnx.operators.layout import mark_batch_sized
from advaudit.readers.onnx.signature import Signature


def check_operators(graph: OnnxGraph, head: OnnxHead) -> None:
    """Refuse, before any work, a graph that has operators without a rule."""
    nodes = graph.ancestors([head.end])
    unknown = {
        node.op
        for node in nodes
        if node not in head.stripped
        and node.op not in (OPERATORS if graph.varying.intersection(node.outputs) else FOLDABLE)
    }
    if unknown == {"SVMClassifier"}:
        raise unsupported(
            "computes further with an SVM's scores, as the export of a one-vs-rest or calibrated SVC does",
            "Give the scikit-learn model itself, as a pickle or joblib file, or export a plain SVC.",
        )
    if unknown:
        raise unsupported(
            f"uses operators that advaudit cannot bound: {', '.join(sorted(unknown))}",
            "Give a linear model, a linear or RBF SVM, or a dense, convolutional or residual network "
            "(with softmax only at the end).",
        )
    if graph.opset < 7 and any(node.proto.domain == "" for node in nodes):
        raise GraphError(f"uses ONNX opset {graph.opset}. Export or convert it to opset 7 or later.")


def trace_sample(graph: OnnxGraph, head: OnnxHead, signature: Signature) -> tuple[TraceState, Traced]:
    """Build the network up to the head's end. Returns the state of the trace and the tensor there."""
    try:
        return _trace_with_batch(graph, head, signature, signature.batch or ANY_BATCH)
    except BatchOfOne:
        trace, end = _trace_with_batch(graph, head, signature, 1)
        if not trace.separable:
            raise unsupported(
                "declares a free batch size, but works across the samples of a batch",
                "Export it with the batch size fixed at 1.",
            ) from None
        return trace, end


def _trace_with_batch(
    graph: OnnxGraph, head: OnnxHead, signature: Signature, batch: int
) -> tuple[TraceState, Traced]:
    trace = TraceState(graph, Builder(checked_size(signature.shape), signature.dtype), batch, signature.dtype)
    known: dict[str, Operand] = {"": None, **graph.constants, **_input_tensors(signature, trace.builder)}
    nodes = graph.ancestors([head.end])
    last_use = {name: node for node in nodes for name in node.inputs if name and name != head.end}
    width = folded = 0
    for node in nodes:
        try:
            context = NodeContext(trace, node, [known[name] for name in node.inputs])
            results = _run(context, head)
        except MALFORMED as error:
            raise GraphError(f"is not a valid model: its {node} fails ({error}). Export it again.") from error
        known.update((name, result) for name, result in zip(node.outputs, results, strict=False) if name)
        for name in set(node.inputs):
            if last_use.get(name) is node:
                del known[name]
        width += sum(math.prod(result.shape) for result in results if isinstance(result, Traced))
        folded += sum(result.size for result in results if isinstance(result, np.ndarray))
        if width > MAX_WIDTH or folded > 4 * MAX_WEIGHTS:
            raise GraphError(
                "is too large: its intermediate tensors exceed the limit. Audit a smaller model."
            )
    end = known[head.end]
    if not isinstance(end, Traced) or end.value is None:
        raise unsupported(
            "ends in a comparison, product or power that advaudit cannot bound",
            "Export it with the class scores as its output.",
        )
    return trace, end


def _input_tensors(signature: Signature, builder: Builder) -> dict[str, Traced]:
    """The graph's inputs in terms of the flat sample: all of it, or one column each."""
    names = signature.names
    if len(names) == 1:
        shape = (1, *signature.shape) if signature.batch_axis else signature.shape
        return {names[0]: Traced(shape, builder.input)}
    one = torch.ones(1, dtype=torch.float64)
    return {
        name: Traced((1, 1), builder.linear(builder.input, Gather(torch.tensor([column]), one, len(names))))
        for column, name in enumerate(names)
    }


def _run(context: NodeContext, head: OnnxHead) -> list[Operand]:
    node = context.node
    if node in head.stripped:
        return [_skip(context, context.traced(node.inputs.index(head.stripped[node])))]
    if not any(isinstance(operand, Traced) for operand in context.operands):
        return _fold(context)
    results = OPERATORS[node.op](_without_repeats(context))
    results = results if isinstance(results, list) else [results]
    if any(isinstance(result, Traced) and 0 in result.shape for result in results):
        raise ValueError("it leaves nothing of the sample")
    return results


def _without_repeats(context: NodeContext) -> NodeContext:
    """Arithmetic with a constant that has the same row for each sample of a fixed batch needs one row."""
    if context.node.op not in ("Add", "Div", "Mul", "Sub") or context.trace.batch == 1:
        return context
    index = 1 - context.traced_side()
    constant, shape = context.operands[index], context.traced(1 - index).shape
    if not isinstance(constant, np.ndarray) or constant.ndim != len(shape):
        return context
    if len(constant) != context.trace.batch * shape[0] or (constant != constant[:1]).any():
        return context
    return replace(context, operands=[constant[:1] if one is constant else one for one in context.operands])


def _fold(context: NodeContext) -> list[Operand]:
    """Evaluate a node on constants or shapes. A free batch size may only be copied and multiplied."""
    node, graph = context.node, context.trace.graph
    growing = [index for index, operand in enumerate(context.operands) if isinstance(operand, BatchSized)]
    if growing and node.op in ("ConstantOfShape", "Expand", "Tile"):
        context.refuse(
            "repeats a constant for each sample of a batch",
            "Export the model with the batch size fixed at 1.",
        )
    allowed = node.op in ("Concat", "Mul") or (growing == [0] and node.op in (*COPYING, "ReduceProd"))
    arrays = [
        operand.array if allowed and isinstance(operand, BatchSized) else context.constant(index)
        for index, operand in enumerate(context.operands)
    ]
    results = fold(graph, node, arrays)
    if growing and node.op == "Cast" and not np.array_equal(results[0], np.asarray(arrays[0])):
        context.reject("depends on the size of the batch")
    return [mark_batch_sized(result) if growing else result for result in results]


def _skip(context: NodeContext, scores: Traced) -> Traced:
    """Pass over a node of the head, after checking that it ranks all of one sample's scores together."""
    op, size = context.node.op, math.prod(scores.shape)
    if op in ("Log", "Sigmoid"):
        return scores
    if op == "Concat":
        if size != 1:
            context.refuse("joins several probabilities with their complements")
        context.axis(context.get("axis"), scores)
        return replace(scores, formula=None, paired=True)
    if op == "Div":
        total = context.traced(1).shape
        whole = math.prod(total) == 1 and len(total) == len(scores.shape)
    else:
        flattens = op.endswith("Softmax") and context.trace.graph.opset < 13
        default_axis = 0 if op == "ArgMax" else -1
        axis = context.axis(context.get("axis", 1 if flattens else default_axis), scores)
        whole = (math.prod(scores.shape[axis:]) if flattens else scores.shape[axis]) == size
    if not whole or (size == 1 and not scores.paired):
        context.reject("does not run over the classes", "Check its axis, and export the model again.")
    return scores
