"""Each sample's verdict and the adversarial examples, which the JSON report leaves out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from advaudit.results.counts import (
    Label,
)

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Verdicts:
    """One entry a sample."""

    row: NDArray[np.int64]  # in the data file, from 0
    label: NDArray[np.int64]  # indices into `model.classes`
    prediction: NDArray[np.int64]  # likewise
    verdict: NDArray[np.int8]  # indices into `verdict_names`
    method: NDArray[np.int8]  # indices into `method_names`
    verdict_names: tuple[str, ...]
    method_names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Example:
    """A confirmed adversarial example. Both arrays have the data's shape and the units of ε."""

    row: int
    label: Label
    prediction: Label  # on `adversarial`
    original: NDArray[Any]
    adversarial: NDArray[Any]
    cells: tuple[Label | None, ...] | None = (
        None  # `original`, flat, with categories as text and None for gaps
    )


@dataclass(frozen=True, eq=False)
class Witnesses:
    row: NDArray[np.int64]
    x: NDArray[Any]  # in the data's shape and the units of ε
    label: NDArray[np.int64]  # indices into `model.classes`
    prediction: NDArray[np.int64]  # on `x`, likewise
    distance: NDArray[np.float64]  # the ε that it needs


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is too bulky for the JSON report."""

    verdicts: Verdicts
    examples: tuple[Example, ...]  # a few, to show
    witnesses: Witnesses | None  # every example, with `keep_examples`
    input_shape: tuple[int, ...]  # of one sample in the data file
    feature_names: tuple[str, ...] | None  # in the order of a flattened example
    plain_numbers: bool = True  # the model takes no category and no missing cell
