"""What reading an estimator gives: its scores and its decision rule."""

import math
from dataclasses import dataclass

from torch import Tensor

from advaudit.core.columns import InputColumn
from advaudit.core.function import ScoreFunction
from advaudit.core.link import Link
from advaudit.core.rules import Rule
from advaudit.readers.sklearn.inert import EstimatorError
from advaudit.readers.sklearn.view import EstimatorView
from advaudit.results.counts import Label


@dataclass(frozen=True, eq=False)
class Predictor:
    function: ScoreFunction
    rule: Rule
    support_vectors: tuple[ScoreFunction, Tensor] | None = None  # as in Classifier
    has_decision_function: bool = True
    columns: tuple[InputColumn, ...] | None = None  # as in Classifier
    with_gaps: ScoreFunction | None = None  # as in Classifier
    link: Link | None = None  # as in Classifier
    feature_names: tuple[str, ...] | None = None  # if the model holds them apart from `feature_names_in_`
    runs_live: bool = True  # the live object's own `predict` gives labels for the rows that we can hand it


def classes_of(view: EstimatorView, binarizer: str | None = None) -> tuple[Label, ...]:
    """The estimator's classes, from its LabelBinarizer if it predicts through one."""
    source = view.nested(binarizer) if binarizer else view
    if binarizer and source.setting("y_type_") not in ("binary", "multiclass"):
        raise EstimatorError(
            f"{view.title} is multilabel, and an audit needs one class a sample. "
            "Fit it on a single column of labels."
        )
    classes = source.labels("classes_")
    if len(classes) < 2:
        raise EstimatorError(f"{view.title} knows only one class. Fit it on data with at least two.")
    has_nan = any(isinstance(label, float) and math.isnan(label) for label in classes)
    if len(set(classes)) < len(classes) or has_nan:
        raise view.damaged("classes_")
    return classes
