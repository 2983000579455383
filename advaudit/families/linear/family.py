"""Affine models, which are networks without a nonlinearity. Their worst case has a closed form."""

from collections.abc import Iterator
from functools import cached_property, partial

from advaudit.core.votes import Votes
from advaudit.engine.attack_stages import linear_edges
from advaudit.engine.cascade import Cascade, full_attack_stage, short_attack_stage
from advaudit.engine.stage import TASK_WORK, Stage, StagePlan
from advaudit.families.linear.stages import (
    branch_on_duels,
    closed_form,
    margins_decide,
    solve_targets,
    split_whole_numbers,
)
from advaudit.families.network.family import NetworkFamily, crown_work

_TARGET_STEPS = 20
_LEVELS = {"fast": 1, "standard": 2, "thorough": 5}  # of splitting, each with 16 times the boxes of the last


class LinearFamily(NetworkFamily):
    def stages(self, plan: StagePlan) -> Iterator[Stage]:
        """The closed form decides everything but votes, targets and whole numbers.

        A lost duel is no error yet, a target must beat every class, and the worst point may be off the grid.
        """
        rule, threat, work = self.model.rule, plan.context.threat, plan.context.work
        size = plan.task_size(4 * (len(rule.classes) - 1) * work)
        boxed = not threat.is_uniform  # otherwise each sample's radius is already exact
        exhaustive = margins_decide(plan.context)
        yield Stage("closed form", closed_form, size, bisects=boxed or not exhaustive, exhaustive=exhaustive)
        if exhaustive:
            return
        if isinstance(rule, Votes):
            yield from _VoteCascade(plan)
            return
        if rule.targets is not None:
            yield short_attack_stage(plan, _TARGET_STEPS)
            programs = plan.task_size(TASK_WORK // 64)
            exact = not threat.has_whole_numbers
            yield Stage("linear programs", solve_targets, programs, bisects=True, exhaustive=exact)
        if threat.has_whole_numbers and plan.effort != "theory":
            for level in range(_LEVELS[plan.effort]):
                yield _splitting(plan, level)
        if threat.has_whole_numbers and plan.effort in ("standard", "thorough"):
            yield full_attack_stage(plan)
        yield Stage("near misses", linear_edges, size, proves=False)

    @property
    def prefers_processes(self) -> bool:
        return False


def _splitting(plan: StagePlan, level: int) -> Stage:
    boxes = 256 * 16**level
    run = partial(split_whole_numbers, budget=boxes)
    return Stage("input splitting", run, plan.task_size(boxes * 2**14), bisects=not level)


class _VoteCascade(Cascade):
    @cached_property
    def relaxation_work(self) -> int:
        return crown_work(self)

    def branching(self, allowance: int, level: int) -> Iterator[Stage]:
        run = partial(branch_on_duels, budget=16 * 4**level)
        yield Stage("branching", run, self.plan.task_size(TASK_WORK // 8), last_resort=True)
        if self.plan.context.threat.has_whole_numbers:
            yield _splitting(self.plan, level // 2 + 1)
