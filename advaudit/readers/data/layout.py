"""Which stored value feeds which model input: columns by name, and images by their axes."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from advaudit.core.aliases import Shape
from advaudit.core.classifier import Classifier
from advaudit.core.linear_maps import Conv, Gather, factors
from advaudit.errors import InputError
from advaudit.families.network.model import Network
from advaudit.readers.data.samples import fold, listing

MAX_COLOURS = 4  # RGBA
_TORCH_FORMATS = ("torch", "torchscript", "pt2")
_TRANSPOSE = {"hwc": (2, 0, 1), "chw": (1, 2, 0)}  # from this layout to the other


@dataclass(frozen=True, eq=False)
class Alignment:
    """How the stored values of a sample line up with the model's inputs."""

    shape: Shape  # of the model's input, without axes of length 1; an image's, if only the data says so
    layout: str | None = None  # of `shape`, where it is a colour image and the layout is known
    order: NDArray[np.int64] | None = None  # as in Dataset
    notes: tuple[str, ...] = ()


def _sanitised(name: str) -> str:
    """A name without its punctuation, which LightGBM and the ONNX converters turn into underscores."""
    return re.sub(r"[\W_]+", " ", fold(name)).strip() or name


def has_column(wanted: str, columns: Sequence[str]) -> bool:
    return _sanitised(wanted) in map(_sanitised, columns)


def find_columns(
    wanted: Sequence[str], columns: Sequence[str], name: str, remedy: str = "Add or rename them."
) -> list[int]:
    """Return the position of each wanted name. An exact match beats one in another case or punctuation."""
    found: list[list[int]] = [[] for _ in wanted]
    for reading in (str, fold, _sanitised):
        index: dict[str, list[int]] = {}
        for at, column in enumerate(columns):
            index.setdefault(reading(column), []).append(at)
        found = [
            places or index.get(reading(feature), []) for feature, places in zip(wanted, found, strict=True)
        ]
    if missing := [feature for feature, places in zip(wanted, found, strict=True) if not places]:
        raise InputError(
            f"{name}: lacks the features {listing(missing)}. It has {listing(columns)}. {remedy}"
        )
    taken: set[int] = set()
    for feature, places in zip(wanted, found, strict=True):
        if len(places) > 1 or places[0] in taken:
            raise InputError(f"{name}: the name {feature!r} fits more than one column. Rename the others.")
        taken.add(places[0])
    return [places[0] for places in found]


def align_columns(order: NDArray[np.int64]) -> Alignment:
    """Align a table whose columns were matched to the model's inputs."""
    if (np.diff(order) > 0).all():
        return Alignment((len(order),))
    return Alignment(
        (len(order),), order=order, notes=("The columns were put in the model's order by name.",)
    )


def align_shape(stored: Shape, classifier: Classifier, layout: str | None, name: str) -> Alignment:
    """Align samples with the model's input. `layout` is the data's, or else that of the flat side."""
    expected = classifier.input_shape
    data, model = squeeze(stored), squeeze(expected)
    convolved = convolved_image(classifier)
    if convolved and (len(data), len(model)) == (3, 1):
        model = convolved.shape
    wanted = convolved.layout if convolved and convolved.shape == model else None
    problem = f"{name}: the samples have shape {stored}, and the model takes {expected}"
    if math.prod(data) != math.prod(model):
        raise InputError(f"{problem}. Check that the data belongs to this model, with one sample a row.")
    if len(data) == len(model) == 3:
        if data == model and len(set(data)) == 1:
            return _align_cubes(data, layout, wanted, problem)
        return _align_images(data, model, layout, problem)
    if data == model or sorted((len(data), len(model))) == [1, 2]:
        return Alignment(max(data, model, key=len), layout)
    if sorted((len(data), len(model))) != [1, 3]:
        raise InputError(f"{problem}. Reshape or transpose the data to the model's shape.")
    image, flat = (data, "the model's inputs") if len(data) == 3 else (model, "the rows")
    own = wanted or image_layout(image)
    if layout is None and image is data and own == "chw" and classifier.format in _TORCH_FORMATS:
        layout = "chw"  # PyTorch's own order, which a module flattens as it is
    if layout is None:
        raise InputError(
            f"{problem}. A flat colour image can be in two orders. Give --layout chw if {flat} hold one "
            "whole channel after another, or --layout hwc if they hold one pixel after another."
        )
    if own is None:
        raise InputError(
            f"{problem}, and the channel axis is unclear. Reshape the data to the model's shape."
        )
    if own == layout:
        return Alignment(image, layout)
    return (
        _transposition(data, own) if len(data) == 3 else _transposition(_transposed_shape(model, own), layout)
    )


def image_layout(shape: Shape) -> str | None:
    """Return the layout of an image with three axes, if its shape shows where the channels are."""
    first, middle, last = shape
    if (first <= MAX_COLOURS) != (last <= MAX_COLOURS):
        return "chw" if first <= MAX_COLOURS else "hwc"
    if first != last and middle in (first, last):
        return "chw" if middle == last else "hwc"
    return None


def convolved_image(model: Classifier) -> Alignment | None:
    """Return the colour image that a model convolves first, whatever shape it declares for its input."""
    if not isinstance(model.function, Network):
        return None
    order = np.arange(model.function.in_size)
    for step in factors(model.function.layers[0].terms[0].op):
        if isinstance(step, Conv) and len(squeeze(step.in_shape)) == 3:
            if np.array_equal(order, np.arange(step.in_size)):
                return Alignment(step.in_shape, "chw")
            pixels = _transposed_shape(step.in_shape, "chw")
            return (
                Alignment(pixels, "hwc") if np.array_equal(order, _transposed_order(pixels, "hwc")) else None
            )
        if not isinstance(step, Gather):
            break
        order = order[step.index.numpy()]
    return None


def _align_cubes(shape: Shape, layout: str | None, expected: str | None, problem: str) -> Alignment:
    """Align images with three equal axes, whose shape says nothing about the layout."""
    if expected is None:
        return Alignment(shape, layout, notes=("The samples' axes were taken to be in the model's order.",))
    if layout is None:
        raise InputError(f"{problem}. Either end could be the channels: give --layout chw or --layout hwc.")
    return Alignment(shape, layout) if layout == expected else _transposition(shape, layout)


def _align_images(data: Shape, model: Shape, layout: str | None, problem: str) -> Alignment:
    own = image_layout(data)
    if layout and own and layout != own and min(data[0], data[2]) <= MAX_COLOURS < max(data[0], data[2]):
        raise InputError(
            f"{problem}. --layout {layout} describes the data, which looks like {own}. Leave the option out."
        )
    if data == model:
        return Alignment(model, layout or own)
    if (layout := layout or own) is None:
        layout = next((option for option in _TRANSPOSE if _transposed_shape(data, option) == model), None)
    if layout is None or _transposed_shape(data, layout) != model:
        raise InputError(f"{problem}. Transpose the data to the model's shape.")
    return _transposition(data, layout)


def _transposition(data: Shape, layout: str) -> Alignment:
    other = "chw" if layout == "hwc" else "hwc"
    note = f"The images were transposed from {layout.upper()} to the model's {other.upper()}."
    return Alignment(_transposed_shape(data, layout), other, _transposed_order(data, layout), (note,))


def _transposed_order(shape: Shape, layout: str) -> NDArray[np.int64]:
    return np.arange(math.prod(shape), dtype=np.int64).reshape(shape).transpose(_TRANSPOSE[layout]).flatten()


def _transposed_shape(shape: Shape, layout: str) -> Shape:
    return tuple(shape[axis] for axis in _TRANSPOSE[layout])


def squeeze(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1) or (1,)
