"""Products of the sample with a matrix of weights."""

import math

import numpy as np
from torch import Tensor

from advaudit.core.linear_maps import Conv, Dense
from advaudit.families.network.activations import activation
from advaudit.readers.onnx.operators.arithmetic import Side, add, as_traced, scaled, side
from advaudit.readers.onnx.refusal import checked_size
from advaudit.readers.onnx.step import Operator, Step, Traced


def _transposed(step: Step, entry: Side) -> Side:
    """With its last two axes exchanged."""
    if isinstance(entry, Tensor):
        return entry.mT
    step.axis(-2, entry)
    return step.select(entry, entry.positions().swapaxes(-1, -2))


def _apply(step: Step, tensor: Traced, weight: Tensor) -> Traced:
    """Multiply each row along the last axis by `weight`, which is (out, in) or one vector."""
    step.axis(-1, tensor)
    if weight.ndim > 2:
        if weight.ndim > len(tensor.shape) or math.prod(weight.shape[:-2]) > 1:
            step.refuse("multiplies by a stack of matrices")
        weight = weight.flatten(end_dim=-2)
    if weight.shape[-1] != tensor.shape[-1]:
        raise ValueError(f"weights of shape {list(weight.shape)} do not fit a sample of {list(tensor.shape)}")
    shape, weight = (*tensor.shape[:-1], *weight.shape[:-1]), weight.reshape(-1, weight.shape[-1])
    rows, value, name = math.prod(tensor.shape[:-1]), step.value(tensor), step.layer_name()
    if rows == 1:
        return Traced(shape, step.builder.linear(value, Dense(weight.contiguous()), name=name))
    checked_size(shape)
    each_row = Conv(weight[:, None, None, :].contiguous(), (1, rows, weight.shape[1]), (1, weight.shape[1]))
    by_output = Traced((len(weight), rows), step.builder.linear(value, each_row, name=name))
    return step.select(by_output, by_output.positions().T.reshape(shape))


def _product(step: Step, left: Side, right: Side) -> Traced:
    if isinstance(left, Traced) and isinstance(right, Tensor):
        return _apply(step, left, right.mT if right.ndim > 1 else right)
    if isinstance(left, Tensor) and isinstance(right, Traced):
        if len(right.shape) == 1:
            return _apply(step, right, left)
        product = _apply(step, as_traced(_transposed(step, right)), left)
        return product if left.ndim == 1 else as_traced(_transposed(step, product))
    step.refuse("multiplies two tensors that both depend on the sample, as attention does")


def _gemm(step: Step) -> Traced:
    left, right = (
        _transposed(step, side(step, index)) if step.get(flag) else side(step, index)
        for index, flag in enumerate(("transA", "transB"))
    )
    result = scaled(step, _product(step, left, right), step.get("alpha", 1))
    if len(step.operands) > 2 and step.operands[2] is not None:
        result = add(step, result, scaled(step, side(step, 2), step.get("beta", 1)))
    return as_traced(result)


def linear_scores(step: Step) -> Traced:
    """A LinearClassifier's scores, before its `post_transform`."""
    tensor = step.cast(step.traced(), np.dtype(np.float32))
    scores = _apply(step, tensor, step.weights("coefficients").view(-1, tensor.shape[-1]))
    return as_traced(add(step, scores, step.weights("intercepts")))


def _linear_classifier(step: Step) -> Traced:
    """One of several, as in a one-vs-rest model, where only the scores are used."""
    scores, transform = linear_scores(step), step.get("post_transform", "NONE")
    if transform == "LOGISTIC":
        return Traced(scores.shape, step.builder.apply(step.value(scores), activation("sigmoid")))
    if transform != "NONE":
        step.refuse(f"applies {transform} before the last step of the model")
    return scores


OPERATORS: dict[str, Operator] = {
    "Gemm": _gemm,
    "LinearClassifier": lambda step: [None, _linear_classifier(step)],
    "MatMul": lambda step: _product(step, side(step, 0), side(step, 1)),
}
