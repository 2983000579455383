"""RBF support vector machines: Taylor bounds, tangents and chords, and input splitting."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.function import ScoreFunction
from advaudit.engine.cascade import Cascade
from advaudit.engine.context import GradientFactory
from advaudit.engine.family import CleanEvaluator, Family
from advaudit.engine.stage import Stage, StagePlan
from advaudit.families.kernel import stages
from advaudit.families.kernel.gradients import KernelGradients
from advaudit.families.kernel.lipschitz import analyse_kernel_machine
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.kernel.tangents import RANGES_UP_TO
from advaudit.families.network.family import LARGEST_FORKED_MODEL, behind_normalisation
from advaudit.families.network.lipschitz.certificate import RadiusProver
from advaudit.families.network.lipschitz.constants import LipschitzAnalysis
from advaudit.families.network.margin_bounds import FEW_FEATURES, FEWEST_BOXES, affordable_boxes
from advaudit.families.network.model import Network
from advaudit.threats.threat import Threat


class KernelFamily(Family):
    def stages(self, plan: StagePlan) -> Iterator[Stage]:
        return iter(_KernelCascade(plan))

    @property
    def gradients(self) -> GradientFactory:
        return _gradients

    @cached_property
    def lipschitz(self) -> LipschitzAnalysis:
        return analyse_kernel_machine(_machine(self.model), self.model.rule)

    @property
    def prefers_processes(self) -> bool:
        return self.model.function.work <= LARGEST_FORKED_MODEL

    def clean_evaluator(self, threat: Threat) -> CleanEvaluator:
        return RadiusProver(self.model, threat, self.lipschitz).evaluate

    def _normalised_function(self, function: ScoreFunction, mean: Tensor, std: Tensor) -> ScoreFunction:
        if isinstance(function, KernelMachine):
            return replace(function, front=behind_normalisation(function.front, mean, std, self.model.dtype))
        assert isinstance(function, Network)  # the front of the stored support vectors
        return behind_normalisation(function, mean, std, self.model.dtype)


def _machine(model: Classifier) -> KernelMachine:
    assert isinstance(model.function, KernelMachine)
    return model.function


def _gradients(model: Classifier, threat: Threat, dtype: torch.dtype, device: str) -> KernelGradients:
    return KernelGradients.of(_machine(model), threat, dtype, device)


class _KernelCascade(Cascade):
    @cached_property
    def relaxation_work(self) -> int:
        """The margin rows and some other duels, and the range of each distance to a support vector."""
        machine = _machine(self.plan.context.model)
        ranges = 100 * min(machine.vectors.numel(), RANGES_UP_TO)
        return 12 * self.work * min(self.rivals + machine.out_size, 6 * self.rivals) + ranges

    def relaxations(self, attack_steps: int) -> Iterator[Stage]:
        yield Stage("relaxation", stages.relax, self.plan.task_size(self.relaxation_work), bisects=True)

    def branching(self, allowance: int, level: int) -> Iterator[Stage]:
        boxes = affordable_boxes(allowance, self.relaxation_work)
        threat = self.plan.context.threat
        if boxes >= FEWEST_BOXES or int((threat.reach > 0).sum()) <= FEW_FEATURES or threat.has_whole_numbers:
            run = partial(stages.split_input, budget=max(FEWEST_BOXES, boxes))
            yield Stage("input splitting", run, self.plan.task_size(allowance // 4), last_resort=True)
