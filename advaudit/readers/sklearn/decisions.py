"""Estimators that only change where a two-class model draws its line: thresholds and single calibrators."""

from dataclasses import replace

import numpy as np

from advaudit.core.classifier import Classifier
from advaudit.core.curves import CurvedStep
from advaudit.core.link import SCORE, Link
from advaudit.core.steps import Arithmetic, Clip, Interpolate
from advaudit.readers.sklearn.inert import UnsupportedSteps
from advaudit.readers.sklearn.predictor import classes_of
from advaudit.readers.sklearn.unwrap import CALIBRATED
from advaudit.readers.sklearn.view import EstimatorView
from advaudit.readers.threshold import thresholded

_LEAST = float(np.finfo(np.float64).eps)
INSIDE_UNIT = Clip(_LEAST, 1 - _LEAST)  # what is done to a probability before its logarithm is taken
LOG_ODDS = (INSIDE_UNIT, CurvedStep("logit"))


def prefers_probabilities(calibrated: EstimatorView) -> bool:
    """From 1.10 on, predict_proba is calibrated wherever there is one: as it is if isotonic, else as logits.

    Earlier versions calibrate decision_function wherever there is one.
    """
    return not calibrated.saved_before(1, 10)


def decided_by(
    wrappers: tuple[EstimatorView, ...], model: Classifier, has_decision_function: bool
) -> Classifier:
    """The model as these wrappers predict through it. The innermost comes first."""
    decided = model
    for view in wrappers:
        if len(model.rule.classes) != 2 or (view.has("classes_") and classes_of(view) != model.rule.classes):
            raise UnsupportedSteps(f"{view.title} around an estimator with other classes")
        if view.name == CALIBRATED:
            has_probability = model.link is None or model.link.on == "probability"
            on_score = has_decision_function and not (has_probability and prefers_probabilities(view))
            link = _calibrated(view, _response(view, model, on_score))
            model, has_decision_function = replace(model, link=link), False
            decided = thresholded(model, link, 0.5, strict=True)
            view.note(f"{view.title} moves the decision boundary to where its probability is ½.")
        else:
            decided = _at_its_threshold(view, model, has_decision_function)
    return decided


def _response(view: EstimatorView, model: Classifier, on_score: bool) -> Link:
    """The link to the wrapped estimator's decision_function, or else to its predict_proba."""
    if on_score:
        return replace(SCORE, precision=(model.link or SCORE).precision)
    if model.link is None or model.link.on != "probability":
        raise UnsupportedSteps(f"{view.title} on this estimator's probability")
    return model.link


def _calibrated(view: EstimatorView, response: Link) -> Link:
    fold = view.child(view.sequence("calibrated_classifiers_")[0])
    calibrator = fold.child(fold.sequence("calibrators")[0])
    on_probability = response.on == "probability" and prefers_probabilities(view)
    if on_probability:
        response = replace(response, inner_steps=len(response.steps))
    if calibrator.has("X_thresholds_"):
        link = response.then(isotonic(calibrator))
        link = link.in_float32() if calibrator.array("X_thresholds_").dtype == np.float32 else link
    else:
        slope, offset = sigmoid(calibrator, response.on == "score", on_probability)
        response = response.then(*LOG_ODDS) if on_probability else response
        link = response.then(Arithmetic("multiply", slope), Arithmetic("add", offset), CurvedStep("expit"))
    if not link.rises or link.error:
        raise UnsupportedSteps(f"{view.title} whose probability does not rise with the estimator's score")
    return link


def sigmoid(calibrator: EstimatorView, on_score: bool, on_log_odds: bool = False) -> tuple[float, float]:
    """The slope and the offset of the calibrated log-odds of one class."""
    if not calibrator.has("beta_"):
        return -calibrator.weights("a_", 1).item(), -calibrator.weights("b_", 1).item()
    if on_log_odds:
        return calibrator.weights("beta_", 1).item(), 0.0
    if not on_score:
        raise UnsupportedSteps("temperature scaling of probabilities")
    return 2 * calibrator.weights("beta_", 1).item(), 0.0  # a softmax of the logits (−s, s)


def isotonic(calibrator: EstimatorView) -> Interpolate:
    knots = calibrator.weights("X_thresholds_", None).numpy()
    values = calibrator.weights("y_thresholds_", len(knots)).numpy()
    if (np.diff(knots) <= 0).any() or (np.diff(values) < 0).any():
        raise UnsupportedSteps("an isotonic calibrator that falls")
    return Interpolate(knots, values)


def _at_its_threshold(view: EstimatorView, model: Classifier, has_decision_function: bool) -> Classifier:
    method = view.setting("response_method")
    has_probability = model.link is None or model.link.on == "probability"
    on_score = method == "decision_function" or (method == "auto" and not has_probability)
    link = _response(view, model, on_score and has_decision_function)
    if view.has("best_threshold_"):
        threshold, positive = view.weights("best_threshold_", 1).item(), _tuned_label(view)
    else:
        default = 0.0 if on_score else 0.5
        threshold = default if view.setting("threshold") == "auto" else view.weights("threshold", 1).item()
        positive = view.setting("pos_label")
    if positive is None or positive == model.rule.classes[1]:
        return thresholded(model, link, threshold)
    view.note(
        f"{view.title} gives {model.rule.classes[0]} from {threshold:g} on, and so the other class below."
    )
    # The first class's own probability is rounded on its way from the second's.
    link = link if on_score else replace(link, error=link.error + 4 * link.precision)
    return thresholded(model, link, -threshold if on_score else 1 - threshold, strict=True)


def _tuned_label(view: EstimatorView) -> object:
    """The class whose probability the scorer looked at. Metrics such as f1_score name class 1 by default."""
    scorer = view.nested("_curve_scorer")
    keywords = scorer.node("_kwargs")
    if isinstance(keywords, dict) and "pos_label" in keywords:
        return scorer.cell("_kwargs", keywords["pos_label"]) if keywords["pos_label"] is not None else None
    return 1 if scorer.function_name("_score_func") in _LABEL_ONE_BY_DEFAULT else None


_LABEL_ONE_BY_DEFAULT = {
    f"sklearn.metrics._classification.{name}_score"
    for name in ("f1", "fbeta", "jaccard", "precision", "recall")
} | {"sklearn.metrics._ranking.average_precision_score"}
