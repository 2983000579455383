"""How far a runtime's floating-point arithmetic can take a layer from the real-valued one.

The runtime may sum in any order, in float32 or better, and rounds each step's output to that step's type.
It may also fold a scaling, a bias or a residual sum into the product before it, as onnxruntime does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from advaudit.core.linear_maps import Conv, Dense, Gather, Linear
from advaudit.core.pairwise import Pairwise
from advaudit.families.network.activations import Activation

Float = torch.dtype | DTypeLike  # numpy has no bfloat16

# Runtimes approximate curved activations. This share of 1 + |value| is several times their measured error.
APPROXIMATION = 2.0**-20
_GATED = ("gelu", "gelu_tanh", "silu")  # z times a curve, so their error grows with |z| and not their value
_SCALING_ROUNDINGS = 6  # a batch norm's factor alone takes a sum, a root and a quotient


def float_type(dtype: Float) -> torch.dtype:
    return dtype if isinstance(dtype, torch.dtype) else torch.from_numpy(np.empty(0, dtype)).dtype


def unit(dtype: torch.dtype) -> float:
    """The relative error of one rounding. Doubled in float64, for that of merging the weights here."""
    return torch.finfo(dtype).eps / (1 if dtype == torch.float64 else 2)


def coarser(first: Float, second: Float) -> torch.dtype:
    return max(float_type(first), float_type(second), key=unit)


def _summed_in(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _gamma(terms: int, each: float) -> float:
    """Higham's γ: a sum of so many products is off by at most this share of the sum of their sizes."""
    return terms * each / (1 - terms * each) if terms * each < 1 else math.inf


def _underflow(dtype: torch.dtype) -> float:
    """The absolute error of a tiny result. A processor may flush the subnormals of the type it sums in."""
    return max(torch.finfo(dtype).tiny * torch.finfo(dtype).eps, torch.finfo(_summed_in(dtype)).tiny)


class Bounds(NamedTuple):
    """A real-valued vector lies within `radius` of `middle`, and the runtime's is within `error` of it."""

    middle: Tensor
    radius: Tensor
    error: Tensor

    @staticmethod
    def exact(middle: Tensor, radius: Tensor) -> Bounds:
        return Bounds(middle, radius, torch.zeros_like(middle))

    @property
    def size(self) -> Tensor:
        return self.middle.abs() + self.radius + self.error


def activation_error(function: Activation, dtype: torch.dtype, before: Tensor, after: Tensor) -> Tensor:
    """The error of an activation, given bounds on the size of its input and of its output."""
    if function.name in _GATED:  # exporters spell these out in several steps, with rounded constants
        return (APPROXIMATION + 16 * unit(dtype)) * before + APPROXIMATION
    if not function.is_smooth:
        return 2 * unit(dtype) * after + _underflow(dtype)
    # ELU subtracts 1 from an exponential, and then multiplies by its parameter.
    fixed = APPROXIMATION * max((1.0, *map(abs, function.parameters)))
    return (APPROXIMATION + 4 * unit(dtype)) * after + fixed


@dataclass(frozen=True, eq=False)
class RuntimeOperation:
    """One step as the runtime takes it: op(Σ operands) + bias, rounded to `dtype`."""

    operands: tuple[int, ...]  # earlier operations; none for one that reads `source`
    dtype: torch.dtype
    op: Linear | None = None  # never a chain
    bias: Tensor | None = None
    bias_size: Tensor | None = None  # of the terms from which the runtime sums the bias, if it does
    exact: bool = False  # it only moves entries about
    source: int = 0

    @cached_property
    def absolute(self) -> Linear | None:
        return self.op and self.op.map(torch.abs)

    @cached_property
    def products(self) -> int:
        """The most products in one of its sums, zeros aside."""
        if isinstance(self.op, Pairwise):
            return self.op.longest_row
        if not isinstance(self.op, Dense | Conv):
            return 0
        return int(self.op.weight.flatten(1).count_nonzero(1).max())

    def sum_error(self, terms: int) -> float:
        """The runtime's error in summing so many products, as a share of the sum of their sizes."""
        return _gamma(terms, unit(_summed_in(self.dtype)))

    def map(self, change: Callable[[Tensor], Tensor]) -> RuntimeOperation:
        bias, size = (None if part is None else change(part) for part in (self.bias, self.bias_size))
        return replace(self, op=self.op and self.op.map(change), bias=bias, bias_size=size)


class _PartialSum(NamedTuple):
    """An operation's result, and the sum that a runtime may fold the next operation into."""

    bounds: Bounds
    absolute_sum: Tensor  # the sizes of that sum's terms, added up
    terms: int  # their number
    inputs: Tensor | float = 0.0  # the sizes of the values that its weights multiply, added up


@dataclass(frozen=True, eq=False)
class LayerRounding:
    """The operations that were merged into one layer. The last gives its pre-activation."""

    operations: tuple[RuntimeOperation, ...]

    @staticmethod
    def of(operations: Sequence[RuntimeOperation], last: int) -> LayerRounding:
        """The operations that number `last` depends on."""
        needed, pending = {last}, [last]
        while pending:
            fresh = set(operations[pending.pop()].operands) - needed
            needed |= fresh
            pending += fresh
        number = {old: new for new, old in enumerate(sorted(needed))}
        kept = (operations[old] for old in number)
        return LayerRounding(
            tuple(replace(one, operands=tuple(number[at] for at in one.operands)) for one in kept)
        )

    @cached_property
    def sources(self) -> set[int]:
        return {operation.source for operation in self.operations if not operation.operands}

    def changed(self, change: Callable[[RuntimeOperation], RuntimeOperation]) -> LayerRounding:
        return LayerRounding(tuple(map(change, self.operations)))

    def renumbered(self, number: Mapping[int, int] | Sequence[int]) -> LayerRounding:
        return self.changed(lambda one: one if one.operands else replace(one, source=number[one.source]))

    def error(self, sources: Mapping[int, Bounds]) -> Tensor:
        """A bound on the error of each pre-activation. It is not finite where the runtime may overflow."""
        last_use = {at: index for index, one in enumerate(self.operations) for at in one.operands}
        results: dict[int, _PartialSum] = {}
        for index, operation in enumerate(self.operations):
            if operation.operands:
                result = _apply(operation, [results[at] for at in operation.operands])
            else:
                result = _PartialSum(sources[operation.source], sources[operation.source].size, 0)
            results = {at: kept for at, kept in results.items() if last_use[at] > index} | {index: result}
        error = result.bounds.error
        # The bound is itself a sum of non-negative terms, computed in floating point.
        roundings = sum(operation.products + 16 for operation in self.operations)
        return error * (1 + _gamma(roundings, torch.finfo(error.dtype).eps))


def _apply(operation: RuntimeOperation, operands: list[_PartialSum]) -> _PartialSum:
    """Forward error analysis of one operation: the sum of its operands, its map, its bias, its rounding."""
    result, *others = operands
    for other in others:
        result = _add(operation, result, other)
    if isinstance(operation.op, Gather):
        result = _gather(operation, result)
    elif operation.op is not None:
        result = _multiply(operation, result)
    if operation.bias is not None:
        result = _add_bias(operation, result)
    return result if operation.exact else _round(operation, result)


def _add(operation: RuntimeOperation, left: _PartialSum, right: _PartialSum) -> _PartialSum:
    middle, radius, error = map(torch.add, left.bounds, right.bounds)
    if not operation.exact:  # either side's sum may start from the other side
        error = error + operation.sum_error(left.terms) * right.absolute_sum
        error = error + operation.sum_error(right.terms) * left.absolute_sum
    return _PartialSum(
        Bounds(middle, radius, error),
        left.absolute_sum + right.absolute_sum,
        max(left.terms, right.terms),
        left.inputs + right.inputs,
    )


def _gather(operation: RuntimeOperation, given: _PartialSum) -> _PartialSum:
    """Rearrange and scale the entries."""
    op, absolute, dtype = operation.op, operation.absolute, operation.dtype
    assert op is not None and absolute is not None
    middle, radius, error = given.bounds
    radius, error, absolute_sum = map(absolute.forward, (radius, error, given.absolute_sum))
    if not operation.exact:  # folded into the weights before it, a factor rounds each of their terms
        error = error.add(absolute_sum, alpha=_gamma(_SCALING_ROUNDINGS, unit(dtype)))
        error = error + _underflow(dtype) * given.inputs
    return given._replace(bounds=Bounds(op.forward(middle), radius, error), absolute_sum=absolute_sum)


def _multiply(operation: RuntimeOperation, given: _PartialSum) -> _PartialSum:
    """A matrix product or a convolution, which starts a new sum."""
    op, absolute = operation.op, operation.absolute
    assert op is not None and absolute is not None
    middle, radius, error = given.bounds
    sizes, terms = torch.stack([radius, error, middle.abs()]), operation.products + 2
    entries = sizes.sum(0)
    inputs = entries.amax(-1, keepdim=True) * terms
    # Adding an exact zero, such as a dead ReLU gives, rounds nothing.
    additions = entries.sign_().sum(-1, keepdim=True).clamp_(max=terms)
    radius, error, size = absolute.forward(sizes)
    middle, spread = op.forward(middle), radius + error
    absolute_sum, share = size.add_(spread), operation.sum_error(terms) / terms
    # No partial sum exceeds the total of the terms of one sign, which is (absolute_sum + |result|) / 2.
    upwards = 1 + 2 * _gamma(terms, torch.finfo(middle.dtype).eps)
    twice_largest_sum = spread.add_(middle.abs()).add_(absolute_sum, alpha=upwards)
    error.addcmul_(twice_largest_sum, additions, value=share / 2).add_(absolute_sum, alpha=3 * share)
    error.add_(terms * _underflow(_summed_in(operation.dtype)))
    return _PartialSum(Bounds(middle, radius, error), absolute_sum, terms, inputs)


def _add_bias(operation: RuntimeOperation, given: _PartialSum) -> _PartialSum:
    """The sum may start from the bias, which then takes part in each of its additions."""
    assert operation.bias is not None
    middle, radius, error = given.bounds
    size = operation.bias.abs() if operation.bias_size is None else operation.bias_size
    error = error + (2 * operation.sum_error(given.terms) + 2 * unit(operation.dtype)) * size
    bounds = Bounds(middle + operation.bias, radius, error)
    return given._replace(bounds=bounds, absolute_sum=given.absolute_sum + size)


def _round(operation: RuntimeOperation, given: _PartialSum) -> _PartialSum:
    """Round the result to the operation's type. The error is ∞ where it, or the sum, may overflow."""
    middle, radius, error = given.bounds
    dtype, ours, absolute_sum = operation.dtype, torch.finfo(middle.dtype), given.absolute_sum
    # Our own `middle` is rounded too.
    radius = radius.add(absolute_sum, alpha=_gamma(operation.products + 4, ours.eps))
    size = middle.abs().add_(radius).add_(error)
    error = error.add(size, alpha=unit(dtype)).add_(_underflow(dtype))
    largest, largest_sum = (min(torch.finfo(kind).max, ours.max) for kind in (dtype, _summed_in(dtype)))
    # Masks are slow and seldom needed, so the maxima are tested first.
    if not (size.max() <= largest and absolute_sum.max() <= largest_sum / 2):
        error = error.where((size <= largest) & (absolute_sum <= largest_sum / 2), torch.inf)
    return given._replace(bounds=Bounds(middle, radius, error))
