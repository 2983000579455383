"""Entry-by-entry arithmetic: normalisation, residual sums, and the pieces of spelled-out activations."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Value
from advaudit.readers.onnx.formula import Formula, is_guarded_softplus, recognise
from advaudit.readers.onnx.graph import Shape
from advaudit.readers.onnx.refusal import checked_size
from advaudit.readers.onnx.step import Operator, Step, Traced

Side = Traced | Tensor


def side(step: Step, index: int) -> Side:
    return step.traced(index) if step.is_traced(index) else step.weights(index)


def formula_of(tensor: Traced) -> Formula | None:
    return tensor.formula or (Formula.of(tensor.value) if tensor.value else None)


def affine(step: Step, value: Value, slope: float, offset: float = 0) -> Value:
    if slope != 1:
        value = step.builder.scale(value, torch.full_like(value.bias, slope))
    return step.builder.shift(value, torch.full_like(value.bias, offset))


def _tolerance(step: Step) -> float:
    """How far rounding moves a constant such as √2, which even float64 exports keep in float32."""
    return 4 * float(max(np.finfo(step.trace.precision).eps, np.finfo(np.float32).eps))


def _broadcast_shape(step: Step, *sides: Side) -> Shape:
    shape = np.broadcast_shapes(*(tuple(entry.shape) for entry in sides))
    checked_size(shape)
    for entry in sides:
        if isinstance(entry, Traced):
            aligned = len(entry.shape) == len(shape) and entry.shape[:1] == shape[:1]
        else:
            aligned = entry.ndim < len(shape) or entry.shape[:1] in ((), (1,))
        if not aligned:
            step.across_samples()
    return shape


def _spread(step: Step, tensor: Traced, shape: Shape) -> Value:
    if tensor.shape != shape:
        tensor = step.select(tensor, np.broadcast_to(tensor.positions(), shape))
    return step.value(tensor)


def _combined(
    left: Traced, right: Side, shape: Shape, how: Callable[[Formula, Formula], Formula | None]
) -> Formula | None:
    """The result's formula, if both sides are functions of the same tensor or one is a number."""
    first = formula_of(left)
    if first is None or left.shape != shape:
        return None
    if isinstance(right, Tensor):
        return how(first, Formula.of(first.base, right.item())) if right.numel() == 1 else None
    second = formula_of(right)
    return how(first, second) if second and second.base is first.base and right.shape == shape else None


def add(step: Step, left: Side, right: Side) -> Side:
    if isinstance(left, Tensor):
        return left + right if isinstance(right, Tensor) else add(step, right, left)
    shape = _broadcast_shape(step, left, right)
    formula = _combined(left, right, shape, Formula.plus)
    if formula and (left.value is None or (isinstance(right, Traced) and right.value is None)):
        return _spelled(step, shape, formula)
    value = _spread(step, left, shape)
    if isinstance(right, Tensor):
        return Traced(shape, step.builder.shift(value, right.expand(shape).flatten()), formula)
    return Traced(shape, step.builder.add(value, _spread(step, right, shape)), formula)


def multiply(step: Step, left: Side, right: Side) -> Side:
    if isinstance(left, Tensor):
        return left * right if isinstance(right, Tensor) else multiply(step, right, left)
    shape = _broadcast_shape(step, left, right)
    formula = _combined(left, right, shape, Formula.times)
    if formula and (left.value is None or isinstance(right, Traced)):
        return _spelled(step, shape, formula)
    if isinstance(right, Traced):
        step.refuse("multiplies two tensors that both depend on the sample, as gates and attention do")
    return Traced(
        shape, step.builder.scale(_spread(step, left, shape), right.expand(shape).flatten()), formula
    )


def _spelled(step: Step, shape: Shape, formula: Formula) -> Traced:
    found = recognise(formula, _tolerance(step))
    if found is None:
        return Traced(shape, None, formula)
    # Any of the pieces may have been computed in the graph's coarsest type.
    inner = affine(step, step.builder.cast(formula.base, step.trace.precision), found.slope, found.offset)
    return Traced(shape, affine(step, step.builder.apply(inner, activation(found.activation)), found.gain))


def as_traced(result: Side) -> Traced:
    assert isinstance(result, Traced), "a rule runs only when an operand is traced"
    return result


def scaled(step: Step, entry: Side, factor: float) -> Side:
    return (
        entry
        if factor == 1
        else multiply(step, entry, step.finite(torch.tensor(factor, dtype=torch.float64)))
    )


def _sum(step: Step) -> Traced:
    sides = (side(step, index) for index in range(len(step.operands)))
    return as_traced(reduce(lambda left, right: add(step, left, right), sides))


def _subtract(step: Step) -> Traced:
    return as_traced(add(step, side(step, 0), scaled(step, side(step, 1), -1)))


def _divide(step: Step) -> Traced:
    if step.is_traced(1):
        step.refuse("divides by a tensor that depends on the sample")
    return as_traced(multiply(step, step.traced(), step.finite(1 / step.weights(1))))


def _power(step: Step) -> Traced:
    tensor, exponent = step.traced(), step.weights(1)
    if exponent.numel() != 1 or exponent.item() not in (1, 2, 3):
        step.refuse("raises the sample to a power")
    factors: list[Side] = [tensor] * int(exponent.item())
    return as_traced(reduce(lambda left, right: multiply(step, left, right), factors))


def _gate(step: Step, tensor: Traced) -> Traced:
    formula = formula_of(tensor)
    return Traced(tensor.shape, None, formula and formula.through(step.node.op))


def _where(step: Step) -> Traced:
    condition, large, small = (formula_of(step.traced(index)) for index in range(3))
    if not (condition and large and small and is_guarded_softplus(condition, large, small, _tolerance(step))):
        step.refuse("chooses between tensors by the sample's values")
    return replace(step.traced(2), formula=None)


def _batch_norm(step: Step) -> Traced:
    tensor = step.traced()
    gain, shift, mean, variance = (step.weights(index) for index in range(1, 5))
    gain = step.finite(gain / (variance + step.get("epsilon", 1e-5)).sqrt())
    shape = (*gain.shape, *[1] * (len(tensor.shape) - 1 - gain.ndim))
    centred = add(step, tensor, -mean.view(shape))
    return as_traced(add(step, multiply(step, centred, gain.view(shape)), shift.view(shape)))


def _scaler(step: Step) -> Traced:
    tensor = step.cast(step.traced(), np.dtype(np.float32))
    return as_traced(multiply(step, add(step, tensor, -step.weights("offset")), step.weights("scale")))


OPERATORS: dict[str, Operator] = {
    "Add": _sum,
    "BatchNormalization": _batch_norm,
    "Div": _divide,
    "Erf": lambda step: _gate(step, step.traced()),
    "Greater": lambda step: _gate(step, _subtract(step)),
    "Mean": lambda step: as_traced(scaled(step, _sum(step), 1 / len(step.operands))),
    "Mul": lambda step: as_traced(multiply(step, side(step, 0), side(step, 1))),
    "Neg": lambda step: as_traced(scaled(step, step.traced(), -1)),
    "Pow": _power,
    "Scaler": _scaler,
    "Sub": _subtract,
    "Sum": _sum,
    "Where": _where,
}
