"""What bound propagation needs to know about a nonlinearity on a range, whichever kind it is."""

import torch
from torch import Tensor

from advaudit.core.floats import sum_error
from advaudit.families.network.activations import Activation, is_positive
from advaudit.families.network.model import MaxPool
from advaudit.families.network.relaxation.lines import (
    ChosenLines,
    FixedRelaxation,
    Lines,
    NeuronBounds,
    Relaxation,
    select,
)
from advaudit.families.network.relaxation.pool import nth_largest, relax_pool
from advaudit.families.network.relaxation.rectifier import relax_relu
from advaudit.families.network.relaxation.smooth import relax_by_tangents, turning_points

__all__ = [
    "ChosenLines",
    "NeuronBounds",
    "Relaxation",
    "branching_point",
    "looseness",
    "output_range",
    "relax",
]


def relax(function: Activation | MaxPool | None, bounds: NeuronBounds) -> Relaxation:
    """The linear relaxation of a layer. Without a nonlinearity, its lines differ by the rounding alone."""
    if function is None:
        error, one = bounds.rounding_error, torch.ones_like(bounds.centre)
        lines = Lines(slope=one, intercept=-error, slope_gap=torch.zeros_like(one), intercept_gap=2 * error)
        return FixedRelaxation(torch.stack(lines), one[None])
    if isinstance(function, MaxPool):
        return relax_pool(function, bounds)
    return relax_relu(bounds) if function.name == "relu" else relax_by_tangents(function, bounds)


def output_range(function: Activation | MaxPool | None, bounds: NeuronBounds) -> tuple[Tensor, Tensor]:
    """IBP's step through a nonlinearity: bounds on the change of the outputs."""
    centre, lower, upper, _ = bounds
    forward = torch.clone if function is None else function.forward
    middle, lowest, highest = forward(centre), forward(lower), forward(upper)
    slack = 0.0
    if isinstance(function, Activation) and function.slopes[0] < 0:  # it is not monotone
        turns = turning_points(function, torch.zeros_like(centre), lower, upper)
        values = torch.stack([lowest, highest, *map(forward, turns)])
        lowest, highest, slack = values.amin(0), values.amax(0), function.slack
    if isinstance(function, Activation) and function.name == "relu":  # all three are at least 0
        size, share = middle + highest, sum_error(0, centre.dtype)
        return lowest.sub_(middle).sub_(size, alpha=share), highest.sub_(middle).add_(size, alpha=share)
    pad = sum_error(0, centre.dtype) * (middle.abs() + torch.maximum(lowest.abs(), highest.abs())) + slack
    return lowest - middle - pad, highest - middle + pad


def looseness(function: Activation | MaxPool | None, bounds: NeuronBounds, rectified: bool = False) -> Tensor:
    """For each pre-activation, about how much its relaxation loses. It is 0 for a stable neuron.

    If a pool is `rectified` by a ReLU after it, 0 counts as one more entry of each window.
    """
    lower, upper = bounds.lower, bounds.upper
    if function is None:
        return torch.zeros_like(lower)
    if isinstance(function, MaxPool):  # how far the entry and a rival can both exceed the sure maximum
        floor = function.forward(lower)[..., None, :]
        excess = (function.entries(upper) - (floor.relu() if rectified else floor)).clamp_(min=0)
        rival = nth_largest(excess, 2)
        rival = torch.maximum(rival, -floor) if rectified else rival
        return function.scattered(torch.minimum(excess, rival), lower.shape[-1])
    if not function.is_smooth:  # how deep the kinks lie inside the range
        depths = (torch.minimum(kink - lower, upper - kink).clamp_(min=0) for kink in function.kinks)
        return sum(depths, torch.zeros_like(lower))
    ends = function.forward(lower), function.forward(upper)
    gaps_to_chord = (
        (function.forward(torch.lerp(lower, upper, share)) - torch.lerp(*ends, share)).abs_()
        for share in (0.25, 0.75)
    )
    return torch.maximum(*gaps_to_chord)


def branching_point(function: Activation | MaxPool | None, bounds: NeuronBounds) -> Tensor:
    """Where to split each range: at a kink inside it, or else in the middle."""
    point = (bounds.lower + bounds.upper) / 2
    for kink in function.kinks if isinstance(function, Activation) else ():
        inside = is_positive(torch.minimum(kink - bounds.lower, bounds.upper - kink))
        point = select(inside, point.new_tensor(kink), point)
    return point
