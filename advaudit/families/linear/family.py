"""Affine models, which are networks without a nonlinearity. Their worst case has a closed form."""

from collections.abc import Iterator
from functools import cached_property, partial

from advaudit.core.rules import Votes
from advaudit.engine.cascade import Cascade
from advaudit.engine.stage import TASK_WORK, Stage, StagePlan
from advaudit.families.linear.stages import branch_on_duels, closed_form
from advaudit.families.network.family import NetworkFamily, crown_work


class LinearFamily(NetworkFamily):
    def stages(self, plan: StagePlan) -> Iterator[Stage]:
        """The closed form decides everything but a one-vs-one vote, in which a lost duel is no error yet."""
        rule = self.model.rule
        size = plan.task_size(4 * (len(rule.classes) - 1) * plan.context.work)
        boxed = not plan.context.threat.is_uniform  # otherwise each sample's radius is already exact
        one_vs_one = isinstance(rule, Votes)
        yield Stage("closed form", closed_form, size, bisects=boxed, exhaustive=not one_vs_one)
        if one_vs_one:
            yield from _VoteCascade(plan)

    @property
    def prefers_processes(self) -> bool:
        return False


class _VoteCascade(Cascade):
    @cached_property
    def relaxation_work(self) -> int:
        return crown_work(self)

    def branching(self, allowance: int, level: int) -> Iterator[Stage]:
        run = partial(branch_on_duels, budget=16 * 4**level)
        yield Stage("branching", run, self.plan.task_size(TASK_WORK // 8), last_resort=True)
