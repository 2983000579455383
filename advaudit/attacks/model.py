"""What a gradient attack sees of a classifier and a threat, whatever the family of the model."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from advaudit.attacks.gradients import GradientModel
from advaudit.core.function import Pullback
from advaudit.core.rules import Rule
from advaudit.threats.input_map import InputMap
from advaudit.threats.threat import Threat

_BFLOAT16_RESOLUTION = 2.0**-6
_AGREEMENT = 0.8  # the least cosine between a gradient in bfloat16 and the one in float32


def has_bfloat16() -> bool:
    """Return whether the processor multiplies bfloat16 itself. Emulating it is slower than float32."""
    checks = (getattr(torch.cpu, f"_is_{name}_supported", None) for name in ("avx512_bf16", "amx_tile"))
    return any(check is not None and check() for check in checks)


@dataclass(frozen=True, eq=False)
class AttackModel:
    """A classifier in the attack's working precision. Perturbations are (samples, 1, features)."""

    gradients: GradientModel  # already in `dtype` and on `device`
    rule: Rule
    threat: Threat
    dtype: torch.dtype
    device: str
    resolution: float  # an error is clear if the margin is below −resolution times the size of the scores
    check: Callable[[], None]  # called between steps; raises to end the work
    may_accelerate: bool = False  # the model is large enough for bfloat16 to pay

    @cached_property
    def input_map(self) -> InputMap:
        return self.threat.input_map.to(self.dtype, self.device)

    @cached_property
    def smoothed(self) -> AttackModel:
        """The same model with its family's surrogate gradient."""
        return replace(self, gradients=self.gradients.smoothed())

    @cached_property
    def without_early_stop(self) -> AttackModel:
        """A model on which no error is clear, so that a descent makes each one as deep as it can."""
        return replace(self, resolution=math.inf)

    @cached_property
    def _in_bfloat16(self) -> AttackModel:
        usable = self.may_accelerate and self.device == "cpu" and has_bfloat16()
        gradients = self.gradients.accelerated() if usable else self.gradients
        if gradients is self.gradients:
            return self
        return replace(self, gradients=gradients, resolution=max(self.resolution, _BFLOAT16_RESOLUTION))

    def fastest(self, x: Tensor, y: Tensor) -> AttackModel:
        """Return the model in bfloat16 if that keeps the first sample's gradient, and otherwise itself."""
        fast, x, y = self._in_bfloat16, x[:1].to(self.dtype), y[:1]
        if fast is self or not len(x):
            return self
        logits, pullback = self.gradients.linearise_logits(x)
        row = self.rule.row(y, self.margins(logits, y).argmin(1))
        gradient = self.gradient(pullback, row).double()
        rough = self.gradient(fast.gradients.linearise_logits(x)[1], row).double()
        return fast if (gradient * rough).sum() > _AGREEMENT * gradient.norm() * rough.norm() else self

    def perturb(self, x: Tensor, perturbations: Tensor) -> Tensor:
        return self.input_map.perturb(x, perturbations[:, 0])

    def gradient(self, pullback: Pullback, rows: Tensor) -> Tensor:
        """Return the gradient of rows·scores with respect to the perturbation, 0 where it is not finite."""
        return self.input_map.backward(pullback(rows.to(self.dtype))[:, None].nan_to_num(0, 0, 0))

    def margins(self, scores: Tensor, y: Tensor) -> Tensor:
        """Estimate the margin to each rival. It is infinite for a rival whose win would be no error."""
        return self.rule.leads(scores, y).where(self.threat.rivals(self.rule, y), torch.inf)

    def margin_at(self, x: Tensor, y: Tensor, perturbations: Tensor) -> Tensor:
        """Estimate how far each perturbation leaves the scores from an error."""
        margins = self.margins(self.gradients.scores(self.perturb(x, perturbations)), y)
        return margins.amin(1).nan_to_num(torch.inf)

    def is_error(self, x: Tensor, y: Tensor, perturbations: Tensor) -> Tensor:
        """Estimate which perturbations cause an error. Only `confirm` can say for certain."""
        scores = self.gradients.scores(self.perturb(x, perturbations))
        return self.threat.is_error(self.rule.answer(scores), y)
