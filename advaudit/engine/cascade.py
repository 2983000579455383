"""The usual order of stages for a model with gradients and a relaxation, and the work that each may take.

Work is in the multiplications that advaudit.core.work counts.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial

from advaudit.attacks.search import BRIEF_PASSES, PASSES
from advaudit.engine import attack_stages
from advaudit.engine.gradient_free_stages import QUERIES, SHORT_QUERIES, gradient_free_attack
from advaudit.engine.stage import Stage, StagePlan

MOST_RELAXATION_WORK = 10**12  # for one sample
SMALLEST_SUBPROBLEM = 2 * 10**6  # a subproblem or a box costs this much however small the model

_SHORT_STEPS = 10  # the most that the short attack takes
_LARGE_MODEL = 10**8  # work of one pass, from which the full attack takes seconds for each sample
_REPEATS = 2  # of the attacks, at thorough effort without proofs
_SHARED_BRANCHING = 4 * 10**10  # divided among the open samples, on top of their own subproblems
_SUBPROBLEMS = 96  # for each sample, at standard effort
_LEVELS = 9  # of thorough effort, each with four times the work of the last


def _whole_batches(plan: StagePlan, passes: int) -> int:
    """The task size of a brief attack, which is no less than one batch."""
    batch = attack_stages.attack_batch_size(plan.context.model.function, "cpu")
    return max(plan.task_size(passes * plan.context.work), min(batch, 16))


def short_attack_stage(plan: StagePlan, steps: int) -> Stage:
    size = _whole_batches(plan, 3 * steps)
    return Stage(
        "short attack", partial(attack_stages.short_attack, steps=steps), size, proves=False, bisects=True
    )


def full_attack_stage(plan: StagePlan) -> Stage:
    """Its budget is the same for every model. Most samples take a small part of it."""
    passes = PASSES // plan.attack_divisor
    size = plan.task_size(passes // 4 * plan.context.work)
    run = partial(attack_stages.full_attack, passes=passes)
    return Stage("full attack", run, size, proves=False, completes_attack=True)


def full_attack_stages(plan: StagePlan) -> Iterator[Stage]:
    """The full attack. On a large model a brief one comes first, so that a timeout loses few witnesses."""
    if plan.context.work >= _LARGE_MODEL:
        size = _whole_batches(plan, 3 * BRIEF_PASSES)
        yield Stage("targeted attack", attack_stages.brief_attack, size, proves=False)
    yield full_attack_stage(plan)


def gradient_free_stage(plan: StagePlan, queries: int) -> Stage:
    # Each step is one call to the runtime, so a task needs many samples unless the model is slow.
    size = plan.task_size(min(queries, 4 * SHORT_QUERIES) * plan.context.work)
    run, is_short = partial(gradient_free_attack, queries=queries), queries <= SHORT_QUERIES
    name = "short gradient-free attack" if is_short else "gradient-free attack"
    return Stage(name, run, size, proves=False, bisects=is_short, completes_attack=not is_short)


def attacks_only(plan: StagePlan) -> Iterator[Stage]:
    """The attacks of the plan's effort, for a model that nothing is proven of. It may have no gradients."""
    if plan.effort == "theory":
        return
    has_gradients = plan.context.gradients is not None
    yield (
        short_attack_stage(plan, _SHORT_STEPS) if has_gradients else gradient_free_stage(plan, SHORT_QUERIES)
    )
    if plan.effort == "fast":
        return
    without_gradients = gradient_free_stage(plan, QUERIES // plan.attack_divisor)
    yield from full_attack_stages(plan) if has_gradients else [without_gradients]
    if plan.effort == "thorough":
        yield from _further_attacks(plan)


def _further_attacks(plan: StagePlan) -> Iterator[Stage]:
    """What `thorough` adds where no proof is in reach: other random starts, with gradients and without."""
    for _ in range(_REPEATS):
        if plan.context.gradients is not None:
            yield full_attack_stage(plan)
        yield gradient_free_stage(plan, QUERIES // plan.attack_divisor)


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
        steps = min(_SHORT_STEPS, 3 + self.relaxation_work // (100 * self.work))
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

        yield from full_attack_stages(plan)
        if not provable:
            if plan.effort == "thorough":
                yield from _further_attacks(plan)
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
