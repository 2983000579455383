"""Send the open samples of a dataset through the stages, nearest to a decision first."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from advaudit.core.dataset import Dataset
from advaudit.core.verdicts import CleanPass, Control, Obstacle
from advaudit.core.votes import Votes
from advaudit.engine.batch import Findings, Task
from advaudit.engine.context import StageContext
from advaudit.engine.enumeration import with_enumeration
from advaudit.engine.executors.allocator import release_freed_memory
from advaudit.engine.executors.cluster import cluster_workers
from advaudit.engine.executors.forks import can_fork, forked_workers
from advaudit.engine.executors.workers import Workers, thread_workers
from advaudit.engine.family import Family
from advaudit.engine.patience import Patience
from advaudit.engine.stage import Stage, StagePlan
from advaudit.threats.threat import Threat

_LARGE_MODEL = 10**9  # work of one pass, from which a stage leaves hundreds of megabytes behind

Positions = NDArray[np.int64]  # positions in the dataset

# The precision of a sample's next task. It moves on when a last-resort stage is stuck on it.
_FLOAT32, _FLOAT64, _GIVEN_UP = range(3)


class Scheduler:
    """Cuts each stage into tasks, hands them to workers, and remembers what they learnt of each sample."""

    def __init__(
        self, family: Family, context: StageContext, data: Dataset, clean: CleanPass, resources: ExitStack
    ) -> None:
        self._family, self.context, self.data, self._resources = family, context, data, resources
        self.skipped: list[str] = []
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._precision = np.full(len(data), _FLOAT32, np.int8)
        # Where rounding decides the class of the sample itself, it is the obstacle too.
        by_rounding = (~clean.agreed | context.threat.is_error(clean.prediction, data.y)).numpy()
        self.obstacle = np.where(by_rounding, Obstacle.ROUNDING, Obstacle.NONE).astype(np.int8)
        self._unprovable_from = np.full(len(data), np.inf)  # no proof exists at this ε or above
        self._forecast = np.zeros(len(data), np.float32)
        self._margin = clean.margin.numpy()
        self._rounds, self._cores = 0, torch.get_num_threads()
        # No bound can be positive on a sample that is correct only by the rule for ties.
        needs_every_margin = context.threat.targets is None and not isinstance(context.model.rule, Votes)
        self._tied = (clean.margin <= 0).numpy() & needs_every_margin
        self._defended = data.y
        if context.threat.targets is not None:
            self._defended = context.threat.defended(clean.prediction, data.y)

    def stages(self, is_open: Callable[[], NDArray[np.bool_]], attack_divisor: int = 1) -> Iterator[Stage]:
        """The family's stages. `is_open` says which samples are undecided at the moment."""

        def open_samples() -> int:
            return int((is_open() & (self._precision < _GIVEN_UP)).sum())

        plan = StagePlan(self.context, open_samples, attack_divisor, self.skipped)
        return with_enumeration(self._family.stages(plan), plan)

    @cached_property
    def workers(self) -> Workers:
        address = self.context.control.cluster
        return self._resources.enter_context(
            cluster_workers(self.context, address) if address else thread_workers(self.context, self._cores)
        )

    @cached_property
    def _forks(self) -> Workers:
        return self._resources.enter_context(forked_workers(self.context, self._cores))

    def sweep(
        self,
        stage: Stage,
        samples: Positions,
        eps: Callable[[Positions], NDArray[np.float64]],
        patience: Patience | None = None,
    ) -> Iterator[tuple[Positions, Findings]]:
        """Run one stage on `samples`, and yield each task's samples with what it found.

        Once `patience` is exhausted the later tasks count for nothing, even those that a worker has finished.
        """
        if stage.last_resort:
            self._precision[self._tied] = _GIVEN_UP
        if stage.sample_work:  # among equal forecasts, a wide margin is the likelier to be proven
            samples = samples[(-self._margin[samples]).argsort(kind="stable")]
        samples = samples[self._forecast[samples].argsort(kind="stable")]
        groups = [samples[self._precision[samples] == level] for level in (_FLOAT32, _FLOAT64)]
        size = stage.size_for(len(samples))
        parts = [group[first : first + size] for group in groups for first in range(0, len(group), size)]
        self._rounds += 1

        def task(number: int, part: Positions) -> Task:
            index = torch.from_numpy(part)
            key = self.context.control.seed % 2**64, self._rounds, number
            seed = int(np.random.SeedSequence(key).generate_state(1)[0])
            precise = bool(self._precision[part[0]] == _FLOAT64)
            x, y, budgets = self.data.take(index), self._defended[index], torch.from_numpy(eps(part))
            obstructed = torch.from_numpy(self.obstacle[part] != Obstacle.NONE)
            return Task(x, y, budgets, seed, precise, obstructed, self._family.has_proofs)

        if not parts:
            return
        if self.context.work >= _LARGE_MODEL:
            release_freed_memory()
        start = time.perf_counter()
        parallel = len(parts) > 1 and self._cores > 1
        fork = parallel and self._family.prefers_processes and can_fork(self.context.control)
        workers = self._forks if fork else self.workers
        try:
            with closing(workers.map(stage.run, map(task, range(len(parts)), parts))) as results:
                for done, (part, findings) in enumerate(zip(parts, results, strict=False), 1):
                    self._remember(stage, part, eps(part), findings)
                    yield part, findings
                    if patience is None or not findings.finished or done == len(parts):
                        continue
                    patience.record(findings.verdict)
                    if patience.is_exhausted:
                        self.skipped.append(patience.explanation)
                        self._forecast[np.concatenate(parts[done:])] = np.inf
                        break
        finally:
            self.seconds[stage.name] += time.perf_counter() - start

    def _remember(self, stage: Stage, part: Positions, eps: NDArray[np.float64], findings: Findings) -> None:
        known = ~np.isnan(findings.forecast)
        self._forecast[part[known]] = findings.forecast[known]
        self.obstacle[part] = np.maximum(self.obstacle[part], findings.obstacle)
        np.minimum.at(self._unprovable_from, part[findings.unprovable], eps[findings.unprovable])
        if stage.last_resort:
            self._precision[part] += findings.stuck | (eps >= self._unprovable_from[part])

    @property
    def stopped(self) -> str | None:
        control = self.context.control
        return "interrupted" if control.interrupted else "timeout" if control.expired else None


@contextmanager
def scheduling(
    family: Family, data: Dataset, threat: Threat, clean: CleanPass, control: Control
) -> Iterator[Scheduler]:
    """A scheduler whose workers end with the block."""
    with ExitStack() as resources:
        scheduler = Scheduler(family, family.context(threat, control), data, clean, resources)
        if control.cluster:
            _ = scheduler.workers  # an unreachable cluster is an error even if there is nothing to send
        yield scheduler
