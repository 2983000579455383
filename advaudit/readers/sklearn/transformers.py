"""Scalers, projections and selectors. Each becomes a list of networks, empty if it changes nothing."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.core.linear_maps import Dense, diagonal
from advaudit.families.network.activations import activation
from advaudit.families.network.model import Network
from advaudit.families.network.rounding import coarser
from advaudit.readers.sklearn.inert import UnsupportedSteps
from advaudit.readers.sklearn.networks import affine, selection
from advaudit.readers.sklearn.unwrap import ELIMINATORS
from advaudit.readers.sklearn.view import EstimatorView


def folded(view: EstimatorView, network: Network) -> list[Network]:
    """The step's one network, after a note for the report."""
    clips = "" if network.is_affine else ", with its clipping as an activation"
    view.note(f"{view.title} is folded into the model{clips}, so ε is in the units of the data before it.")
    return [network]


def _standardise(view: EstimatorView, centre: str | None, scale: str | None) -> list[Network]:
    size = view.integer("n_features_in_")
    view.reserve(size)
    factor = 1 / view.weights(scale, size) if scale else torch.ones(size, dtype=torch.float64)
    bias = -view.weights(centre, size) * factor if centre else None
    clip = activation("clip", -1.0, 1.0) if view.setting("clip") else None  # MaxAbsScaler's
    return folded(view, affine(view.title, diagonal(factor), bias, clip, dtype=torch.float32))


def _standard_scaler(view: EstimatorView) -> list[Network]:
    return _standardise(
        view, "mean_" if view.setting("with_mean") else None, "scale_" if view.setting("with_std") else None
    )


def _robust_scaler(view: EstimatorView) -> list[Network]:
    centre = "center_" if view.setting("with_centering") else None
    return _standardise(view, centre, "scale_" if view.setting("with_scaling") else None)


def _min_max_scaler(view: EstimatorView) -> list[Network]:
    factor, clip = view.weights("scale_", None), None
    if view.setting("clip"):
        low, high = view.weights("feature_range", 2).tolist()
        if not low < high:
            raise view.damaged("feature_range")
        clip = activation("clip", low, high)
    bias = view.weights("min_", len(factor))
    return folded(view, affine(view.title, diagonal(factor), bias, clip, dtype=torch.float32))


def _projection(view: EstimatorView) -> list[Network]:
    return _projected(view, view.weights("components_", None, None), "components_", None)


def _projected(view: EstimatorView, weight: Tensor, key: str, centre: str | None) -> list[Network]:
    """The map weight · (x − centre), where `key` and `centre` name the stored arrays.

    The rounding covers both orders, since some versions subtract the centre first and some last.
    """
    mean = view.weights(centre, weight.shape[1]) if centre else None
    bias, size = (None, None) if mean is None else (-weight @ mean, weight.abs() @ mean.abs())
    dtype = torch.float64
    for name in filter(None, (key, centre)):
        dtype = coarser(dtype, view.precision(name))
    return folded(view, affine(view.title, Dense(weight), bias, dtype=dtype, bias_size=size))


def _pca(view: EstimatorView) -> list[Network]:
    weight = view.weights("components_", None, None)
    if view.setting("whiten"):
        # Only since version 1.5 is a component without variance kept from growing without limit.
        least = 0 if view.saved_before(1, 5) else float(np.finfo(view.array("explained_variance_").dtype).eps)
        weight /= view.weights("explained_variance_", len(weight)).sqrt().clamp(min=least)[:, None]
    return _projected(view, weight, "components_", "mean_")


def _discriminant_axes(view: EstimatorView) -> list[Network]:
    weight = view.weights("scalings_", None, None).T[: view.integer("_max_components")].contiguous()
    return _projected(view, weight, "scalings_", "xbar_" if view.setting("solver") == "svd" else None)


def _select_features(view: EstimatorView, mask: object) -> list[Network]:
    kept = torch.tensor(np.asarray(mask, dtype=bool))
    if kept.ndim != 1:
        raise view.damaged("choice of features")
    return folded(view, selection(view.title, kept.nonzero()[:, 0], len(kept)))


def _chosen_features(view: EstimatorView) -> list[Network]:
    return _select_features(view, view.array("support_"))


def _variance_threshold(view: EstimatorView) -> list[Network]:
    return _select_features(view, view.array("variances_") > view.weights("threshold").item())


def _univariate_scores(view: EstimatorView) -> NDArray[Any]:
    scores = view.array("scores_")
    scores = scores if scores.dtype.kind == "f" else scores.astype(float)
    return np.where(np.isnan(scores), np.finfo(scores.dtype).min, scores)


def _k_best(view: EstimatorView) -> list[Network]:
    scores = _univariate_scores(view)
    count = len(scores) if view.setting("k") == "all" else view.integer("k")
    ranks = scores.argsort(kind="stable").argsort()
    return _select_features(view, ranks >= len(scores) - count)


def _percentile(view: EstimatorView) -> list[Network]:
    """Those above the percentile, and as many of those on it as there is room for."""
    scores, percent = _univariate_scores(view), view.weights("percentile").item()
    if percent in (0, 100):
        return _select_features(view, np.full(len(scores), percent == 100))
    least = np.percentile(scores, 100 - percent)
    kept = scores > least
    kept[np.flatnonzero(scores == least)[: int(len(scores) * percent / 100) - kept.sum()]] = True
    return _select_features(view, kept)


def _imputer(view: EstimatorView) -> list[Network]:
    """Audited data has no NaN, so all that is left is to drop the columns that were empty in training."""
    missing = view.setting("missing_values")
    if not (isinstance(missing, float) and math.isnan(missing)) or view.setting("add_indicator"):
        raise UnsupportedSteps("SimpleImputer with add_indicator, or with missing_values other than NaN")
    empty = np.isnan(view.array("statistics_").astype(float))
    always_kept = view.setting("strategy") == "constant" and view.saved_before(1, 8)
    return _select_features(view, ~empty | always_kept | bool(view.setting("keep_empty_features")))


def _function(view: EstimatorView) -> list[Network]:
    if view.has("func"):
        raise UnsupportedSteps("FunctionTransformer with a function")
    return []


TRANSFORMERS: dict[str, Callable[[EstimatorView], list[Network]]] = {
    **dict.fromkeys(ELIMINATORS, _chosen_features),
    "sklearn.decomposition._incremental_pca.IncrementalPCA": _pca,
    "sklearn.decomposition._pca.PCA": _pca,
    "sklearn.decomposition._truncated_svd.TruncatedSVD": _projection,
    "sklearn.discriminant_analysis.LinearDiscriminantAnalysis": _discriminant_axes,
    "sklearn.feature_selection._sequential.SequentialFeatureSelector": _chosen_features,
    "sklearn.feature_selection._univariate_selection.SelectKBest": _k_best,
    "sklearn.feature_selection._univariate_selection.SelectPercentile": _percentile,
    "sklearn.feature_selection._variance_threshold.VarianceThreshold": _variance_threshold,
    "sklearn.impute._base.SimpleImputer": _imputer,
    "sklearn.preprocessing._data.MaxAbsScaler": lambda view: _standardise(view, None, "scale_"),
    "sklearn.preprocessing._data.MinMaxScaler": _min_max_scaler,
    "sklearn.preprocessing._data.RobustScaler": _robust_scaler,
    "sklearn.preprocessing._data.StandardScaler": _standard_scaler,
    "sklearn.preprocessing._function_transformer.FunctionTransformer": _function,
    "sklearn.random_projection.GaussianRandomProjection": _projection,
    "sklearn.random_projection.SparseRandomProjection": _projection,
}
