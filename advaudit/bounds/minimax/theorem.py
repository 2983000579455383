"""Theorem 1 of Tu, Zhang and Tao: R_P(f, 𝓑) ≤ T1 + T2 + T3 + T4 + T5."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import NamedTuple

import torch

from advaudit.bounds.minimax.classes import LinearClass, ModelClass, class_of, on_grid
from advaudit.bounds.minimax.domain import InputBall, find_domain
from advaudit.bounds.minimax.duality import Psi
from advaudit.bounds.minimax.losses import Hinge, Loss, Ramp, linear_lambda, network_lambda
from advaudit.bounds.minimax.witness import steepest
from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.lipschitz import Lipschitz
from advaudit.core.outward import exp_up, finite, log, log_sum
from advaudit.core.verdicts import CleanPass
from advaudit.errors import InputError, SoundnessError
from advaudit.results.theorem import Constants, LambdaPlus, Lemma2, Terms, Theorem1
from advaudit.threats.threat import Threat

OVERFLOW = "The total is beyond the range of float64."


class LogSamplingTerms(NamedTuple):
    """ln T3, ln T4 and ln T5: the terms that fall as 1/√n."""

    complexity: float
    lambda_range: float
    confidence: float

    @property
    def total(self) -> float:
        """T3 + T4 + T5."""
        return sum(map(exp_up, self))


@dataclass(frozen=True)
class Setting:
    """What the sampling terms depend on, apart from the class of models and δ."""

    n: int  # independent draws
    eps_b: float
    domain: InputBall

    def log_lambda_eps(self, model_class: ModelClass) -> float:
        """Λ_ε = min(M / ε_B, λ⁺_class), and 0 when ε = 0."""
        if self.eps_b == 0:
            return -math.inf
        return min(log(model_class.maximum) - log(self.eps_b), model_class.log_lambda)

    def log_confidence(self, maximum: float, log_delta: float) -> float:
        """T5 = M √(ln(1/δ) / 2n)."""
        return log(maximum) + log(-log_delta / (2 * self.n)) / 2

    def sampling(self, model_class: ModelClass, log_delta: float) -> LogSamplingTerms:
        """T3 = 24 ℭ / √n, T4 = 12 √π Λ_ε diam(Z) / √n, and T5."""
        complexity = log(24 / math.sqrt(self.n)) + model_class.log_entropy
        factor = log(12 * math.sqrt(math.pi / self.n))
        lambda_range = factor + self.log_lambda_eps(model_class) + log(self.domain.diameter)
        confidence = self.log_confidence(model_class.maximum, log_delta)
        return LogSamplingTerms(complexity, lambda_range, confidence)


def theorem1(
    model: Classifier,
    data: Dataset,
    threat: Threat,
    clean: CleanPass,
    lipschitz: Lipschitz,
    *,
    delta: float = 0.05,
    gamma: float = 1.0,
    radius: float | None = None,
    seed: int = 0,
) -> Theorem1:
    """Every term for this model and sample. `radius` is a declared bound on the clean inputs' length."""
    n, eps_b = len(data), threat.eps_b
    setting = Setting(data.independent, eps_b, find_domain(data, threat, clean.length, radius))
    found = class_of(model, lipschitz, setting.domain.radius, gamma)
    model_class, reason = (None, found) if isinstance(found, str) else (found, None)
    loss = _loss(model, model_class, lipschitz, gamma)

    psi = Psi(*loss.pieces(clean.margin), n)
    corollary = _corollary_lambda(model_class, clean, loss)
    lambda_plus = min(psi.lambda_plus, corollary)
    slopes = steepest(model, data, clean.margin, loss, setting.domain, seed)

    empirical = float(loss(clean.margin).mean())
    adversary = lambda_plus * eps_b if eps_b else 0.0
    local_risk = min(empirical + psi.minimum(eps_b), empirical + adversary, loss.maximum)
    # λ⁺ ≤ L_m / γ says how large T2 can be when λ⁺ itself overflows.
    log_lambda = log(lambda_plus) if math.isfinite(lambda_plus) else lipschitz.log_upper - log(gamma)
    log_terms = [log(empirical), log_lambda + log(eps_b)]

    if model_class is None:
        sampling = LogSamplingTerms(-math.inf, -math.inf, setting.log_confidence(loss.maximum, log(delta)))
        complexity = lambda_range = sampling_sum = rigorous_sum = math.inf
    else:
        sampling = setting.sampling(model_class, log(delta))
        complexity, lambda_range = exp_up(sampling.complexity), exp_up(sampling.lambda_range)
        rounded, log_share = on_grid(model_class)
        sampling_sum = sampling.total
        # A union bound over a grid of classes pays for choosing the class after training.
        rigorous_sum = setting.sampling(rounded, log(delta) + log_share).total
    log_terms += sampling
    total, rigorous_total = empirical + adversary + sampling_sum, empirical + adversary + rigorous_sum

    return Theorem1(
        loss=loss.name,
        corollary=None if model_class is None else model_class.corollary,
        terms=Terms(
            empirical,
            finite(adversary),
            finite(complexity),
            finite(lambda_range),
            exp_up(sampling.confidence),
        ),
        total=finite(total),
        class_selection=rigorous_sum - sampling_sum if math.isfinite(rigorous_total) else None,
        rigorous_total=finite(rigorous_total),
        vacuous=not rigorous_total < 1,
        reason=reason or (None if math.isfinite(total) else OVERFLOW),
        log10_total=None if model_class is None else log_sum(log_terms) / math.log(10),
        largest_term=fields(Terms)[log_terms.index(max(log_terms))].name,
        samples_needed=_samples_needed(setting.n, sampling_sum, 1 - empirical - adversary),
        lambda_plus=LambdaPlus(
            lower=_below(slopes.loss, lambda_plus, "λ⁺"),
            upper=finite(lambda_plus),
            pairs=finite(psi.lambda_plus),
            corollary=finite(corollary),
        ),
        constants=_constants(setting, model_class, loss),
        lemma1=psi.lemma1(lambda_plus, eps_b, loss.maximum),
        lemma2=Lemma2(local_risk, finite(local_risk + sampling_sum)),
        lipschitz_lower=_below(slopes.margin, loss.lipschitz, "the margin's Lipschitz constant"),
    )


def _loss(model: Classifier, model_class: ModelClass | None, lipschitz: Lipschitz, gamma: float) -> Loss:
    constant = math.inf if lipschitz.upper is None else lipschitz.upper
    if not isinstance(model_class, LinearClass):
        return Ramp(gamma, constant)
    if not model_class.reach < 1e300:
        raise InputError(
            f"The scores of {model.path or 'the model'} overflow on the domain. Check --clip and --radius."
        )
    return Hinge(model_class.reach, constant)


def _corollary_lambda(model_class: ModelClass | None, clean: CleanPass, loss: Loss) -> float:
    """The paper's bound on λ⁺, or inf for a model that it has none for."""
    if model_class is None:
        return math.inf
    if isinstance(model_class, LinearClass):
        return float(linear_lambda(clean.margin, torch.tensor(loss.lipschitz, dtype=torch.float64)))
    product = torch.tensor(exp_up(model_class.log_product), dtype=torch.float64)
    return float(network_lambda(clean.margin, clean.spread, product, model_class.gamma))


def _below(witnessed: float, proven: float, name: str) -> float:
    """A lower bound, which only rounding may put above its upper bound."""
    if witnessed > 1.001 * proven + 1e-6:
        raise SoundnessError(f"A slope of {witnessed:g} was found, above the bound {proven:g} on {name}.")
    return min(witnessed, proven)


def _samples_needed(n: int, sampling_sum: float, room: float) -> float | None:
    """The n at which T3 + T4 + T5, which fall as 1/√n, would fit into `room` = 1 − T1 − T2."""
    if room <= 0:
        return None
    needed = n * (sampling_sum / room) * (sampling_sum / room)
    return float(math.ceil(needed)) if math.isfinite(needed) else None


def _constants(setting: Setting, model_class: ModelClass | None, loss: Loss) -> Constants:
    return Constants(
        M=loss.maximum,
        gamma=loss.gamma if isinstance(loss, Ramp) else None,
        radius=setting.domain.radius,
        radius_source=setting.domain.source,
        diam=setting.domain.diameter,
        entropy_integral=None if model_class is None else finite(exp_up(model_class.log_entropy)),
        lambda_eps=None if model_class is None else finite(exp_up(setting.log_lambda_eps(model_class))),
        lambda_class=None if model_class is None else finite(exp_up(model_class.log_lambda)),
        biased=None if model_class is None else model_class.biased,
        weight_norm=model_class.weight_norm if isinstance(model_class, LinearClass) else None,
        width=None if model_class is None else model_class.width,
    )
