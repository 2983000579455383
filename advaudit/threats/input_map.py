"""The linear map from a perturbation, in units of each feature's budget, to a change of the input."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from advaudit.core.compose import compose
from advaudit.core.linear_maps import Linear, diagonal


@dataclass(frozen=True, eq=False)
class InputMap:
    """It is diagonal and has no negative entry, so `forward` also maps the half-widths of a box."""

    _factors: Tensor | None = None  # None is the identity, which costs nothing

    @property
    def is_identity(self) -> bool:
        return self._factors is None

    def forward(self, perturbation: Tensor) -> Tensor:
        """Return the change of the input."""
        return perturbation if self._factors is None else perturbation * self._factors

    def backward(self, gradient: Tensor) -> Tensor:
        """Turn a gradient with respect to the input into one with respect to the perturbation."""
        return self.forward(gradient)

    def inverse(self, change: Tensor) -> Tensor:
        """Return the perturbation that makes this change. It is infinite where a frozen feature changes."""
        return change if self._factors is None else (change / self._factors).where(change != 0, 0)

    def perturb(self, x: Tensor, perturbation: Tensor) -> Tensor:
        """Return the perturbed input."""
        return x + perturbation if self._factors is None else torch.addcmul(x, perturbation, self._factors)

    def then(self, op: Linear) -> Linear:
        """Return the map u → op(forward(u))."""
        return op if self._factors is None else compose(diagonal(self._factors), op)

    def to(self, dtype: torch.dtype, device: torch.device | str = "cpu") -> InputMap:
        return self if self._factors is None else InputMap(self._factors.to(device, dtype))
