"""From the options and the threat file to a Threat that fits the model and the data."""

from __future__ import annotations

import hashlib
import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.core.columns import InputColumn
from advaudit.core.dataset import Dataset
from advaudit.errors import InputError
from advaudit.options import Options, suggestion
from advaudit.readers.data.feature_scale import feature_scales
from advaudit.readers.data.labels import canonical_label
from advaudit.readers.data.ranges import has_fraction
from advaudit.readers.data.values import covering_clip, rounding
from advaudit.readers.selection import class_numbers
from advaudit.readers.threat_file import read_rules
from advaudit.results.counts import Label
from advaudit.results.threat import FeatureRule
from advaudit.threats.limits import FeatureLimits
from advaudit.threats.threat import Threat


def threat_from(options: Options, data: Dataset, classes: Sequence[Label]) -> Threat:
    """Return the threat of these options, for a model with these classes."""
    threat = make_threat(data, options.norm, options.eps, options.clip, options.feature_scale, options.threat)
    if options.target is None:
        return threat
    return threat.targeting(class_numbers(options.target, classes, "--target"), classes)


def make_threat(
    data: Dataset,
    norm: str,
    eps: float,
    clip: tuple[float, float] | None = None,
    feature_scale: Any = None,
    threat_file: Any = None,
) -> Threat:
    """Join the options with the columns that cannot move. Budgets multiply, and ranges intersect.

    `feature_scale` is "std", "range", a path, the factors themselves, or a mapping from feature names.
    `threat_file` is a path, or the parsed file.
    """
    movable = torch.from_numpy(data.numbers)
    stated: dict[str, Any] = {"fixed_columns": tuple(_name(data, at) for at in _where(~movable))}
    scale = None
    if feature_scale is not None:
        scale = feature_scales(data, feature_scale)
        factors = _in_data_order(data, scale[:, None])
        stated["feature_scale"] = _source(feature_scale, "array")
        stated["feature_scale_sha256"] = hashlib.sha256(factors.tobytes()).hexdigest()
        stated["feature_scale_factors"] = tuple(factors.ravel().tolist())

    clip, limits = None if clip is None else covering_clip(data, *clip), None
    integers = [at for at, column in enumerate(data.columns or ()) if column.whole]
    if threat_file is not None or integers or not movable.all():
        name = _source(threat_file, "the threat table")
        rules = (FeatureRule(None),) if threat_file is None else read_rules(threat_file, name)
        table = _by_feature(rules, data, name)
        if threat_file is not None:
            digest = hashlib.sha256(_in_data_order(data, table).tobytes()).hexdigest()
            stated |= {"file": name, "file_sha256": digest, "rules": rules}
        table[integers, 5] = 1
        scale = (table[:, 0] * (1 if scale is None else scale)).where(movable, 0)
        if not scale.any():
            cause = f"{name}: every budget is 0" if movable.any() else "The model takes no column as a number"
            raise InputError(f"{cause}, so nothing could move. A numeric feature needs a budget above 0.")
        if not scale.isfinite().all():
            raise InputError(f"{name}: a budget times its --feature-scale overflows. Give smaller ones.")
        if limits := _limits(table, movable, clip, data, name):
            limits = replace(limits, whole=limits.whole & (scale > 0))
        scale = None if (scale == 1).all() else scale
    return Threat(norm, eps, data.dim, clip, scale, limits, stated)


def _source(given: Any, otherwise: str) -> str:
    return str(os.fspath(given)) if isinstance(given, str | os.PathLike) else otherwise


def _where(mask: Tensor) -> list[int]:
    return mask.nonzero()[:, 0].tolist()


def _name(data: Dataset, at: int) -> str:
    """Return the name of the model's feature, or else its position in the data."""
    return data.feature_names[at] if data.feature_names else str(at if data.order is None else data.order[at])


def _in_data_order(data: Dataset, table: Tensor) -> NDArray[np.float64]:
    rows = table.numpy()
    return (rows if data.order is None else rows[data.order.argsort()]).astype("<f8")


def _by_feature(rules: Sequence[FeatureRule], data: Dataset, name: str) -> Tensor:
    """Return a row for each of the model's features: budget, min, max, may fall, may rise, is whole."""

    def row(rule: FeatureRule) -> Tensor:
        ends = (-math.inf if rule.min is None else rule.min, math.inf if rule.max is None else rule.max)
        flags = rule.direction != "up", rule.direction != "down", rule.integer
        return torch.tensor([rule.budget, *ends, *flags], dtype=torch.float64)

    order = range(data.dim) if data.order is None else data.order.tolist()
    names = {feature: at for at, feature in enumerate(data.feature_names or ())}
    uses = Counter(data.feature_names)
    places = {str(position): at for at, position in enumerate(order)} | names
    table = row(rules[0]).repeat(data.dim, 1)
    listed: dict[int, str] = {}
    for rule in rules[1:]:
        feature = str(rule.feature)
        if feature in data.other_columns and feature not in names and (names or not feature.isdigit()):
            continue  # the model does not take this column, so moving it changes nothing
        if uses[feature] > 1:
            raise InputError(f"{name}: several columns are named {feature!r}. Give their positions instead.")
        if feature not in places:
            known = f"a name from {', '.join(list(names)[:12])}{', …' * (len(names) > 12)}, or " * bool(names)
            advice = suggestion(feature, names) or f" Give {known}a position from 0 to {data.dim - 1}."
            raise InputError(f"{name}: the data has no feature {feature!r}.{advice}")
        at = places[feature]
        if at in listed:
            raise InputError(f"{name}: {listed[at]!r} and {feature!r} are the same feature. Remove one.")
        if rule.budget and data.columns and _holds_text(data.columns[at]):
            raise InputError(
                f"{name}: feature {feature!r} has a budget, but it holds text, which never moves. "
                "Remove its table, or set budget = 0."
            )
        table[at], listed[at] = row(rule), feature
    return table


def _holds_text(column: InputColumn) -> bool:
    """Categories that read as numbers are no text, since `advaudit threat` gives those a budget."""
    return any(isinstance(label, str) and label for label in map(canonical_label, column.categories))


def _limits(
    table: Tensor, movable: Tensor, clip: tuple[float, float] | None, data: Dataset, name: str
) -> FeatureLimits | None:
    """Return the limits of the movable features, once every row obeys them, or None if there are none."""
    lower, upper = table[:, 1].where(movable, -math.inf), table[:, 2].where(movable, math.inf)
    can_fall, can_rise, whole = table[:, 3] > 0, table[:, 4] > 0, (table[:, 5] > 0) & movable
    if clip is not None:
        lower, upper = (
            lower.clamp(min=clip[0]).where(movable, lower),
            upper.clamp(max=clip[1]).where(movable, upper),
        )
    if lower.isinf().all() and upper.isinf().all() and (can_fall & can_rise & ~whole).all():
        return None

    # The range is widened to hold values that only rounding put outside: float32(0.1) is above 0.1.
    tolerance = torch.full_like(lower, rounding(data.stored.dtype)).where(~whole, 0)
    floor, ceiling = (
        end + sign * (tolerance * end.abs()).nan_to_num(0, 0) for end, sign in ((lower, -1), (upper, 1))
    )
    limits = FeatureLimits(lower.clone(), upper.clone(), can_fall, can_rise, whole, data.scale)
    for part in data.batches():
        x = data.take(part)
        outside = (x < floor) | (x > ceiling)
        fraction = whole & has_fraction(x, data.scale)
        if (outside | fraction).any():
            row, at = (outside | fraction).nonzero()[0].tolist()
            value = float(x[row, at])
            if not outside[row, at]:
                value *= data.scale
                cause = f"which is no whole number below 2^52, and {name} has integer = true. Remove that key"
                if data.columns and data.columns[at].whole:
                    cause = "and the model takes only integers there. Export it with a float input"
            else:
                side, key, end = ("below", "min", 1) if value < table[at, 1] else ("above", "max", 2)
                cause = f"{side} {key} = {table[at, end]:.12g} in {name}. Widen the range"
                cause = "after --scale, " * (data.scale != 1) + cause
            raise InputError(
                f"{data.path or 'The data'}: row {data.rows[part][row]} (from 0), feature "
                f"{_name(data, at)!r}, holds {value:.12g}, {cause}, or correct the row."
            )
        torch.minimum(limits.lower, x.nan_to_num(math.inf).amin(0), out=limits.lower)
        torch.maximum(limits.upper, x.nan_to_num(-math.inf).amax(0), out=limits.upper)
    return limits
