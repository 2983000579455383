"""Operators that are one activation, perhaps between two scalings."""

import math

import numpy as np
import torch

from advaudit.families.network.activations import activation
from advaudit.readers.onnx.context import NodeContext, Operator, Traced
from advaudit.readers.onnx.operators.arithmetic import add, affine, as_traced, formula_of, multiply


def _activate(
    context: NodeContext, name: str, *parameters: float, slope: float = 1, offset: float = 0, gain: float = 1
) -> Traced:
    """gain · f(slope · x + offset) of the operand that is traced."""
    context.finite(torch.tensor([slope, offset, gain, *(() if name == "clip" else parameters)]))
    tensor = context.traced(context.traced_side())
    inner = affine(context, context.value(tensor), slope, offset)
    return Traced(
        tensor.shape, affine(context, context.builder.apply(inner, activation(name, *parameters)), gain)
    )


def _gate(context: NodeContext) -> Traced:
    """An activation that may turn out to be one piece of another."""
    tensor = context.traced()
    formula = formula_of(tensor)
    formula = formula and formula.through(context.node.op)
    if tensor.value is None:
        return Traced(tensor.shape, None, formula)
    return Traced(tensor.shape, _activate(context, context.node.op.lower()).value, formula)


def _clip_to(context: NodeContext, low: float, high: float) -> Traced:
    if not low <= high:
        raise ValueError(f"it clips to the range from {low} to {high}")
    largest = float(np.finfo(np.float32).max)  # how exporters write "no limit"
    return _activate(
        context, "clip", low if low > -largest else -math.inf, high if high < largest else math.inf
    )


def _clip(context: NodeContext) -> Traced:
    low, high = context.setting("min", 1, -math.inf), context.setting("max", 2, math.inf)
    return _clip_to(context, np.asarray(low, float).item(), np.asarray(high, float).item())


def _extreme(context: NodeContext) -> Traced:
    limit = context.constant(1 - context.traced_side())
    if len(context.operands) != 2 or limit is None or limit.size != 1:
        context.refuse("does more than compare the sample with one number")
    if limit.ndim > len(context.traced(context.traced_side()).shape):
        raise ValueError("its limit has more axes than the sample")
    end = float(limit.item())
    return _clip_to(context, end, math.inf) if context.node.op == "Max" else _clip_to(context, -math.inf, end)


def _prelu(context: NodeContext) -> Traced:
    tensor, slopes = context.traced(), context.weights(1)
    if len(slopes.unique()) == 1:
        return _activate(context, "leaky_relu", slopes.max().item())
    rectified = multiply(context, _activate(context, "relu"), 1 - slopes)
    return as_traced(add(context, rectified, multiply(context, tensor, slopes)))


def _gelu(context: NodeContext) -> Traced:
    return _activate(context, {"none": "gelu", "tanh": "gelu_tanh"}[context.get("approximate", "none")])


def _selu(context: NodeContext) -> Traced:
    alpha, gamma = (
        context.get("alpha", 1.67326319217681884765625),
        context.get("gamma", 1.05070102214813232421875),
    )
    return _activate(context, "elu", alpha, gain=gamma)


def _widened(context: NodeContext, name: str, *parameters: float, width: float) -> Traced:
    return _activate(context, name, *parameters, slope=1 / width, gain=width)


def _hard_sigmoid(context: NodeContext) -> Traced:
    return _activate(
        context, "clip", 0.0, 1.0, slope=context.get("alpha", 0.2), offset=context.get("beta", 0.5)
    )


OPERATORS: dict[str, Operator] = {
    "Celu": lambda context: _widened(context, "elu", 1.0, width=context.get("alpha", 1.0)),
    "Clip": _clip,
    "Elu": lambda context: _activate(context, "elu", context.get("alpha", 1.0)),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": lambda context: _activate(
        context, "leaky_relu", context.get("alpha", float(np.float32(0.01)))
    ),
    "Max": _extreme,
    "Min": _extreme,
    "PRelu": _prelu,
    "Relu": lambda context: _activate(context, "relu"),
    "Selu": _selu,
    "Sigmoid": _gate,
    "Softplus": _gate,
    "Swish": lambda context: _widened(context, "silu", width=1 / context.get("alpha", 1.0)),
    "Tanh": _gate,
}
