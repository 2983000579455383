"""A CalibratedClassifierCV that is no single network: trees, RBF SVMs, or several folds and classes."""

import numpy as np

from advaudit.core.classifier import Classifier
from advaudit.core.curves import CurvedStep
from advaudit.core.link import Link
from advaudit.core.rules import ArgMax, OneScore
from advaudit.core.steps import Arithmetic, Step, Vector
from advaudit.core.votes import Votes
from advaudit.families.calibrated import model as maps
from advaudit.families.calibrated.model import CalibratedEnsemble, EachColumn, Fold, IntervalMap
from advaudit.readers.sklearn.decisions import isotonic, sigmoid
from advaudit.readers.sklearn.forests import FORESTS
from advaudit.readers.sklearn.inert import UnsupportedSteps
from advaudit.readers.sklearn.multiclass import MemberReader
from advaudit.readers.sklearn.predictor import Predictor, classes_of
from advaudit.readers.sklearn.ties import VotesThenScores
from advaudit.readers.sklearn.unwrap import FlatPipeline, unwrap_member
from advaudit.readers.sklearn.view import EstimatorView

MEAN_LESS_HALF = Link("probability", (Arithmetic("add", 0.5),))
_ADDED_BEFORE_LOG = 1e-12  # by temperature scaling, to a probability


def read_folds(pipeline: FlatPipeline, read_member: MemberReader) -> Predictor:
    """Each fold is read behind the pipeline's transformers, which its own family then takes in."""
    view, folds, members = pipeline.final, [], []
    classes = classes_of(view)
    for fold in map(view.child, view.sequence("calibrated_classifiers_")):
        own = unwrap_member(fold, fold.node("estimator")).after(pipeline.transformers)
        members.append(member := read_member(own))
        # Temperature scaling replaces labels of text by their positions before it fits.
        if member.rule.classes not in (classes, tuple(range(len(classes)))) or isinstance(
            member.function, CalibratedEnsemble
        ):
            raise UnsupportedSteps(f"{view.title} around a calibrated estimator, or one with other classes")
        function = member.with_gaps or member.function
        model = Classifier(
            function,
            member.rule,
            (function.in_size,),
            np.dtype(np.float64),
            "sklearn",
            columns=member.columns,
            follows_input_dtype=True,
        )
        folds.append(Fold(model, (*_response(own.final, member), *_calibrators(fold, member))))
    is_binary = len(classes) == 2
    ensemble = CalibratedEnsemble(tuple(folds), 0.5 if is_binary else 0.0)
    return Predictor(
        ensemble,
        OneScore(classes) if is_binary else ArgMax(classes),
        columns=ensemble.columns,
        has_decision_function=False,
        link=MEAN_LESS_HALF,
        feature_names=members[0].feature_names,
        runs_live=members[0].runs_live,
    )


def _response(view: EstimatorView, member: Predictor) -> list[IntervalMap]:
    """From the member's scores to its decision_function, or else to its predict_proba."""
    rule, link = member.rule, member.link
    if isinstance(rule, Votes):
        if view.setting("decision_function_shape") == "ovo":
            raise UnsupportedSteps(f"a calibrated {view.title} with decision_function_shape='ovo'")
        return [VotesThenScores(rule.classes).class_scores]
    if member.has_decision_function:
        return []
    if view.name in FORESTS:  # their scores are probabilities
        return [maps.last_value] if len(rule.classes) == 2 else []
    if len(rule.classes) > 2 and [step.operation for step in rule.head.steps] == ["softmax"]:
        return [maps.softmax]
    if member.function.out_size == 1 and link and link.on == "probability" and not link.error:
        return _on_all(1, *link.steps)
    raise UnsupportedSteps(f"a calibration of the probabilities of {view.title}")


def _on_all(size: int, *steps: Step) -> list[IntervalMap]:
    return [EachColumn((step,) * size) for step in steps]


def _calibrators(fold: EstimatorView, member: Predictor) -> list[IntervalMap]:
    calibrators, size = list(map(fold.child, fold.sequence("calibrators"))), len(member.rule.classes)
    if calibrators[0].has("beta_"):
        return _temperature(calibrators[0].weights("beta_", 1).item(), size, member.has_decision_function)
    if len(calibrators) != (1 if size == 2 else size):
        raise fold.damaged("calibrators")
    steps: list[IntervalMap]
    if calibrators[0].has("X_thresholds_"):
        steps = [EachColumn(tuple(map(isotonic, calibrators)))]
    else:
        slopes, offsets = zip(*(sigmoid(one, True) for one in calibrators), strict=True)
        steps = [
            EachColumn(tuple(Arithmetic("multiply", slope) for slope in slopes)),
            EachColumn(tuple(Arithmetic("add", offset) for offset in offsets)),
            *_on_all(len(calibrators), CurvedStep("expit")),
        ]
    return steps if size == 2 else [*steps, maps.normalise]


def _temperature(beta: float, size: int, on_score: bool) -> list[IntervalMap]:
    steps: list[IntervalMap] = []
    if size == 2:
        steps.append(maps.both_signs if on_score else maps.both_probabilities)
    if not on_score:
        steps.append(EachColumn((_Logarithm(),) * size))
    steps += [*_on_all(size, Arithmetic("multiply", beta)), maps.softmax]
    return [*steps, maps.last_value] if size == 2 else steps


class _Logarithm(Step):
    """Of a probability, whose lower bound may be below 0."""

    def __call__(self, x: Vector) -> Vector:
        logarithm: Vector = np.log(x.clip(min=0) + _ADDED_BEFORE_LOG)
        return logarithm
