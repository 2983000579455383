"""Entry-by-entry arithmetic: normalisation, residual sums, and the pieces of spelled-out activations."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from advaudit.core.aliases import Shape
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Value
from advaudit.readers.onnx.context import NodeContext, Operator, Traced
from advaudit.readers.onnx.errors import checked_size
from advaudit.readers.onnx.formula import Formula, is_guarded_softplus, recognise

Argument = Traced | Tensor


def argument(context: NodeContext, index: int) -> Argument:
    return context.traced(index) if context.is_traced(index) else context.weights(index)


def formula_of(tensor: Traced) -> Formula | None:
    return tensor.formula or (Formula.of(tensor.value) if tensor.value else None)


def affine(context: NodeContext, value: Value, slope: float, offset: float = 0) -> Value:
    if slope != 1:
        value = context.builder.scale(value, torch.full_like(value.bias, slope))
    return context.builder.shift(value, torch.full_like(value.bias, offset))


def _tolerance(context: NodeContext) -> float:
    """How far rounding moves a constant such as √2, which even float64 exports keep in float32."""
    return 4 * float(max(np.finfo(context.trace.precision).eps, np.finfo(np.float32).eps))


def _broadcast_shape(context: NodeContext, *arguments: Argument) -> Shape:
    shape = np.broadcast_shapes(*(tuple(entry.shape) for entry in arguments))
    checked_size(shape)
    for entry in arguments:
        if isinstance(entry, Traced):
            aligned = len(entry.shape) == len(shape) and entry.shape[:1] == shape[:1]
        else:
            aligned = entry.ndim < len(shape) or entry.shape[:1] in ((), (1,))
        if not aligned:
            context.across_samples()
    return shape


def _broadcast(context: NodeContext, tensor: Traced, shape: Shape) -> Value:
    if tensor.shape != shape:
        tensor = context.select(tensor, np.broadcast_to(tensor.positions(), shape))
    return context.value(tensor)


def _combined(
    left: Traced, right: Argument, shape: Shape, how: Callable[[Formula, Formula], Formula | None]
) -> Formula | None:
    """The result's formula, if both sides are functions of the same tensor or one is a number."""
    first = formula_of(left)
    if first is None or left.shape != shape:
        return None
    if isinstance(right, Tensor):
        return how(first, Formula.of(first.base, right.item())) if right.numel() == 1 else None
    second = formula_of(right)
    return how(first, second) if second and second.base is first.base and right.shape == shape else None


def add(context: NodeContext, left: Argument, right: Argument) -> Argument:
    if isinstance(left, Tensor):
        return left + right if isinstance(right, Tensor) else add(context, right, left)
    shape = _broadcast_shape(context, left, right)
    formula = _combined(left, right, shape, Formula.plus)
    if formula and (left.value is None or (isinstance(right, Traced) and right.value is None)):
        return _from_formula(context, shape, formula)
    value = _broadcast(context, left, shape)
    if isinstance(right, Tensor):
        return Traced(shape, context.builder.shift(value, right.expand(shape).flatten()), formula)
    return Traced(shape, context.builder.add(value, _broadcast(context, right, shape)), formula)


def multiply(context: NodeContext, left: Argument, right: Argument) -> Argument:
    if isinstance(left, Tensor):
        return left * right if isinstance(right, Tensor) else multiply(context, right, left)
    shape = _broadcast_shape(context, left, right)
    formula = _combined(left, right, shape, Formula.times)
    if formula and (left.value is None or isinstance(right, Traced)):
        return _from_formula(context, shape, formula)
    if isinstance(right, Traced):
        context.refuse("multiplies two tensors that both depend on the sample, as gates and attention do")
    return Traced(
        shape, context.builder.scale(_broadcast(context, left, shape), right.expand(shape).flatten()), formula
    )


def _from_formula(context: NodeContext, shape: Shape, formula: Formula) -> Traced:
    found = recognise(formula, _tolerance(context))
    if found is None:
        return Traced(shape, None, formula)
    # Any of the pieces may have been computed in the graph's coarsest type.
    inner = affine(
        context, context.builder.cast(formula.base, context.trace.precision), found.slope, found.offset
    )
    return Traced(
        shape, affine(context, context.builder.apply(inner, activation(found.activation)), found.gain)
    )


def as_traced(result: Argument) -> Traced:
    assert isinstance(result, Traced), "a rule runs only when an operand is traced"
    return result


def scaled(context: NodeContext, entry: Argument, factor: float) -> Argument:
    return (
        entry
        if factor == 1
        else multiply(context, entry, context.finite(torch.tensor(factor, dtype=torch.float64)))
    )


def _sum(context: NodeContext) -> Traced:
    arguments = (argument(context, index) for index in range(len(context.operands)))
    return as_traced(reduce(lambda left, right: add(context, left, right), arguments))


def _subtract(context: NodeContext) -> Traced:
    return as_traced(add(context, argument(context, 0), scaled(context, argument(context, 1), -1)))


def _divide(context: NodeContext) -> Traced:
    if context.is_traced(1):
        context.refuse("divides by a tensor that depends on the sample")
    return as_traced(multiply(context, context.traced(), context.finite(1 / context.weights(1))))


def _power(context: NodeContext) -> Traced:
    tensor, exponent = context.traced(), context.weights(1)
    if exponent.numel() != 1 or exponent.item() not in (1, 2, 3):
        context.refuse("raises the sample to a power")
    factors: list[Argument] = [tensor] * int(exponent.item())
    return as_traced(reduce(lambda left, right: multiply(context, left, right), factors))


def _gate(context: NodeContext, tensor: Traced) -> Traced:
    formula = formula_of(tensor)
    return Traced(tensor.shape, None, formula and formula.through(context.node.op))


def _where(context: NodeContext) -> Traced:
    condition, large, small = (formula_of(context.traced(index)) for index in range(3))
    if not (
        condition and large and small and is_guarded_softplus(condition, large, small, _tolerance(context))
    ):
        context.refuse("chooses between tensors by the sample's values")
    return replace(context.traced(2), formula=None)


def _batch_norm(context: NodeContext) -> Traced:
    tensor = context.traced()
    gain, shift, mean, variance = (context.weights(index) for index in range(1, 5))
    gain = context.finite(gain / (variance + context.get("epsilon", 1e-5)).sqrt())
    shape = (*gain.shape, *[1] * (len(tensor.shape) - 1 - gain.ndim))
    centred = add(context, tensor, -mean.view(shape))
    return as_traced(add(context, multiply(context, centred, gain.view(shape)), shift.view(shape)))


def _scaler(context: NodeContext) -> Traced:
    tensor = context.cast(context.traced(), np.dtype(np.float32))
    return as_traced(
        multiply(context, add(context, tensor, -context.weights("offset")), context.weights("scale"))
    )


OPERATORS: dict[str, Operator] = {
    "Add": _sum,
    "BatchNormalization": _batch_norm,
    "Div": _divide,
    "Erf": lambda context: _gate(context, context.traced()),
    "Greater": lambda context: _gate(context, _subtract(context)),
    "Mean": lambda context: as_traced(scaled(context, _sum(context), 1 / len(context.operands))),
    "Mul": lambda context: as_traced(multiply(context, argument(context, 0), argument(context, 1))),
    "Neg": lambda context: as_traced(scaled(context, context.traced(), -1)),
    "Pow": _power,
    "Scaler": _scaler,
    "Sub": _subtract,
    "Sum": _sum,
    "Where": _where,
}
