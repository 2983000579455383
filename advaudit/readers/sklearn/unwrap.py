"""Unwrap pipelines, searches and frozen estimators to a list of transformers and a final estimator."""

from dataclasses import dataclass, replace

from advaudit.readers.sklearn.inert import EstimatorError
from advaudit.readers.sklearn.view import EstimatorView

_PIPELINE = "sklearn.pipeline.Pipeline"
_FROZEN = "sklearn.frozen._frozen.FrozenEstimator"
_SEARCHES = (
    "sklearn.model_selection._search.GridSearchCV",
    "sklearn.model_selection._search.RandomizedSearchCV",
    "sklearn.model_selection._search_successive_halving.HalvingGridSearchCV",
    "sklearn.model_selection._search_successive_halving.HalvingRandomSearchCV",
)
_THRESHOLDS = (
    "sklearn.model_selection._classification_threshold.FixedThresholdClassifier",
    "sklearn.model_selection._classification_threshold.TunedThresholdClassifierCV",
)
FEATURE_UNION = "sklearn.pipeline.FeatureUnion"
CALIBRATED = "sklearn.calibration.CalibratedClassifierCV"
ELIMINATORS = ("sklearn.feature_selection._rfe.RFE", "sklearn.feature_selection._rfe.RFECV")


@dataclass(frozen=True)
class FlatPipeline:
    """A model without its wrappers. The data passes through `transformers` in order, then `final`."""

    transformers: list[EstimatorView]
    final: EstimatorView
    deciders: tuple[EstimatorView, ...] = ()  # calibrators and thresholds around `final`, innermost first
    whole: "FlatPipeline | None" = None  # the same model with its calibrator as `final`, if it has one

    def inside(self, decider: EstimatorView) -> "FlatPipeline":
        return replace(
            self, deciders=(*self.deciders, decider), whole=self.whole and self.whole.inside(decider)
        )

    def after(self, earlier: list[EstimatorView]) -> "FlatPipeline":
        whole = self.whole and self.whole.after(earlier)
        return replace(self, transformers=[*earlier, *self.transformers], whole=whole)

    def feature_names(self) -> tuple[str, ...] | None:
        """The column names that the first step saw in training."""
        return feature_names([*self.transformers, self.final])


def feature_names(steps: list[EstimatorView]) -> tuple[str, ...] | None:
    if not steps or not (first := input_reader(steps[0])).has("feature_names_in_"):
        return None
    return tuple(map(str, first.labels("feature_names_in_")))


def input_reader(step: EstimatorView) -> EstimatorView:
    """The estimator that records this step's input. A FeatureUnion leaves that to its branches."""
    if step.name == FEATURE_UNION:
        for _, node in step.sequence("transformer_list"):
            if not isinstance(node, str) and (inner := unwrap_transformer(step, node)):
                return input_reader(inner[0])
    return step


def unwrap(view: EstimatorView) -> FlatPipeline:
    """Flatten a model that predicts. Only its wrappers are interpreted here."""
    if view.name == _PIPELINE:
        *earlier, last = (node for _, node in view.sequence("steps"))
        transformers = [step for node in earlier for step in unwrap_transformer(view, node)]
        return unwrap_member(view, last).after(transformers)
    if view.name == _FROZEN:
        return unwrap(view.nested("estimator"))
    if view.name in _SEARCHES:
        return unwrap(_best_estimator(view))
    if view.name in ELIMINATORS:  # it selects features, and then predicts with an estimator of its own
        return unwrap(view.nested("estimator_")).after([view])
    if view.name in _THRESHOLDS:  # around a fitted estimator, one with a fixed threshold needs no fit
        fitted = view.has("estimator_") or not view.has("threshold")
        return unwrap(view.nested("estimator_" if fitted else "estimator")).inside(view)
    if view.name == CALIBRATED:
        folds = view.sequence("calibrated_classifiers_")
        if len(folds) == 1 and len(view.labels("classes_")) == 2:
            inner = unwrap(view.child(folds[0]).nested("estimator")).inside(view)
            return replace(inner, whole=FlatPipeline([], view))
    return FlatPipeline([], view)


def unwrap_member(owner: EstimatorView, node: object) -> FlatPipeline:
    """Flatten a classifier that `owner` predicts through."""
    if _is_skipped(node):
        raise EstimatorError(f"cannot audit a {owner.title} that does not end in a classifier.")
    return unwrap(owner.child(node))


def unwrap_transformer(owner: EstimatorView, node: object) -> list[EstimatorView]:
    """The transformers that one of `owner`'s steps consists of."""
    if _is_skipped(node):
        return []
    view = owner.child(node)
    if view.name == _PIPELINE:
        return [step for _, inner in view.sequence("steps") for step in unwrap_transformer(view, inner)]
    if view.name == _FROZEN:
        return unwrap_transformer(view, view.node("estimator"))
    return [view]


def _is_skipped(node: object) -> bool:
    return node is None or (isinstance(node, str) and node == "passthrough")


def _best_estimator(search: EstimatorView) -> EstimatorView:
    if not search.setting("refit"):
        raise EstimatorError(
            f"{search.title} ran with refit=False, so it holds no model. Fit one with its best_params_."
        )
    search.note(f"The model is {search.title}'s best estimator.")
    return search.nested("best_estimator_")
