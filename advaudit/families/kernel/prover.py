"""Lower bounds on the scores of an RBF support vector machine: the best of Taylor's and the tangents'."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from advaudit.core.floats import length, sum_error
from advaudit.core.linear_maps import Linear
from advaudit.core.norms import norms
from advaudit.core.work import batch_size
from advaudit.families.kernel.ball import FeatureBall
from advaudit.families.kernel.hilbert import HilbertNorms
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.kernel.quadratic import LARGEST_MATRIX
from advaudit.families.kernel.tangents import tangent_bound
from advaudit.families.kernel.taylor import Expansion, TaylorSeries
from advaudit.families.network.crown.backward import finite
from advaudit.threats.input_map import InputMap
from advaudit.threats.region import Region


@dataclass(frozen=True, eq=False)
class KernelProver:
    machine: KernelMachine
    hilbert: HilbertNorms
    front: Linear  # from a step to the change of the kernel's features
    stretch: float  # its spectral norm
    input_map: InputMap  # from a step to the change of the input

    @staticmethod
    def of(machine: KernelMachine, input_map: InputMap, device: str) -> KernelProver:
        front = input_map.then(machine.front.layers[0].terms[0].op)
        return KernelProver(
            machine.to(torch.float64, device),
            machine.hilbert.to(device),
            front.map(lambda weight: weight.to(device)),
            norms(front).spectral,
            input_map.to(torch.float64, device),
        )

    @cached_property
    def real_valued(self) -> KernelProver:
        """The prover with next to none of the runtime's rounding. It explains, and certifies nothing."""
        front = self.machine.front.without_rounding()
        return replace(self, machine=replace(self.machine, front=front, dtype=torch.float64))

    @cached_property
    def series(self) -> TaylorSeries:
        return TaylorSeries(self.machine.centred_vectors, self.machine.gamma)

    def minimise(
        self, x: Tensor, region: Region, rows: Tensor, passes: int = 1, signs_only: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Lower bounds on the runtime's rows·scores, and the slopes in the perturbation that gave them.

        The bounds run from the cheapest on, each on the rows that those before it do not show to be positive.
        `passes` is that of the tangents. With `signs_only`, a row that cannot be positive gets one bound.
        """
        ball, weights = self.ball(x, region), self.machine.coefficients.backward(rows)
        expansion = self.expand(ball, rows, weights)
        best, slopes = self.series.first_order(ball, expansion)
        best = finite(best)
        hopeless = expansion.terms.sum(-1, keepdim=True) + expansion.intercept <= 0  # at the centre

        def keep(at: tuple[Tensor, Tensor], bound: Tensor, its_slopes: Tensor) -> None:
            better = finite(bound) > best[at]
            best[at], slopes[at] = bound.where(better, best[at]), its_slopes.where(better, slopes[at])

        if self.front.out_size <= LARGEST_MATRIX:
            pairs = (~hopeless & (best <= 0))[..., 0].nonzero()
            size = batch_size(self.machine.width + self.front.out_size * LARGEST_MATRIX, x.device)
            for sample, row in (part.T for part in pairs.split(size) if len(part)):
                bound, steepest = self.series.second_order(ball[sample], expansion.pick(sample, row))
                keep((sample, row), bound[:, 0], steepest[:, 0])
        wanted = (best <= 0) & ~(hopeless & best.isfinite() & signs_only)
        if len(left := wanted.any(1).nonzero()[:, 0]):
            at = left[:, None], wanted[left, :, 0].byte().topk(int(wanted.sum(1).max())).indices
            keep(at, *tangent_bound(self.machine, ball[left], rows[at], weights[at], passes))
        return best[..., 0], self.front.backward(slopes)

    def ball(self, x: Tensor, region: Region) -> FeatureBall:
        """The ball in feature space that holds the region, widened by the rounding of the features."""
        machine, scaler = self.machine, self.machine.front.layers[0]
        error = 8 * sum_error(machine.width + machine.in_size, torch.float64)
        half = (region.high - region.low) / 2
        off_centre = length(half) < region.radius  # then the middle of the box is the better origin
        origin = (region.low + half) * off_centre
        sides = torch.maximum(region.high - origin, origin - region.low)
        moving = (sides > 0).to(sides.dtype)
        extent = torch.where(off_centre, sides * length(moving), region.radius * moving) * (1 + error)

        sizes = length(self.front.map(torch.abs).forward(sides))
        summed = scaler.terms[0].op.map(torch.abs).forward(x.abs()) + scaler.bias.abs()
        farthest = self.input_map.forward(torch.maximum(region.high, -region.low)[:, 0])
        blur = error * (length(summed)[:, None] + sizes + self.stretch * length(origin))
        blur += machine.feature_error(x, farthest)[:, None]
        radius = torch.minimum(length(sides), region.radius.where(~off_centre, torch.inf)) * self.stretch
        radius = torch.minimum(radius, sizes) * (1 + error) + blur

        features = machine.front.forward(x)[:, None] + self.front.forward(origin)
        centre, squares = features - machine.mean_vector, machine.squared_distances(features)
        square_error = error * (length(centre) + length(machine.centred_vectors)[:, 0] + radius).square()
        return FeatureBall(
            self.front, error, region, origin, extent, centre, radius, blur, squares, square_error
        )

    def expand(self, ball: FeatureBall, rows: Tensor, weights: Tensor) -> Expansion:
        """The rows at the centre, with their allowances for rounding. `weights` are their coefficients."""
        machine, absolute = self.machine, rows.abs()
        kernel = (-machine.gamma * ball.squares).exp()
        errors = torch.cat([self.series.term_drift(ball, kernel), machine.term_error(ball.nearest)], 1)
        drift, rounding = (absolute @ machine.absolute.forward(errors).mT * (1 + ball.error)).chunk(2, -1)
        intercept = rows @ machine.intercept - ball.error * (absolute @ machine.intercept.abs())
        norm = self.hilbert.of_rows(rows, absolute)[..., None]
        return Expansion(weights * kernel, intercept[..., None] - rounding - drift, norm, drift)
