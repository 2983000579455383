"""Make a Classifier of a model that runs, by trying it on a few inputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advaudit.core.aliases import Shape
from advaudit.core.classifier import Classifier
from advaudit.core.rules import ArgMax, OneScore
from advaudit.errors import InputError
from advaudit.families.opaque.consistency import check_consistent, with_surrogate
from advaudit.families.opaque.model import ModelSource, OpaqueFunction, OpaqueRuntime, Scale, Surrogate
from advaudit.readers.opaque.meter import Meter
from advaudit.results.counts import Label

ONE_AT_A_TIME = "Dynamic quantisation depends on the batch, so the model is run one sample at a time."
_UNMEASURED_COST = 10**5  # multiplications for a sample, besides a hundred for each feature


class NoGradient(Exception):
    """The model cannot be differentiated. The text is a clause that says why."""


@dataclass(frozen=True, eq=False)
class Runnable:
    """What a reader knows of a model that it cannot bound."""

    source: ModelSource
    shape: Shape
    dtype: np.dtype[Any]
    classes: Callable[[int], tuple[Label, ...]]  # the labels, given their number; 0 if only labels are given
    scale: Scale | None  # None: its outputs have to tell
    surrogate: Surrogate | NoGradient
    unit: float = 0  # the relative precision of its arithmetic, if that is coarser than its input's
    quantised: bool = False
    cost: int = 0  # multiplications for a sample, if they are known
    probes: Tensor | None = None  # flat inputs that it takes, if it does not take all


def opaque_classifier(model: Runnable, file_format: str, reason: str) -> Classifier:
    """`reason` completes "No proof applies because …"."""
    size = math.prod(model.shape)
    x = random_inputs(size) if model.probes is None else model.probes
    values, named = model.source.evaluate(x[:1].numpy())
    classes = model.classes(0 if values is None else max(2, values.shape[1]))
    scale = model.scale or ("score" if values is None else _scale_of(model.source, x, values.shape[1]))
    is_single = named is None and values is not None and values.shape[1] == 1
    function = OpaqueFunction(
        model.source,
        size,
        1 if is_single else len(classes),
        reason,
        model.cost or _UNMEASURED_COST + 100 * size,
        size + len(classes),
        scale,
        has_scores=values is not None,
        unit=max(model.unit, float(np.finfo(model.dtype).eps)),
        quantised=model.quantised,
    )
    scores = check_consistent(function, x)
    if isinstance(model.surrogate, NoGradient):
        function = replace(function, why_no_gradient=str(model.surrogate))
    else:
        function = with_surrogate(function, model.surrogate, x, scores)
    if function.surrogate is not None:
        with torch.no_grad(), Meter() as meter:
            function.surrogate(x[:1].float())
        function = replace(function, measured_cost=max(meter.cost, 1), measured_width=size + meter.numbers)
    rule = OneScore(classes) if is_single else ArgMax(classes)
    return Classifier(function, rule, model.shape, model.dtype, file_format, OpaqueRuntime(function, rule))


def one_row_each(name: str, shape: Shape) -> None:
    """Refuse an output whose shape for one sample is not that of class scores."""
    if math.prod(shape) != max(shape, default=1):
        raise InputError(
            f"{name} gives each sample an output of shape {list(shape)}, not one score a class. "
            "Give a classifier."
        )


def random_inputs(size: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    x = torch.cat([torch.randn(1, size, generator=generator), torch.rand(2, size, generator=generator)])
    return x.double()


def _scale_of(source: ModelSource, x: Tensor, count: int) -> Scale:
    """Whether the outputs are probabilities. A single one must stay in [0, 1] on large inputs too."""
    if count == 1:
        is_category = (x == x[0]).all(0)  # only the numbers differ between the rows
        x = torch.cat([x.where(is_category, factor * x) for factor in (1, -1, 30, -30)])
    values = source.evaluate(x.numpy()).values
    assert values is not None
    values = values[np.isfinite(values).all(1)].astype(np.float64)
    inside = len(values) and ((values >= -1e-3) & (values <= 1 + 1e-3)).all()
    return "probability" if inside and (count == 1 or np.allclose(values.sum(1), 1, atol=0.05)) else "score"
