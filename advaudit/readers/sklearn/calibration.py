"""A CalibratedClassifierCV with several folds or classes, as one network of their probabilities."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from advaudit.core.head import Head, HeadStep
from advaudit.core.linear_maps import Dense, Gather, diagonal
from advaudit.core.link import LOGIT
from advaudit.core.preprocessing import Preprocessing, side_by_side
from advaudit.core.rules import ArgMax, OneScore
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder, Value
from advaudit.families.network.model import Network
from advaudit.families.pipeline.model import PipelineFunction
from advaudit.readers.sklearn import networks
from advaudit.readers.sklearn.calibrated_folds import MEAN_LESS_HALF, calibrates_score, read_folds
from advaudit.readers.sklearn.decisions import isotonic, prefers_probabilities, sigmoid
from advaudit.readers.sklearn.folding import fold_transformers
from advaudit.readers.sklearn.inert import UnsupportedSteps
from advaudit.readers.sklearn.multiclass import MemberReader
from advaudit.readers.sklearn.predictor import Predictor, classes_of
from advaudit.readers.sklearn.unwrap import FlatPipeline, unwrap_member
from advaudit.readers.sklearn.view import EstimatorView, run_all

_ROUNDING = 2.0**-46  # of a mean of probabilities in float64, with room to spare


def read_calibrated(pipeline: FlatPipeline, read_member: MemberReader) -> Predictor:
    """One network has the tighter bounds, so the folds are kept apart only where they make none."""
    try:
        return fold_transformers(partial(_as_network, read_member=read_member), pipeline)
    except UnsupportedSteps:
        return read_folds(pipeline, read_member)


def _as_network(view: EstimatorView, read_member: MemberReader) -> Predictor:
    classes = classes_of(view)
    folds = [view.child(node) for node in view.sequence("calibrated_classifiers_")]
    if len(classes) > 2 and len(folds) > 1:
        raise UnsupportedSteps(f"{view.title} with several folds and classes")
    members = run_all(partial(read_member, unwrap_member(fold, fold.node("estimator"))) for fold in folds)
    preprocessing, bodies = _on_common_features(view, members)
    calibrators = [fold.child(node) for fold in folds for node in fold.sequence("calibrators")]
    if any(one.rule.classes != classes or not isinstance(one.rule, ArgMax | OneScore) for one in members):
        raise UnsupportedSteps(f"{view.title} around one-vs-one votes, or an estimator with other classes")
    on_score = calibrates_score(view, unwrap_member(folds[0], folds[0].node("estimator")).final, members[0])
    on_log_odds = prefers_probabilities(view) and not calibrators[0].has("X_thresholds_")
    if not on_score and (on_log_odds or len(classes) > 2 or members[0].link != LOGIT):
        raise UnsupportedSteps(f"{view.title} on this estimator's probabilities")

    builder = Builder(bodies[0].in_size)
    scores = builder.cast(builder.network(builder.input, networks.side_by_side(view, bodies)), torch.float64)
    scores = scores if on_score else builder.apply(scores, activation("sigmoid"))
    if len(classes) == 2:
        shares = _probabilities(builder, scores, calibrators, on_score)
        mean = builder.linear(
            shares, Dense(_floats([[1 / len(folds)] * len(folds)])), _floats([-0.5]), view.title
        )
        rule = OneScore(classes, head=Head(slack=_ROUNDING))
        predictor = Predictor(builder.finish(mean), rule, link=MEAN_LESS_HALF)
    else:
        predictor = _several_classes(builder, scores, calibrators, ArgMax(classes))
    predictor = replace(predictor, has_decision_function=False)
    if preprocessing is None:
        return predictor
    function = PipelineFunction(preprocessing, predictor.function)
    return replace(predictor, function=function, columns=preprocessing.columns)


def _floats(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


def _on_common_features(
    view: EstimatorView, members: list[Predictor]
) -> tuple[Preprocessing | None, list[Network]]:
    """The members as networks on one input. Where each has its own preprocessing, that holds all features."""
    functions = [member.with_gaps or member.function for member in members]
    inner = [one.inner if isinstance(one, PipelineFunction) else one for one in functions]
    bodies = [one for one in inner if isinstance(one, Network)]
    if len(bodies) < len(members):
        raise UnsupportedSteps(f"{view.title} around RBF SVMs or tree ensembles")
    parts = [
        one.preprocessing if isinstance(one, PipelineFunction) else Preprocessing.identity(one.in_size)
        for one in functions
    ]
    if not any(isinstance(one, PipelineFunction) for one in functions):
        return None, bodies
    sizes = [body.in_size for body in bodies]
    selections = (
        networks.selection(view.title, own, sum(sizes)) for own in torch.arange(sum(sizes)).split(sizes)
    )
    return side_by_side(parts), [networks.in_series(pair) for pair in zip(selections, bodies, strict=True)]


def _log_odds(builder: Builder, scores: Value, calibrators: list[EstimatorView], on_score: bool) -> Value:
    slopes, offsets = zip(*(sigmoid(one, on_score) for one in calibrators), strict=True)
    return builder.linear(scores, diagonal(_floats(slopes)), _floats(offsets))


def _probabilities(
    builder: Builder, scores: Value, calibrators: list[EstimatorView], on_score: bool
) -> Value:
    """Each score through its calibrator. An isotonic one is a sum of clipped ramps, one for each rise."""
    if len(calibrators) != scores.size:
        raise calibrators[0].damaged("calibrators")
    if not calibrators[0].has("X_thresholds_"):
        return builder.apply(_log_odds(builder, scores, calibrators, on_score), activation("sigmoid"))
    tables = [isotonic(one) for one in calibrators]
    ramps = [
        (at, table.knots[piece], np.diff(table.knots)[piece], np.diff(table.values)[piece])
        for at, table in enumerate(tables)
        for piece in np.flatnonzero(np.diff(table.values))
    ]
    owner, start, width, rise = _floats(ramps or [(0, 0, 1, 0)]).T
    scores = builder.cast(scores, calibrators[0].array("X_thresholds_").dtype)
    along = builder.linear(scores, Gather(owner.long(), 1 / width, scores.size), -start / width)
    weight = (owner == torch.arange(len(tables))[:, None]) * rise
    bottoms = _floats([table.values[0] for table in tables])
    return builder.linear(builder.apply(along, activation("clip", 0.0, 1.0)), Dense(weight), bottoms)


def _several_classes(
    builder: Builder, scores: Value, calibrators: list[EstimatorView], rule: ArgMax
) -> Predictor:
    """The probabilities are divided by their sum, which keeps their order."""
    size, first = len(rule.classes), calibrators[0]
    if first.has("beta_"):
        scores = builder.scale(scores, first.weights("beta_", 1).repeat(size))
        head = Head((HeadStep("softmax", torch.float32),), size)
    elif first.has("X_thresholds_"):
        scores, head = _probabilities(builder, scores, calibrators, True), Head(size=size, slack=_ROUNDING)
    else:
        scores = _log_odds(builder, scores, calibrators, True)
        head = Head((HeadStep("logistic", torch.float64), HeadStep("normalise", torch.float64)), size)
    return Predictor(builder.finish(scores), replace(rule, head=head))
