"""Adversarial examples made visible: as pictures if they are images, else as records."""

from __future__ import annotations

import base64
import io
import math
from typing import NamedTuple

import numpy as np
from matplotlib.image import imsave

from advaudit.core.aliases import Array
from advaudit.report.records import RecordCell, changes, record
from advaudit.results.evidence import Example
from advaudit.results.report import Report

LONGEST_RECORD, MOST_FEATURES = 32, 6
SMALLEST_SIDE = 8  # of an image that was stored flat
LARGEST_SIDE = 256  # larger images are thinned out, to keep the page small
SMOOTH = 0.75  # in an image, a pixel differs from the one below by less than this share of what any two do


class Pictures(NamedTuple):
    """Three PNG images as data URIs."""

    original: str
    adversarial: str
    change: str


class ShownExample(NamedTuple):
    example: Example
    unseen: int  # features that moved and are not among `cells`
    largest: float  # change of any one
    pictures: Pictures | None
    cells: list[RecordCell]  # if there are no pictures


def show(report: Report) -> list[ShownExample]:
    """A short row is shown whole, and a long one by the features that moved most."""
    evidence = report.evidence
    layout = _layout(report) if evidence.examples and evidence.plain_numbers else None
    shown = []
    for example in evidence.examples:
        change, pictures, cells = changes(example), None, []
        moved = int(np.count_nonzero(change))
        if layout is None:
            most = len(change) if len(change) <= LONGEST_RECORD else min(moved, MOST_FEATURES)
            cells = record(example, evidence.feature_names, most)
        else:
            before, after = example.original.ravel()[layout], example.adversarial.ravel()[layout]
            pictures = _pictures(before, after, report.data.low, report.data.high)
        shown.append(
            ShownExample(example, max(0, moved - len(cells)), float(abs(change).max()), pictures, cells)
        )
    return shown


def _layout(report: Report) -> Array | None:
    """Find the feature at each (row, column, channel) of the image, or None if the samples are not images."""
    originals = np.stack([example.original.ravel() for example in report.evidence.examples])
    size = originals.shape[1]
    for shape in (report.evidence.input_shape, report.model.input_shape):
        if layouts := _image_layouts(shape):
            return min(layouts, key=lambda layout: _roughness(originals, layout))
    grey, colour = math.isqrt(size), math.isqrt(size // 3)
    squares = [(grey, grey), (3, colour, colour), (colour, colour, 3)]
    layouts = [
        layout
        for shape in squares
        if math.prod(shape) == size and shape[1] >= SMALLEST_SIDE
        for layout in _image_layouts(shape)
    ]
    shuffled = originals[:, np.random.default_rng(0).permutation(size)]
    smooth = [one for one in layouts if _roughness(originals, one) < SMOOTH * _roughness(shuffled, one)]
    return min(smooth, key=lambda layout: _roughness(originals, layout), default=None)


def _image_layouts(shape: tuple[int, ...]) -> list[Array]:
    """List the ways to see this shape as a grey or colour image."""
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
