"""What the stages of one run share: the model, the threat, and the tools that are built from them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar, cast

import numpy as np
import torch

from advaudit.attacks.gradients import GradientModel
from advaudit.attacks.model import AttackModel
from advaudit.core.classifier import Classifier
from advaudit.core.verdicts import Control
from advaudit.threats.threat import Threat

T = TypeVar("T")
# Builds the model that gradient attacks differentiate, in a dtype and on a device. It can be pickled.
GradientFactory = Callable[[Classifier, Threat, torch.dtype, str], GradientModel]

_MOST_FLOAT64_WORK = 2**18  # a larger model is attacked in float32, whatever its own type
_LEAST_BFLOAT16_WORK = 3 * 10**7  # a smaller model gains nothing from bfloat16


class Expired(Exception):
    """Time is up. What was decided until now stands."""


@dataclass(eq=False)
class StageContext:
    """Each worker process has its own, and builds each tool when a stage first asks for it."""

    model: Classifier
    threat: Threat
    control: Control
    gradients: GradientFactory | None = None  # None if the family has no gradient
    closed: bool = field(default=False, init=False)  # the run is over, and every task should end
    _tools: dict[Hashable, object] = field(default_factory=dict, init=False)

    def check(self) -> None:
        """Raise Expired if the run is over. Stages call this between batches."""
        if self.closed or self.control.expired:
            raise Expired

    @cached_property
    def work(self) -> int:
        """The counted work of one forward pass."""
        return self.model.function.work

    def tool(self, build: Callable[..., T], *arguments: Hashable) -> T:
        """`build(self, *arguments)`, computed once. A family keeps its provers here."""
        key = build, arguments
        if key not in self._tools:
            self._tools[key] = build(self, *arguments)
        return cast(T, self._tools[key])

    @cached_property
    def attack_model(self) -> AttackModel:
        """The model for gradient attacks: in float32, unless it is small and works in float64 itself."""
        assert self.gradients is not None, "a family without gradients has no gradient attack"
        model, device = self.model, self.control.device
        precise = model.dtype == np.float64 and self.work < _MOST_FLOAT64_WORK
        dtype = torch.float64 if precise else torch.float32
        resolution = 16 * max(float(np.finfo(model.dtype).eps), torch.finfo(dtype).eps)
        gradients = self.gradients(model, self.threat, dtype, device)
        is_large = self.work >= _LEAST_BFLOAT16_WORK
        return AttackModel(
            gradients, model.rule, self.threat, dtype, device, resolution, self.check, is_large
        )
