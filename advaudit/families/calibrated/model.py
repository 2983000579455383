"""The mean of several models' calibrated probabilities, computed on intervals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.columns import InputColumn
from advaudit.core.function import ScoreFunction
from advaudit.core.preprocessing import Preprocessing, side_by_side
from advaudit.core.steps import Step

Ends = tuple[Tensor, Tensor]  # lower and upper bounds, each (samples, values) in float64 on the CPU
IntervalMap = Callable[[Tensor, Tensor], Ends]

_ROUNDING = 32 * float(np.finfo(np.float32).eps)  # of one step, which the library may take in float32
_LARGEST = 1e300


@dataclass(frozen=True, eq=False)
class EachColumn:
    """Each value through a monotone step of its own."""

    steps: tuple[Step, ...]

    def __call__(self, lower: Tensor, upper: Tensor) -> Ends:
        with np.errstate(all="ignore"):
            spans = [
                one.span(lower[:, at].numpy(), upper[:, at].numpy()) for at, one in enumerate(self.steps)
            ]
        least, most = (torch.from_numpy(np.stack(ends, 1)) for ends in zip(*spans, strict=True))
        return least, most


def last_value(lower: Tensor, upper: Tensor) -> Ends:
    return lower[:, -1:], upper[:, -1:]


def both_signs(lower: Tensor, upper: Tensor) -> Ends:
    """(−s, s) for one score s."""
    return torch.cat([-upper, lower], 1), torch.cat([-lower, upper], 1)


def both_probabilities(lower: Tensor, upper: Tensor) -> Ends:
    """(1 − p, p) for one probability p."""
    return torch.cat([1 - upper, lower], 1), torch.cat([1 - lower, upper], 1)


def softmax(lower: Tensor, upper: Tensor) -> Ends:
    """A share is least where its own score is, and all the others are greatest."""
    is_own = torch.eye(lower.shape[1], dtype=torch.bool)

    def share(own: Tensor, others: Tensor) -> Tensor:
        return torch.where(is_own, own[:, None], others[:, None]).softmax(2).diagonal(0, 1, 2)

    return share(lower, upper), share(upper, lower)


def normalise(lower: Tensor, upper: Tensor) -> Ends:
    """Probabilities over their sum, and equal shares where that is 0."""
    lower, upper, size = lower.clamp(min=0), upper.clamp(min=0), lower.shape[1]
    others = 1 - torch.eye(size, dtype=lower.dtype)
    least = (lower / (lower + upper @ others)).nan_to_num(1 / size)
    return least, (upper / (upper + lower @ others)).nan_to_num(1 / size)


@dataclass(frozen=True, eq=False)
class Fold:
    model: Classifier
    calibration: tuple[IntervalMap, ...]  # from its scores to each class's probability, or to the second's
    exact_steps: int = 0  # so many of the first steps are given the library's own numbers, without rounding

    def probabilities(self, lower: Tensor, upper: Tensor, rounding: float) -> Ends:
        lower, upper = lower.nan_to_num(-_LARGEST), upper.nan_to_num(_LARGEST)
        for at, step in enumerate(self.calibration):
            lower, upper = lower.clamp(-_LARGEST, _LARGEST), upper.clamp(-_LARGEST, _LARGEST)
            error = rounding if at >= self.exact_steps else 0.0
            lower, upper = step(lower - error * (1 + lower.abs()), upper + error * (1 + upper.abs()))
        return lower.nan_to_num(0), upper.nan_to_num(1)


@dataclass(frozen=True, eq=False)
class CalibratedEnsemble(ScoreFunction):
    """The scores are the mean probabilities less `offset`. With two classes there is only the second's."""

    folds: tuple[Fold, ...]
    offset: float = 0.0

    @cached_property
    def _renumbering(self) -> Preprocessing:
        """Every fold's input, side by side. Each numbers the categories that it saw in training."""
        plain = Preprocessing.identity(self.in_size)
        return side_by_side(
            [replace(plain, columns=fold.model.columns or plain.columns) for fold in self.folds]
        )

    @property
    def columns(self) -> tuple[InputColumn, ...] | None:
        return self._renumbering.columns if any(fold.model.columns for fold in self.folds) else None

    @property
    def in_size(self) -> int:
        return self.folds[0].model.function.in_size

    @property
    def out_size(self) -> int:
        classes = len(self.folds[0].model.rule.classes)
        return 1 if classes == 2 else classes

    @property
    def kind(self) -> str:
        return self.folds[0].model.kind

    @property
    def description(self) -> str:
        folds = f", the mean of {len(self.folds)} folds" if len(self.folds) > 1 else ""
        return f"calibrated {self.folds[0].model.function.description}{folds}"

    @property
    def cost(self) -> int:
        return sum(fold.model.function.cost for fold in self.folds)

    @property
    def work(self) -> int:
        return sum(fold.model.function.work for fold in self.folds)

    @property
    def width(self) -> int:
        return max(fold.model.function.width for fold in self.folds) + len(self.folds) * self.in_size

    def inputs(self, x: Tensor) -> Sequence[Tensor]:
        """The float64 rows as each fold takes them."""
        if all(column.role != "category" for column in self.columns or ()):
            return [x.double()] * len(self.folds)
        return [
            part.contiguous() for part in self._renumbering.forward(x).to(x.device).split(self.in_size, 1)
        ]

    def enclose(self, scores: Sequence[Ends], rounding: float = _ROUNDING) -> Ends:
        """Bounds on the library's scores, given bounds on those of each fold."""
        each = [
            fold.probabilities(lower.cpu(), upper.cpu(), rounding)
            for fold, (lower, upper) in zip(self.folds, scores, strict=True)
        ]
        lower, upper = (torch.stack(ends).mean(0) - self.offset for ends in zip(*each, strict=True))
        # Calibration has finite limits, which must not hide a point at which a fold has no result.
        defined = torch.cat([end.cpu() for ends in scores for end in ends], 1).isfinite().all(1, keepdim=True)
        return (lower - rounding).where(defined, -_LARGEST), (upper + rounding).where(defined, _LARGEST)

    def _scores(self, x: Tensor) -> list[Tensor]:
        return [
            fold.model.function.forward(own) for fold, own in zip(self.folds, self.inputs(x), strict=True)
        ]

    def _at(self, scores: Sequence[Tensor]) -> Tensor:
        lower, upper = self.enclose([(one, one) for one in scores], rounding=0)
        defined = torch.cat(list(scores), 1).isfinite().all(1, keepdim=True).cpu()
        return ((lower + upper) / 2).where(defined, torch.nan)

    def forward(self, x: Tensor) -> Tensor:
        return self._at(self._scores(x)).to(x)

    def score_error(self, x: Tensor) -> Tensor:
        scores = self._scores(x)
        errors = (
            fold.model.function.score_error(own) for fold, own in zip(self.folds, self.inputs(x), strict=True)
        )
        lower, upper = self.enclose([(s - error, s + error) for s, error in zip(scores, errors, strict=True)])
        middle = self._at(scores)
        return torch.maximum(upper - middle, middle - lower).nan_to_num(torch.inf).to(x)

    def thresholded(self, cut: float, second_alone: bool) -> CalibratedEnsemble:
        return replace(self, offset=self.offset + cut)

    def for_input(self, dtype: np.dtype[Any]) -> CalibratedEnsemble:
        return self.with_each(lambda model: model.given(dtype))

    def with_each(self, change: Callable[[Classifier], Classifier]) -> CalibratedEnsemble:
        """The same calibration behind changed models."""
        return replace(self, folds=tuple(replace(fold, model=change(fold.model)) for fold in self.folds))
