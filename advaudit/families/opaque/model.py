"""A model that is known only by running it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.core.aliases import Array
from advaudit.core.function import ScoreFunction
from advaudit.core.rules import Rule
from advaudit.errors import InputError
from advaudit.families.network.model import Network

Scale = Literal["score", "probability", "log_probability"]

_SMALLEST_PROBABILITY = 2.0**-160  # below every positive float32
_LOWEST_SCORE = -1e30  # stands for −∞, with which a model rules a class out
_SLACK = 1e-2  # by which rounding or quantisation may take a probability out of [0, 1]
_LEAD = 1e-4  # relative; by which a label's score is put ahead


class Outputs(NamedTuple):
    """What a model gives for a batch: one of the two, or both."""

    values: Array | None  # (samples, classes), or (samples, 1) for two classes
    classes: NDArray[np.int64] | None = None  # if the model names the class itself


class ModelSource(Protocol):
    """The model on its own runtime. It can be pickled."""

    @property
    def name(self) -> str:
        """What messages call the model."""

    def evaluate(self, x: Array) -> Outputs:
        """Run the model on flat samples."""


class Surrogate(Protocol):
    """The model in torch, up to any final softmax or sigmoid. It only steers attacks, and can be pickled."""

    def __call__(self, x: Tensor) -> Tensor:
        """The logits of flat samples, of any floating type."""

    def on(self, device: torch.device | str) -> Surrogate:
        """The same, with its weights on this device."""

    def channels_last(self) -> Surrogate:
        """The same, with its convolutions in that memory format."""


@dataclass(frozen=True, eq=False)
class OpaqueFunction(ScoreFunction):
    """The runtime's own outputs as scores, so that the rule's class is the one that the model gives.

    Probabilities become their logarithms, or log-odds, since a search sees no progress where they saturate.
    """

    source: ModelSource
    in_size: int
    outputs: int
    reason: str  # completes "No proof applies because …"
    measured_cost: int
    measured_width: int
    scale: Scale = "score"
    has_scores: bool = True  # if not, the model gives only labels, and the scores are one-hot
    unit: float = 2.0**-23  # the relative precision of the runtime's arithmetic
    quantised: bool = False
    surrogate: Surrogate | None = None
    surrogate_gives_probabilities: bool = False  # no final softmax or sigmoid could be left out of it
    why_no_gradient: str = ""  # a clause, if there is no surrogate
    normalisation: tuple[Tensor, Tensor] | None = None  # the source is given (x − mean) / std
    mixing: Network | None = None  # steps such as PCA, which run after that and before the source
    threshold: float | None = None  # of two classes, the second is given from this probability or score on

    @property
    def out_size(self) -> int:
        return self.outputs if self.threshold is None else 1

    @property
    def kind(self) -> str:
        return "opaque"

    @property
    def description(self) -> str:
        return "opaque model"

    @property
    def cost(self) -> int:
        return self.measured_cost

    @property
    def width(self) -> int:
        return self.measured_width

    @property
    def efficient_batch(self) -> int:
        return 64  # its many small operations are each called from Python

    def forward(self, x: Tensor) -> Tensor:
        if not len(x):
            return x.new_empty(0, self.out_size)
        values, classes = self.source.evaluate(self._features(x.detach().cpu(), torch.float64).numpy())
        if values is None:
            return torch.nn.functional.one_hot(torch.as_tensor(classes), self.outputs).to(x)
        given = torch.tensor(values, dtype=torch.float64)
        if self.threshold is not None:
            return self._above_threshold(given, self.threshold).to(x)
        scores = self._as_scores(given)
        if classes is not None and self.outputs > 1:
            scores = _led_by(scores, torch.as_tensor(classes))
        return scores.to(x)

    def logits(self, x: Tensor, surrogate: Surrogate) -> Tensor:
        """The surrogate's estimate of `forward`, but for a shift that is common to a sample's scores."""
        logits = surrogate(self._features(x, x.dtype)).to(x.dtype)
        if self.surrogate_gives_probabilities:
            logits = (_log_odds if logits.shape[1] == 1 else _log)(logits.clamp(min=2.0**-100)).to(x.dtype)
        if self.threshold is None:
            return logits if logits.shape[1] == self.outputs else torch.cat([-logits, logits], 1) / 2
        lead = logits if logits.shape[1] == 1 else logits.diff()
        return lead - (self.threshold if self.scale == "score" else _log_odds(x.new_tensor(self.threshold)))

    def behind(self, mixing: Network) -> OpaqueFunction:
        """The function on the input of these steps."""
        return replace(self, mixing=mixing, in_size=mixing.in_size)

    def _features(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        x = x.to(dtype)
        if self.normalisation is not None:
            mean, std = self.normalisation
            x = (x - mean.to(x)) / std.to(x)
        return x if self.mixing is None else self.mixing.to(dtype, x.device).forward(x)

    def _as_scores(self, values: Tensor) -> Tensor:
        if self.scale == "score" or (self.scale == "log_probability" and values.shape[1] > 1):
            return values.clamp(min=_LOWEST_SCORE)
        probabilities = self._probabilities(values)
        return _log_odds(probabilities) if values.shape[1] == 1 else _log(probabilities)

    def _above_threshold(self, values: Tensor, threshold: float) -> Tensor:
        if self.scale == "score":
            return (values if values.shape[1] == 1 else values.diff()) - threshold
        second = self._probabilities(values)[:, -1:]
        distance = (_log_odds(second) - _log_odds(second.new_tensor(threshold))).abs()
        # The comparison itself gives the sign, whatever the logarithms round to.
        return torch.where(second >= threshold, distance, -distance.clamp(min=2.0**-100))

    def _probabilities(self, values: Tensor) -> Tensor:
        if self.scale == "log_probability":
            return values.exp()
        if (outside := (values < -_SLACK) | (values > 1 + _SLACK)).any():
            raise InputError(
                f"{self.source.name} seemed to give probabilities, but gives {values[outside][0]:.3g}. "
                "Make it end in a softmax, a sigmoid or a linear layer."
            )
        return values


def _log(probabilities: Tensor) -> Tensor:
    return probabilities.double().clamp(min=_SMALLEST_PROBABILITY).log()


def _log_odds(probabilities: Tensor) -> Tensor:
    return _log(probabilities) - _log(1 - probabilities)


def _led_by(scores: Tensor, classes: Tensor) -> Tensor:
    """One score a class, in which the model's own label wins, as it need not after a vote or a tie."""
    scores = scores.nan_to_num(_LOWEST_SCORE, -_LOWEST_SCORE)  # nothing can lead NaN or ∞
    if scores.shape[1] == 1:
        scores = torch.cat([-scores, scores], 1) / 2
    own = classes[:, None]
    rival = scores.scatter(1, own, -torch.inf).amax(1, keepdim=True)
    return scores.scatter(1, own, torch.maximum(scores.gather(1, own), rival + _LEAD * (1 + rival.abs())))


@dataclass(frozen=True, eq=False)
class OpaqueRuntime:
    """The `SourceRuntime` of an opaque function, whose scores are the runtime's and need no second run."""

    function: OpaqueFunction
    rule: Rule

    def predict(self, x: NDArray[np.float64], scores: NDArray[np.float64] | None) -> NDArray[np.int64]:
        given = self.function.forward(torch.tensor(x)) if scores is None else torch.tensor(scores)
        return self.rule.predict(given).numpy()
