"""Whether some affine functions can all be at most zero on a region, decided by cutting planes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from advaudit.core.floats import sum_error
from advaudit.threats.region import Region

_MOST_POINTS = 300


def prove_infeasible(
    coefficients: Tensor, constants: Tensor, region: Region, check: Callable[[], None]
) -> tuple[bool, Tensor]:
    """Whether coefficients·u + constants has a positive entry at every u of one sample's region.

    If that is not proven, the perturbation (1, 1, features) is one at which the largest entry is small.

    A proof is a Farkas certificate: a convex combination of the functions that is positive on the whole
    region. A linear program picks the best one for the points seen so far, and the region answers with
    its worst point, so this serves every norm. The solver only proposes; the proof is checked here.
    """
    region = replace(region, low=region.low.double(), high=region.high.double(), eps=region.eps.double())
    coefficients, constants, count = coefficients.double(), constants.double(), len(constants)
    reach = torch.maximum(region.high, -region.low).flatten()
    sizes = (coefficients.abs() @ reach + constants.abs()).clamp(min=1e-300)
    coefficients, constants = coefficients / sizes[:, None], constants / sizes
    points = region.minimise(coefficients[None].nan_to_num(0), exact=True)[1][0]
    perturbation = points[:1]
    while len(points) < count + _MOST_POINTS and sizes.isfinite().all():
        check()
        solution = _best_combination(points @ coefficients.T + constants)
        if solution is None:
            break
        weights, point_weights, upper = solution
        perturbation = point_weights[None] @ points
        lowest, worst = region.minimise((weights @ coefficients)[None, None], exact=True)
        lower = float(lowest + weights @ constants)
        if lower > 2 * sum_error(count, torch.float64):
            return True, perturbation[None]
        # Stop at a perturbation that is clearly below zero, or once the two bounds meet.
        if upper - lower < max(1e-10, -upper):
            break
        points = torch.cat([points, worst[0]])
    return False, perturbation[None]


def _best_combination(values: Tensor) -> tuple[Tensor, Tensor, float] | None:
    """Maximise t over convex weights w with values·w ≥ t, for values (points, functions).

    Returns w, the dual weights of the points, and t, or None if the solver fails.
    """
    from scipy.optimize import linprog

    points, functions = values.shape
    answer = linprog(
        c=np.r_[np.zeros(functions), -1],
        A_ub=np.c_[-values.cpu().numpy(), np.ones(points)],
        b_ub=np.zeros(points),
        A_eq=np.r_[np.ones(functions), 0][None],
        b_eq=[1],
        bounds=[(0, None)] * functions + [(None, None)],
    )
    if answer.status != 0:
        return None
    weights = values.new_tensor(answer.x[:functions]).clamp_(min=0)
    return weights, values.new_tensor(-answer.ineqlin.marginals), -answer.fun
