"""The tangent-and-chord certificate for RBF support vector machines, in float64.

With s_j the squared distance to support vector j, each term a_j·exp(−γ s_j) lies above a tangent or a
chord on the range of s_j. A step v changes every s_j by a linear term and the same ‖v‖², so the sum
of those lines is p·v + κ‖v‖² plus a constant. The runtime's rounding of the features lengthens the step,
and its rounding of the terms is subtracted.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from advaudit.core.floats import clamp, length, sum_error
from advaudit.core.linear_maps import Linear
from advaudit.core.norms import norms
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.crown.backward import finite
from advaudit.threats.input_map import InputMap
from advaudit.threats.region import Region

RANGES_UP_TO = 2**18  # entries of the support vectors; beyond it only the ℓ2 radius bounds each s_j


@dataclass(frozen=True, eq=False)
class KernelProver:
    machine: KernelMachine
    front: Linear  # from a step to the change of the kernel's features
    stretch: float  # its spectral norm
    input_map: InputMap  # from a step to the change of the input

    @staticmethod
    def of(machine: KernelMachine, input_map: InputMap, device: str) -> KernelProver:
        front = input_map.then(machine.front.layers[0].terms[0].op)
        moved = front.map(lambda weight: weight.to(device))
        input_map = input_map.to(torch.float64, device)
        return KernelProver(machine.to(torch.float64, device), moved, norms(front).spectral, input_map)

    def minimise(self, x: Tensor, region: Region, rows: Tensor, passes: int = 1) -> tuple[Tensor, Tensor]:
        """Lower bounds on the runtime's rows·scores, and the slopes in the perturbation that gave them.

        Further passes move the tangents towards the worst perturbation.
        """
        machine, gamma = self.machine, self.machine.gamma
        error = 8 * sum_error(machine.width + machine.in_size, torch.float64)

        # The ball in feature space that holds the region, widened by the rounding of the features.
        half = (region.high - region.low) / 2
        off_centre = length(half) < region.radius  # then the middle of the box is the better origin
        origin = (region.low + half) * off_centre
        radius = torch.minimum(length(half), region.radius) * self.stretch
        sizes = self.front.map(torch.abs).forward(torch.maximum(region.high - origin, origin - region.low))
        features = machine.front.forward(x)[:, None] + self.front.forward(origin)
        scaler = machine.front.layers[0]
        summed = scaler.terms[0].op.map(torch.abs).forward(x.abs()) + scaler.bias.abs()
        feature_error = error * length(summed)[:, None]  # our own rounding of the features
        extent = torch.maximum(region.high, -region.low)[:, 0]
        feature_error += machine.feature_error(x, self.input_map.forward(extent))[:, None]
        radius = torch.minimum(radius, length(sizes)) * (1 + error) + feature_error

        def along(slopes: Tensor) -> tuple[Tensor, Tensor]:
            """The least of slopes·v over the region, and a step that comes close."""
            inputs = self.front.backward(slopes)
            least, step = region.minimise(inputs)
            slack = length(slopes) * (feature_error + error * (length(sizes) + self.stretch * length(origin)))
            return (least - (inputs * origin).sum(-1))[..., None] - slack, step

        # The range [near, far] of the squared distance to each support vector.
        middle = machine.vectors.mean(0)
        vectors, centred = machine.vectors - middle, features - middle
        squares = machine.squared_distances(features)
        square_error = error * (length(centred) + length(vectors)[:, 0] + radius).square()
        near = ((squares - square_error).clamp_(min=0).sqrt_() - radius).clamp_(min=0).square_()
        far = ((squares + square_error).sqrt_() + radius).square_()
        if vectors.numel() <= RANGES_UP_TO:
            for part in torch.arange(len(x), device=x.device).split(
                max(1, 2 * RANGES_UP_TO // vectors.numel())
            ):
                offsets = self.front.backward(2 * (centred[part] - vectors))
                shift, area = (offsets * origin[part]).sum(-1), region[part]
                slack = square_error[part] + 2 * far[part].sqrt() * feature_error[part]
                down, up = area.lowest(offsets) - shift, -area.lowest(-offsets) - shift
                near[part] = torch.fmax(near[part], squares[part] + down[:, None] - slack)
                far[part] = torch.fmin(far[part], squares[part] + up[:, None] + slack + radius[part].square())

        # Terms with a negative weight lie above their chords.
        weights = rows @ machine.coefficients
        positive, negative = weights.clamp(min=0), weights.clamp(max=0)
        top, width = (-gamma * near).exp(), (far - near).clamp_(min=1e-300)
        chord = top * (-gamma * width).expm1() / width
        base = (negative * (top + chord * (squares - near))).sum(-1, keepdim=True) + rows @ machine.intercept[
            :, None
        ]
        off = top * (error * (1 + gamma * far) + gamma * square_error) + machine.term_error(near)
        slack = (rows.abs() @ machine.coefficients.abs() * off).sum(-1, keepdim=True)
        base -= slack + error * (rows.abs() @ machine.intercept.abs()[:, None])

        # Terms with a positive weight lie above their tangents at `contact`.
        best = torch.full_like(base, -torch.inf)
        contact = clamp(squares + radius.square() / 2, near, far)
        for number in range(passes):
            height = positive * (-gamma * contact).exp()
            slopes = negative * chord - gamma * height
            constant = base + (height * (1 - gamma * (squares - contact))).sum(-1, keepdim=True)
            curvature = slopes.sum(-1, keepdim=True)
            linear = 2 * (curvature * centred - slopes @ vectors)

            steepness = length(linear)
            reach = torch.where(curvature > 0, torch.fmin(steepness / (2 * curvature), radius), radius)
            in_ball = curvature * reach.square() - steepness * reach
            least, step = along(linear)
            worst = self.front.forward(step - origin)
            in_region = least + curvature.clamp(max=0) * radius.square()
            # A positive κ‖v‖² lies above its tangent plane at any point; take one towards the worst step.
            bowl = curvature.clamp(min=0)
            point = worst * (-least / (2 * bowl * length(worst).square())).nan_to_num_(0).clamp_(0, 1)
            in_bowl = along(linear + 2 * bowl * point)[0] - bowl * length(point).square()
            in_region = torch.where(curvature > 0, torch.fmax(in_region, in_bowl), in_region)
            best = torch.fmax(best, constant + torch.fmax(in_ball, in_region))
            if number + 1 < passes:
                worst = torch.where(
                    in_ball > in_region, linear * (-reach / steepness.clamp(min=1e-300)), worst
                )
                seen = squares + 2 * ((worst * centred).sum(-1, keepdim=True) - worst @ vectors.T)
                seen = clamp(seen + length(worst).square(), near, far)
                contact = torch.lerp(contact.expand_as(seen), seen, 0.6)
        return finite(best[..., 0]), self.front.backward(linear)
