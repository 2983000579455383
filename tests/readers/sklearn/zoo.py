"""Small fitted estimators of every kind that is read. Imports nothing of advaudit."""

import warnings
from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn import decomposition, feature_selection, linear_model, preprocessing, random_projection
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.impute import SimpleImputer
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV, RandomizedSearchCV, StratifiedKFold
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVC, LinearSVC, NuSVC

COLUMNS = ["age", "größe", "c", "d", "e"]
SPREAD = np.array([1, 3, 0.5, 2, 1])


def samples(classes, rows=72, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    centres = np.random.default_rng(7).normal(size=(classes, 5))
    return (centres[y] + rng.normal(size=(rows, 5))) * SPREAD + 1, y


def probes():
    """Points near the data and far beyond its range, where clipping and tied votes occur."""
    rng = np.random.default_rng(1)
    return rng.normal(size=(600, 5)) * SPREAD * rng.choice([1, 4], (600, 1)) + 1


def frame(x):
    return pd.DataFrame(x, columns=COLUMNS)


def ridge():
    return linear_model.RidgeClassifier()


def mlp(**options):
    return MLPClassifier((6, 4), max_iter=8, learning_rate_init=0.05, random_state=0, **options)


def behind(*steps):
    return lambda x, y: make_pipeline(*steps, ridge()).fit(x, y)


def with_empty_column(x):
    return np.where(np.arange(5) == 2, np.nan, x)


def frozen(x, y):
    from sklearn.frozen import FrozenEstimator

    scaler = preprocessing.StandardScaler().fit(x)
    return make_pipeline(FrozenEstimator(scaler), FrozenEstimator(ridge().fit(scaler.transform(x), y)))


def columns(x, y):
    branches = [
        ("scaled", make_pipeline(SimpleImputer(), preprocessing.StandardScaler()), frame(x).columns[[3, 0]]),
        ("reduced", decomposition.PCA(1), make_column_selector("größe|d")),
        ("unused", "drop", ["c"]),
        ("empty", preprocessing.MinMaxScaler(), []),
    ]
    return make_pipeline(ColumnTransformer(branches, remainder="passthrough"), SVC()).fit(frame(x), y)


def search_over_steps(x, y):
    grid = {"last": [RandomForestClassifier(1, min_samples_leaf=40), ridge()], "first": ["passthrough"]}
    steps = Pipeline([("first", preprocessing.StandardScaler()), ("last", SVC())])
    folds = StratifiedKFold(2, shuffle=True, random_state=np.random.RandomState(0))
    return GridSearchCV(steps, grid, cv=folds, scoring=make_scorer(accuracy_score)).fit(frame(x), y)


RECIPES = {
    "linear_svc": LinearSVC().fit,
    "crammer_singer": LinearSVC(multi_class="crammer_singer", max_iter=50).fit,
    "no_intercept": LinearSVC(fit_intercept=False, intercept_scaling=3).fit,
    "logistic": linear_model.LogisticRegression().fit,
    "logistic_cv": linear_model.LogisticRegressionCV(Cs=2, cv=2, max_iter=10).fit,
    "ridge": ridge().fit,
    "ridge_cv": linear_model.RidgeClassifierCV(fit_intercept=False).fit,
    "sgd": linear_model.SGDClassifier(random_state=0, average=True).fit,
    "sgd_log": linear_model.SGDClassifier("log_loss", random_state=0).fit,
    "sgd_huber": linear_model.SGDClassifier("modified_huber", random_state=0).fit,
    "sgd_squared": linear_model.SGDClassifier("squared_error", random_state=0, max_iter=5).fit,
    "perceptron": linear_model.Perceptron().fit,
    "lda": LinearDiscriminantAnalysis().fit,
    "sparsified": lambda x, y: linear_model.SGDClassifier(penalty="l1", random_state=0).fit(x, y).sparsify(),
    "float32": lambda x, y: make_pipeline(decomposition.PCA(4), mlp()).fit(x.astype(np.float32), y),
    "string_labels": lambda x, y: ridge().fit(x, np.array(["b", "ä", "d", "c"])[y]),
    "object_labels": lambda x, y: LinearSVC().fit(frame(x), pd.Series(np.array(["b", "ä", "d", "c"])[y])),
    "float_labels": lambda x, y: LinearSVC().fit(x, 2.0 * y - 1),
    "bool_labels": lambda x, y: LinearSVC().fit(x, y > 0),
    "svc_linear": SVC(kernel="linear").fit,
    "svc_rbf": SVC().fit,
    "svc_weighted": SVC(gamma=0.3, class_weight={0: 3}, decision_function_shape="ovo").fit,
    "svc_probability": SVC(probability=True).fit,
    "svc_break_ties": SVC(kernel="linear", break_ties=True).fit,
    "nu_svc_rbf": NuSVC(gamma="auto").fit,
    "nu_svc_linear": NuSVC(kernel="linear").fit,
    "svc_sparse_linear": lambda x, y: SVC(kernel="linear").fit(sparse.csr_matrix(x * (x > 1)), y),
    "svc_sparse_rbf": lambda x, y: SVC().fit(sparse.csr_matrix(x * (x > 1)), y),
    "svc_frame": lambda x, y: SVC().fit(frame(x), y),
    "mlp_relu": mlp().fit,
    "mlp_tanh": mlp(activation="tanh", solver="sgd").fit,
    "mlp_logistic": mlp(activation="logistic", solver="lbfgs").fit,
    "mlp_identity": mlp(activation="identity", early_stopping=True).fit,
    "mlp_no_hidden": MLPClassifier((), max_iter=5, random_state=0).fit,
    "standard": behind(preprocessing.StandardScaler(copy=False)),
    "standard_no_mean": behind(preprocessing.StandardScaler(with_mean=False)),
    "standard_no_std": behind(preprocessing.StandardScaler(with_std=False)),
    "min_max": behind(preprocessing.MinMaxScaler((-1, 2))),
    "min_max_clip": behind(preprocessing.MinMaxScaler((-1, 2), clip=True)),
    "max_abs": behind(preprocessing.MaxAbsScaler()),
    "max_abs_clip": lambda x, y: behind(preprocessing.MaxAbsScaler(clip=True))(x, y),
    "robust": behind(preprocessing.RobustScaler(unit_variance=True)),
    "robust_off": behind(preprocessing.RobustScaler(with_centering=False, with_scaling=False)),
    "pca": behind(decomposition.PCA(3)),
    "pca_whiten": behind(decomposition.PCA(3, whiten=True)),
    "incremental_pca": behind(decomposition.IncrementalPCA(3, whiten=True)),
    "truncated_svd": behind(decomposition.TruncatedSVD(3, random_state=0)),
    "lda_axes": behind(LinearDiscriminantAnalysis()),
    "lda_eigen_axes": behind(LinearDiscriminantAnalysis(solver="eigen", n_components=1)),
    "gaussian_projection": behind(random_projection.GaussianRandomProjection(3, random_state=0)),
    "sparse_projection": behind(random_projection.SparseRandomProjection(3, random_state=0)),
    "variance_threshold": behind(feature_selection.VarianceThreshold(1.5)),
    "k_best": behind(feature_selection.SelectKBest(k=3)),
    "rfe_step": behind(feature_selection.RFE(ridge())),
    "sequential": behind(feature_selection.SequentialFeatureSelector(ridge(), n_features_to_select=1, cv=2)),
    "imputer": lambda x, y: behind(SimpleImputer())(with_empty_column(x), y),
    "imputer_keeps": lambda x, y: behind(SimpleImputer(keep_empty_features=True))(with_empty_column(x), y),
    "passthrough": behind("passthrough", None, preprocessing.FunctionTransformer()),
    "nested": lambda x, y: make_pipeline(
        make_pipeline("passthrough"),
        make_pipeline(preprocessing.StandardScaler(), decomposition.PCA(4)),
        make_pipeline(preprocessing.MinMaxScaler(), SVC()),
    ).fit(frame(x), y),
    "clip_then_svc": make_pipeline(preprocessing.MinMaxScaler(clip=True), SVC(kernel="linear")).fit,
    "columns": columns,
    "frozen": frozen,
    "rfe": feature_selection.RFE(LinearSVC(), n_features_to_select=3).fit,
    "grid": GridSearchCV(SVC(), {"C": np.array([1, 5]), "gamma": ["scale"]}, cv=2).fit,
    "grid_over_steps": search_over_steps,
    "randomised": RandomizedSearchCV(
        ridge(),
        {"alpha": stats.loguniform(0.1, 9), "max_iter": range(9, 99), "random_state": stats.randint(0, 9)},
        n_iter=2,
        cv=2,
        random_state=0,
    ).fit,
    "halving": HalvingGridSearchCV(ridge(), {"alpha": [1, 2]}, cv=2, random_state=0).fit,
    "ovr": OneVsRestClassifier(LinearSVC()).fit,
    "ovr_svc": OneVsRestClassifier(SVC(kernel="linear")).fit,
    "ovr_rbf": make_pipeline(preprocessing.StandardScaler(), OneVsRestClassifier(SVC())).fit,
    "ovr_pipelines": OneVsRestClassifier(make_pipeline(feature_selection.SelectKBest(k=3), ridge())).fit,
    "ovo": OneVsOneClassifier(ridge()).fit,
    "ovo_rbf": OneVsOneClassifier(SVC(gamma=0.1)).fit,
}
if hasattr(linear_model, "PassiveAggressiveClassifier"):
    RECIPES["passive_aggressive"] = lambda x, y: linear_model.PassiveAggressiveClassifier().fit(x, y)


@cache
def fitted(name, classes):
    """Shared between tests: copy it before changing it."""
    with warnings.catch_warnings(action="ignore"):
        return deepcopy(RECIPES[name](*samples(classes)))


def answers(estimator, x):
    """The library's labels, and its scores as close to raw as it gives them."""
    x = frame(x) if hasattr(estimator, "feature_names_in_") else x
    with warnings.catch_warnings(action="ignore"):
        if isinstance(estimator, OneVsOneClassifier) and estimator.n_classes_ == 2:  # squashes its score
            return estimator.predict(x), estimator.estimators_[0].decision_function(x)
        scores = getattr(estimator, "decision_function", None) or estimator.predict_proba
        return estimator.predict(x.copy()), scores(x.copy())
