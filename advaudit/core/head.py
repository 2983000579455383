"""What a runtime does between the scores and the label, and the gap between scores that survives it.

In exact arithmetic these steps keep the order of the scores. Rounded, they make close scores tie, and a
sigmoid also makes all large scores tie at 1 and all very negative ones at 0.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor

# "sigmoid" is an approximation with an absolute error, as in onnxruntime. "logistic" is 1 / (1 + exp(−s))
# as written, which keeps its relative accuracy until exp overflows. "round" is a cast, or a pair's 1 − p.
Operation = Literal["sigmoid", "logistic", "softmax", "log_softmax", "log", "normalise", "round"]

# Errors in unit roundoffs of the arithmetic. onnxruntime's sigmoid was measured at 3, and its softmax at 4.
_SIGMOID_ERROR = 6
_FUNCTION_ERROR = 8


class HeadStep(NamedTuple):
    operation: Operation
    dtype: torch.dtype  # of its result

    @property
    def arithmetic(self) -> torch.dtype:
        return torch.promote_types(self.dtype, torch.float32)

    @property
    def unit(self) -> float:
        """The unit roundoff of the arithmetic."""
        return torch.finfo(self.arithmetic).eps / 2

    @property
    def narrowing(self) -> float:
        """The relative error of rounding the result to a type that is narrower than the arithmetic."""
        return 0.0 if self.dtype == self.arithmetic else torch.finfo(self.dtype).eps / 2

    @property
    def underflow(self) -> float:
        """The absolute error of a tiny result. The arithmetic may flush subnormal numbers to zero."""
        subnormal = 2 * self.narrowing * torch.finfo(self.dtype).smallest_normal
        return 4 * torch.finfo(self.arithmetic).smallest_normal + subnormal

    def apply(self, values: Tensor) -> Tensor:
        values = values.to(self.arithmetic)
        match self.operation:
            case "sigmoid":
                values = 0.5 + (values / 2).tanh() / 2
            case "logistic":
                values = 1 / (1 + (-values).exp())
            case "softmax":
                values = values.softmax(-1)
            case "log_softmax":
                values = values.log_softmax(-1)
            case "log":
                values = values.log()
            case "normalise":
                values = (values / values.sum(-1, keepdim=True)).nan_to_num(0)
        return values.to(self.dtype)


class _Separation(NamedTuple):
    """Values p > q keep their order if p − q > absolute + relative · p."""

    absolute: float
    relative: float


@dataclass(frozen=True)
class Head:
    """The steps in the order in which they run. Without any, the label comes from the scores themselves."""

    steps: tuple[HeadStep, ...] = ()
    size: int = 2  # the number of classes
    stored: bool = False  # the last result is an output, so the runtime cannot keep it in a wider type
    slack: float = 0.0  # what steps that are not listed, such as a threshold on a probability, add to the gap

    @property
    def saturates(self) -> bool:
        """Whether the gap that is needed depends on where the scores lie."""
        return bool(self.steps) and self.steps[0].operation in ("sigmoid", "logistic")

    def apply(self, scores: Tensor) -> Tensor:
        """The head's output, close to the runtime's. This is an estimate, and enters no bound."""
        for step in self.steps:
            scores = step.apply(scores)
        return scores

    @cached_property
    def gap(self) -> float:
        """A lead above this survives the head. If it saturates, that holds only for a lead over zero."""
        if self.saturates:
            return float(self._rivalled_up_to(torch.zeros((), dtype=torch.float64)))
        # The scores are probabilities wherever the relative part is not zero.
        return sum(self._separation) + self.slack

    def gaps(self, lower: Tensor, upper: Tensor, wins_ties: Tensor) -> Tensor:
        """For a saturating head, the lead that a score of at least `lower` needs over one of at most `upper`.

        It is −∞ where those bounds alone settle the matter, and ∞ where no lead is enough. Float64.
        """
        absolute, relative = self._separation
        lower = lower.double().nan_to_num(-math.inf, math.inf, -math.inf)
        upper = upper.double().nan_to_num(math.inf, math.inf, -math.inf)
        bottom, top = self._constant_outside
        highest = self._rivalled_up_to(upper)
        highest = torch.where(wins_ties, highest.clamp(max=top), highest)
        # The score logit(p) is safe from those below logit(q), where q = (1 − relative) p − absolute.
        # Their distance is log(p / q), which falls with p, plus log((1 − q) / (1 − p)), which rises.
        least = wins_ties.double() * (math.exp(bottom) / 2)  # a rival that is not exactly 0 is above this
        p = torch.maximum(lower.sigmoid(), (least + absolute) / (1 - relative))
        q = torch.maximum((1 - relative) * p - absolute, least)
        below = torch.where(q > absolute / 2**20, (p / q).log(), math.inf)
        below = torch.where(q == least, (p / least).log(), below)
        above = ((absolute + relative) / (-highest).sigmoid()).log1p()
        gaps = ((below + above) * (1 + 2**-20) + 2**-50).nan_to_num(math.inf, math.inf)
        return gaps.masked_fill((lower > highest) | (wins_ties & (upper < bottom)), -math.inf)

    @cached_property
    def ends(self) -> tuple[float, float]:
        """For a saturating head, about where its output reaches 0 and 1. These are an attack's goals."""
        first = self.steps[0]
        coarsest = torch.finfo(max((step.dtype for step in self.steps), key=lambda one: torch.finfo(one).eps))
        floor = math.log(coarsest.smallest_normal) + math.log(coarsest.eps / 2)
        limit = first.unit / 4 if first.operation == "sigmoid" else 1 / torch.finfo(first.arithmetic).max
        return max(floor, math.log(limit)), -math.log(coarsest.eps / 8)

    def _rivalled_up_to(self, rival: Tensor) -> Tensor:
        """A score above the result is sure to beat `rival`."""
        absolute, relative = self._separation
        odds = (rival.sigmoid() + absolute) / ((-rival).sigmoid() - absolute - relative).clamp(min=0)
        score = odds.log()
        return score + 2**-50 * (1 + score.abs())

    @cached_property
    def _constant_outside(self) -> tuple[float, float]:
        """Scores below the first give exactly 0. None gives more than those above the second do."""
        first = self.steps[0]
        if any(step.operation not in ("normalise", "round") for step in self.steps[1:]):
            return -math.inf, math.inf
        exact = first.operation == "logistic"
        top = -math.log(first.unit) + 1 if exact else math.inf
        if self.stored and len(self.steps) == 1 and first.narrowing:
            top = -math.log(first.narrowing / 2) + 0.1
        return (-math.inf if first.arithmetic == torch.float64 else -90.0 if exact else -19.0), top

    @cached_property
    def _separation(self) -> _Separation:
        """The separation that the scores need or, if the head saturates, that their exact sigmoids need."""
        needed = _Separation(0.0, 0.0)
        for number in reversed(range(len(self.steps))):
            needed = self._needed_before(number, needed)
        return needed if sum(needed) < 0.5 else _Separation(math.inf, 0.0)

    def _needed_before(self, number: int, needed: _Separation) -> _Separation:
        """The separation that a step's inputs need for its results to have the `needed` one."""
        step, earlier = self.steps[number], {one.operation for one in self.steps[:number]}
        absolute = needed.absolute + step.underflow
        relative = needed.relative + 2 * step.narrowing
        error = 2 * _FUNCTION_ERROR * step.unit
        match step.operation:
            case "round":
                return _Separation(absolute, relative + 2 * step.unit)
            case "normalise":  # the divisor is common to all, and at most the number of classes
                return _Separation(self.size * absolute, relative + 4 * step.unit)
            case "log":
                smallest = step.underflow / 2**24 if earlier & {"sigmoid", "logistic"} else 1 / self.size
                depth = 1 - math.log(max(smallest, math.ulp(0)))
                return _Separation(step.underflow, absolute + (relative + error) * depth)
            case "log_softmax":  # the largest result is at least −log(size)
                return _Separation(absolute + (relative + error) * (1 + math.log(self.size)), 0.0)
            case "softmax":  # the largest result is at least 1 / size
                share = self.size * absolute + relative + error
                return _Separation(-math.log1p(-share) if share < 1 else math.inf, 0.0)
        if step.operation == "sigmoid":
            absolute += 2 * _SIGMOID_ERROR * step.unit
        else:  # each of its three operations may be rounded to a narrow type
            relative += error + 4 * step.narrowing
        if not number:
            return _Separation(absolute, relative)
        if "log" in earlier:
            return _Separation(math.inf, 0.0)
        return _Separation((absolute + relative) * 4 * (self.size + 1), 0.0)  # over its least slope there
