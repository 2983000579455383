"""The family of models that advaudit can run and not bound. It has attacks and no proofs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.function import ScoreFunction
from advaudit.engine.cascade import attacks_only
from advaudit.engine.context import GradientFactory
from advaudit.engine.family import Family
from advaudit.engine.stage import Stage, StagePlan
from advaudit.families.opaque.consistency import check_consistent, with_surrogate
from advaudit.families.opaque.gradients import OpaqueGradients, SurrogateFunction
from advaudit.families.opaque.model import OpaqueFunction
from advaudit.threats.threat import Threat

_PROBE_WORK = 2**28  # multiplications for each run of the samples that are checked
_FEWEST_PROBES, _MOST_PROBES = 2, 256
_LARGEST_FORKED_MODEL = 2**22  # multiplications; a smaller one spends its time in Python


class OpaqueFamily(Family):
    why_no_lipschitz = "The model can only be attacked, so it has no norms and no Lipschitz bound."
    has_proofs = False

    def stages(self, plan: StagePlan) -> Iterator[Stage]:
        function = _function(self.model)
        if function.surrogate is None and plan.effort != "theory":
            plan.skipped.append(f"Gradient attacks were skipped because {function.why_no_gradient}.")
        return attacks_only(plan)

    @property
    def why_no_proofs(self) -> str:
        return f"The model is only attacked. No proof applies because {_function(self.model).reason}."

    @property
    def gradients(self) -> GradientFactory | None:
        return None if _function(self.model).surrogate is None else _gradients

    @property
    def prefers_processes(self) -> bool:
        """Without a surrogate the model may use OpenMP, which does not survive a fork."""
        function = _function(self.model)
        return function.surrogate is not None and function.work <= _LARGEST_FORKED_MODEL

    def probe(self, data: Dataset, threat: Threat) -> None:
        """Repeat on real samples what the reader checked on random ones, which may take other branches."""
        function = _function(self.model)
        count = min(max(_PROBE_WORK // function.work, _FEWEST_PROBES), _MOST_PROBES, len(data))
        x = data.take(torch.linspace(0, len(data) - 1, count).long())
        scores = check_consistent(function, x)
        if function.surrogate is not None and function.threshold is None:
            self.model = replace(self.model, function=with_surrogate(function, function.surrogate, x, scores))

    def facts(self) -> dict[str, int | float | str]:
        function = _function(self.model)
        if function.surrogate is None:
            return {"gradient": f"none, because {function.why_no_gradient}"}
        gradient = "straight-through" if function.quantised else "exact"
        return {"gradient": gradient, "multiplications": function.cost}

    def _normalised_function(self, function: ScoreFunction, mean: Tensor, std: Tensor) -> ScoreFunction:
        assert isinstance(function, OpaqueFunction)
        return replace(function, normalisation=(mean, std))


def _function(model: Classifier) -> OpaqueFunction:
    assert isinstance(model.function, OpaqueFunction)
    return model.function


def _gradients(model: Classifier, threat: Threat, dtype: torch.dtype, device: str) -> OpaqueGradients:
    function = _function(model)
    assert function.surrogate is not None
    return OpaqueGradients(SurrogateFunction(function, function.surrogate).to(dtype, device))
