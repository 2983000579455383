"""The Lipschitz certificate: for each sample, a radius within which the runtime makes no error."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.floats import sum_error
from advaudit.families.network.lipschitz.constants import LipschitzAnalysis
from advaudit.families.network.lipschitz.sensitivity import Allowance
from advaudit.families.network.model import Network
from advaudit.threats.threat import Threat

_MOST_ROW_ENTRIES = 2**22
_NEGLIGIBLE = 2.0**-8  # the share of a radius that a batch's common allowance may cost
_WORTHLESS = 1 / 8  # a radius below this share of ε is not worth an allowance of its own
_BISECTIONS = 16


class RadiusProver:
    """Divides each margin, less an allowance for rounding, by the rate at which it can fall with ε."""

    def __init__(self, model: Classifier, threat: Threat, lipschitz: LipschitzAnalysis) -> None:
        self._model, self._threat, self._lipschitz = model, threat, lipschitz
        self._rates = _margin_rates(model, threat, lipschitz)

    @cached_property
    def _reach(self) -> list[Tensor]:
        """How far each value moves for each unit of ε."""
        return self._lipschitz.sensitivity.reach(self._threat.reach, self._threat.stretch)

    def evaluate(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The scores and the certified radii."""
        values = self._lipschitz.sensitivity.values(x)
        return values[-1], self._radii(values, y)

    def _radii(self, values: list[Tensor], y: Tensor) -> Tensor:
        """The radii, given the samples and then each layer's pre-activations, with the scores last.

        The allowance for rounding grows with the radius. It is taken at the real-valued function's radius,
        first for the whole batch at once, and then for each sample to which that made a difference.
        """
        fixed, per_length = self._lipschitz.rounding_error
        own_error = fixed + per_length * values[0].norm(dim=1, keepdim=True)
        margins = self._model.rule.margins(values[-1], y) - own_error
        if self._model.rule.targets is not None:
            margins = margins.where(self._model.rule.contested(y) | ~margins.isfinite(), torch.inf)
        limit = self._quotient(margins, y)
        if self._lipschitz.is_quick and not (limit > _NEGLIGIBLE * self._threat.eps).any():
            return torch.zeros_like(limit)  # on so large a network, the allowance costs more than an attack

        def within(at: Tensor, limit: Tensor, allowance: Allowance) -> Tensor:
            allowance = Allowance(allowance.margins, allowance.scores + own_error[at])
            return self._within(limit, margins[at], values[-1][at], y[at], allowance)

        def with_own_allowance(at: Tensor, limit: Tensor) -> Tensor:
            radii = [_times(reach, limit[:, None]) for reach in self._reach]
            middles = [value[at] for value in values]
            return within(at, limit, self._lipschitz.sensitivity.allowance(middles, radii, y[at]))

        ends = [(value.amin(0, keepdim=True), value.amax(0, keepdim=True)) for value in values]
        common = self._lipschitz.sensitivity.allowance(
            [low / 2 + high / 2 for low, high in ends],
            [
                high / 2 - low / 2 + _times(reach, limit.max())
                for (low, high), reach in zip(ends, self._reach, strict=True)
            ],
            y,
        )
        radius, eps = within(torch.arange(len(y)), limit, common), self._threat.eps
        at = ((radius < (1 - _NEGLIGIBLE) * limit) & (limit > _WORTHLESS * eps)).nonzero()[:, 0]
        if len(at):
            radius[at] = torch.maximum(radius[at], with_own_allowance(at, limit[at]))
        # Far from the sample the runtime may overflow, which says nothing about steps of about ε.
        if len(at := ((radius <= eps) & (limit > 2 * eps)).nonzero()[:, 0]) and eps:
            radius[at] = torch.maximum(
                radius[at], with_own_allowance(at, torch.full_like(limit[at], 2 * eps))
            )
        return radius

    def _quotient(self, margins: Tensor, y: Tensor) -> Tensor:
        """The ε at which the first of these margins could reach zero."""
        return (margins / self._rates[y]).nan_to_num(0, torch.inf).amin(1).clamp(min=0)

    def _within(
        self, limit: Tensor, margins: Tensor, scores: Tensor, y: Tensor, allowance: Allowance
    ) -> Tensor:
        """The radius, given an allowance that holds up to `limit`."""
        rule, margins = self._model.rule, margins - allowance.margins
        high = torch.minimum(limit, self._quotient(margins - (0 if rule.saturates else rule.head.gap), y))
        if not rule.saturates:
            return high

        def holds(radius: Tensor) -> Tensor:
            spread = (allowance.scores + _times(self._reach[-1], radius[:, None]))[..., None]
            gaps = rule.gaps(lambda rows: (rows @ scores[..., None] - rows.abs() @ spread)[..., 0], y)
            return (margins - _times(self._rates[y], radius[:, None]) > gaps).all(1)

        low = high.where(holds(high), 0)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            proven = holds(middle)
            low, high = middle.where(proven, low), high.where(proven, middle)
        return low


def _times(rate: Tensor, radius: Tensor) -> Tensor:
    """Their product, in which 0·∞ is 0: nothing moves."""
    return (rate * radius).nan_to_num(0, torch.inf)


def _margin_rates(model: Classifier, threat: Threat, lipschitz: LipschitzAnalysis) -> Tensor:
    """(classes, rivals): the most that each margin row can fall for each unit of ε, whatever the box."""
    function, raised = model.function, 1 + sum_error(threat.dim, torch.float64)
    rates = lipschitz.rows * (threat.stretch * raised) if threat.stretch else torch.zeros_like(lipschitz.rows)
    if not isinstance(function, Network) or len(function.layers) > 1:
        return rates
    if rates.numel() * max(threat.dim, function.out_size) <= _MOST_ROW_ENTRIES:  # the exact dual norm
        origin = torch.zeros(1, threat.dim, dtype=torch.float64)
        slopes = function.linearise(origin)[1](model.rule.rows(torch.arange(len(rates))).flatten(0, 1))
        dual = threat.dual_norm(slopes)
        rates = torch.fmin(rates, dual.view_as(rates) * raised + lipschitz.rounding_error[1] * threat.stretch)
    return rates
