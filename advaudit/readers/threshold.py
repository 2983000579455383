"""Put a decision threshold on a two-class model, whatever its format and its family."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.function import ScoreFunction
from advaudit.core.head import Head
from advaudit.core.linear_maps import Dense
from advaudit.core.link import Link
from advaudit.core.rules import OneScore
from advaudit.errors import InputError
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.builder import Builder
from advaudit.families.network.model import Network
from advaudit.families.opaque.model import OpaqueFunction, OpaqueRuntime
from advaudit.families.pipeline.model import PipelineFunction


@runtime_checkable
class ScoringRuntime(Protocol):
    """A `SourceRuntime` that also shows its own values of the function's scores."""

    def predict(self, x: NDArray[np.float64], scores: NDArray[np.float64] | None) -> NDArray[np.int64]: ...

    def scores(self, x: NDArray[np.float64]) -> NDArray[np.float64]: ...


@dataclass(frozen=True, eq=False)
class _ThresholdRuntime:
    inner: ScoringRuntime
    function: ScoreFunction  # before the threshold
    row: Tensor  # from its scores to the margin
    cut: float

    def predict(self, x: NDArray[np.float64], scores: NDArray[np.float64] | None) -> NDArray[np.int64]:
        if not len(x):
            return np.empty(0, np.int64)
        if scores is not None:  # the reading is checked as it would be without a threshold
            self.inner.predict(x, self.function.forward(torch.tensor(x)).numpy())
        return np.asarray(self.inner.scores(x) @ self.row.numpy() >= self.cut, np.int64)


def with_threshold_option(model: Classifier, threshold: float | None) -> Classifier:
    """The model under --threshold, which replaces any threshold of its own."""
    if threshold is None:
        return model
    if (count := len(model.rule.classes)) != 2:
        raise InputError(f"--threshold is for a model with two classes, and this one has {count}.")
    origin = {name: getattr(model, name) for name in ("format", "path", "sha256", "notes")}
    plain = replace(model.unthresholded or model, **origin)
    if isinstance(plain.function, OpaqueFunction):
        return _opaque(plain, plain.function, threshold)
    if plain.link is None:
        raise InputError(
            "--threshold: this model's probability does not follow from one margin between its two classes, "
            "so no threshold on it can be audited. Leave the option out."
        )
    _check_range(plain.link.on == "probability", threshold)
    return thresholded(plain, plain.link, threshold)


def _check_range(on_probability: bool, threshold: float) -> None:
    if on_probability and not 0 <= threshold <= 1:
        raise InputError(
            f"--threshold is {threshold:g}, and this model gives a probability. Give one between 0 and 1."
        )


def _opaque(model: Classifier, function: OpaqueFunction, threshold: float) -> Classifier:
    if not function.has_scores:
        raise InputError("--threshold needs a probability or a score, and this model gives only labels.")
    _check_range(function.scale != "score", threshold)
    function, rule = replace(function, threshold=threshold), OneScore(model.rule.classes, at_zero=1)
    link = Link("score" if function.scale == "score" else "probability")
    runtime = OpaqueRuntime(function, rule)
    return replace(model, function=function, rule=rule, runtime=runtime, link=link, threshold=threshold)


def thresholded(model: Classifier, link: Link, threshold: float, strict: bool = False) -> Classifier:
    """The model that gives its second class where `link` reaches the threshold, or passes it if `strict`.

    A margin within the link's rounding error of the cut gets no proof, and without a runtime no witness.
    """
    cut, error = link.cut(threshold, strict)
    if not math.isfinite(cut + error):
        raise InputError(
            f"At a threshold of {threshold:g} the model gives the same class for every input, or its answer "
            "depends on rounding alone. Give a threshold inside the range of its probabilities."
        )
    weights = [1.0] if model.function.out_size == 1 else [0.0 if link.second_alone else -1.0, 1.0]
    row, runtime = torch.tensor(weights, dtype=torch.float64), model.runtime
    return replace(
        model,
        function=_above(model.function, row, cut),
        with_gaps=model.with_gaps and _above(model.with_gaps, row, cut),
        rule=OneScore(model.rule.classes, int(not strict), head=Head(slack=error)),
        runtime=_ThresholdRuntime(runtime, model.with_gaps or model.function, row, cut)
        if isinstance(runtime, ScoringRuntime)
        else None,
        link=link,
        threshold=threshold,
        unthresholded=model,
    )


def _above(function: ScoreFunction, row: Tensor, cut: float) -> ScoreFunction:
    """The one score row·scores − cut."""
    if isinstance(function, PipelineFunction):
        return replace(function, inner=_above(function.inner, row, cut))
    if isinstance(function, KernelMachine):
        return replace(function, intercept=function.intercept - cut)
    if not isinstance(function, Network):
        return function.thresholded(cut, second_alone=not row[0])
    builder = Builder(function.in_size)
    scores = builder.cast(builder.network(builder.input, function), torch.float64)
    margin = scores if len(row) == 1 else builder.linear(scores, Dense(row[None]))
    return builder.finish(builder.shift(margin, row.new_tensor([-cut])))
