"""The real-valued part of a classifier: a function from flat inputs to scores."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from advaudit.errors import InputError

# Takes one cotangent of the scores for each input, and returns the gradients at the inputs.
Pullback = Callable[[Tensor], Tensor]


class ScoreFunction(ABC):
    """What a reader builds for any kind of model. It can be pickled, for worker processes."""

    if TYPE_CHECKING:  # at run time a property here would keep subclasses from making it a field

        @property
        def in_size(self) -> int:
            """The number of features."""

    @property
    @abstractmethod
    def out_size(self) -> int:
        """The number of scores."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """The name that a report gives this kind of model, such as "mlp"."""

    @property
    def description(self) -> str:
        """The kind in words, such as "dense network"."""
        return self.kind

    @property
    @abstractmethod
    def cost(self) -> int:
        """Multiplications in one forward pass, or their equivalent."""

    @property
    def work(self) -> int:
        """The cost with its element-wise steps included. Budgets are counted in this."""
        return self.cost

    @property
    def width(self) -> int:
        """Numbers that one forward pass holds for each sample, for sizing batches."""
        return self.in_size + self.out_size

    @property
    def efficient_batch(self) -> int:
        """The fewest samples over which a pass spreads its fixed costs well, if memory allows."""
        return 16

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """(samples, scores), in the dtype of x. The function may compute in a narrower type."""

    def score_error(self, x: Tensor) -> Tensor:
        """(samples, scores): a proven bound on how far the source library's scores are from `forward(x)`.

        A model without a runtime has an error only where it survives this. ∞ means that nothing is known.
        """
        return x.new_full((len(x), self.out_size), torch.inf)

    def thresholded(self, cut: float, second_alone: bool) -> ScoreFunction:
        """For two classes: the one score that is the margin, as `Link` defines it, less `cut`."""
        raise InputError(f"A threshold cannot be applied to a model of the kind {self.kind!r}.")

    def for_input(self, dtype: np.dtype[Any]) -> Self:
        """The function as a library computes it whose precision follows the type of its input."""
        return self


class DifferentiableFunction(ScoreFunction):
    @abstractmethod
    def linearise(self, x: Tensor) -> tuple[Tensor, Pullback]:
        """The scores, and their vector-Jacobian product."""

    @abstractmethod
    def to(self, dtype: torch.dtype, device: torch.device | str = "cpu") -> Self:
        """The same function, with its weights in this type and on this device."""
