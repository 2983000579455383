"""The adversary's goal: which predictions count as errors."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.rules import Rule


@dataclass(frozen=True, eq=False)
class Goal:
    # The class numbers that count as errors. None stands for every wrong class.
    targets: tuple[int, ...] | None = field(default=None, kw_only=True)

    def is_error(self, prediction: Tensor, y: Tensor) -> Tensor:
        """Return where predicting these classes for the labels y is a success for the adversary."""
        if self.targets is None:
            return prediction != y
        return (prediction != y) & torch.isin(prediction, prediction.new_tensor(self.targets))

    def is_certain_error(self, rule: Rule, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        """Return where the prediction is an error for all scores between the bounds."""
        certain = rule.loses(lower, upper, y)
        if self.targets is not None:
            for harmless in set(range(len(rule.classes))).difference(self.targets):
                certain &= rule.loses(lower, upper, torch.full_like(y, harmless))
        return certain

    def rivals(self, rule: Rule, y: Tensor) -> Tensor:
        """Return which of the rule's margin rows, (samples, rivals), are against a class that is an error."""
        rows = torch.arange(len(rule.classes) - 1, device=y.device)
        return self.is_error(rule.rival(y[:, None], rows), y[:, None])

    def defended(self, prediction: Tensor, y: Tensor) -> Tensor:
        """Return the class that proofs and attacks start from: the clean prediction, unless it is an error.

        It differs from the label only with targets, where any class that is no target will do.
        """
        return y.where(self.is_error(prediction, y), prediction)

    def aimed(self, model: Classifier) -> Classifier:
        """Return the model with a rule whose proofs and attacks are about the targets alone."""
        if self.targets is None or len(model.rule.classes) == 2:
            return model
        return replace(model, rule=replace(model.rule, targets=self.targets))
