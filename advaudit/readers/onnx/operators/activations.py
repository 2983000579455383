"""Operators that are one activation, perhaps between two scalings."""

import math

import numpy as np
import torch

from advaudit.families.network.activations import activation
from advaudit.readers.onnx.operators.arithmetic import add, affine, as_traced, formula_of, multiply
from advaudit.readers.onnx.step import Operator, Step, Traced


def _activate(
    step: Step, name: str, *parameters: float, slope: float = 1, offset: float = 0, gain: float = 1
) -> Traced:
    """gain · f(slope · x + offset) of the operand that is traced."""
    step.finite(torch.tensor([slope, offset, gain, *(() if name == "clip" else parameters)]))
    tensor = step.traced(0 if step.is_traced(0) else 1)
    inner = affine(step, step.value(tensor), slope, offset)
    return Traced(tensor.shape, affine(step, step.builder.apply(inner, activation(name, *parameters)), gain))


def _gate(step: Step) -> Traced:
    """An activation that may turn out to be one piece of another."""
    tensor = step.traced()
    formula = formula_of(tensor)
    formula = formula and formula.through(step.node.op)
    if tensor.value is None:
        return Traced(tensor.shape, None, formula)
    return Traced(tensor.shape, _activate(step, step.node.op.lower()).value, formula)


def _clip_to(step: Step, low: float, high: float) -> Traced:
    if not low <= high:
        raise ValueError(f"it clips to the range from {low} to {high}")
    largest = float(np.finfo(np.float32).max)  # how exporters write "no limit"
    return _activate(step, "clip", low if low > -largest else -math.inf, high if high < largest else math.inf)


def _clip(step: Step) -> Traced:
    low, high = step.setting("min", 1, -math.inf), step.setting("max", 2, math.inf)
    return _clip_to(step, np.asarray(low, float).item(), np.asarray(high, float).item())


def _extreme(step: Step) -> Traced:
    limit = step.constant(int(step.is_traced(0)))
    if len(step.operands) != 2 or limit is None or limit.size != 1:
        step.refuse("does more than compare the sample with one number")
    if limit.ndim > len(step.traced(int(not step.is_traced(0))).shape):
        raise ValueError("its limit has more axes than the sample")
    end = float(limit.item())
    return _clip_to(step, end, math.inf) if step.node.op == "Max" else _clip_to(step, -math.inf, end)


def _prelu(step: Step) -> Traced:
    tensor, slopes = step.traced(), step.weights(1)
    if len(slopes.unique()) == 1:
        return _activate(step, "leaky_relu", slopes.max().item())
    rectified = multiply(step, _activate(step, "relu"), 1 - slopes)
    return as_traced(add(step, rectified, multiply(step, tensor, slopes)))


def _gelu(step: Step) -> Traced:
    return _activate(step, {"none": "gelu", "tanh": "gelu_tanh"}[step.get("approximate", "none")])


def _selu(step: Step) -> Traced:
    alpha, gamma = step.get("alpha", 1.67326319217681884765625), step.get("gamma", 1.05070102214813232421875)
    return _activate(step, "elu", alpha, gain=gamma)


def _widened(step: Step, name: str, *parameters: float, width: float) -> Traced:
    return _activate(step, name, *parameters, slope=1 / width, gain=width)


def _hard_sigmoid(step: Step) -> Traced:
    return _activate(step, "clip", 0.0, 1.0, slope=step.get("alpha", 0.2), offset=step.get("beta", 0.5))


OPERATORS: dict[str, Operator] = {
    "Celu": lambda step: _widened(step, "elu", 1.0, width=step.get("alpha", 1.0)),
    "Clip": _clip,
    "Elu": lambda step: _activate(step, "elu", step.get("alpha", 1.0)),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": lambda step: _activate(step, "leaky_relu", step.get("alpha", float(np.float32(0.01)))),
    "Max": _extreme,
    "Min": _extreme,
    "PRelu": _prelu,
    "Relu": lambda step: _activate(step, "relu"),
    "Selu": _selu,
    "Sigmoid": _gate,
    "Softplus": _gate,
    "Swish": lambda step: _widened(step, "silu", width=1 / step.get("alpha", 1.0)),
    "Tanh": _gate,
}
