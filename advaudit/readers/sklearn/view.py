"""One estimator of the inert tree, whose attributes are checked as they are asked for."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.readers.sklearn import arrays
from advaudit.readers.sklearn.inert import EstimatorError, Name, Record, UnsupportedSteps, short_name
from advaudit.readers.sklearn.live import record_of
from advaudit.results.counts import Label

MAX_ESTIMATORS = 20_000
MAX_NUMBERS = 2**27  # 1 GiB in float64

T = TypeVar("T")
_METHOD = re.compile(r"_?(predict|decision_function|transform|inverse_transform|forward_pass_fast)")
_VERSION = re.compile(r"(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?")
_UFUNC = re.compile(r"(?:numpy(?:\._?core\.(?:_multiarray_)?umath)?|scipy\.special(?:\._\w*ufuncs)?)\.(\w+)")
_SPARSE_ROWS = ("scipy.sparse._csr.csr_matrix", "scipy.sparse._csr.csr_array", "scipy.sparse.csr.csr_matrix")


@dataclass
class ReadState:
    """What the views of one model share. Each use of an array counts, as a file can name it many times."""

    estimators: int = 0
    numbers: int = 0
    notes: dict[str, None] = field(default_factory=dict)
    versions: dict[str, None] = field(default_factory=dict)  # of scikit-learn, as the estimators state them


class EstimatorView:
    """Read access to an estimator's attributes, whether it comes from a file or is a live object."""

    def __init__(self, node: object, shared: ReadState) -> None:
        record = node if isinstance(node, Record) else record_of(node)
        self.name, self.title, self._shared = record.name, short_name(record.name), shared
        self._state: dict[str, object] = record.state if isinstance(record.state, dict) else {}
        shared.estimators += 1
        if shared.estimators > MAX_ESTIMATORS:
            raise EstimatorError(
                f"the model has more than {MAX_ESTIMATORS:,} parts, the limit. Audit a smaller model."
            )
        self.reserve(len(self._state) * 100)
        self._version = _VERSION.match(str(self.setting("_sklearn_version")))
        if self._version:
            shared.versions[self._version[0]] = None
        if patched := [key for key in self._state if _METHOD.fullmatch(key)]:
            raise UnsupportedSteps(f"{self.title}, whose {patched[0]} method was replaced")

    def child(self, node: object) -> EstimatorView:
        """A view of another node of the same model."""
        return EstimatorView(node, self._shared)

    def note(self, sentence: str) -> None:
        self._shared.notes[sentence] = None

    def reserve(self, *shape: int) -> None:
        """Count an array against the limit before it is made."""
        self._shared.numbers += math.prod(max(length, 1) for length in shape)
        if self._shared.numbers > MAX_NUMBERS:
            raise EstimatorError(
                f"with {self.title} the model holds more than {MAX_NUMBERS:,} numbers, the limit. "
                "Audit a smaller model."
            )

    def has(self, key: str) -> bool:
        return self._state.get(key) is not None

    def node(self, key: str) -> object:
        if key in self._state:
            return self._state[key]
        if not any(name.endswith("_") for name in self._state):
            raise EstimatorError(f"{self.title} is not fitted. Call its fit method first.")
        raise EstimatorError(
            f"{self.title} has no {key}, so its fit did not finish or it is older than scikit-learn 1.2. "
            "Fit it again."
        )

    def nested(self, key: str) -> EstimatorView:
        """A view of the estimator that this attribute holds."""
        return self.child(self.node(key))

    def setting(self, key: str, default: Label | None = None) -> Label | None:
        """A number, string or flag. Anything else that is not None comes out as 'custom'."""
        return _plain(self._state.get(key, default))

    def integer(self, key: str) -> int:
        if not isinstance(value := _plain(self.node(key)), int) or value < 0:
            raise self.damaged(key)
        return value

    def sequence(self, key: str) -> list[Any]:
        if not isinstance(node := self.node(key), list | tuple) or len(node) > MAX_ESTIMATORS:
            raise self.damaged(key)
        self.reserve(len(node) * 100)
        return list(node)

    def array(self, key: str, node: object = None) -> NDArray[Any]:
        """The attribute, or `node` if that is one of the attribute's elements, as a dense array."""
        node = self.node(key) if node is None else node
        if isinstance(node, list | tuple):
            self.reserve(len(node) * 100)
            return np.array([self._number(key, value) for value in node])
        if isinstance(node, int | float):
            return np.array(node)
        if (array := arrays.as_array(node)) is not None:
            self.reserve(max(array.size, array.nbytes // 8))
            return array
        if (sparse := self.child(node)).name not in _SPARSE_ROWS:
            raise self.damaged(key)
        self.reserve(*(shape := arrays.as_shape(tuple(map(_plain, sparse.sequence("_shape"))))))
        return arrays.densify(shape, *map(sparse.array, ("data", "indices", "indptr")))

    def weights(self, key: str, *shape: int | None, node: object = None) -> Tensor:
        """A float64 copy, finite and of the given shape, where None is any length above zero."""
        array = self.array(key, node)
        array = array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
        if array.dtype.kind not in "biuf" or array.ndim != len(shape) or not array.size:
            raise self.damaged(key)
        if any(wanted not in (None, length) for wanted, length in zip(shape, array.shape, strict=True)):
            raise self.damaged(key)
        if not np.isfinite(array).all():
            raise EstimatorError(f"{self.title}'s {key} holds NaN or infinite weights. Fit the model again.")
        return torch.from_numpy(np.array(array, dtype=np.float64, order="C"))

    def precision(self, key: str, node: object = None) -> torch.dtype:
        """The type of a product of float32 input with these weights."""
        node = self.node(key) if node is None else node
        if isinstance(node, list | tuple | int | float):
            return torch.float64
        array = arrays.as_array(node)
        dtype = (self.child(node).array("data") if array is None else array).dtype
        return torch.float32 if np.promote_types(dtype, np.float32) == np.float32 else torch.float64

    def labels(self, key: str) -> tuple[Label, ...]:
        array = self.array(key)
        if array.ndim != 1:
            raise self.damaged(key)
        labels = []
        for value in array:
            if (label := _plain(value, None)) is None:
                raise EstimatorError(
                    f"{self.title}'s {key} are not numbers or strings. Fit it with such labels."
                )
            self.reserve(100 + len(str(label)))
            labels.append(label)
        return tuple(labels)

    def cell(self, key: str, node: object = None) -> Label | None:
        """A value that a table's cell may hold. None stands for NaN and for pandas' NA too."""
        return self._cell(key, self.node(key) if node is None else node)

    def cells(self, key: str, node: object = None) -> list[Label | None]:
        array = self.array(key, node)
        if array.ndim != 1:
            raise self.damaged(key)
        self.reserve(len(array), 100)
        return [self._cell(key, value) for value in array]

    def _cell(self, key: str, node: object) -> Label | None:
        name = node.text if isinstance(node, Name) else getattr(node, "name", type(node).__name__)
        if node is None or name.endswith((".NA", "NAType")):
            return None
        if (value := _plain(node, None)) is None:
            raise UnsupportedSteps(f"{self.title} on cells that are neither numbers nor text, such as dates")
        return None if isinstance(value, float) and math.isnan(value) else value

    def dtype(self, key: str) -> np.dtype[Any] | None:
        """The floating type that a setting names, if it is float32 or float64."""
        node = self._state.get(key)
        if isinstance(node, Record) and node.name == "numpy.dtype":
            node = arrays.as_dtype(node)
        name = node.text if isinstance(node, Name) else str(getattr(node, "__name__", node))
        name = name.removeprefix("numpy.")
        return np.dtype(name) if name in ("float32", "float64") else None

    def function_name(self, key: str) -> str:
        node = self.node(key)
        if isinstance(node, Name):
            return node.text
        return f"{getattr(node, '__module__', '')}.{getattr(node, '__name__', '')}"

    def ufunc(self, key: str) -> str | None:
        """The name of a function of numpy or scipy.special that works on each number alone, if it is one."""
        node = self.node(key)
        if isinstance(node, np.ufunc):
            return node.__name__
        if isinstance(node, Record) and node.name == "numpy.core._ufunc_reconstruct":
            node = Name(".".join(map(str, node.args)))
        found = _UFUNC.fullmatch(node.text) if isinstance(node, Name) else None
        return found[1] if found else None

    def saved_before(self, *version: int) -> bool:
        """Whether an earlier scikit-learn than this version saved the estimator."""
        return self._version is not None and tuple(map(int, self._version.groups("0"))) < version

    def damaged(self, key: str) -> EstimatorError:
        return EstimatorError(
            f"{self.title}'s {key} has the wrong type or shape, so the model is damaged. Save it again."
        )

    def _number(self, key: str, node: object) -> int | float:
        if not isinstance(value := _plain(node), int | float):
            raise self.damaged(key)
        return value


def _plain(node: object, otherwise: Label | None = "custom") -> Label | None:
    is_scalar = not isinstance(node, Record) or node.name == arrays.SCALAR
    array = arrays.as_array(node) if is_scalar else None
    if array is not None and array.ndim == 0 and array.dtype.kind in "biufU":
        node = array.item()
    return node if node is None or isinstance(node, int | float | str) else otherwise


def run_all(tasks: Iterable[Callable[[], T]]) -> list[T]:
    """The result of every task. If some meet unsupported steps, one error lists those of all."""
    results: list[T] = []
    steps: list[str] = []
    for task in tasks:
        try:
            results.append(task())
        except UnsupportedSteps as error:
            steps += error.steps
    if steps:
        raise UnsupportedSteps(*steps)
    return results
