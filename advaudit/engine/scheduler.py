"""Send the open samples of a dataset through the stages, nearest to a decision first."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.rules import Votes
from advaudit.core.verdicts import CleanPass, Control, Obstacle
from advaudit.engine.batch import Findings, StageContext, Task
from advaudit.engine.executors.cluster import cluster_workers
from advaudit.engine.executors.forks import forked_workers, forks_pay
from advaudit.engine.executors.workers import Workers, thread_workers
from advaudit.engine.plan import Plan, Stage
from advaudit.threats.threat import Threat

Samples = NDArray[np.int64]


class Scheduler:
    def __init__(
        self, context: StageContext, data: Dataset, clean: CleanPass, thrift: int, resources: ExitStack
    ) -> None:
        self.context, self.data, self._resources = context, data, resources
        self.plan = Plan(context, thrift)
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.given_up = np.zeros(len(data), np.int8)  # 1: stuck in float32; 2: in float64 too
        # Where rounding decides the class of the sample itself, it is the obstacle too.
        by_rounding = (~clean.agreed | (clean.prediction != data.y)).numpy()
        self.obstacle = np.where(by_rounding, Obstacle.ROUNDING, Obstacle.NONE).astype(np.int8)
        self._unprovable_from = np.full(len(data), np.inf)  # no proof exists at this ε or above
        self._forecast = np.zeros(len(data), np.float32)
        self._rounds, self._cores = 0, torch.get_num_threads()
        # No bound can be positive on a sample that is correct only by the rule for ties.
        self._tied = (clean.margin <= 0).numpy() & (not isinstance(context.model.rule, Votes))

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
        self, stage: Stage, samples: Samples, eps: Callable[[Samples], NDArray[np.float64]]
    ) -> Iterator[tuple[Samples, Findings]]:
        """Run one stage on `samples`, and yield each task's samples with what it found."""
        if stage.last_resort:
            self.given_up[self._tied] = 2
        samples = samples[self._forecast[samples].argsort(kind="stable")]
        groups = [samples[self.given_up[samples] == level] for level in (0, 1)]
        size = stage.size_for(len(samples))
        parts = [group[first : first + size] for group in groups for first in range(0, len(group), size)]
        self._rounds += 1

        def task(number: int, part: Samples) -> Task:
            index = torch.from_numpy(part)
            key = self.context.control.seed % 2**64, self._rounds, number
            seed = int(np.random.SeedSequence(key).generate_state(1)[0])
            precise = bool(self.given_up[part[0]])
            x, y, obstructed = self.data.take(index), self.data.y[index], self.obstacle[part] != Obstacle.NONE
            return Task(x, y, torch.from_numpy(eps(part)), seed, precise, torch.from_numpy(obstructed))

        if not parts:
            return
        start = time.perf_counter()
        workers = self._forks if len(parts) > 1 and forks_pay(self.context, self._cores) else self.workers
        try:
            for part, findings in zip(
                parts, workers.map(stage.run, map(task, range(len(parts)), parts)), strict=False
            ):
                known = ~np.isnan(findings.forecast)
                self._forecast[part[known]] = findings.forecast[known]
                at, limit = eps(part), self._unprovable_from[part]
                self._unprovable_from[part] = limit = np.where(
                    findings.unprovable, np.minimum(at, limit), limit
                )
                self.given_up[part] += (findings.stuck | (at >= limit)) & stage.last_resort
                self.obstacle[part] = np.maximum(self.obstacle[part], findings.obstacle)
                yield part, findings
        finally:
            self.seconds[stage.name] += time.perf_counter() - start

    @property
    def stopped(self) -> str | None:
        control = self.context.control
        return "interrupted" if control.interrupted else "timeout" if control.expired else None


@contextmanager
def scheduling(
    model: Classifier, data: Dataset, threat: Threat, clean: CleanPass, control: Control, thrift: int = 1
) -> Iterator[Scheduler]:
    with ExitStack() as resources:
        scheduler = Scheduler(StageContext(model, threat, control), data, clean, thrift, resources)
        if control.cluster:
            _ = scheduler.workers  # an unreachable cluster is an error even if there is nothing to send
        yield scheduler
