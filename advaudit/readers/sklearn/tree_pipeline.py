"""Tree ensembles as the last step of a pipeline. Steps on single columns are folded into their thresholds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NoReturn

from advaudit.core.classifier import Classifier
from advaudit.core.columns import InputColumn
from advaudit.core.preprocessing import Preprocessing
from advaudit.families.trees import cuts
from advaudit.families.trees.folding import NotMonotone
from advaudit.families.trees.model import TreeEnsemble
from advaudit.families.trees.nodes import InvalidTrees
from advaudit.readers.foreign import CATBOOST_EXPORT
from advaudit.readers.sklearn import boosters
from advaudit.readers.sklearn.forests import FORESTS, read_forest, read_gradient_boosting
from advaudit.readers.sklearn.histogram_boosting import read_histogram_boosting
from advaudit.readers.sklearn.inert import EstimatorError, UnsupportedSteps
from advaudit.readers.sklearn.predictor import Predictor
from advaudit.readers.sklearn.preprocessing import read_preprocessing
from advaudit.readers.sklearn.unwrap import FlatPipeline
from advaudit.readers.sklearn.view import EstimatorView
from advaudit.readers.trees.common import Refusal, categorical

TreeReader = Callable[[EstimatorView], Classifier]


def _read_pipeline(read_final: TreeReader, pipeline: FlatPipeline) -> Predictor:
    final = pipeline.final
    with _reporting(final.title):
        model = read_final(final)
    columns = model.columns or ()
    # A Booster answers with probabilities, and a library's own categories need pandas' type for them.
    runs_live = final.name not in (boosters.XGBOOST, boosters.LIGHTGBM) and all(c.movable for c in columns)
    if pipeline.transformers:
        steps = read_preprocessing(pipeline.transformers, len(columns), columns[0].accepts_missing)
        model = trees_behind(steps, model)
    for note in model.notes:
        final.note(note)
    # LGBMClassifier gained its decision_function in 4.7, together with this attribute.
    gives_scores = final.name in _BOOSTING or final.has("_fitted_with_feature_names")
    return Predictor(
        model.function,
        model.rule,
        has_decision_function=gives_scores,
        columns=model.columns,
        link=model.link,
        feature_names=model.feature_names,
        runs_live=runs_live,
    )


def trees_behind(preprocessing: Preprocessing, model: Classifier) -> Classifier:
    """A tree ensemble on the raw columns of these steps."""
    trees = model.function
    assert isinstance(trees, TreeEnsemble)
    with _reporting("the model"):
        if preprocessing.sparse and trees.absent_is_missing:
            nodes = trees.nodes.missing_within(float(cuts.below(0.0)), 0.0, trees.nodes.is_split)
            trees = replace(trees, nodes=nodes)
        inner = model.columns or (InputColumn(),) * trees.in_size
        trees = trees.behind(preprocessing, all(column.accepts_missing for column in inner))
        trees.domain  # noqa: B018  (a step that cannot be followed is refused here)
        return replace(model, function=trees, columns=_raw_columns(preprocessing, inner), feature_names=None)


@contextmanager
def _reporting(title: str) -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        raise EstimatorError(str(error)) from None
    except InvalidTrees as error:
        raise EstimatorError(f"{title} cannot be read, because {error}.") from None
    except NotMonotone as error:
        raise UnsupportedSteps(
            f"a step before trees that is not monotone in column {error.args[0]}"
        ) from None


def _raw_columns(preprocessing: Preprocessing, inner: tuple[InputColumn, ...]) -> tuple[InputColumn, ...]:
    """A column that reaches the trees as a category is one itself."""
    columns = list(preprocessing.columns)
    for feature, taken in zip(preprocessing.features, inner, strict=True):
        own = columns[feature.column]
        if taken.role == "category":
            if feature.steps or not own.movable:
                raise UnsupportedSteps("a step that makes the pandas categories that the trees take")
            columns[feature.column] = taken
        elif taken.role == "code" and own.movable and feature.at_bins() is None:
            columns[feature.column] = replace(categorical(None), accepts_missing=own.accepts_missing)
    return tuple(columns)


def _refuse(what: str, pipeline: FlatPipeline) -> NoReturn:
    raise EstimatorError(f"{pipeline.final.title} is {what}, and advaudit audits classifiers.")


def _refuse_catboost(pipeline: FlatPipeline) -> NoReturn:
    raise UnsupportedSteps(f"a CatBoost model in its own format (for proofs, run {CATBOOST_EXPORT})")


_BOOSTING: dict[str, TreeReader] = {
    "sklearn.ensemble._gb.GradientBoostingClassifier": read_gradient_boosting,
    "sklearn.ensemble._hist_gradient_boosting.gradient_boosting.HistGradientBoostingClassifier": (
        read_histogram_boosting
    ),
}
_READERS: dict[str, TreeReader] = {
    **dict.fromkeys(FORESTS, read_forest),
    **_BOOSTING,
    boosters.XGBOOST: boosters.read_xgboost,
    "xgboost.sklearn.XGBClassifier": boosters.read_xgboost,
    "xgboost.sklearn.XGBRFClassifier": boosters.read_xgboost,
    boosters.LIGHTGBM: boosters.read_lightgbm,
    "lightgbm.sklearn.LGBMClassifier": boosters.read_lightgbm,
}
_NO_CLASSIFIERS = {
    "sklearn.ensemble._iforest.IsolationForest": "an isolation forest, which detects outliers",
    "xgboost.sklearn.XGBRegressor": "a regressor",
    "xgboost.sklearn.XGBRFRegressor": "a regressor",
    "xgboost.sklearn.XGBRanker": "a ranker",
    "lightgbm.sklearn.LGBMRegressor": "a regressor",
    "lightgbm.sklearn.LGBMRanker": "a ranker",
    "catboost.core.CatBoostRegressor": "a regressor",
    "catboost.core.CatBoostRanker": "a ranker",
}
TREE_ESTIMATORS: dict[str, Callable[[FlatPipeline], Predictor]] = {
    **{name: partial(_read_pipeline, read) for name, read in _READERS.items()},
    **{name: partial(_refuse, what) for name, what in _NO_CLASSIFIERS.items()},
    "catboost.core.CatBoostClassifier": _refuse_catboost,
}
