"""Fit a network by Adam on mini-batches. `torch.optim` would take a second to import."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, repeat

import torch
from torch import Tensor
from torch.nn import functional

from advaudit.core.dataset import Dataset
from advaudit.train.features import FeatureUnits
from advaudit.train.mlp import MLP
from advaudit.train.objective import Objective

BATCH = 200
EPOCHS = 30
FEWEST_STEPS, MOST_STEPS = 600, 5000
RATE = 3e-3
LINEAR_RATE = 0.1  # for one feature
BETA1, BETA2 = 0.9, 0.99
RATE_WARM_UP = 0.02  # both are shares of the steps
ETA_WARM_UP = 0.2  # at full weight from the start, the penalty can pin small weights at zero
POWER_STEPS = 2


@dataclass(frozen=True)
class TrainingSchedule:
    steps: int
    seed: int
    rate: float = RATE


def default_steps(n: int) -> int:
    return min(MOST_STEPS, max(FEWEST_STEPS, EPOCHS * n // BATCH))


def default_rate(net: MLP) -> float:
    """One layer on few features needs longer steps, since its scores grow only with those few weights."""
    return max(RATE, LINEAR_RATE / math.sqrt(net.weights[0].shape[1])) if net.is_linear else RATE


def descend(
    start: MLP,
    data: Dataset,
    rows: Tensor,
    features: FeatureUnits,
    objective: Objective,
    schedule: TrainingSchedule,
) -> MLP:
    """Minimise the objective on these rows, in float32 on centred features. Returns float64."""
    generator = torch.Generator().manual_seed(schedule.seed)
    net = start.shifted(features.centre).to(torch.float32)
    parameters = [tensor.requires_grad_() for tensor in (*net.weights, *net.biases)]
    adam = _Adam(parameters, features.unit.float())
    directions = [torch.randn(len(weight), generator=generator) for weight in net.weights]
    # Drawing the classes equally often puts a rare one in every batch, which weights alone would not do.
    epochs = _balanced_epochs(rows, data.y[rows], generator) if objective.balanced else repeat(rows)
    for step, batch in enumerate(islice(_batches(epochs, generator), schedule.steps)):
        done = (step + 0.5) / schedule.steps
        scores = net.scores((data.take(batch) - features.centre).float())
        norms = torch.stack(list(map(_power_estimate, objective.penalised(net), directions)))
        warmed = replace(objective, eta=objective.eta * min(1, done / ETA_WARM_UP), balanced=False)
        gradients = torch.autograd.grad(warmed(net, scores, data.y[batch], norms), parameters)
        adam.step(gradients, schedule.rate * min(1, done / RATE_WARM_UP) * (1 - done))
    return net.to(torch.float64).shifted(-features.centre)


def _balanced_epochs(rows: Tensor, y: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
    """Yield the rows of each epoch: equally many of each class, which repeats those of a rare one."""
    classes = [rows[y == number] for number in y.unique()]
    size = math.ceil(len(rows) / len(classes))
    while True:
        shuffled = [own[torch.randperm(len(own), generator=generator)] for own in classes]
        yield torch.cat([own[torch.arange(size) % len(own)] for own in shuffled])


def _batches(epochs: Iterator[Tensor], generator: torch.Generator) -> Iterator[Tensor]:
    """Yield shuffled mini-batches, epoch after epoch."""
    for rows in epochs:
        shuffled = rows[torch.randperm(len(rows), generator=generator)]
        yield from shuffled.tensor_split(math.ceil(len(rows) / BATCH))


def _power_estimate(weight: Tensor, direction: Tensor) -> Tensor:
    """Estimate ‖weight‖_σ by power iteration. `direction` keeps the left singular vector between steps."""
    with torch.no_grad():
        for _ in range(POWER_STEPS):
            image = weight @ functional.normalize(direction @ weight, dim=0, eps=1e-30)
            if (length := image.norm()) > 0:
                direction.copy_(image / length)
    estimate: Tensor = torch.linalg.vector_norm(direction @ weight)
    return estimate


class _Adam:
    """Adam (Kingma and Ba, 2015). The first parameter's steps are scaled, column by column, by `unit`."""

    def __init__(self, parameters: list[Tensor], unit: Tensor) -> None:
        self._parameters, self._unit, self._count = parameters, unit, 0
        self._moments = [(torch.zeros_like(tensor), torch.zeros_like(tensor)) for tensor in parameters]

    def step(self, gradients: tuple[Tensor, ...], rate: float) -> None:
        self._count += 1
        rate *= (1 - BETA2**self._count) ** 0.5 / (1 - BETA1**self._count)
        for at, (gradient, (mean, square)) in enumerate(zip(gradients, self._moments, strict=True)):
            gradient = gradient * self._unit if at == 0 else gradient
            mean.lerp_(gradient, 1 - BETA1)
            square.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
            step = mean * self._unit if at == 0 else mean
            self._parameters[at].detach().addcdiv_(step, square.sqrt().add_(1e-10), value=-rate)
