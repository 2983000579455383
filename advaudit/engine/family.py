"""What the engine and the bounds need to know about a kind of model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from advaudit.core.classifier import Classifier, NormalisedRuntime
from advaudit.core.dataset import Dataset
from advaudit.core.function import ScoreFunction
from advaudit.core.lipschitz import Lipschitz
from advaudit.core.verdicts import Control, Method
from advaudit.engine.cascade import attacks_only
from advaudit.engine.context import GradientFactory, StageContext
from advaudit.engine.probing import probe
from advaudit.engine.stage import Stage, StagePlan
from advaudit.errors import InputError
from advaudit.threats.threat import Threat

# Takes samples and their labels. Returns their scores, and radii below which the runtime makes no error.
CleanEvaluator = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class Family(ABC):
    """The analyses of one classifier. Only `stages` is required; the defaults claim nothing.

    Scores, cost and rounding error belong to the model's ScoreFunction. A family stays in the main process:
    workers get only the model, the threat, `gradients` and each stage's `run`.
    """

    why_no_lipschitz: ClassVar[str] = "No Lipschitz bound is known for this kind of model."
    radius_method: ClassVar[str] = Method.LIPSCHITZ  # what the report credits with the clean pass's radii
    has_proofs: ClassVar[bool] = True  # if not, no float64 pass asks whether a failed witness rules one out
    needs_warm_up = False

    def __init__(self, model: Classifier) -> None:
        self.model = model
        self.full_norms = True  # if not, a large model may settle for cheap upper bounds in `lipschitz`

    @abstractmethod
    def stages(self, plan: StagePlan) -> Iterator[Stage]:
        """The stages for the plan's threat and effort, cheapest first.

        From `fast` on, every effort begins with all stages of the one below, so that it loses no verdict.
        """

    @property
    def why_no_proofs(self) -> str | None:
        """A sentence on what keeps every proof away from this model, or None if it has proofs."""
        return None if self.has_proofs else "No proof covers this kind of model."

    def attacks(self, plan: StagePlan) -> Iterator[Stage]:
        """The stages of `--effort attack`, which prove nothing."""
        return attacks_only(plan)

    @property
    def gradients(self) -> GradientFactory | None:
        """How to build the model for gradient attacks, if there is one."""
        return None

    @property
    def lipschitz(self) -> Lipschitz | None:
        """The layers' norms and the Lipschitz constants, or None for the reason in `why_no_lipschitz`."""
        return None

    @property
    def prefers_processes(self) -> bool:
        """Whether the stages hold the interpreter lock so much that forked workers beat threads."""
        return False

    def clean_evaluator(self, threat: Threat) -> CleanEvaluator:
        """The clean pass gets scores and certified radii together, since they share most of their work."""
        return lambda x, y: (self.model.function.forward(x), torch.zeros(len(x), dtype=torch.float64))

    def probe(self, data: Dataset, threat: Threat) -> None:
        """Raise InputError if the model's runtime contradicts what was read. It may refine `model`."""
        probe(self.model, data, threat)

    def warm_up(self, announce: Callable[[str], None]) -> None:  # noqa: B027
        """One-off work, such as compiling kernels. It is timed apart, and done before any worker forks."""

    def typical_distances(self, context: StageContext, x: Tensor, y: Tensor, largest: float) -> Tensor | None:
        """Estimates of some correct samples' distances to an error, if the family has a way of its own."""
        return None

    def facts(self) -> dict[str, int | float | str]:
        """Figures for `inspect` beyond the layers, by name."""
        return {}

    def normalised(self, mean: Tensor, std: Tensor) -> Classifier:
        """The classifier that first computes (x − mean) / std, for flat float64 `mean` and `std`."""
        model, support = self.model, self.model.support_vectors
        return replace(
            model,
            function=self._normalised_function(model.function, mean, std),
            runtime=model.runtime and NormalisedRuntime(model.runtime, mean.numpy(), std.numpy()),
            support_vectors=support and (self._normalised_function(support[0], mean, std), support[1]),
        )

    def _normalised_function(self, function: ScoreFunction, mean: Tensor, std: Tensor) -> ScoreFunction:
        """`function` behind the normalisation, with its rounding accounted for."""
        raise InputError(
            f"--mean and --std cannot be applied to a model of the kind {function.kind!r}. "
            "Normalise the data instead, or make the normalisation a part of the model."
        )

    def context(self, threat: Threat, control: Control) -> StageContext:
        return StageContext(self.model, threat, control, self.gradients)
