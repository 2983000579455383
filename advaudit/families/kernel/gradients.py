"""How attacks differentiate a kernel machine."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from advaudit.attacks.gradients import GradientModel
from advaudit.families.kernel.model import KernelMachine
from advaudit.threats.input_map import InputMap
from advaudit.threats.threat import Threat

_KERNEL_ENTRIES = 2**22  # held at once


@dataclass(frozen=True, eq=False)
class KernelGradients(GradientModel):
    """Far from every support vector the machine is flat, so some restarts head straight for one of them."""

    function: KernelMachine
    input_map: InputMap

    @staticmethod
    def of(machine: KernelMachine, threat: Threat, dtype: torch.dtype, device: str) -> KernelGradients:
        return KernelGradients(machine.to(dtype, device), threat.input_map.to(dtype, device))

    def starts(self, x: Tensor, rows: Tensor) -> Tensor:
        """Return the shortest perturbation to the nearest support vector at which the row is negative."""
        machine = self.function
        features = machine.front.forward(x)
        used = rows.any(0)
        negative = rows[:, used].to(x.dtype) @ self._support_scores[used] < 0
        nearest = machine.squared_distances(features).masked_fill_(~negative, torch.inf).argmin(1)
        return ((machine.vectors[nearest] - features) @ self._front_inverse.T)[:, None]

    @cached_property
    def _support_scores(self) -> Tensor:
        machine = self.function
        scores = machine.vectors.new_empty(machine.out_size, len(machine.vectors))
        size = max(1, _KERNEL_ENTRIES // machine.width)
        for part, columns in zip(machine.vectors.split(size), scores.split(size, 1), strict=True):
            columns.copy_(machine.scores(machine.kernel(part)).T)
        return scores

    @cached_property
    def _front_inverse(self) -> Tensor:
        """The matrix from a change of the kernel's features to the shortest perturbation that makes it."""
        front = self.function.front
        matrix = front.layers[0].terms[0].op.backward(torch.eye(front.out_size).to(self.function.vectors))
        inverse: Tensor = torch.linalg.pinv(self.input_map.backward(matrix))
        return inverse
