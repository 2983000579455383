"""Checks on the numbers themselves. Each walks the stored array a chunk at a time."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.core.dataset import Dataset
from advaudit.errors import InputError
from advaudit.readers.data.samples import Samples, chunks


def checked(samples: Samples, scale: float | None) -> Samples:
    """Samples that are real, finite, and in units that the user has settled."""
    samples = replace(samples, x=as_numbers(samples.x, samples.name))
    x, name = samples.x, samples.name
    low, high = math.inf, -math.inf
    for start, part in chunks(x):
        least, most = float(part.min()), float(part.max())
        if not (math.isfinite(least) and math.isfinite(most)):
            row, at = np.argwhere(~np.isfinite(part))[0]
            where = f"column {samples.columns[at]!r}" if samples.columns else f"feature {at}"
            raise InputError(
                f"{name}: row {start + row}, {where}, is "
                f"{'NaN or missing' if np.isnan(part[row, at]) else 'infinite'} (rows count from 0). "
                "Fill in the value as in training, or remove the row."
            )
        low, high = min(low, least), max(high, most)
    if scale is None and (x.dtype == np.uint8 or ((low, high) == (0, 255) and _is_whole(x))):
        raise InputError(
            f"{name}: this looks like pixel data (whole numbers from {low:g} to {high:g}), and the units "
            "of ε depend on its scale. Give --scale 255 if the model takes pixels from 0 to 1, or --scale 1 "
            "if it takes them as they are."
        )
    return samples


def as_numbers(x: NDArray[Any], name: str) -> NDArray[Any]:
    """A real array with one sample a row, copied only if it held objects or text."""
    if x.ndim == 0 or x.size == 0:
        raise InputError(f"{name}: holds no samples (shape {x.shape}). Save one sample a row.")
    if x.dtype.kind in "OSU":
        try:
            x = x.astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"{name}: the features are not all numbers ({error}). Encode them as in training."
            ) from error
    if x.dtype.kind not in "biuf":
        raise InputError(f"{name}: the features have type {x.dtype}. Save them as an array of real numbers.")
    return x[:, None] if x.ndim == 1 else x


def rounding(dtype: np.dtype[Any]) -> float:
    """The relative error of stored data, which has usually been through float32 at some point."""
    return float(np.finfo(np.float16 if dtype == np.float16 else np.float32).eps)


def covering_clip(data: Dataset, low: float, high: float) -> tuple[float, float]:
    """The range, widened to hold values that only rounding put outside: float32(0.1) is above 0.1."""
    if not low < high:
        raise InputError(f"--clip {low:g} {high:g} is not a range. Give the lower end first.")
    size = max((abs(end) for end in (low, high) if math.isfinite(end)), default=0.0)
    floor = low - rounding(data.stored.dtype) * abs(low) - math.ulp(size) * 4
    ceiling = high + rounding(data.stored.dtype) * abs(high) + math.ulp(size) * 4
    covered = low, high
    for start, part in chunks(data.stored):
        least, most = float(part.min()) / data.scale, float(part.max()) / data.scale
        if least < floor or most > ceiling:
            value, at = (least, part.argmin()) if least < floor else (most, part.argmax())
            raise InputError(
                f"{data.path or 'The data'}: row {data.rows[start + at // data.dim]} holds {value:.9g}"
                f"{' after --scale' * (data.scale != 1)}, outside --clip {low:g} {high:g}. "
                "Correct the range or --scale; the range applies before --mean and --std."
            )
        covered = min(covered[0], least), max(covered[1], most)
    return covered


def _is_whole(x: NDArray[Any]) -> bool:
    return x.dtype.kind != "f" or all(np.array_equal(part, np.rint(part)) for _, part in chunks(x))
