"""Products of the sample with a matrix of weights."""

import math

import numpy as np
from torch import Tensor

from advaudit.core.linear_maps import Conv, Dense
from advaudit.families.network.activations import activation
from advaudit.readers.onnx.context import NodeContext, Operator, Traced
from advaudit.readers.onnx.errors import checked_size
from advaudit.readers.onnx.operators.arithmetic import Argument, add, argument, as_traced, scaled


def _transposed(context: NodeContext, entry: Argument) -> Argument:
    """With its last two axes exchanged."""
    if isinstance(entry, Tensor):
        return entry.mT
    context.axis(-2, entry)
    return context.select(entry, entry.positions().swapaxes(-1, -2))


def _apply(context: NodeContext, tensor: Traced, weight: Tensor) -> Traced:
    """Multiply each row along the last axis by `weight`, which is (out, in) or one vector."""
    context.axis(-1, tensor)
    if weight.ndim > 2:
        if weight.ndim > len(tensor.shape) or math.prod(weight.shape[:-2]) > 1:
            context.refuse("multiplies by a stack of matrices")
        weight = weight.flatten(end_dim=-2)
    if weight.shape[-1] != tensor.shape[-1]:
        raise ValueError(f"weights of shape {list(weight.shape)} do not fit a sample of {list(tensor.shape)}")
    shape, weight = (*tensor.shape[:-1], *weight.shape[:-1]), weight.reshape(-1, weight.shape[-1])
    rows, value, name = math.prod(tensor.shape[:-1]), context.value(tensor), context.layer_name()
    if rows == 1:
        return Traced(shape, context.builder.linear(value, Dense(weight.contiguous()), name=name))
    checked_size(shape)
    each_row = Conv(weight[:, None, None, :].contiguous(), (1, rows, weight.shape[1]), (1, weight.shape[1]))
    by_output = Traced((len(weight), rows), context.builder.linear(value, each_row, name=name))
    return context.select(by_output, by_output.positions().T.reshape(shape))


def _product(context: NodeContext, left: Argument, right: Argument) -> Traced:
    if isinstance(left, Traced) and isinstance(right, Tensor):
        return _apply(context, left, right.mT if right.ndim > 1 else right)
    if isinstance(left, Tensor) and isinstance(right, Traced):
        if len(right.shape) == 1:
            return _apply(context, right, left)
        product = _apply(context, as_traced(_transposed(context, right)), left)
        return product if left.ndim == 1 else as_traced(_transposed(context, product))
    context.refuse("multiplies two tensors that both depend on the sample, as attention does")


def _gemm(context: NodeContext) -> Traced:
    left, right = (
        _transposed(context, argument(context, index)) if context.get(flag) else argument(context, index)
        for index, flag in enumerate(("transA", "transB"))
    )
    result = scaled(context, _product(context, left, right), context.get("alpha", 1))
    if len(context.operands) > 2 and context.operands[2] is not None:
        result = add(context, result, scaled(context, argument(context, 2), context.get("beta", 1)))
    return as_traced(result)


def linear_scores(context: NodeContext) -> Traced:
    """A LinearClassifier's scores, before its `post_transform`."""
    tensor = context.cast(context.traced(), np.dtype(np.float32))
    scores = _apply(context, tensor, context.weights("coefficients").view(-1, tensor.shape[-1]))
    return as_traced(add(context, scores, context.weights("intercepts")))


def _linear_classifier(context: NodeContext) -> Traced:
    """One of several, as in a one-vs-rest model, where only the scores are used."""
    scores, transform = linear_scores(context), context.get("post_transform", "NONE")
    if transform == "LOGISTIC":
        return Traced(scores.shape, context.builder.apply(context.value(scores), activation("sigmoid")))
    if transform != "NONE":
        context.refuse(f"applies {transform} before the last step of the model")
    return scores


OPERATORS: dict[str, Operator] = {
    "Gemm": _gemm,
    "LinearClassifier": lambda context: [None, _linear_classifier(context)],
    "MatMul": lambda context: _product(context, argument(context, 0), argument(context, 1)),
}
