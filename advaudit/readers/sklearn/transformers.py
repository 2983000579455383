"""The steps that may precede a classifier. Each becomes a list of networks, empty if it changes nothing."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from advaudit.core.linear_maps import Dense, diagonal
from advaudit.families.network.activations import activation
from advaudit.families.network.model import Network
from advaudit.families.network.rounding import coarser
from advaudit.readers.sklearn.networks import affine, in_series, selection, side_by_side
from advaudit.readers.sklearn.part import Part, each
from advaudit.readers.sklearn.tree import Unsupported

PIPELINE = "sklearn.pipeline.Pipeline"
FROZEN = "sklearn.frozen._frozen.FrozenEstimator"
ELIMINATORS = ("sklearn.feature_selection._rfe.RFE", "sklearn.feature_selection._rfe.RFECV")


def read_step(owner: Part, node: object) -> list[Network]:
    if is_skipped(node):
        return []
    part = owner.child(node)
    if part.name not in _READERS:
        raise Unsupported(part.title)
    return _READERS[part.name](part)


def is_skipped(node: object) -> bool:
    return node is None or (isinstance(node, str) and node == "passthrough")


def _folded(part: Part, network: Network) -> list[Network]:
    clips = "" if network.is_affine else ", with its clipping as an activation"
    part.note(f"{part.title} is folded into the model{clips}, so ε is in the units of the data before it.")
    return [network]


def _standardise(part: Part, centre: str | None, scale: str | None) -> list[Network]:
    size = part.integer("n_features_in_")
    part.reserve(size)
    factor = 1 / part.weights(scale, size) if scale else torch.ones(size, dtype=torch.float64)
    bias = -part.weights(centre, size) * factor if centre else None
    clip = activation("clip", -1.0, 1.0) if part.setting("clip") else None  # MaxAbsScaler's
    return _folded(part, affine(part.title, diagonal(factor), bias, clip, dtype=torch.float32))


def _standard_scaler(part: Part) -> list[Network]:
    return _standardise(
        part, "mean_" if part.setting("with_mean") else None, "scale_" if part.setting("with_std") else None
    )


def _robust_scaler(part: Part) -> list[Network]:
    centre = "center_" if part.setting("with_centering") else None
    return _standardise(part, centre, "scale_" if part.setting("with_scaling") else None)


def _min_max_scaler(part: Part) -> list[Network]:
    factor, clip = part.weights("scale_", None), None
    if part.setting("clip"):
        low, high = part.weights("feature_range", 2).tolist()
        if not low < high:
            raise part.damaged("feature_range")
        clip = activation("clip", low, high)
    bias = part.weights("min_", len(factor))
    return _folded(part, affine(part.title, diagonal(factor), bias, clip, dtype=torch.float32))


def _projection(part: Part) -> list[Network]:
    return _projected(part, part.weights("components_", None, None), "components_", None)


def _projected(part: Part, weight: Tensor, key: str, centre: str | None) -> list[Network]:
    """weight · (x − centre), where `key` names the stored weights. Versions subtract first or last."""
    mean = part.weights(centre, weight.shape[1]) if centre else None
    bias, size = (None, None) if mean is None else (-weight @ mean, weight.abs() @ mean.abs())
    dtype = torch.float64
    for name in filter(None, (key, centre)):
        dtype = coarser(dtype, part.precision(name))
    return _folded(part, affine(part.title, Dense(weight), bias, dtype=dtype, bias_size=size))


def _pca(part: Part) -> list[Network]:
    weight = part.weights("components_", None, None)
    if part.setting("whiten"):
        # Only since version 1.5 is a component without variance kept from growing without limit.
        least = 0 if part.saved_before(1, 5) else float(np.finfo(part.array("explained_variance_").dtype).eps)
        weight /= part.weights("explained_variance_", len(weight)).sqrt().clamp(min=least)[:, None]
    return _projected(part, weight, "components_", "mean_")


def _discriminant_axes(part: Part) -> list[Network]:
    weight = part.weights("scalings_", None, None).T[: part.integer("_max_components")].contiguous()
    return _projected(part, weight, "scalings_", "xbar_" if part.setting("solver") == "svd" else None)


def _keep(part: Part, mask: object) -> list[Network]:
    kept = torch.tensor(np.asarray(mask, dtype=bool))
    if kept.ndim != 1:
        raise part.damaged("choice of features")
    return _folded(part, selection(part.title, kept.nonzero()[:, 0], len(kept)))


def chosen_features(part: Part) -> list[Network]:
    return _keep(part, part.array("support_"))


def _variance_threshold(part: Part) -> list[Network]:
    return _keep(part, part.array("variances_") > part.weights("threshold").item())


def _k_best(part: Part) -> list[Network]:
    scores = part.array("scores_").astype(float)
    count = len(scores) if part.setting("k") == "all" else part.integer("k")
    order = np.where(np.isnan(scores), np.finfo(float).min, scores).argsort(kind="stable")
    return _keep(part, order.argsort() >= len(scores) - count)


def _imputer(part: Part) -> list[Network]:
    """Audited data has no NaN, so all that is left is to drop the columns that were empty in training."""
    missing = part.setting("missing_values")
    if not (isinstance(missing, float) and math.isnan(missing)) or part.setting("add_indicator"):
        raise Unsupported("SimpleImputer with add_indicator, or with missing_values other than NaN")
    empty = np.isnan(part.array("statistics_").astype(float))
    always_kept = part.setting("strategy") == "constant" and part.saved_before(1, 8)
    return _keep(part, ~empty | always_kept | bool(part.setting("keep_empty_features")))


def _function(part: Part) -> list[Network]:
    if part.has("func"):
        raise Unsupported("FunctionTransformer with a function")
    return []


def _pipeline(part: Part) -> list[Network]:
    steps = each(partial(read_step, part, step) for _, step in part.sequence("steps"))
    return [network for step in steps for network in step]


def _column_transformer(part: Part) -> list[Network]:
    branches = part.sequence("transformers_")
    size, indices = part.integer("n_features_in_"), part.node("_transformer_to_input_indices")
    if not isinstance(indices, dict):
        raise part.damaged("columns")
    used = [
        (name, step, torch.tensor(columns.astype(np.int64)))
        for name, step, _ in branches
        if isinstance(name, str)
        and not (isinstance(step, str) and step == "drop")
        and (columns := part.array("columns", indices[name])).size
    ]
    if part.has("transformer_weights"):
        raise Unsupported("ColumnTransformer with transformer_weights")

    def branch(step: object, columns: Tensor) -> Network:
        part.reserve(size)
        network = in_series([selection(part.title, columns, size), *read_step(part, step)])
        if not network.is_affine:
            raise Unsupported("a scaler with clip=True inside a ColumnTransformer")
        return network

    return _folded(part, side_by_side(part, each(partial(branch, step, at) for _, step, at in used)))


_READERS: dict[str, Callable[[Part], list[Network]]] = {
    PIPELINE: _pipeline,
    FROZEN: lambda part: read_step(part, part.node("estimator")),
    **dict.fromkeys(ELIMINATORS, chosen_features),
    "sklearn.compose._column_transformer.ColumnTransformer": _column_transformer,
    "sklearn.decomposition._incremental_pca.IncrementalPCA": _pca,
    "sklearn.decomposition._pca.PCA": _pca,
    "sklearn.decomposition._truncated_svd.TruncatedSVD": _projection,
    "sklearn.discriminant_analysis.LinearDiscriminantAnalysis": _discriminant_axes,
    "sklearn.feature_selection._sequential.SequentialFeatureSelector": chosen_features,
    "sklearn.feature_selection._univariate_selection.SelectKBest": _k_best,
    "sklearn.feature_selection._variance_threshold.VarianceThreshold": _variance_threshold,
    "sklearn.impute._base.SimpleImputer": _imputer,
    "sklearn.preprocessing._data.MaxAbsScaler": lambda part: _standardise(part, None, "scale_"),
    "sklearn.preprocessing._data.MinMaxScaler": _min_max_scaler,
    "sklearn.preprocessing._data.RobustScaler": _robust_scaler,
    "sklearn.preprocessing._data.StandardScaler": _standard_scaler,
    "sklearn.preprocessing._function_transformer.FunctionTransformer": _function,
    "sklearn.random_projection.GaussianRandomProjection": _projection,
    "sklearn.random_projection.SparseRandomProjection": _projection,
}
