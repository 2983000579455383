"""Read any live object that has predict, predict_proba or decision_function."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from advaudit.core.aliases import Array, Shape
from advaudit.core.classifier import Classifier
from advaudit.errors import InputError
from advaudit.families.opaque.model import Outputs, Scale
from advaudit.readers.frames import as_table
from advaudit.readers.hints import Hints
from advaudit.readers.opaque.classifier import NoGradient, Runnable, opaque_classifier, random_inputs
from advaudit.readers.opaque.table import TableInput, table_input
from advaudit.results.counts import Label

_SCALES: dict[str, Scale] = {"predict_proba": "probability", "decision_function": "score"}


@dataclass(frozen=True, eq=False)
class EstimatorSource:
    """The `ModelSource` of an object. Its `predict` decides the class, and its scores only steer a search."""

    estimator: Any
    shape: Shape
    table: TableInput | None
    scorer: str | None = None  # the method that gives a number for each class
    labels: tuple[Label, ...] | None = None  # what `predict` may answer; None if the scores decide

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    def evaluate(self, x: Array) -> Outputs:
        values = None if self.scorer is None else self.call(self.scorer, x).astype(np.float64)
        if self.labels is None:
            return Outputs(values)
        number = {label: at for at, label in enumerate(self.labels)}
        number |= {str(label): at for label, at in number.items()}
        try:
            return Outputs(values, np.array([number[one] for one in self.call("predict", x)[:, 0].tolist()]))
        except KeyError as error:
            raise InputError(
                f"{self.name} predicts {error}, which is not among the classes. If it is a classifier and "
                "not a regressor, name all its classes with --classes."
            ) from None

    def call(self, method: str, x: Array) -> Array:
        """The method's result, with one row for each flat sample."""
        table = self.table
        given = as_table(x, table.columns, table.names) if table else x.reshape(-1, *self.shape).copy()
        try:
            with warnings.catch_warnings(action="ignore"):
                result = np.asarray(getattr(self.estimator, method)(given))
            if result.ndim > 2 or len(result) != len(x):
                raise ValueError(f"it gives an array of shape {result.shape} for {len(x)} samples")
        except Exception as error:  # the user's code may raise anything
            raise InputError(
                f"{self.name}: its own {method} fails ({type(error).__name__}: {error!s:.300}). "
                "Check that the model is fitted, and that it and the data belong together."
            ) from error
        return result.reshape(len(x), -1)


def read_estimator(estimator: Any, reason: str, sample_shape: Shape | None, hints: Hints) -> Classifier:
    name = type(estimator).__name__
    _require_classifier(estimator)
    table = table_input(estimator, hints)
    features = len(table.columns) if table else getattr(estimator, "n_features_in_", None)
    shape = (int(features),) if features else sample_shape
    if shape is None:
        raise InputError(f"{name} does not record the shape of its input. Give it with --input-shape.")
    probes = table.example if table else random_inputs(math.prod(shape)).abs()
    source = EstimatorSource(estimator, shape, table)
    stored = _stored_classes(estimator)
    scorer, count = _scorer(source, probes.numpy(), stored)
    labels = stored
    if not hasattr(estimator, "predict"):
        labels = None
    elif (answers := source.call("predict", probes.numpy())).shape[1] > 1:
        if stored or answers.dtype.kind != "f":
            raise InputError(f"{name} is multilabel, and an audit needs one class a sample.")
        scorer, labels = "predict", None  # it gives scores, as a Keras model does
    elif labels is None:
        labels = _unlisted_classes(name, answers, count, hints)
    if labels is None and scorer is None:
        raise InputError(f"{name} does not give one score a class. Give a classifier.")
    runnable = Runnable(
        replace(source, scorer=scorer, labels=labels),
        shape,
        np.dtype(np.float64),
        lambda count: stored or labels or tuple(range(count)),
        _SCALES.get(scorer or ""),
        NoGradient("it is not a PyTorch module or an ONNX graph"),
        unit=float(np.finfo(np.float32).eps),
        probes=probes,
    )
    model = opaque_classifier(runnable, "sklearn", reason)
    return replace(model, feature_names=table.names, columns=table.columns) if table else model


def _require_classifier(estimator: Any) -> None:
    name = type(estimator).__name__
    if not any(hasattr(estimator, method) for method in ("predict", *_SCALES)):
        raise InputError(
            f"{name} is not a classifier: it has no predict, predict_proba or decision_function."
        )
    try:
        kind = estimator.__sklearn_tags__().estimator_type
    except AttributeError:
        kind = getattr(estimator, "_estimator_type", None)
    if kind not in (None, "classifier"):
        raise InputError(f"{name} is not a classifier: scikit-learn lists it as {kind!r}. Give a classifier.")


def _stored_classes(estimator: Any) -> tuple[Label, ...] | None:
    classes = getattr(estimator, "classes_", None)
    if classes is None:
        return None
    name = type(estimator).__name__
    if any(np.ndim(one) for one in classes):
        raise InputError(f"{name} is multilabel, and an audit needs one class a sample.")
    if len(classes) < 2:
        raise InputError(f"{name} knows only one class. Fit it on data with at least two.")
    return tuple(np.asarray(classes).tolist())


def _scorer(source: EstimatorSource, x: Array, classes: tuple[Label, ...] | None) -> tuple[str | None, int]:
    """The first method that gives a score for each class, and the number of classes."""
    duels = getattr(source.estimator, "decision_function_shape", None) == "ovo" and len(classes or ()) > 2
    for method in ["predict_proba"] if duels else _SCALES:
        if hasattr(source.estimator, method):
            count = max(2, source.call(method, x).shape[1])
            if classes is None or count == len(classes):
                return method, count
    return None, 0


def _unlisted_classes(name: str, answers: Array, count: int, hints: Hints) -> tuple[Label, ...]:
    """The labels of an object without `classes_`: the data's, or the positions of its `count` scores."""
    if answers.dtype.kind == "f" and (answers % 1).any():
        raise InputError(
            f"{name} predicts numbers such as {answers[answers % 1 != 0][0]:.3g}, so it is a regressor and "
            "not a classifier. If they are probabilities, call the method predict_proba."
        )
    known = tuple(hints.classes())
    are_numbers = answers.dtype.kind in "biuf"
    if count and len(known) != count:
        return tuple(range(count))
    if len(known) < 2:
        raise InputError(f"{name} has no `classes_`. Name its classes with --classes.")
    return tuple(range(len(known))) if are_numbers and all(isinstance(one, str) for one in known) else known
