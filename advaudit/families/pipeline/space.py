"""The threat as the model behind the preprocessing meets it: in the space of its features."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from advaudit.core.preprocessing import Feature, Preprocessing
from advaudit.core.steps import Vector
from advaudit.engine.context import StageContext
from advaudit.families.pipeline.lines import FeatureLines, relax
from advaudit.families.pipeline.model import FLOAT64, PipelineFunction, in_each_type, narrow_types
from advaudit.families.pipeline.region import BinGroup, FeatureRegion, Ties
from advaudit.threats.region import Region
from advaudit.threats.threat import FeatureBox, Threat

_EPS = torch.finfo(torch.float64).eps


class _FeatureThreat(Threat):
    """The goal, and the unit of each feature's change. Only `FeatureSpace.region` knows the allowed set."""

    def _unknown(self, *arguments: object) -> NoReturn:
        raise NotImplementedError("the changes that the features allow depend on the raw sample")

    region = feature_box = dual_norm = allows = _unknown  # type: ignore[assignment]

    @property
    def is_uniform(self) -> bool:
        return False


class Mapped(NamedTuple):
    features: Tensor  # of the samples
    region: FeatureRegion
    defined: Tensor  # every step has a result on the sample's whole region. Without that it has no proof.


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    preprocessing: Preprocessing
    threat: Threat
    data_type: np.dtype[Any] = FLOAT64

    @cached_property
    def moving(self) -> Tensor:
        """The features that the adversary or the library's rounding can change. There is at least one."""
        reach, columns = self.threat.reach.tolist(), self.preprocessing.columns
        found = [
            at
            for at, one in enumerate(self.preprocessing.features)
            if (reach[one.column] and one.slope != 0)
            or not one.is_reproducible
            or (narrow_types(self.data_type) and columns[one.column].movable)
        ]
        return torch.tensor(found or [0])

    @cached_property
    def moved(self) -> Preprocessing:
        """The preprocessing of the moving features alone."""
        features = self.preprocessing.features
        return replace(self.preprocessing, features=tuple(features[at] for at in self.moving.tolist()))

    @cached_property
    def reach(self) -> Tensor:
        """The most that each moving feature's column moves for each unit of ε."""
        return self.threat.reach[self.moved.sources]

    @cached_property
    def _units(self) -> Tensor:
        """An affine feature moves by one of these when its column uses up one unit of ε."""
        units = self.reach * self.reach.new_tensor([abs(one.slope or 0) for one in self.moved.features])
        return units.where(units > 0, 1)

    @cached_property
    def inner_threat(self) -> Threat:
        size = len(self.preprocessing.features)
        scale = torch.zeros(size, dtype=torch.float64).index_copy_(0, self.moving, self._units)
        return _FeatureThreat("inf", self.threat.eps, size, None, scale, targets=self.threat.targets)

    @cached_property
    def bins(self) -> dict[Feature, dict[int, Vector]]:
        """For each feature that numbers bins, the moving features that follow from it, and their values."""
        groups: dict[Feature, dict[int, Vector]] = defaultdict(dict)
        for at, feature in enumerate(self.moved.features):
            if found := feature.at_bins():
                rest = Feature(feature.column, feature.steps[len(found[0].steps) :])
                numbers = (np.arange(len(found[1]), dtype=one) for one in narrow_types(self.data_type))
                is_exact = all((rest.forward(one) == found[1]).all() for one in numbers)
                if rest.is_reproducible and np.isfinite(found[1]).all() and is_exact:
                    groups[found[0]][at] = found[1]
        return dict(groups)

    @cached_property
    def is_affine(self) -> bool:
        return all(
            one.slope is not None for one, reach in zip(self.moved.features, self.reach, strict=True) if reach
        )

    @cached_property
    def _one_each(self) -> bool:
        return len(self.moved.sources.unique()) == len(self.moving)

    def region(self, x: Tensor, raw: Region, dtype: torch.dtype, box: FeatureBox | None = None) -> Mapped:
        """The changes of the features, for float64 perturbations in `raw` that keep the rows x in `box`."""
        features = self.preprocessing.forward(x).to(x.device)
        box = box or self.box(x, raw)
        lines, *others = (
            FeatureLines(*(part.to(x.device) for part in relax(way, x, box.lower, box.upper)))
            for way in in_each_type(self.moved, self.data_type)
        )
        for other in others:
            lines = lines.covering(other, torch.maximum(box.upper - x, x - box.lower)[:, self.moved.sources])
        defined = (lines.error + lines.low + lines.high).isfinite().all(1)
        moving, units, reach = (part.to(x.device) for part in (self.moving, self._units, self.reach))
        centre = features[:, moving]

        def per_unit(values: Tensor) -> Tensor:
            return (values / units).where(defined[:, None], 0)[:, None]

        ties = Ties(
            raw,
            moving,
            self.moved.sources.to(x.device),
            per_unit(lines.height - centre),
            per_unit(lines.slope * reach),
            per_unit(lines.error),
            per_unit(self.secants(box.lower, box.upper) * reach),
            self._groups(box, centre),
        )
        floats, ends = torch.finfo(dtype), x.new_zeros((2, len(x), 1, features.shape[1]), dtype=dtype)
        for end, values, outwards in zip(ends, (lines.low, lines.high), (-4, 4), strict=True):
            change = per_unit(values - centre)
            end[..., moving] = (change + outwards * (floats.eps * change.abs() + floats.tiny)).to(dtype)
        eps = ends[..., moving].abs().amax((0, 3))[..., None]
        fills_box = self._one_each and box.order == torch.inf
        return Mapped(features, FeatureRegion(ends[0], ends[1], eps, None, ties, eps, fills_box), defined)

    def secants(self, lower: Tensor, upper: Tensor) -> Tensor:
        """(samples, moving features): the slope between two rows, or 0 where there is none."""
        rise = (self.moved.forward(upper) - self.moved.forward(lower)).to(lower.device)
        return (rise / (upper - lower)[:, self.moved.sources]).nan_to_num(0, 0, 0)

    def box(self, x: Tensor, raw: Region) -> FeatureBox:
        """The range of each cell. It keeps to the grid of whole numbers, at which steps often jump."""
        box, reach = self.threat.feature_box(x, raw.eps.flatten()), self.threat.reach.to(x.device)
        down, up = raw.low[:, 0] * reach, raw.high[:, 0] * reach
        lower = (x + down - 4 * _EPS * (x.abs() + down.abs())).where(down != 0, x)
        upper = (x + up + 4 * _EPS * (x.abs() + up.abs())).where(up != 0, x)
        if box.whole.any():
            first, last = lower * box.steps_per_unit, upper * box.steps_per_unit
            lower = ((first - 4 * _EPS * first.abs()).ceil() / box.steps_per_unit).where(box.whole, lower)
            upper = ((last + 4 * _EPS * last.abs()).floor() / box.steps_per_unit).where(box.whole, upper)
        lower = lower.maximum(box.lower).minimum(box.upper)
        return box._replace(lower=lower, upper=upper.minimum(box.upper).maximum(lower))

    def _groups(self, box: FeatureBox, centre: Tensor) -> tuple[BinGroup, ...]:
        groups = []
        for numbering, members in self.bins.items():
            places = torch.tensor(list(members))
            values = torch.from_numpy(np.stack(list(members.values()), 1)) / self._units[places]
            ways = in_each_type(replace(self.moved, features=(numbering,)), self.data_type)
            first, last = torch.stack(
                [end for way in ways for end in way.enclose(box.lower, box.upper)]
            ).aminmax(dim=0)
            numbers = torch.arange(len(values))
            reachable = ~((numbers < first) | (numbers > last))  # all, if the ends are unknown
            at_sample = centre[:, None, places] / self._units[places].to(centre)
            parts = (part.to(centre.device) for part in (places, values, at_sample, reachable[:, None]))
            groups.append(BinGroup(*parts))
        return tuple(groups)


def feature_space(context: StageContext) -> FeatureSpace:
    function = context.model.function
    assert isinstance(function, PipelineFunction)
    return FeatureSpace(function.preprocessing, context.threat, function.data_type)
