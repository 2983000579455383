"""The tangent-and-chord certificate for RBF support vector machines, in float64.

With s_j the squared distance to support vector j, each term a_j·exp(−γ s_j) lies above a tangent or a
chord on the range of s_j. A step v changes every s_j by a linear term and the same ‖v‖², so the sum
of those lines is p·v + κ‖v‖² plus a constant. The runtime's rounding of the features lengthens the step,
and its rounding of the terms is subtracted.
"""

import torch
from torch import Tensor

from advaudit.core.floats import clamp, length
from advaudit.families.kernel.ball import FeatureBall
from advaudit.families.kernel.model import KernelMachine

RANGES_UP_TO = 2**18  # entries of the support vectors; beyond it only the ℓ2 radius bounds each s_j


def tangent_bound(
    machine: KernelMachine, ball: FeatureBall, rows: Tensor, weights: Tensor, passes: int
) -> tuple[Tensor, Tensor]:
    """Lower bounds (samples, rows, 1) on the runtime's rows·scores, and their slopes in the features.

    `weights` are the rows' dual coefficients. Further passes move the tangents towards the worst step.
    """
    gamma, vectors, centre, squares = machine.gamma, machine.centred_vectors, ball.centre, ball.squares
    near, far = _ranges(ball, vectors)

    # Terms with a negative weight lie above their chords.
    positive, negative = weights.clamp(min=0), weights.clamp(max=0)
    top, width = (-gamma * near).exp(), (far - near).clamp_(min=1e-300)
    chord = top * (-gamma * width).expm1() / width
    off = top * (ball.error * (1 + gamma * far) + gamma * ball.square_error) + machine.term_error(near)
    slack = machine.absolute.forward(off) + ball.error * machine.intercept.abs()
    base = negative @ (top + chord * (squares - near)).mT + rows @ machine.intercept[:, None]
    base -= rows.abs() @ slack.mT

    # Terms with a positive weight lie above their tangents at `contact`.
    best = torch.full_like(base, -torch.inf)
    contact = clamp(squares + ball.radius.square() / 2, near, far)
    for number in range(passes):
        height = positive * (-gamma * contact).exp()
        slopes = negative * chord - gamma * height
        constant = base + (height * (1 - gamma * (squares - contact))).sum(-1, keepdim=True)
        curvature = slopes.sum(-1, keepdim=True)
        linear = 2 * (curvature * centre - slopes @ vectors)
        least, worst = ball.lowest(linear, curvature)
        best = torch.fmax(best, constant + least)
        if number + 1 < passes:
            seen = squares + 2 * ((worst * centre).sum(-1, keepdim=True) - worst @ vectors.T)
            seen = clamp(seen + length(worst).square(), near, far)
            contact = torch.lerp(contact.expand_as(seen), seen, 0.6)
    return best, linear


def _ranges(ball: FeatureBall, vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest squared distance from the region to each support vector."""
    squares, radius = ball.squares, ball.radius
    near, far = ball.nearest, ((squares + ball.square_error).sqrt_() + radius).square_()
    if vectors.numel() <= RANGES_UP_TO:
        samples = torch.arange(len(squares), device=squares.device)
        for part in samples.split(max(1, 2 * RANGES_UP_TO // vectors.numel())):
            offsets = ball.front.backward(2 * (ball.centre[part] - vectors))
            shift, area = (offsets * ball.origin[part]).sum(-1), ball.region[part]
            slack = ball.square_error[part] + 2 * far[part].sqrt() * ball.blur[part]
            down, up = area.lowest(offsets) - shift, -area.lowest(-offsets) - shift
            near[part] = torch.fmax(near[part], squares[part] + down[:, None] - slack)
            far[part] = torch.fmin(far[part], squares[part] + up[:, None] + slack + radius[part].square())
    return near, far
