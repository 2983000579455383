"""The table from a final estimator's class to the function that builds its family."""

import re
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from advaudit.readers.sklearn.calibration import read_calibrated
from advaudit.readers.sklearn.classifiers import read_linear, read_mlp, read_ridge, read_svc
from advaudit.readers.sklearn.folding import fold_transformers
from advaudit.readers.sklearn.inert import EstimatorError, UnsupportedSteps
from advaudit.readers.sklearn.multiclass import read_one_vs_one, read_one_vs_rest
from advaudit.readers.sklearn.predictor import Predictor
from advaudit.readers.sklearn.tree_pipeline import TREE_ESTIMATORS
from advaudit.readers.sklearn.unwrap import CALIBRATED, FlatPipeline
from advaudit.readers.sklearn.view import EstimatorView

# It gets the transformers too, since each family has its own way of taking them in.
PipelineReader = Callable[[FlatPipeline], Predictor]

# Only for the wording of a refusal. Every linear model that is not read is a regressor, bar one.
_REGRESSOR = re.compile(r"sklearn\.(.*(Regress(or|ion)|SVR|Ridge)|linear_model\.(?!.*OneClass).*)")
_NO_PREDICTOR = re.compile(
    r"sklearn\.(cluster|compose|covariance|decomposition|feature_\w+|impute|manifold|mixture|preprocessing)\."
)


def read_pipeline(pipeline: FlatPipeline) -> Predictor:
    if pipeline.deciders:
        raise UnsupportedSteps(f"{pipeline.deciders[-1].title} inside another classifier")
    # An unknown estimator's transformers are still read, so that one message lists all that is unsupported.
    reader = ESTIMATORS.get(pipeline.final.name, _folding(_refuse))
    return reader(pipeline)


def _folding(read_final: Callable[[EstimatorView], Predictor]) -> PipelineReader:
    """The reader for an estimator that is a network or a kernel machine."""
    return partial(fold_transformers, read_final)


def _refuse(view: EstimatorView) -> NoReturn:
    if _REGRESSOR.fullmatch(view.name):
        raise EstimatorError(f"cannot audit {view.title}, a regressor and not a classifier.")
    if _NO_PREDICTOR.match(view.name):
        raise EstimatorError(f"cannot audit {view.title}. It is not a classifier.")
    raise UnsupportedSteps(view.title)


ESTIMATORS: dict[str, PipelineReader] = {
    **TREE_ESTIMATORS,
    CALIBRATED: partial(read_calibrated, read_member=read_pipeline),
    "sklearn.discriminant_analysis.LinearDiscriminantAnalysis": _folding(read_linear),
    "sklearn.linear_model._logistic.LogisticRegression": _folding(read_linear),
    "sklearn.linear_model._logistic.LogisticRegressionCV": _folding(read_linear),
    "sklearn.linear_model._passive_aggressive.PassiveAggressiveClassifier": _folding(read_linear),
    "sklearn.linear_model._perceptron.Perceptron": _folding(read_linear),
    "sklearn.linear_model._ridge.RidgeClassifier": _folding(read_ridge),
    "sklearn.linear_model._ridge.RidgeClassifierCV": _folding(read_ridge),
    "sklearn.linear_model._stochastic_gradient.SGDClassifier": _folding(read_linear),
    "sklearn.multiclass.OneVsOneClassifier": _folding(partial(read_one_vs_one, read_member=read_pipeline)),
    "sklearn.multiclass.OneVsRestClassifier": _folding(partial(read_one_vs_rest, read_member=read_pipeline)),
    "sklearn.neural_network._multilayer_perceptron.MLPClassifier": _folding(read_mlp),
    "sklearn.svm._classes.LinearSVC": _folding(read_linear),
    "sklearn.svm._classes.NuSVC": _folding(read_svc),
    "sklearn.svm._classes.SVC": _folding(read_svc),
}
