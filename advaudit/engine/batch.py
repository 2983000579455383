"""A batch of samples on its way through a stage, and the only calls that give them a verdict."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.attacks.confirm import Confirmed, confirm, confirm_points
from advaudit.core.verdicts import ATTACKED, CERTIFIED, UNDECIDED, Method, MethodTable, Obstacle
from advaudit.engine.branch_budget import BranchBudget
from advaudit.engine.context import StageContext
from advaudit.errors import SoundnessError
from advaudit.threats.region import Region


class Task(NamedTuple):
    """Samples for one stage. The result depends on nothing else, wherever it runs."""

    x: Tensor
    y: Tensor
    eps: Tensor
    seed: int
    precise: bool = False  # work in float64 throughout
    obstructed: Tensor | None = None  # the samples whose proof has failed on rounding or saturation alone
    find_unprovable: bool = True


class Findings(NamedTuple):
    verdict: NDArray[np.int8]  # ATTACKED, CERTIFIED or UNDECIDED for each sample
    method: NDArray[np.int8]  # indices into `methods`
    methods: tuple[str, ...]
    radius: NDArray[np.float64]  # proven: there is no error at any smaller ε
    witness_eps: NDArray[np.float64]  # the smallest ε with a confirmed witness, or ∞
    examples: NDArray[Any]  # of the attacked samples, in order
    predictions: NDArray[np.int64]
    forecast: NDArray[np.float64]  # subproblems that a proof would take; NaN if the stage has no view
    stuck: NDArray[np.bool_]  # more work at this precision will not help
    unprovable: NDArray[np.bool_]  # at an allowed point it errs under some rounding, though not as it runs
    obstacle: NDArray[np.int8]  # an Obstacle for each sample
    finished: bool  # False if the stage was cut short, so that an open sample may not have been tried


class Batch:
    """Holds the verdicts of a task. Indices are positions in it, on the context's device."""

    def __init__(self, context: StageContext, task: Task) -> None:
        self.context, self._task, device = context, task, context.control.device
        self.x, self.y, self.eps = (part.to(device) for part in task[:3])
        self.dtype = torch.float64 if task.precise else torch.float32
        self.generator = torch.Generator().manual_seed(task.seed)
        self.forecast = torch.full_like(self.eps, torch.nan)
        self.stuck = torch.zeros_like(self.eps, dtype=torch.bool)
        self.obstructed = self.stuck.clone() if task.obstructed is None else task.obstructed.to(device)
        self._method = torch.zeros_like(self.y, dtype=torch.int8)
        self._methods = MethodTable()
        self._verdict = torch.full_like(self._method, UNDECIDED)
        self._obstacle = torch.zeros_like(self._method)
        self._unprovable = torch.zeros_like(self.stuck)
        self._radius, self._witness_eps = torch.zeros_like(self.eps), torch.full_like(self.eps, torch.inf)
        self._witnesses: list[tuple[Tensor, Tensor, Tensor]] = []

    def still_open(self, samples: Tensor) -> Tensor:
        return self._verdict[samples] == UNDECIDED

    @property
    def open(self) -> Tensor:
        return (self._verdict == UNDECIDED).nonzero()[:, 0]

    def region(self, samples: Tensor, dtype: torch.dtype) -> Region:
        return self.context.threat.region(self.x[samples], self.eps[samples], dtype)

    def certify(self, samples: Tensor, method: str) -> None:
        """Record a proof at the samples' ε. Proofs and confirmed offers are the only ways to a verdict."""
        if self._attacked(samples).any():
            raise contradiction()
        self._record(samples[self.still_open(samples)], CERTIFIED, method)

    def certify_radii(self, samples: Tensor, radii: Tensor, method: str) -> None:
        """Record proofs that there is no error at any ε below `radii`. They settle a whole curve at once."""
        self._radius[samples] = torch.fmax(self._radius[samples], radii.to(self._radius))
        self.certify(samples[self._radius[samples] > self.eps[samples]], method)

    def obstruct(self, samples: Tensor, obstacle: Obstacle) -> None:
        """Note that a proof for `samples` fails only because of `obstacle`. They stay open."""
        self._obstacle[samples] = self._obstacle[samples].clamp(min=obstacle)

    def _attacked(self, samples: Tensor) -> Tensor:
        return self._verdict[samples] == ATTACKED

    def _record(self, samples: Tensor, verdict: int, method: str) -> None:
        self._verdict[samples], self._method[samples] = verdict, self._methods.number(method)

    @contextmanager
    def search(self, samples: Tensor, budget: float, method: str) -> Iterator[BranchBudget]:
        """The budget of a search on `samples`. The batch takes over its state, finished or not."""

        def probe(at: Tensor, perturbations: Tensor) -> Tensor:
            return at[self.probe(samples[at], perturbations, Method.BRANCHING_ATTACK)]

        account = BranchBudget(len(samples), budget, probe, samples.device)
        try:
            yield account
        finally:
            self.certify(samples[account.proven], method)
            self.forecast[samples], self.stuck[samples] = account.forecast, account.is_stuck

    def offer(self, samples: Tensor, perturbations: Tensor, method: str) -> None:
        """Record the perturbations (samples, 1, features) that prove adversarial. No sample may repeat."""
        if len(samples):
            index, (x, y, eps), context = samples.cpu(), self._task[:3], self.context
            proposed = perturbations[:, 0].cpu()
            confirmed = confirm(
                context.model,
                context.threat,
                x[index],
                y[index],
                eps[index],
                proposed,
                self._task.find_unprovable,
            )
            self._accept(samples, confirmed, self.eps[samples], method)

    def offer_points(self, samples: Tensor, points: Tensor, method: str, eps: Tensor | None = None) -> None:
        """Record the exact inputs (samples, features) that prove adversarial. No sample may repeat.

        They are checked at `eps`, by default the samples' own. A witness at a larger ε gives no verdict, but
        serves a curve.
        """
        if len(samples):
            index, (x, y), context = samples.cpu(), self._task[:2], self.context
            eps = self.eps[samples] if eps is None else eps.to(self.eps)
            proposed = points.cpu().double()
            confirmed = confirm_points(context.model, context.threat, x[index], y[index], eps.cpu(), proposed)
            self._accept(samples, confirmed, eps, method)

    def _accept(self, samples: Tensor, confirmed: Confirmed, eps: Tensor, method: str) -> None:
        found, unprovable = confirmed.found.to(samples.device), confirmed.unprovable.to(samples.device)
        self._witness_eps[samples] = torch.minimum(self._witness_eps[samples], eps.where(found, torch.inf))
        within = eps <= self.eps[samples]
        self._unprovable[samples[unprovable & within]] = True
        new = found & within & ~self._attacked(samples)
        if not self.still_open(samples[new]).all():
            raise contradiction()
        kept = new.cpu()
        self._witnesses.append((samples[new].cpu(), confirmed.examples[kept], confirmed.predictions[kept]))
        self._record(samples[new], ATTACKED, method)

    def probe(self, samples: Tensor, perturbations: Tensor, method: str) -> Tensor:
        """Offer the perturbations on which the attack model errs. Returns which samples are attacked.

        They may lie outside the region, and a sample may have several.
        """
        if len(samples):
            perturbations = self.region(samples, perturbations.dtype).project(perturbations)
            if (threat := self.context.threat).has_whole_numbers:
                x, eps = self.x[samples].cpu(), self.eps[samples].cpu()
                perturbations = threat.on_grid(x, perturbations[:, 0].cpu(), eps)[:, None].to(samples.device)
            hits = self._seems_to_err(self.x[samples], self.y[samples], perturbations).nonzero()[:, 0]
            if len(hits):
                unique, group = samples[hits].unique(return_inverse=True)
                last = torch.zeros_like(unique).scatter_reduce_(0, group, hits, "amax")
                self.offer(unique, perturbations[last], method)
        return self._attacked(samples)

    def _seems_to_err(self, x: Tensor, y: Tensor, perturbations: Tensor) -> Tensor:
        """By the attack model, or by the model itself if it has no gradients."""
        model, threat = self.context.model, self.context.threat
        if self.context.gradients is not None:
            target = self.context.attack_model
            return target.is_error(x.to(target.dtype), y, perturbations.to(target.dtype))
        points = threat.input_map.to(x.dtype, x.device).perturb(x, perturbations[:, 0].to(x.dtype))
        return threat.is_error(model.rule.predict(model.function.forward(points)), y)

    def findings(self, finished: bool) -> Findings:
        none = self._task.y[:0], self._task.x[:0], self._task.y[:0]
        index, examples, predictions = map(torch.cat, zip(none, *self._witnesses, strict=True))
        order = index.argsort()
        above_eps = self.eps.nextafter(torch.full_like(self.eps, torch.inf))
        radius = torch.maximum(self._radius, above_eps.where(self._verdict == CERTIFIED, 0))
        if (radius > self._witness_eps).any():
            raise contradiction()
        points = examples[order].numpy().astype(self.context.threat.example_dtype(self.context.model.dtype))
        cause = Obstacle.SATURATION if self.context.model.rule.saturates else Obstacle.ROUNDING
        self._obstacle[self._unprovable & (self._obstacle == Obstacle.NONE)] = cause
        return Findings(
            verdict=self._verdict.cpu().numpy(),
            method=self._method.cpu().numpy(),
            methods=self._methods.names,
            radius=radius.cpu().numpy(),
            witness_eps=self._witness_eps.cpu().numpy(),
            examples=points,
            predictions=predictions[order].numpy(),
            forecast=self.forecast.cpu().numpy(),
            stuck=self.stuck.cpu().numpy(),
            unprovable=self._unprovable.cpu().numpy(),
            obstacle=self._obstacle.cpu().numpy(),
            finished=finished,
        )


def contradiction() -> SoundnessError:
    return SoundnessError(
        "Internal error: a sample was both certified and attacked, so no result is reported. "
        "Please report this as a bug, with the model and the data."
    )
