"""Random changes to a perturbation, for the searches that have no gradient.

On images they are square windows with one sign for each channel, as in the Square attack (Andriushchenko et
al., 2020). On rows of a table they are random sets of features.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.threats.region import Region

_SMALLEST_SIDE = 8  # of an image
_SMALLEST_FLAT_SIDE = 16  # a shorter flat input is taken for a row of a table, even if its length is a square
_FIRST_SHARE = 0.8  # of an image that the first windows may cover
_HALVINGS = 9  # of that share, over a whole search
_SHORTEST_MOVE = 0.03  # as a share of ε, where the features share one budget


class Image(NamedTuple):
    channels: int
    height: int
    width: int
    channels_last: bool = False

    @staticmethod
    def of(shape: tuple[int, ...]) -> Image | None:
        """Return the picture that an input of this shape most likely is, or None for a row of a table."""
        sizes = [size for size in shape if size > 1]
        if len(sizes) == 1:
            for channels in (1, 3):
                side = math.isqrt(sizes[0] // channels)
                if side >= _SMALLEST_FLAT_SIDE and channels * side**2 == sizes[0]:
                    return Image(channels, side, side)
        if len(sizes) < 2:
            return None
        if len(sizes) == 3 and sizes[2] < min(sizes[:2]):
            image = Image(sizes[2], sizes[0], sizes[1], channels_last=True)
        else:
            image = Image(math.prod(sizes[:-2]), sizes[-2], sizes[-1])
        return image if min(image.height, image.width) >= _SMALLEST_SIDE else None

    def flat(self, pictures: Tensor) -> Tensor:
        """Turn what broadcasts to (samples, channels, height, width) into (samples, 1, features)."""
        pictures = pictures.expand(-1, *self[:3])
        return (pictures.permute(0, 2, 3, 1) if self.channels_last else pictures).flatten(1)[:, None]


@dataclass(frozen=True, eq=False)
class Proposals:
    image: Image | None
    generator: torch.Generator

    def start(self, region: Region) -> Tensor:
        """Return random points on the region's edge. On images they are vertical stripes."""
        if self.image is None:
            noise = self._uniform(*region.low.shape) - 0.5
        else:
            noise = self.image.flat(
                self._uniform(len(region), self.image.channels, 1, self.image.width) - 0.5
            )
        noise = noise.to(region.low)
        return region.project(region.steepest_descent(noise, torch.zeros_like(noise)))

    def near(self, u: Tensor, region: Region, progress: float) -> Tensor:
        """Return a neighbour of each u in the region. Changes shrink as `progress` goes from 0 to 1."""
        if region.is_separable:
            change = self._change(u, progress)
            # Half of the changes to a row stop inside the box, since a tabular model need not be monotone.
            inside = 1 if self.image else (2 * self._uniform(len(u), 1, 1)).clamp_(max=1).to(u)
            return region.project(torch.addcmul(u * (1 - change.abs()), change, region.eps * inside))
        # Add a bump, and scale the sum back to the edge. Half of the time some features give up their share.
        change = self._change(u, progress, any_size=True)
        length = region.eps * _SHORTEST_MOVE ** self._uniform(len(u), 1, 1).to(u)
        cleared = self._change(u, progress, any_size=True, around=self._large_entry(u)).abs_()
        cleared *= self._uniform(len(u), 1, 1).round_().to(u)
        length = torch.maximum(length, region.norm(u * cleared))
        point = torch.addcmul(u * (1 - cleared), change, length / region.norm(change))
        point = torch.maximum(torch.minimum(point, region.high), region.low)
        return region.project(point.mul_(region.eps / region.norm(point).clamp_(min=1e-30)))

    def _change(
        self, u: Tensor, progress: float, any_size: bool = False, around: Tensor | None = None
    ) -> Tensor:
        """Return ±1 on a window or a set of features, and 0 elsewhere. It holds feature `around`."""
        count, features = len(u), u.shape[2]
        if around is None:
            around = torch.randint(features, (count,), generator=self.generator)
        share = torch.full((count,), _FIRST_SHARE * 2 ** (-_HALVINGS * math.sqrt(progress)))
        if self.image is None:
            share = (share.sqrt() * features) ** self._uniform(count) / features
            chosen = self._uniform(count, features) < share[:, None] - 1 / features
            chosen[torch.arange(count), around] = True
            return (self._signs(count, features) * chosen)[:, None].to(u)
        channels, height, width, channels_last = self.image
        side = (share * height * width).sqrt().clamp_(min=1)
        side = (side ** self._uniform(count) if any_size else side).round_()
        pixel = around // channels if channels_last else around % (height * width)
        rows, columns = _span(pixel // width, side, height), _span(pixel % width, side, width)
        signs = self._signs(count, channels, 1, 1)
        return self.image.flat(signs * rows[:, None, :, None] * columns[:, None, None, :]).to(u)

    def _large_entry(self, u: Tensor) -> Tensor:
        """Draw a feature of each perturbation, in proportion to how far it has moved."""
        totals = u[:, 0].abs().cumsum(1)
        drawn = torch.searchsorted(totals, totals[:, -1:] * self._uniform(len(u), 1).to(u))
        return drawn[:, 0].clamp_(max=u.shape[2] - 1)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator)

    def _signs(self, *shape: int) -> Tensor:
        return self._uniform(*shape).round_().mul_(2).sub_(1)


def _span(middle: Tensor, side: Tensor, size: int) -> Tensor:
    """Return 1 on `side` places around `middle`, moved to fit in `size`, and 0 elsewhere."""
    first = torch.minimum(middle - side // 2, size - side).clamp_(min=0)[:, None]
    places = torch.arange(size)
    return ((places >= first) & (places < first + side[:, None])).float()
