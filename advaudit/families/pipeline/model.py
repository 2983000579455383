"""A score function behind per-column preprocessing."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.core.classifier import SourceRuntime
from advaudit.core.function import ScoreFunction
from advaudit.core.preprocessing import Preprocessing
from advaudit.core.work import WORK_PER_NEURON
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.model import Network

FLOAT64 = np.dtype(np.float64)


@dataclass(frozen=True, eq=False)
class PipelineFunction(ScoreFunction):
    """scores = inner(preprocessing(x)). Build it with `behind`."""

    preprocessing: Preprocessing
    inner: ScoreFunction
    data_type: np.dtype[Any] = FLOAT64  # proofs cover the steps being taken in this or any wider type
    inner_follows: bool = True  # its precision follows the type of the input, as the preprocessing's does

    @property
    def in_size(self) -> int:
        return len(self.preprocessing.columns)

    @property
    def out_size(self) -> int:
        return self.inner.out_size

    @property
    def kind(self) -> str:
        return self.inner.kind

    @property
    def description(self) -> str:
        return f"{self.inner.description} behind preprocessing"

    @property
    def cost(self) -> int:
        return self.inner.cost + self.inner.in_size

    @property
    def work(self) -> int:
        return self.inner.work + WORK_PER_NEURON * self.inner.in_size

    @property
    def width(self) -> int:
        return self.in_size + self.inner.width

    def forward(self, x: Tensor) -> Tensor:
        features = self.preprocessing.forward(x).to(x)
        scores = self.inner.forward(features)
        if features.sum().isfinite():
            return scores
        return scores.where(features.isfinite().all(1, keepdim=True), torch.nan)

    def score_error(self, x: Tensor) -> Tensor:
        features = self.preprocessing.forward(x).to(x)
        if self._is_reproducible and not narrow_types(self.data_type):
            return self.inner.score_error(features)
        ways = in_each_type(self.preprocessing, self.data_type)
        moves = (
            (torch.stack([end for way in ways for end in way.enclose(x, x)]).to(x) - features).abs().amax(0)
        )
        # Twice, since the library's rounding in the model is that at its own features.
        error = 2 * (self.inner.score_error(features) + _largest_change(self.inner, moves))
        return error.nan_to_num(math.inf, math.inf)

    @cached_property
    def _is_reproducible(self) -> bool:
        return all(feature.is_reproducible for feature in self.preprocessing.features)

    def for_input(self, dtype: np.dtype[Any]) -> PipelineFunction:
        inner = self.inner.for_input(dtype) if self.inner_follows else self.inner
        return replace(self, data_type=dtype, inner=inner)


def narrow_types(data_type: np.dtype[Any]) -> list[np.dtype[Any]]:
    """The types below float64 in which the library may work on such data."""
    types = map(np.dtype, (np.float32, np.float16))
    return [one for one in types if data_type.kind == "f" and data_type.itemsize <= one.itemsize]


def in_each_type(preprocessing: Preprocessing, data_type: np.dtype[Any]) -> list[Preprocessing]:
    """The ways in which the library may compute the features, float64 first."""
    return [preprocessing, *map(preprocessing.for_input, narrow_types(data_type))]


def behind(preprocessing: Preprocessing, function: ScoreFunction) -> PipelineFunction:
    """`function` on the features. Preprocessing of its own must take numbers."""
    if isinstance(function, PipelineFunction):
        return PipelineFunction(preprocessing.then(function.preprocessing), function.inner)
    return PipelineFunction(preprocessing, function)


def _largest_change(function: ScoreFunction, moves: Tensor) -> Tensor:
    """(samples, scores): how far the real-valued scores move, if each feature moves so far at most."""
    if isinstance(function, Network):
        changes = [moves]
        for layer in function.layers:
            parts = [op.map(torch.abs).forward(changes[source]) for source, op in layer.terms]
            changes.append(layer.spread(torch.stack(parts).sum(0)))
        return changes[-1]
    if isinstance(function, KernelMachine):
        distance = _largest_change(function.front, moves).sum(1, keepdim=True)
        total = function.absolute.forward(distance.new_ones(len(function.vectors)))
        return distance * math.sqrt(2 * function.gamma / math.e) * total
    return moves.new_full((len(moves), function.out_size), math.inf)


@dataclass(frozen=True, eq=False)
class PreprocessedRuntime:
    """A runtime that is given the features. A row for which a step has no result gets no class, or −1."""

    inner: SourceRuntime
    preprocessing: Preprocessing
    tail: Network | None = None  # steps that mix the features

    def predict(self, x: NDArray[np.float64], scores: NDArray[np.float64] | None) -> NDArray[np.int64]:
        given = self.preprocessing.forward(torch.tensor(x))
        features = np.ascontiguousarray((given if self.tail is None else self.tail.forward(given)).numpy())
        defined, classes = np.isfinite(features).all(1), np.full(len(x), -1)
        classes[defined] = self.inner.predict(features[defined], None if scores is None else scores[defined])
        return classes
