"""Tree ensembles as the last step of a pipeline. Steps on single columns are folded into their thresholds."""

from collections.abc import Callable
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
    try:
        model = read_final(final)
        trees, columns, names = model.function, model.columns or (), model.feature_names
        assert isinstance(trees, TreeEnsemble)
        # A Booster answers with probabilities, and a library's own categories need pandas' type for them.
        runs_live = final.name not in (boosters.XGBOOST, boosters.LIGHTGBM) and all(
            c.movable for c in columns
        )
        if pipeline.transformers:
            preprocessing = read_preprocessing(
                pipeline.transformers, trees.in_size, columns[0].accepts_missing
            )
            if preprocessing.sparse and model.format == "xgboost":  # it takes every absent entry as missing
                nodes = trees.nodes.missing_within(float(cuts.below(0.0)), 0.0, trees.nodes.is_split)
                trees = replace(trees, nodes=nodes)
            trees, columns, names = trees.behind(preprocessing), _raw_columns(preprocessing, columns), None
    except Refusal as error:
        raise EstimatorError(str(error)) from None
    except InvalidTrees as error:
        raise EstimatorError(f"{final.title} cannot be read, because {error}.") from None
    except NotMonotone as error:
        step = f"a step that is not monotone in column {error.args[0]}, before {final.title}"
        raise UnsupportedSteps(step) from None
    for note in model.notes:
        final.note(note)
    return Predictor(
        trees,
        model.rule,
        has_decision_function=final.name not in FORESTS and model.format == "sklearn",
        columns=columns,
        feature_names=names,
        runs_live=runs_live,
    )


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


_READERS: dict[str, TreeReader] = {
    **dict.fromkeys(FORESTS, read_forest),
    "sklearn.ensemble._gb.GradientBoostingClassifier": read_gradient_boosting,
    "sklearn.ensemble._hist_gradient_boosting.gradient_boosting.HistGradientBoostingClassifier": (
        read_histogram_boosting
    ),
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
