"""Feed-forward networks: interval arithmetic, CROWN, α-CROWN, the separable dual, and branch and bound."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.function import ScoreFunction
from advaudit.core.rules import ArgMax
from advaudit.engine.cascade import MOST_RELAXATION_WORK, Cascade
from advaudit.engine.context import GradientFactory
from advaudit.engine.family import CleanEvaluator, Family
from advaudit.engine.stage import Stage, StagePlan
from advaudit.families.network import stages
from advaudit.families.network.builder import Builder
from advaudit.families.network.dual import stages as dual
from advaudit.families.network.gradients import NetworkGradients
from advaudit.families.network.lipschitz.certificate import RadiusProver
from advaudit.families.network.lipschitz.constants import LipschitzAnalysis, analyse_network
from advaudit.families.network.margin_bounds import FEW_FEATURES, FEWEST_BOXES, affordable_boxes
from advaudit.families.network.mixtures import branch_on_mixtures
from advaudit.families.network.model import Network
from advaudit.families.network.tools import bound_graph
from advaudit.threats.threat import Threat

LARGEST_FORKED_MODEL = 10**8  # work of one pass; a larger model's threads rarely wait, and share its memory
_DEEP = 12  # layers
_DUAL_PASSES = 100  # about the work of a brief dual; where CROWN takes more, the dual goes first
_DUAL_SUBPROBLEMS = 32  # for each sample of a network that is too large for CROWN


class NetworkFamily(Family):
    def stages(self, plan: StagePlan) -> Iterator[Stage]:
        return iter(NetworkCascade(plan))

    @property
    def gradients(self) -> GradientFactory:
        return _gradients

    @cached_property
    def lipschitz(self) -> LipschitzAnalysis:
        assert isinstance(self.model.function, Network)
        return analyse_network(self.model.function, self.model.rule, self.full_norms)

    @property
    def prefers_processes(self) -> bool:
        return self.model.function.work <= LARGEST_FORKED_MODEL

    def clean_evaluator(self, threat: Threat) -> CleanEvaluator:
        return RadiusProver(self.model, threat, self.lipschitz).evaluate

    def _normalised_function(self, function: ScoreFunction, mean: Tensor, std: Tensor) -> Network:
        assert isinstance(function, Network)
        return behind_normalisation(function, mean, std, self.model.dtype)


def _gradients(model: Classifier, threat: Threat, dtype: torch.dtype, device: str) -> NetworkGradients:
    assert isinstance(model.function, Network)
    return NetworkGradients.of(model.function, model.rule, dtype, device)


def behind_normalisation(network: Network, mean: Tensor, std: Tensor, dtype: np.dtype[Any]) -> Network:
    """The network on (x − mean) / std, which is computed in `dtype` but no more coarsely than float32."""
    builder = Builder(network.in_size, np.promote_types(dtype, np.float32))
    return builder.finish(builder.network(builder.scale(builder.input, 1 / std, -mean / std), network))


def crown_work(cascade: Cascade) -> int:
    """The usual work of CROWN on one sample: the margin rows, and a quarter of the neurons' two bounds."""
    rows = 2 * cascade.rivals * cascade.work
    if rows > MOST_RELAXATION_WORK:
        return rows  # out of reach anyway, so the graph is not built
    network = cascade.plan.context.model.function
    assert isinstance(network, Network)
    # Deep in a network each neuron depends on much of it, and the graph alone would take gigabytes.
    estimate = network.width * network.work // 16
    if len(network.layers) > _DEEP and estimate > 10 * MOST_RELAXATION_WORK:
        return estimate
    return rows + bound_graph(cascade.plan.context, torch.float32).crown_multiplications // 4


class NetworkCascade(Cascade):
    @cached_property
    def relaxation_work(self) -> int:
        return crown_work(self)

    def __iter__(self) -> Iterator[Stage]:
        """The dual needs no pass for each neuron, so it also runs where the relaxation is out of reach."""
        function, provable = self.plan.context.model.function, self.relaxation_work <= MOST_RELAXATION_WORK
        assert isinstance(function, Network)
        applies = not function.is_affine and self.relaxation_work >= _DUAL_PASSES * self.work
        share, attacked = dual.LIKELY_SHARE if provable else dual.POSSIBLE_SHARE, False
        for stage in super().__iter__():
            yield stage
            if applies and not stage.proves and not attacked:
                attacked, run = True, partial(dual.without_relaxation, least_share=share)
                yield Stage(
                    "separable dual", run, self.plan.task_size(_DUAL_PASSES * self.work // 4), bisects=True
                )
        if attacked and not provable and self.plan.effort != "fast":
            budget = _DUAL_SUBPROBLEMS * (16 if self.plan.effort == "thorough" else 1)
            run = partial(dual.without_relaxation, least_share=share, budget=budget)
            work = 4 * _DUAL_PASSES * self.work
            yield Stage("branching", run, self.plan.task_size(work), last_resort=True, sample_work=work)

    def first_proofs(self) -> Iterator[Stage]:
        yield Stage("intervals", stages.intervals, self.plan.task_size(4 * self.work), bisects=True)

    def relaxations(self, attack_steps: int) -> Iterator[Stage]:
        run = partial(stages.relax_once, attack_steps=attack_steps)
        work = self.relaxation_work
        yield Stage("relaxation", run, self.plan.task_size(work), bisects=True, sample_work=work)

    def branching(self, allowance: int, level: int) -> Iterator[Stage]:
        run = partial(stages.refine, budget=allowance // self.subproblem_work, level=level)
        work = 4 * self.relaxation_work + allowance // 8
        # The tasks are sized for samples that end early. One that fails has used all its allowance.
        yield Stage("branching", run, self.plan.task_size(work), last_resort=True, sample_work=4 * work)
        rule, threat = self.plan.context.model.rule, self.plan.context.threat
        if rule.targets and isinstance(rule, ArgMax) and not rule.saturates:
            run = partial(branch_on_mixtures, budget=allowance // self.subproblem_work)
            yield Stage("branching", run, self.plan.task_size(work))
        if int((threat.reach > 0).sum()) <= FEW_FEATURES or threat.has_whole_numbers:
            boxes = max(FEWEST_BOXES, affordable_boxes(allowance, self.relaxation_work))
            run = partial(stages.split_input, budget=boxes)
            yield Stage("input splitting", run, self.plan.task_size(allowance // 4))
