"""Checks on the numbers themselves. Each walks the stored array a chunk at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.core.dataset import Dataset, StreamedSamples
from advaudit.errors import InputError
from advaudit.readers.data.samples import Samples, chunks, listing
from advaudit.results.counts import Label


def checked(samples: Samples, scale: float | None) -> Samples:
    """Samples that are real, finite, and in units that the user has settled."""
    if isinstance(samples.x, StreamedSamples):
        if scale is None:
            raise _unscaled(samples.name, 0, 255)
        return samples
    x = as_numbers(samples.x, samples.name)
    samples = replace(samples, x=x)
    low, high = math.inf, -math.inf
    specs = samples.specs or ()
    for start, part in chunks(x):
        least, most = float(part.min()), float(part.max())
        if not (math.isfinite(least) and math.isfinite(most)):
            _check_gaps(samples, part, start)
        low, high = min(low, least), max(high, most)
    for at, spec in enumerate(specs):
        if spec.role == "code" and spec.categories and not spec.accepts_unknown:
            _check_codes(samples, at, x[:, at].astype(np.float64), spec.categories)
    pixels = x.dtype == np.uint8 or ((low, high) == (0, 255) and _is_whole(x))
    if scale is None and pixels and all(spec.movable for spec in specs):
        raise _unscaled(samples.name, low, high)
    return samples


def _unscaled(name: str, low: float, high: float) -> InputError:
    return InputError(
        f"{name}: this looks like pixel data (whole numbers from {low:g} to {high:g}), and the units "
        "of ε depend on its scale. Give --scale 255 if the model takes pixels from 0 to 1, or --scale 1 "
        "if it takes them as they are."
    )


def _cell(samples: Samples, row: int, at: int) -> str:
    where = f"column {samples.columns[at]!r}" if samples.columns else f"feature {at}"
    return f"{samples.name}: row {row}, {where},"


def _check_gaps(samples: Samples, part: NDArray[Any], start: int) -> None:
    """Refuse an infinite value, and a missing one in a column where the model cannot take it."""
    allowed = np.array(
        [spec.accepts_missing or spec.role == "unused" for spec in samples.specs or ()] or False
    )
    if (wrong := np.isinf(part) | (np.isnan(part) & ~allowed)).any():
        row, at = np.argwhere(wrong)[0]
        cause = "NaN or missing, which the model cannot take" if np.isnan(part[row, at]) else "infinite"
        raise InputError(
            f"{_cell(samples, start + row, at)} is {cause} (rows count from 0). "
            "Fill in the value as in training, or remove the row."
        )


def _check_codes(samples: Samples, at: int, cells: NDArray[np.float64], categories: Sequence[Label]) -> None:
    known = np.array([code for code in categories if not isinstance(code, str)], np.float64)
    if (wrong := ~(np.isin(cells, known) | np.isnan(cells))).any():
        row = int(wrong.argmax())
        raise InputError(
            f"{_cell(samples, row, at)} holds {cells[row]:.15g}, a category that the model rejects (rows "
            f"count from 0). It knows {listing(categories)}. Correct the cell or remove the row."
        )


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
    if data.stored.dtype == np.uint8 and low <= 0 and high >= 255 / data.scale:
        return low, high  # no pixel can be outside, so none needs to be decoded
    size = max((abs(end) for end in (low, high) if math.isfinite(end)), default=0.0)
    floor = low - rounding(data.stored.dtype) * abs(low) - math.ulp(size) * 4
    ceiling = high + rounding(data.stored.dtype) * abs(high) + math.ulp(size) * 4
    covered = low, high
    numbers = data.stored_numbers
    for start, part in chunks(data.stored):
        part = part if numbers.all() else np.where(numbers, part, np.nan)  # the range says nothing of codes
        least, most = (float(end.reduce(part, None)) / data.scale for end in (np.fmin, np.fmax))
        if least < floor or most > ceiling:
            value, at = (least, np.nanargmin(part)) if least < floor else (most, np.nanargmax(part))
            raise InputError(
                f"{data.path or 'The data'}: row {data.rows[start + at // data.dim]} holds {value:.9g}"
                f"{' after --scale' * (data.scale != 1)}, outside --clip {low:g} {high:g}. "
                "Correct the range or --scale; the range applies before --mean and --std."
            )
        covered = min(covered[0], least), max(covered[1], most)
    return covered


def _is_whole(x: NDArray[Any]) -> bool:
    return x.dtype.kind != "f" or all(np.array_equal(part, np.rint(part)) for _, part in chunks(x))
