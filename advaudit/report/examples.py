"""Adversarial examples made visible: as pictures if they are images, else as the features that moved."""

from __future__ import annotations

import base64
import io
import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.image import imsave
from numpy.typing import NDArray

from advaudit.results.report import Example, Report

Array = NDArray[Any]
MOST_FEATURES = 6
SMALLEST_SIDE = 8  # of an image that was stored flat
LARGEST_SIDE = 256  # larger images are thinned out, to keep the page small
SMOOTH = 0.75  # in an image, a pixel differs from the one below by less than this share of what any two do


class Pictures(NamedTuple):
    """Data URIs."""

    original: str
    adversarial: str
    change: str


class Moved(NamedTuple):
    name: str
    before: float
    after: float


class Shown(NamedTuple):
    example: Example
    changed: int  # features
    largest: float  # change of any one
    pictures: Pictures | None
    features: list[Moved]  # those that moved most, if there are no pictures


def show(report: Report) -> list[Shown]:
    examples = report.evidence.examples
    layout = _layout(report) if examples else None
    shown = []
    for example in examples:
        before, after = example.original.ravel(), example.adversarial.ravel()
        # Rounding to the model's dtype is not the adversary's doing.
        change = np.where(before.astype(after.dtype) == after, 0, after - before)
        changed, pictures, features = int(np.count_nonzero(change)), None, []
        if layout is None:
            names = report.evidence.feature_names
            most = np.argsort(-abs(change), kind="stable")[: min(changed, MOST_FEATURES)].tolist()
            features = [
                Moved(names[i] if names else f"feature {i}", before[i], float(after[i])) for i in most
            ]
        else:
            pictures = _pictures(before[layout], after[layout], report.data.low, report.data.high)
        shown.append(Shown(example, changed, float(abs(change).max()), pictures, features))
    return shown


def _layout(report: Report) -> Array | None:
    """The feature at each (row, column, channel) of the image, or None if the samples are not images."""
    originals = np.stack([example.original.ravel() for example in report.evidence.examples])
    size = originals.shape[1]
    for shape in (report.evidence.input_shape, report.model.input_shape):
        if layouts := _readings(shape):
            return min(layouts, key=lambda layout: _roughness(originals, layout))
    grey, colour = math.isqrt(size), math.isqrt(size // 3)
    squares = [(grey, grey), (3, colour, colour), (colour, colour, 3)]
    layouts = [
        layout
        for shape in squares
        if math.prod(shape) == size and shape[1] >= SMALLEST_SIDE
        for layout in _readings(shape)
    ]
    shuffled = originals[:, np.random.default_rng(0).permutation(size)]
    smooth = [one for one in layouts if _roughness(originals, one) < SMOOTH * _roughness(shuffled, one)]
    return min(smooth, key=lambda layout: _roughness(originals, layout), default=None)


def _readings(shape: tuple[int, ...]) -> list[Array]:
    """The ways to see this shape as a grey or colour image."""
    grid = np.arange(math.prod(shape)).reshape(shape).squeeze()
    if grid.ndim != 3:
        return [grid[..., None]] if grid.ndim == 2 else []
    return [layout for layout in (grid, grid.transpose(1, 2, 0)) if layout.shape[2] == 3]


def _roughness(samples: Array, layout: Array) -> float:
    return float(abs(samples[:, layout[1:]] - samples[:, layout[:-1]]).mean())


def _pictures(before: Array, after: Array, low: float, high: float) -> Pictures:
    span, change = high - low or 1, after - before
    amplified = 0.5 + change / (2 * abs(change).max() or 1)
    return Pictures(_png((before - low) / span), _png((after - low) / span), _png(amplified, "RdBu_r"))


def _png(image: Array, colours: str = "gray") -> str:
    step = math.ceil(max(image.shape[:2]) / LARGEST_SIDE)
    pixels = image[::step, ::step].clip(0, 1)
    content = io.BytesIO()
    imsave(content, pixels if pixels.shape[2] == 3 else pixels[..., 0], 0, 1, colours, "png", "upper")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
