"""A stage, which is one method of proof or attack, and the plan in which a family lists its stages."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from advaudit.engine.batch import Batch
from advaudit.engine.context import StageContext

TASK_WORK = 3 * 10**10  # multiplications in a task; one core does about 10¹¹ a second
_TASK_NUMBERS, _TASK_SAMPLES = 2**20, 2**14  # the most that a task holds
_DEVICE_TASKS = 16  # a GPU's tasks are so many times larger


class Stage(NamedTuple):
    name: str
    run: Callable[[Batch], None]  # can be pickled, and takes its tools from the batch's context
    size: int  # samples in a task
    proves: bool = True  # its purpose, or False for an attack; either may also find the other verdict
    bisects: bool = False  # on a curve it is cheap enough to try at any ε, not only at the easiest
    last_resort: bool = False  # a sample that is stuck here is tried in float64, then left
    exhaustive: bool = False  # a proof that also tries the worst case, so it stands for an attack
    completes_attack: bool = False  # what is open after it has been through the whole full attack
    sample_work: int = 0  # the usual work for a sample, if `standard` may drop the stage once it stops paying

    def size_for(self, samples: int) -> int:
        """An expensive stage is cut into several tasks if it has the samples, so that all cores get work."""
        return self.size if self.bisects else min(self.size, max(math.ceil(samples / 8), 64))


@dataclass(frozen=True, eq=False)
class StagePlan:
    """What a family is told while it yields stages. Each stage is made when the one before has finished."""

    context: StageContext
    open_samples: Callable[[], int]  # how many samples more work could still decide
    attack_divisor: int = 1  # a curve divides the budget of expensive attacks by this
    skipped: list[str] = field(default_factory=list)  # the family adds a sentence for each omitted stage

    @property
    def is_curve(self) -> bool:
        """Whether each sample is wanted at many values of ε, so that its distance to an error is of use."""
        return self.attack_divisor > 1

    @property
    def effort(self) -> str:
        return self.context.control.effort

    def task_size(self, work: int) -> int:
        """The usual number of samples in a task, if each takes about so much work."""
        size = min(TASK_WORK // max(1, work), _TASK_NUMBERS // self.context.model.function.in_size)
        return max(1, min(size, _TASK_SAMPLES)) * (
            1 if self.context.control.device == "cpu" else _DEVICE_TASKS
        )
