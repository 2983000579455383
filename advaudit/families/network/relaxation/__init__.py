"""What the certifier needs to know about a nonlinearity on a range, whichever kind it is."""

import torch
from torch import Tensor

from advaudit.core.linear_maps import gathered
from advaudit.families.network.activations import Activation
from advaudit.families.network.model import MaxPool
from advaudit.families.network.relaxation.lines import Choice, Fixed, Relaxation, Span, select
from advaudit.families.network.relaxation.pool import relax_pool
from advaudit.families.network.relaxation.rectifier import relax_rectifier
from advaudit.families.network.relaxation.smooth import relax_curve, turning_points
from advaudit.threats.region import rounding

__all__ = ["Choice", "Relaxation", "Span", "bend", "cut", "image", "relax"]


def relax(function: Activation | MaxPool | None, span: Span) -> Relaxation:
    if function is None:
        one = torch.ones_like(span.noise)
        return Fixed(torch.stack([one, -span.noise, 0 * one, 2 * span.noise]), one[None])
    if isinstance(function, MaxPool):
        return relax_pool(function, span)
    return relax_rectifier(span) if function.name == "relu" else relax_curve(function, span)


def image(function: Activation | MaxPool | None, span: Span) -> tuple[Tensor, Tensor]:
    """Bounds on the change of the outputs."""
    centre, lower, upper, _ = span
    forward = torch.clone if function is None else function.forward
    middle, lowest, highest = forward(centre), forward(lower), forward(upper)
    slack = 0.0
    if isinstance(function, Activation) and function.slopes[0] < 0:
        turns = [*turning_points(function, torch.zeros_like(centre), lower, upper)]
        values = torch.stack([lowest, highest, *map(forward, turns)])
        lowest, highest, slack = values.amin(0), values.amax(0), function.slack
    pad = rounding(0, centre.dtype) * (middle.abs() + torch.maximum(lowest.abs(), highest.abs())) + slack
    return lowest - middle - pad, highest - middle + pad


def bend(function: Activation | MaxPool | None, span: Span) -> Tensor:
    """For each pre-activation, how much its relaxation gives away: 0 where tighter bounds gain nothing."""
    _, lower, upper, _ = span
    if function is None:
        return torch.zeros_like(lower)
    if isinstance(function, MaxPool):
        floor = gathered(lower, function.windows).amax(-1, keepdim=True)
        excess = (gathered(upper, function.windows) - floor).clamp_(min=0)
        second = excess.topk(min(2, excess.shape[-1])).values[..., -1:]
        contested = torch.minimum(excess, second).flatten(-2)
        return torch.zeros_like(lower).index_add_(-1, function.windows.flatten(), contested)
    if not function.is_smooth:
        depths = (torch.minimum(kink - lower, upper - kink).clamp_(min=0) for kink in function.kinks)
        return sum(depths, torch.zeros_like(lower))
    ends = function.forward(lower), function.forward(upper)
    gaps = (
        (function.forward(torch.lerp(lower, upper, share)) - torch.lerp(*ends, share)).abs_()
        for share in (0.25, 0.75)
    )
    return torch.maximum(*gaps)


def cut(function: Activation | MaxPool | None, span: Span) -> Tensor:
    """Where to split each range: at a kink inside it, or else in the middle."""
    point = (span.lower + span.upper) / 2
    for kink in function.kinks if isinstance(function, Activation) else ():
        inside = torch.minimum(kink - span.lower, span.upper - kink).sign_().clamp_(min=0)
        point = select(inside, point.new_tensor(kink), point)
    return point
