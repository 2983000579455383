"""XGBoost's and LightGBM's Python objects. Each holds its model in the library's own file format."""

import math
from dataclasses import replace

from advaudit.core.classifier import Classifier
from advaudit.readers.sklearn.inert import EstimatorError, Record
from advaudit.readers.sklearn.view import EstimatorView
from advaudit.readers.trees import lightgbm, xgboost
from advaudit.readers.trees.common import not_a_classifier

XGBOOST, LIGHTGBM = "xgboost.core.Booster", "lightgbm.basic.Booster"


def read_xgboost(view: EstimatorView) -> Classifier:
    if view.name == XGBOOST:
        return xgboost.read(xgboost.parse(_bytes(view, view.node("handle"))), estimator=False)
    if view.setting("objective") == "custom":
        raise not_a_classifier("XGBoost", "given as a function", "fitted with a custom objective")
    booster, missing = _booster(view, XGBOOST), view.setting("missing")
    learner = xgboost.parse(_bytes(booster, booster.node("handle")))
    model = xgboost.read(learner, estimator=True, missing=math.nan if missing is None else float(missing))
    return _labelled(model, view.nested("_le")) if view.has("_le") else model  # as before 1.6


def read_lightgbm(view: EstimatorView) -> Classifier:
    booster = view if view.name == LIGHTGBM else _booster(view, LIGHTGBM)
    if view.setting("_objective") == "custom":
        raise not_a_classifier("LightGBM", "given as a function", "fitted with a custom objective")
    extra = view.node("_other_params") if view.has("_other_params") else {}
    if isinstance(extra, dict) and extra.get("pred_early_stop"):
        raise EstimatorError(f"{view.title} skips trees with pred_early_stop. Turn that off with set_params.")
    text = booster.node("_handle" if booster.has("_handle") else "handle")
    if not isinstance(text, str):
        raise booster.damaged("handle")
    model = lightgbm.read(text, int(booster.setting("best_iteration") or 0))
    return model if booster is view else _labelled(model, view.nested("_le"))


def _booster(view: EstimatorView, name: str) -> EstimatorView:
    if not view.has("_Booster"):
        raise EstimatorError(f"{view.title} is not fitted. Call its fit method first.")
    if (booster := view.nested("_Booster")).name != name:
        raise view.damaged("_Booster")
    return booster


def _labelled(model: Classifier, encoder: EstimatorView) -> Classifier:
    classes = encoder.labels("classes_")
    if len(set(classes)) != len(model.rule.classes) or len(set(classes)) != len(classes):
        raise encoder.damaged("classes_")
    return replace(model, rule=replace(model.rule, classes=classes))


def _bytes(view: EstimatorView, node: object) -> bytes:
    """A bytearray, as any protocol of pickle writes it."""
    match node:
        case bytes() | bytearray():
            return bytes(node)
        case Record("builtins.bytearray", (Record("_codecs.encode", (str(text), "latin1")),)) | Record(
            "builtins.bytearray", (str(text), "latin-1")
        ):
            return text.encode("latin1")
        case Record("builtins.bytearray", (bytes(contents),)):
            return contents
    raise view.damaged("handle")
