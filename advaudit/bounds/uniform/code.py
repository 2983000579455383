"""The length of a classifier's description in a fixed prefix-free code, for the Occam bound.

No code word is ever written. Each value's length is −log₂ of a weight, and the weights of all values add up
to at most 1, which is Kraft's inequality. A value is its kind and then its content. A record is its type and
then every field of that type, so a field that is added to a model is counted without a change here.
"""

from __future__ import annotations

import math
from dataclasses import MISSING, fields, is_dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from advaudit.bounds.uniform.kl import NotCovered
from advaudit.families.network.activations import Activation
from advaudit.families.network.model import Layer
from advaudit.families.trees.model import TreeEnsemble

_KIND = 4  # bits, for the kinds that `Code.length` tells apart
_FLOATS = ("float16", "bfloat16", "float32", "float64")
# These words take about 7 bits. Any other is spelled out, so the list affects only the length.
_WORDS = frozenset(
    "Network Layer Term Dense Gather Conv Chain Activation MaxPool LayerRounding RuntimeOperation "  # noqa: SIM905
    "KernelMachine TreeEnsemble Nodes PipelineFunction Preprocessing Feature InputColumn Arithmetic Cast "
    "Impute Lookup Clip Bins CurvedStep OneScore ArgMax LastArgMax Votes Head HeadStep Threat FeatureLimits "
    "relu tanh sigmoid logistic softmax round normalise add subtract multiply divide number category code "
    "unused 1 2 inf".split()
) | frozenset(_FLOATS)
_MOST_SORTED = 2**16  # entries of an array whose distinct values are looked for


def natural_bits(number: int) -> int:
    """Elias's gamma code for number + 1."""
    return 2 * (number + 1).bit_length() - 1


def integer_bits(number: int) -> int:
    return natural_bits(2 * abs(number) - (number < 0))


def float_bits(number: float) -> float:
    """The shortest of a float32, a float64, and the digits and exponent of a decimal."""
    if not math.isfinite(number):
        return 2 + 2
    _, digits, exponent = Decimal(repr(number)).normalize().as_tuple()
    decimal = 1 + natural_bits(int("".join(map(str, digits)))) + integer_bits(int(exponent))
    is_single = abs(number) < 1e38 and float(np.float32(number)) == number
    return 2 + min(decimal, 32 if is_single else 64)


def entries_bits(values: NDArray[Any]) -> float:
    """The entries of a flat array of known length: plainly, as steps, or as positions in a list of values."""
    if not len(values):
        return 0
    lengths = [_plain_bits(values)]
    if values.dtype.kind == "i" and len(values) > 1:
        lengths.append(integer_bits(int(values[0])) + _plain_bits(np.diff(values)))
    if len(values) <= _MOST_SORTED or (values == values[0]).all():
        distinct = np.unique(values if len(values) <= _MOST_SORTED else values[:1])
        lengths.append(
            natural_bits(len(distinct)) + _plain_bits(distinct) + len(values) * math.log2(len(distinct))
        )
    return 2 + min(lengths)


def _plain_bits(values: NDArray[Any]) -> float:
    """Integers in a stated range, or floats of the narrowest type that holds them all."""
    if values.dtype.kind == "i":
        low, span = int(values.min()), int(values.max()) - int(values.min())
        return integer_bits(low) + natural_bits(span) + len(values) * math.log2(span + 1)
    if len(values) <= 4:
        return sum(map(float_bits, values.tolist()))

    def fits(dtype: type, part: NDArray[Any]) -> bool:
        return bool(((part.astype(dtype) == part) | (part != part)).all())

    types = ((16, np.float16), (32, np.float32))
    with np.errstate(over="ignore"):
        width = next((bits for bits, dtype in types if fits(dtype, values[:64]) and fits(dtype, values)), 64)
    return 2 + width * len(values)


class Code:
    """Counts the bits of values in turn. An array or a record that came before is given by its number."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[Any, ...], list[NDArray[Any]]] = {}
        self._records: dict[int, Any] = {}
        self._known = 0

    def length(self, value: Any) -> float:
        """Raises NotCovered for a value that the code has no word for."""
        return _KIND + self._content(value)

    def _content(self, value: Any) -> float:
        match value:
            case None | bool():  # three kinds
                return 0
            case np.generic():
                return self._content(value.item())
            case int():
                return integer_bits(value)
            case float():
                return float_bits(value)
            case str():
                return _word_bits(value)
            case torch.dtype():
                return _word_bits(str(value).removeprefix("torch."))
            case np.dtype() | type() if isinstance(value, np.dtype) or issubclass(value, np.generic):
                return _word_bits(np.dtype(value).name)
            case torch.Tensor():
                return self._array((value.double() if value.is_floating_point() else value).numpy(force=True))
            case np.ndarray():
                return self._array(value)
            case tuple() if hasattr(value, "_fields"):
                return _word_bits(type(value).__name__) + sum(map(self.length, value))
            case tuple() | list():
                return natural_bits(len(value)) + sum(map(self.length, value))
        if not is_dataclass(value):
            raise NotCovered(f"its code has no word for a {type(value).__name__}")
        return self._record(value)

    def _record(self, record: Any) -> float:
        if id(record) in self._records:
            return math.log2(self._known)
        bits = _word_bits(type(record).__name__)
        for item in fields(record):
            if item.init:  # the other fields follow from these
                value, default = _essential(record, item.name), item.default
                is_default = default is not MISSING and type(value) is type(default) and value == default
                bits += 1 if is_default else 1 + self.length(value)
        self._records[id(record)] = record
        self._known += 1
        return bits

    def _array(self, array: NDArray[Any]) -> float:
        if array.dtype.kind not in "biuf":
            return self._content(array.tolist())
        alike = self._arrays.setdefault((array.shape, array.dtype.kind, array.flat[:8].tobytes()), [])
        if any(np.array_equal(array, other) for other in alike):
            return math.log2(self._known)
        alike.append(array)
        self._known += 1
        flat = array.ravel() if array.dtype.kind == "f" else array.ravel().astype(np.int64, copy=False)
        return 2 + natural_bits(array.ndim) + sum(map(natural_bits, array.shape)) + entries_bits(flat)


def _word_bits(word: str) -> float:
    if word in _WORDS:
        return 1 + math.log2(len(_WORDS))
    size = len(word.encode(errors="surrogatepass"))
    return 1 + natural_bits(size) + 8 * size


def _essential(record: Any, name: str) -> Any:
    """A field's value, without what no prediction depends on."""
    if isinstance(record, Layer | TreeEnsemble) and name in ("name", "unfolded"):
        return None
    if isinstance(record, Activation) and name not in ("name", "parameters"):  # these two fix the function
        return None
    if isinstance(record, TreeEnsemble) and name == "values":
        return record.values[record.nodes.feature < 0]
    return None if name in ("_stated", "arrays", "checked") else getattr(record, name)
