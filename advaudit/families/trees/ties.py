"""Decision rules that also count a tie as lost. Trees have exact scores, and their votes do tie."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from advaudit.core.rules import ArgMax, LastArgMax, OneScore, Rule


def tie_winner(rule: Rule) -> int:
    """1 if the first of two classes with equal scores wins, −1 if the last does, and 0 if that is unknown."""
    operations = {step.operation for step in rule.head.steps}
    if rule.head.slack or "sigmoid" in operations or (isinstance(rule, LastArgMax) and rule.saturates):
        return 0  # an approximation need not keep the order of close scores
    return -1 if isinstance(rule, LastArgMax) or (isinstance(rule, OneScore) and rule.at_zero) else 1


class _LosesTies(Rule):
    def loses(self, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        if isinstance(self, OneScore):  # the first class stands at zero
            lower, upper = (torch.cat([torch.zeros_like(end), end], 1) for end in (lower, upper))
        own, order = (
            upper.gather(1, y[:, None]),
            y[:, None] - torch.arange(len(self.classes), device=y.device),
        )
        gap = self.head.gaps(lower, own, torch.zeros_like(order == 0)) if self.saturates else self.head.gap
        wins = (lower - own > gap) | ((lower >= own) & (tie_winner(self) * order > 0))
        return (wins & (order != 0)).any(1)


@dataclass(frozen=True)
class _OneScore(_LosesTies, OneScore): ...


@dataclass(frozen=True)
class _ArgMax(_LosesTies, ArgMax): ...


@dataclass(frozen=True)
class _LastArgMax(_LosesTies, LastArgMax): ...


def counting_ties(rule: Rule) -> Rule:
    """The same rule, which knows that a class loses to an equal one that comes before it."""
    exact = (
        _OneScore if isinstance(rule, OneScore) else _LastArgMax if isinstance(rule, LastArgMax) else _ArgMax
    )
    return exact(**{field.name: getattr(rule, field.name) for field in fields(rule)})
