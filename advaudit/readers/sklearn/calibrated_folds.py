"""A CalibratedClassifierCV that is no single network: trees, RBF SVMs, or several folds and classes."""

from dataclasses import dataclass

import numpy as np

from advaudit.core.classifier import Classifier
from advaudit.core.curves import CurvedStep
from advaudit.core.link import Link
from advaudit.core.rules import ArgMax, OneScore
from advaudit.core.steps import Arithmetic, Step, Vector
from advaudit.core.votes import Votes
from advaudit.families.calibrated import model as maps
from advaudit.families.calibrated.model import CalibratedEnsemble, EachColumn, Fold, IntervalMap
from advaudit.readers.sklearn.decisions import INSIDE_UNIT, LOG_ODDS, isotonic, prefers_probabilities, sigmoid
from advaudit.readers.sklearn.forests import FORESTS
from advaudit.readers.sklearn.inert import UnsupportedSteps
from advaudit.readers.sklearn.multiclass import MemberReader
from advaudit.readers.sklearn.predictor import Predictor, classes_of
from advaudit.readers.sklearn.ties import VotesThenScores
from advaudit.readers.sklearn.unwrap import FlatPipeline, unwrap_member
from advaudit.readers.sklearn.view import EstimatorView

MEAN_LESS_HALF = Link("probability", (Arithmetic("add", 0.5),))
_ADDED_BEFORE_LOG = 1e-12  # by temperature scaling, to a probability
# With several classes, these have a softmax in predict_proba that predict does not need.
_SOFTMAX_OF_SCORES = (
    "LogisticRegression",
    "LogisticRegressionCV",
    "LinearDiscriminantAnalysis",
    "GradientBoostingClassifier",
    "HistGradientBoostingClassifier",
)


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
        on_score = calibrates_score(view, own.final, member)
        on_logits = not on_score and prefers_probabilities(view)
        response = _response(own.final, member, on_score)
        # A forest's probabilities are often exactly 0 or 1, where any allowance would change the logit.
        exact_steps = len(response) + 1 if on_logits and own.final.name in FORESTS else 0
        folds.append(Fold(model, (*response, *_calibrators(fold, member, on_score, on_logits)), exact_steps))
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


def calibrates_score(calibrated: EstimatorView, view: EstimatorView, member: Predictor) -> bool:
    """Whether the member's decision_function is calibrated. If not, its predict_proba is."""
    if not member.has_decision_function or not prefers_probabilities(calibrated):
        return member.has_decision_function
    if isinstance(member.rule, Votes):
        return view.setting("probability") is not True
    return member.link is not None and member.link.on == "score"


def _response(view: EstimatorView, member: Predictor, on_score: bool) -> list[IntervalMap]:
    """From the member's scores to its decision_function, or else to its predict_proba."""
    rule, link = member.rule, member.link
    if on_score and isinstance(rule, Votes):
        if view.setting("decision_function_shape") == "ovo":
            raise UnsupportedSteps(f"a calibrated {view.title} with decision_function_shape='ovo'")
        return [VotesThenScores(rule.classes).class_scores]
    if on_score:
        return []
    if view.name in FORESTS:  # their scores are probabilities
        return [maps.last_value] if len(rule.classes) == 2 else []
    has_softmax = view.title in _SOFTMAX_OF_SCORES or [one.operation for one in rule.head.steps] == [
        "softmax"
    ]
    if len(rule.classes) > 2 and has_softmax:
        return [maps.softmax]
    if member.function.out_size == 1 and link and link.on == "probability" and not link.error:
        return _on_all(1, *link.steps)
    raise UnsupportedSteps(f"a calibration of the probabilities of {view.title}")


def _on_all(size: int, *steps: Step) -> list[IntervalMap]:
    return [EachColumn((step,) * size) for step in steps]


def _calibrators(
    fold: EstimatorView, member: Predictor, on_score: bool, on_logits: bool
) -> list[IntervalMap]:
    calibrators, size = list(map(fold.child, fold.sequence("calibrators"))), len(member.rule.classes)
    if calibrators[0].has("beta_") and not (on_logits and size == 2):
        return _temperature(calibrators[0].weights("beta_", 1).item(), size, on_score, on_logits)
    if len(calibrators) != (1 if size == 2 else size):
        raise fold.damaged("calibrators")
    steps: list[IntervalMap]
    if calibrators[0].has("X_thresholds_"):
        steps = [EachColumn(tuple(map(isotonic, calibrators)))]
    else:
        slopes, offsets = zip(*(sigmoid(one, True, on_logits) for one in calibrators), strict=True)
        steps = [
            *(_on_all(len(calibrators), _InTurn(LOG_ODDS)) if on_logits else ()),
            EachColumn(tuple(Arithmetic("multiply", slope) for slope in slopes)),
            EachColumn(tuple(Arithmetic("add", offset) for offset in offsets)),
            *_on_all(len(calibrators), CurvedStep("expit")),
        ]
    return steps if size == 2 else [*steps, maps.normalise]


def _temperature(beta: float, size: int, on_score: bool, on_logits: bool) -> list[IntervalMap]:
    steps: list[IntervalMap] = []
    if size == 2:
        steps.append(maps.both_signs if on_score else maps.both_probabilities)
    if not on_score:
        steps += _on_all(size, _InTurn((INSIDE_UNIT, CurvedStep("log"))) if on_logits else _Logarithm())
    steps += [*_on_all(size, Arithmetic("multiply", beta)), maps.softmax]
    return [*steps, maps.last_value] if size == 2 else steps


@dataclass(frozen=True)
class _InTurn(Step):
    """Rising steps with no rounding between them."""

    steps: tuple[Step, ...]

    def __call__(self, x: Vector) -> Vector:
        for step in self.steps:
            x = step(x)
        return x


class _Logarithm(Step):
    """Of a probability, whose lower bound may be below 0."""

    def __call__(self, x: Vector) -> Vector:
        logarithm: Vector = np.log(x.clip(min=0) + _ADDED_BEFORE_LOG)
        return logarithm
