"""Pipelines: the stages of the model behind the preprocessing, on a relaxation of its features."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.function import ScoreFunction
from advaudit.core.preprocessing import Feature, Preprocessing
from advaudit.core.steps import Arithmetic
from advaudit.engine.cascade import SMALLEST_SUBPROBLEM, Cascade, attacks_only
from advaudit.engine.context import GradientFactory
from advaudit.engine.family import Family
from advaudit.engine.stage import Stage, StagePlan
from advaudit.errors import InputError
from advaudit.families.pipeline import stages
from advaudit.families.pipeline.bins import attack_bins, goals_of_attack
from advaudit.families.pipeline.gradients import PipelineGradients
from advaudit.families.pipeline.model import PipelineFunction
from advaudit.families.pipeline.space import FeatureSpace, feature_space
from advaudit.threats.threat import Threat

_SPLITTING = "input splitting"
_TASK_FEATURES = 2**18  # the most that a task holds, since relaxing them takes dozens of arrays of this size


class PipelineFamily(Family):
    why_no_lipschitz = (
        "The model reads categories, missing cells or curved steps on single columns, so it is no network "
        "of linear layers on the raw columns."
    )

    def __init__(self, model: Classifier, family_of: Callable[[Classifier], Family]) -> None:
        super().__init__(model)
        self.inner = family_of(_inner_model(model))

    def stages(self, plan: StagePlan) -> Iterator[Stage]:
        return iter(_PipelineCascade(plan, self.inner)) if self.inner.has_proofs else attacks_only(plan)

    @property
    def why_no_proofs(self) -> str | None:
        return self.inner.why_no_proofs

    @cached_property
    def gradients(self) -> GradientFactory | None:
        inner = self.inner.gradients
        return inner and partial(_gradients, inner)

    @property
    def prefers_processes(self) -> bool:
        return self.inner.prefers_processes

    def facts(self) -> dict[str, int | float | str]:
        return {"features after preprocessing": self.inner.model.function.in_size, **self.inner.facts()}

    def _normalised_function(self, function: ScoreFunction, mean: Tensor, std: Tensor) -> ScoreFunction:
        if not all(column.movable for column in self.model.columns or ()):
            raise InputError(
                "--mean and --std cannot be applied to a model that reads categories or drops columns. "
                "Make the normalisation a part of the pipeline."
            )
        features = (
            Feature(column, (Arithmetic("subtract", centre), Arithmetic("divide", scale)))
            for column, (centre, scale) in enumerate(zip(mean.tolist(), std.tolist(), strict=True))
        )
        assert isinstance(function, PipelineFunction)
        first = Preprocessing(function.preprocessing.columns, tuple(features))
        return replace(function, preprocessing=first.then(function.preprocessing))


def _inner_model(model: Classifier) -> Classifier:
    assert isinstance(model.function, PipelineFunction)
    inner = model.function.inner
    return replace(model, function=inner, input_shape=(inner.in_size,), runtime=None, columns=None)


def _gradients(
    inner: GradientFactory, model: Classifier, threat: Threat, dtype: torch.dtype, device: str
) -> PipelineGradients:
    assert isinstance(model.function, PipelineFunction)
    space = FeatureSpace(model.function.preprocessing, threat)
    behind = inner(_inner_model(model), space.inner_threat, dtype, device)
    return PipelineGradients(behind.function, behind, space)


class _PipelineCascade(Cascade):
    """Attacks and input splitting work on the raw columns, and every other proof is the inner family's."""

    def __init__(self, plan: StagePlan, inner: Family) -> None:
        super().__init__(plan)
        self._gradients, self._space = inner.gradients, plan.context.tool(feature_space)
        context = plan.context.tool(stages.inner_context, self._gradients)
        listed = inner.stages(replace(plan, context=context))
        self._proofs = (stage for stage in listed if stage.proves and stage.name != _SPLITTING)
        self._next: Stage | None = None
        self._is_linear = context.model.kind == "linear"

    @property
    def relaxation_work(self) -> int:
        return 20 * self.rivals * self.work

    def __iter__(self) -> Iterator[Stage]:
        if self._is_linear:  # its closed form comes first at every effort
            first = self._wrapped(next(self._proofs))
            yield first._replace(bisects=True)
            if first.exhaustive:
                return
        yield from super().__iter__()

    def relaxations(self, attack_steps: int) -> Iterator[Stage]:
        """The inner family's proofs that come before any branching."""
        if self.plan.context.tool(goals_of_attack):
            size = self.plan.task_size(1000 * self.work)
            yield Stage("attack across jumps", attack_bins, size, proves=False, bisects=True)
        self._next = next(self._proofs, None)
        while self._next is not None and self._next.bisects:
            yield self._wrapped(self._next)
            self._next = next(self._proofs, None)

    def branching(self, allowance: int, level: int) -> Iterator[Stage]:
        while (stage := self._next) is not None:
            yield self._wrapped(stage)
            self._next = next(self._proofs, None)
            if stage.last_resort:
                break
        boxes = 4 * allowance // max(self.relaxation_work, SMALLEST_SUBPROBLEM)
        run = partial(stages.split_input, budget=boxes)
        yield Stage(_SPLITTING, run, self.plan.task_size(allowance // 4))

    def _wrapped(self, stage: Stage) -> Stage:
        run = partial(stages.on_features, run=stage.run, gradients=self._gradients)
        exact = self._space.is_affine and not self.plan.context.threat.has_whole_numbers
        size = min(stage.size, max(1, _TASK_FEATURES // self._space.inner_threat.dim))
        size = size if self.plan.context.control.device == "cpu" else stage.size
        return stage._replace(run=run, size=size, exhaustive=stage.exhaustive and exact)
