"""The exact answer for a subproblem in which the network is linear."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from advaudit.certify.ascent import Splits
from advaudit.certify.backward import Form, Relaxed, pass_back
from advaudit.region import rounding

_MOST_POINTS = 300


def settle(relaxed: Relaxed, form: Form, offset: Tensor, splits: Splits) -> tuple[bool, Tensor]:
    """Whether the margin is positive wherever the splits hold, and otherwise a step on which it is not.

    The margin and the violations of the splits lie above affine functions f_i of the step. A proof is a
    mixture of them that is positive on the whole region. A linear program picks the best mixture for the
    points seen so far, and the region answers with that mixture's worst point; this serves every norm.
    """
    from scipy.optimize import linprog

    slopes, heights = _affine_parts(relaxed, form, offset, splits)
    area = relaxed.region
    area = replace(area, low=area.low.double(), high=area.high.double(), eps=area.eps.double())
    sizes = slopes.abs() @ torch.maximum(area.high, -area.low).flatten() + heights.abs()
    slopes, heights = (slopes.T / sizes.clamp(min=1e-300)).T, heights / sizes.clamp(min=1e-300)
    points = area.minimise(slopes[None], exact=True)[1][0]
    step, count = points[:1], len(heights)
    while len(points) < count + _MOST_POINTS and sizes.isfinite().all():
        relaxed.check()
        values = (points @ slopes.T + heights).cpu().numpy()
        answer = linprog(
            np.r_[np.zeros(count), -1],
            np.c_[-values, np.ones(len(values))],
            np.zeros(len(values)),
            np.r_[np.ones(count), 0][None],
            [1],
            [(0, None)] * count + [(None, None)],
        )
        if answer.status != 0:
            break
        mixture = slopes.new_tensor(answer.x[:count]).clamp_(min=0)
        step = slopes.new_tensor(-answer.ineqlin.marginals)[None] @ points
        lowest, point = area.minimise((mixture @ slopes)[None, None], exact=True)
        value = float(lowest + mixture @ heights)
        if value > 2 * rounding(count, torch.float64):
            return True, step
        # Stop at a point that is clearly wrong, or once the two sides meet.
        if -answer.fun - value < max(1e-10, answer.fun):
            break
        points = torch.cat([points, point[0]])
    return False, step[None].to(offset.dtype)


def _affine_parts(relaxed: Relaxed, form: Form, offset: Tensor, splits: Splits) -> tuple[Tensor, Tensor]:
    """Row 0 is below the margin, and each other row below one split's level − side·change."""
    layer, neuron, side, level, _ = (part[splits.side != 0] for part in splits)
    count = len(side) + 1
    stacked = {
        at: torch.cat([rows, rows.new_zeros(1, count - 1, rows.shape[-1])], 1) for at, rows in form.items()
    }
    for index in layer.unique().tolist():
        rows = side.new_zeros(1, count, len(relaxed.layer(index).bias))
        here = (layer == index).nonzero()[:, 0]
        rows[0, here + 1, neuron[here]] = -side[here]
        pass_back(relaxed.layer(index), rows, stacked)
    slopes, constant = relaxed.substitute(stacked)
    heights = torch.cat([offset[0], level]).double() + torch.as_tensor(constant).double()
    return slopes[0].double(), heights.flatten()
