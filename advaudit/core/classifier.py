"""A classifier: a real-valued function, a decision rule, and the file that they were read from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from advaudit.core.columns import InputColumn
from advaudit.core.function import ScoreFunction
from advaudit.core.link import Link
from advaudit.core.rules import Rule


class SourceRuntime(Protocol):
    """The model as its own runtime evaluates it. It can be pickled, for a cluster's workers."""

    def predict(self, x: NDArray[np.float64], scores: NDArray[np.float64] | None) -> NDArray[np.int64]:
        """Class numbers for flat inputs. Raises InputError if our `scores` differ beyond rounding.

        A point at which the preprocessing has no result, such as the logarithm of −1, gets −1.
        """


@dataclass(frozen=True, eq=False)
class Classifier:
    function: ScoreFunction  # on inputs flattened from `input_shape` in C order
    rule: Rule
    input_shape: tuple[int, ...]  # of one sample
    dtype: np.dtype[Any]  # the floating type that the original rounds its input to
    format: str  # "onnx", "pickle", "joblib", "skops", "torch", …
    runtime: SourceRuntime | None = None  # None: `function` is all there is
    path: str | None = None
    sha256: str | None = None
    feature_names: tuple[str, ...] | None = None
    columns: tuple[InputColumn, ...] | None = None  # None: every input is a number, and none may be missing
    # Training rows that the model stores: a map from inputs to their space, and the rows in that space.
    support_vectors: tuple[ScoreFunction, Tensor] | None = None
    notes: tuple[str, ...] = ()  # sentences on what was folded or stripped
    training_digests: tuple[str, ...] = ()  # of the data that `advaudit train` fitted it on
    follows_input_dtype: bool = False  # as in scikit-learn, float32 input keeps some steps in float32
    # The same model with its imputers, where `function` is a simpler one that needs every cell.
    with_gaps: ScoreFunction | None = None
    link: Link | None = None  # of two classes; None if no threshold on a probability or a score is known
    threshold: float | None = None  # on the link's result; None is where the scores themselves decide
    unthresholded: Classifier | None = None  # the model as it was read, if a threshold was put on it
    preprocess: str | None = None  # the hash of the file of --preprocess, or the type of such an object

    @property
    def kind(self) -> str:
        return self.function.kind

    def given(self, dtype: np.dtype[Any]) -> Classifier:
        """The model as it runs on input of this type."""
        return replace(self, function=self.function.for_input(dtype)) if self.follows_input_dtype else self

    def taking_gaps(self) -> Classifier:
        """The model for data with missing cells."""
        if self.with_gaps is None:
            return self
        return replace(self, function=self.with_gaps, with_gaps=None, support_vectors=None)

    def score_error(self, x: Tensor) -> Tensor:
        """(samples, scores): how far the source library's scores can be from ours at float64 points."""
        return self.given(np.dtype(np.float64)).function.score_error(x)


@dataclass(frozen=True, eq=False)
class NormalisedRuntime:
    """A runtime that is given (x − mean) / std."""

    inner: SourceRuntime
    mean: NDArray[np.float64]
    std: NDArray[np.float64]

    def predict(self, x: NDArray[np.float64], scores: NDArray[np.float64] | None) -> NDArray[np.int64]:
        return self.inner.predict((x - self.mean) / self.std, scores)
