"""Whether some affine functions can all be at most zero on a region, decided exactly."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from advaudit.threats.region import Region, rounding

_MOST_POINTS = 300


def prove_infeasible(slopes: Tensor, heights: Tensor, region: Region, check: Callable[[], None]) -> tuple[bool, Tensor]:
    """Whether slopes·u + heights has a positive entry at every step u of one sample's region. If that is
    not proven, the step (1, 1, features) is one at which the largest entry is small.

    A proof is a mixture of the functions that is positive on the whole region. A linear program picks the
    best mixture for the points seen so far, and the region answers with that mixture's worst point, so
    this serves every norm. The solver only proposes; the proof is checked here.
    """
    from scipy.optimize import linprog

    area = replace(region, low=region.low.double(), high=region.high.double(), eps=region.eps.double())
    slopes, heights, count = slopes.double(), heights.double(), len(heights)
    sizes = (slopes.abs() @ torch.maximum(area.high, -area.low).flatten() + heights.abs()).clamp(min=1e-300)
    slopes, heights = slopes / sizes[:, None], heights / sizes
    points = area.minimise(slopes[None].nan_to_num(0), exact=True)[1][0]
    step = points[:1]
    while len(points) < count + _MOST_POINTS and sizes.isfinite().all():
        check()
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
            return True, step[None]
        # Stop at a step that is clearly below zero, or once the two sides meet.
        if -answer.fun - value < max(1e-10, answer.fun):
            break
        points = torch.cat([points, point[0]])
    return False, step[None]
refute = prove_infeasible  # TEMP
