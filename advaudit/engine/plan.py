"""The stages of each effort. Every effort begins with all stages of the one below, so it loses no verdict."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import torch

from advaudit.attacks.search import PASSES
from advaudit.core.rules import Votes
from advaudit.engine import attack_stages as attacks
from advaudit.engine.batch import Batch, StageContext
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network import direct_stages as proofs
from advaudit.families.network import stages as networks

# Work, in the multiplications that advaudit.core.work counts. One core does about 10¹¹ a second.
_TASK = 3 * 10**10
_MOST_RELAXATION = 10**12  # for one sample
_MOST_ATTACK = 2 * 10**11  # for one sample
_SHARED_BRANCHING = 4 * 10**10  # divided among the open samples, on top of their own subproblems
_SMALLEST_STEP = 2 * 10**6  # a subproblem or a box costs this much however small the model

_SUBPROBLEMS = 96  # for each sample, at standard effort
_LEVELS = 9  # of thorough effort, each with four times the work of the last
_FEW_FEATURES = 16
_DEVICE_TASKS = 16  # a GPU's tasks are so many times larger


class Stage(NamedTuple):
    name: str
    run: Callable[[Batch], None]
    size: int  # samples in a task
    proves: bool  # its purpose; either kind may also find the other verdict
    bisects: bool  # on a curve it is cheap enough to try at any ε, not only at the easiest
    last_resort: bool  # a sample that is stuck here is tried in float64, then left

    def size_for(self, samples: int) -> int:
        """A dear stage is cut into several tasks if it has the samples, so that all cores get work."""
        return self.size if self.bisects else min(self.size, max(-(-samples // 8), 64))


class Plan:
    def __init__(self, context: StageContext, thrift: int = 1) -> None:
        """`thrift` divides the full attack's budget."""
        self._thrift = thrift
        self._bench, self._function = context, context.model.function
        self._kernel = isinstance(self._function, KernelMachine)
        self._network = not (self._kernel or self._function.is_affine)
        self._rivals = len(context.model.rule.classes) - 1
        self.skipped: list[str] = []

    def stages(self, still_open: Callable[[], int]) -> Iterator[Stage]:
        """Each is made when the one before has finished."""
        effort, work = self._bench.control.effort, self._bench.work
        if self._function.is_affine:
            boxed = self._bench.threat.clip is not None  # otherwise each sample's radius is already exact
            yield self._stage("closed form", proofs.closed_form, 4 * self._rivals * work, bisects=boxed)
        exact = self._function.is_affine and not isinstance(self._bench.model.rule, Votes)
        if exact or effort == "theory" or not still_open():
            return
        yield from self._fast()
        if effort == "fast":
            return

        passes = min(self._gradients, PASSES // self._thrift)
        attack = self._stage(
            "full attack", partial(attacks.full_attack, passes=passes), passes * work, proves=False
        )
        yield attack
        if not self._provable:
            return
        allowance = _SUBPROBLEMS * self._subproblem + _SHARED_BRANCHING // max(8, still_open())
        yield from self._branching(allowance, 0)
        for level in range(1, 1 + _LEVELS * (effort == "thorough")):
            if not still_open():
                return
            yield from self._branching(allowance * 4**level, level)
            yield attack

    def _fast(self) -> Iterator[Stage]:
        work = self._bench.work
        if self._network and self._provable:
            yield self._stage("intervals", networks.intervals, 4 * work, bisects=True)
        steps = max(2, min(self._gradients // 4, 10, 3 + self._relaxation // (100 * work)))
        run: Callable[[Batch], None] = partial(attacks.short_attack, steps=steps)
        yield self._stage("short attack", run, 3 * steps * work, proves=False, bisects=True)
        if not self._provable:
            self.skipped.append(
                f"Linear relaxation was skipped: it would take about {self._relaxation:.0e} multiplications "
                f"for each sample, and the limit is {_MOST_RELAXATION:.0e}."
            )
        elif not self._function.is_affine:
            run = partial(networks.relax_once, attack_steps=steps) if self._network else proofs.bound_kernel
            yield self._stage("relaxation", run, self._relaxation, bisects=True)

    def _branching(self, allowance: int, level: int) -> Iterator[Stage]:
        """Stages that may each spend `allowance` on a sample. Most samples end far sooner."""
        if self._function.is_affine:
            run = partial(proofs.branch_on_duels, budget=16 * 4**level)
            yield self._stage("branching", run, _TASK // 8, last_resort=True)
            return
        if self._network:
            run = partial(networks.refine, budget=allowance // self._subproblem, level=level)
            yield self._stage("branching", run, 4 * self._relaxation + allowance // 8, last_resort=True)
        boxes = allowance // max(self._relaxation, _SMALLEST_STEP)
        if self._function.in_size <= _FEW_FEATURES or (self._kernel and boxes >= 16):
            run = partial(proofs.branch_on_inputs, budget=max(16, boxes))
            yield self._stage("input splitting", run, allowance // 4, last_resort=self._kernel)

    @cached_property
    def _relaxation(self) -> int:
        """The usual work of bounding one sample: a quarter of the neurons' sides, or a kernel's rows."""
        function, work = self._function, self._bench.work
        if isinstance(function, KernelMachine):
            return 12 * work * (self._rivals + function.out_size) + 100 * min(function.vectors.numel(), 2**18)
        rows = 2 * self._rivals * work
        return rows + (
            self._bench.graph(torch.float32).relaxation_work // 4 if rows <= _MOST_RELAXATION else 0
        )

    @property
    def _provable(self) -> bool:
        return self._relaxation <= _MOST_RELAXATION

    @property
    def _gradients(self) -> int:
        return max(4, _MOST_ATTACK // (2 * self._bench.work))

    @property
    def _subproblem(self) -> int:
        return max(20 * self._bench.work, _SMALLEST_STEP)

    def _stage(
        self,
        name: str,
        run: Callable[[Batch], None],
        work: int,
        *,
        proves: bool = True,
        bisects: bool = False,
        last_resort: bool = False,
    ) -> Stage:
        """A stage that takes about so much work for each sample."""
        scale = 1 if self._bench.control.device == "cpu" else _DEVICE_TASKS
        size = min(_TASK // max(1, work), 2**20 // self._function.in_size, 2**14)
        return Stage(name, run, max(1, size) * scale, proves, bisects, last_resort)
