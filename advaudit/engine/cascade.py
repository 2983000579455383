"""The usual order of stages for a model with gradients and a relaxation, and the work that each may take.

Work is in the multiplications that advaudit.core.work counts.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial

from advaudit.attacks.search import PASSES
from advaudit.engine import attack_stages
from advaudit.engine.stage import Stage, StagePlan

MOST_RELAXATION_WORK = 10**12  # for one sample
SMALLEST_SUBPROBLEM = 2 * 10**6  # a subproblem or a box costs this much however small the model

_MOST_ATTACK_WORK = 2 * 10**11  # for one sample
_SHARED_BRANCHING = 4 * 10**10  # divided among the open samples, on top of their own subproblems
_SUBPROBLEMS = 96  # for each sample, at standard effort
_LEVELS = 9  # of thorough effort, each with four times the work of the last


def affordable_gradients(plan: StagePlan) -> int:
    """The most gradients that an attack may spend on one sample."""
    return max(4, _MOST_ATTACK_WORK // (2 * plan.context.work))


def short_attack_stage(plan: StagePlan, steps: int) -> Stage:
    size = plan.task_size(3 * steps * plan.context.work)
    return Stage(
        "short attack", partial(attack_stages.short_attack, steps=steps), size, proves=False, bisects=True
    )


def full_attack_stage(plan: StagePlan) -> Stage:
    passes = min(affordable_gradients(plan), PASSES // plan.attack_divisor)
    size = plan.task_size(passes * plan.context.work)
    return Stage("full attack", partial(attack_stages.full_attack, passes=passes), size, proves=False)


class Cascade(ABC):
    """Attacks and proofs in turn, each more expensive than the last. A family supplies the proofs."""

    def __init__(self, plan: StagePlan) -> None:
        self.plan, self.work = plan, plan.context.work
        self.rivals = len(plan.context.model.rule.classes) - 1
        self.subproblem_work = max(20 * self.work, SMALLEST_SUBPROBLEM)

    @property
    @abstractmethod
    def relaxation_work(self) -> int:
        """The usual work of bounding the margins of one sample."""

    def first_proofs(self) -> Iterator[Stage]:
        """Proofs so cheap that they come before any attack."""
        yield from ()

    def relaxations(self, attack_steps: int) -> Iterator[Stage]:
        """The proofs that end `fast` effort. They may attack what they leave open for so many steps."""
        yield from ()

    @abstractmethod
    def branching(self, allowance: int, level: int) -> Iterator[Stage]:
        """Stages that may each spend `allowance` on a sample. Level 0 is `standard` effort."""

    def __iter__(self) -> Iterator[Stage]:
        plan = self.plan
        if plan.effort == "theory" or not plan.open_samples():
            return
        provable = self.relaxation_work <= MOST_RELAXATION_WORK
        steps = max(
            2, min(affordable_gradients(plan) // 4, 10, 3 + self.relaxation_work // (100 * self.work))
        )
        if provable:
            yield from self.first_proofs()
        yield short_attack_stage(plan, steps)
        if provable:
            yield from self.relaxations(steps)
        else:
            plan.skipped.append(
                f"Linear relaxation was skipped: it would take about {self.relaxation_work:.0e} "
                f"multiplications for each sample, and the limit is {MOST_RELAXATION_WORK:.0e}."
            )
        if plan.effort == "fast":
            return

        yield full_attack_stage(plan)
        if not provable:
            return
        allowance = _SUBPROBLEMS * self.subproblem_work + _SHARED_BRANCHING // max(8, plan.open_samples())
        yield from self.branching(allowance, 0)
        if plan.effort != "thorough":
            return
        for level in range(1, _LEVELS + 1):
            if not plan.open_samples():
                return
            yield from self.branching(allowance * 4**level, level)
            yield full_attack_stage(plan)
