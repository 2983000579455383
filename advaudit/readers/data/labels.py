"""Labels in any usual form, matched to the model's classes."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.core.classifier import Classifier
from advaudit.errors import InputError
from advaudit.readers.data.class_file import class_names
from advaudit.readers.data.samples import chunks, fold, listing
from advaudit.results.counts import Label

_NUMBER = re.compile(r"[+-]?\d{1,30}(\.\d*|,0{1,2})?(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
Codes = NDArray[np.int64]


def with_classes(model: Classifier, classes: Sequence[Label] | None) -> Classifier:
    """Give the model's outputs the labels of --classes."""
    if classes is None:
        return model
    classes = class_names(classes)
    if len(classes) != len(model.rule.classes):
        raise InputError(
            f"--classes names {len(classes)} classes, but {model.path or 'the model'} has "
            f"{len(model.rule.classes)}. Give one label for each, in the order of the model's outputs."
        )
    return replace(model, rule=replace(model.rule, classes=_given(classes)))


def named_classes(classes: Sequence[Label]) -> tuple[Label, ...]:
    """The labels that --classes stands for."""
    return _given(class_names(classes))


def match_labels(y: NDArray[Any], classes: Sequence[Label], name: str) -> tuple[Codes, tuple[str, ...]]:
    """Return each row's class number, and a note if the labels are not the classes themselves."""
    if _is_one_hot(y, name):
        if y.shape[1] != len(classes):
            raise InputError(
                f"{name}: the labels have {y.shape[1]} columns, but the model has {len(classes)} classes. "
                "Give one label a row, or one column for each class."
            )
        return hot_columns(y, name), ()
    values, codes = _distinct(y, name)
    numbers = classes_by_name(values, classes)
    if None not in numbers:
        return np.array(numbers, np.int64)[codes], ()
    if (positions := _by_position(values, classes)) is None:
        unknown = [at for at, number in enumerate(numbers) if number is None]
        raise InputError(
            f"{name}: unknown labels: {listing(values[at] for at in unknown)} (first in row "
            f"{np.isin(codes, unknown).argmax()}). The model's classes are {listing(classes)}. "
            f"{_remedy(values, len(classes))}"
        )
    pairs = sorted(dict(zip(positions, map(canonical_label, values), strict=True)).items())
    read = ", ".join(f"{value} as {classes[position]!r}" for position, value in pairs[:12])
    more = ", …" if len(pairs) > 12 else ""
    note = f"The labels were read by position among the model's classes: {read}{more}."
    return np.array(positions, np.int64)[codes], (note,)


def find_classes(y: NDArray[Any], given: Sequence[Label] | None, name: str) -> tuple[Label, ...]:
    """Return the classes of a model to be trained: those of --classes, or else the sorted labels."""
    if given is not None:
        classes = _given(class_names(given))
    elif _is_one_hot(y, name):
        classes = tuple(range(y.shape[1]))
    else:
        values = _distinct(y, name)[0]
        canonical = {canonical_label(value) for value in values}
        if any(isinstance(label, str) for label in canonical):
            canonical = {str(value).strip() for value in values}
        if fractions := sorted(label for label in canonical if isinstance(label, float)):
            raise InputError(
                f"{name}: labels such as {listing(fractions[:3])} are not whole numbers, so they are not "
                "classes. Name the labels with --label or --y-key."
            )
        classes = tuple(sorted(canonical))
    if len(classes) < 2:
        raise InputError(f"{name}: the only class is {listing(classes)}. Training needs two or more.")
    return classes


def is_class(value: Label, classes: Sequence[Label]) -> bool:
    """Whether the value could stand for one of the classes."""
    return classes_by_name([value], classes) != [None] or _by_position([value], classes) is not None


def one_label_per_row(y: NDArray[Any], count: int, name: str) -> NDArray[Any]:
    """Return the labels with the samples along the first axis. MATLAB saves a vector as one row."""
    if y.shape == (1, count):
        return y.reshape(count)
    if y.shape[:1] != (count,):
        raise InputError(
            f"{name}: the labels have shape {y.shape}, and there are {count:,} samples. "
            "Give one label for each sample."
        )
    return y


def _given(classes: Sequence[Label]) -> tuple[Label, ...]:
    canonical = tuple(map(canonical_label, classes))
    if len(set(canonical)) < len(canonical) or "" in canonical:
        raise InputError(f"--classes {listing(classes)} has a blank or repeated label. Name each class once.")
    return canonical if list(map(str, canonical)) == list(map(str, classes)) else tuple(classes)


def canonical_label(label: Label) -> Label:
    """Map 1, 1.0, True, '1', '+1.0' and 'TRUE' to one label. Other text only loses its outer spaces."""
    if isinstance(label, str):
        label = label.strip()
        if label.lower() in ("false", "true"):
            return int(label.lower() == "true")
        if not _NUMBER.fullmatch(text := label.replace("−", "-")):
            return label
        label = int(text) if text.lstrip("+-").isdigit() else float(text.replace(",", "."))
    return label if isinstance(label, float) and not label.is_integer() else int(label)


def classes_by_name(values: Sequence[Label], classes: Sequence[Label]) -> list[int | None]:
    """Return the class that each value names: exactly, or else in canonical form, or else ignoring case."""
    numbers: list[int | None] = [None] * len(values)
    for reading in (lambda label: label, canonical_label, lambda label: fold(str(label))):
        index: dict[Label, int | None] = {}
        for number, key in enumerate(map(reading, classes)):
            index[key] = None if key in index else number
        numbers = [index.get(reading(v)) if n is None else n for v, n in zip(values, numbers, strict=True)]
    return numbers


def _by_position(values: Sequence[Label], classes: Sequence[Label]) -> list[int] | None:
    """Read labels as ±1 or as class indices, unless they could be the classes with a stray value added."""
    canonical = [canonical_label(value) for value in values]
    known = [canonical_label(label) for label in classes]
    signs = len(classes) == 2 and set(canonical) <= {-1, 1}
    if (signs and set(known) == {0, 1}) or (set(canonical) <= {0, 1} and set(known) == {-1, 1}):
        return [known.index(1) if label == 1 else 1 - known.index(1) for label in canonical]
    if not set(canonical).isdisjoint(known):
        return None
    if all(isinstance(label, int) and 0 <= label < len(classes) for label in canonical):
        return [int(label) for label in canonical]
    return [int(label == 1) for label in canonical] if signs else None


def _remedy(values: Sequence[Label], count: int) -> str:
    canonical = sorted({canonical_label(value) for value in values}, key=lambda m: (isinstance(m, str), m))
    remedy = "Give the label of each model output, in order, with --classes"
    if len(canonical) == count <= 12:
        return f"{remedy}, such as --classes {','.join(map(str, canonical))}."
    return f"{remedy}; or correct the labels; or, if these are not the labels, use --label or --y-key."


def _is_one_hot(y: NDArray[Any], name: str) -> bool:
    if y.size == len(y):
        return False
    if y.ndim != 2 or y.dtype.kind not in "biuf":
        raise InputError(
            f"{name}: the labels have shape {y.shape} and type {y.dtype}. "
            "Give one label a row, or one-hot rows of numbers."
        )
    return True


def hot_columns(y: NDArray[Any], name: str) -> Codes:
    """Return the column that is 1 in each one-hot row. The others may be 0 or −1."""
    for start, part in chunks(y):
        valid = ((part == 1).sum(1) == 1) & ((part == 1) | (part == 0) | (part == -1)).all(1)
        if not valid.all():
            raise InputError(
                f"{name}: the labels of row {start + valid.argmin()} are not one-hot: "
                f"{listing(part[valid.argmin()].tolist())}. Give each row exactly one class."
            )
    return np.asarray(y.argmax(1), np.int64)


def _distinct(y: NDArray[Any], name: str) -> tuple[list[Label], Codes]:
    """Return the distinct labels, and which of them each row has."""
    if y.dtype.kind not in "biufSUO":
        raise InputError(f"{name}: the labels have type {y.dtype}. Give whole numbers or strings.")
    if y.dtype.kind == "O":
        seen: dict[Any, int] = {}
        codes = np.fromiter((seen.setdefault(label, len(seen)) for label in y.flat), np.int64, len(y))
        values = [label.item() if isinstance(label, np.generic) else label for label in seen]
    else:
        unique, codes = np.unique(y.reshape(-1), return_inverse=True)
        values = unique.astype(np.float64).tolist() if y.dtype.kind == "f" else unique.tolist()
    values = [value.decode() if isinstance(value, bytes) else value for value in values]
    if missing := [at for at, value in enumerate(values) if _is_missing(value)]:
        raise InputError(
            f"{name}: row {np.isin(codes, missing).argmax()} has no label (rows count from 0). "
            "Fill it in or remove the row."
        )
    return values, codes


def _is_missing(label: object) -> bool:
    if isinstance(label, str):
        return not label.strip()
    return not (isinstance(label, int) or (isinstance(label, float) and math.isfinite(label)))
