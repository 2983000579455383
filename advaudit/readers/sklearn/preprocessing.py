"""Read a pipeline's transformers column by column, as far as each output depends on one raw column."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from advaudit.core.linear_maps import Gather, diagonal
from advaudit.core.preprocessing import Preprocessing
from advaudit.core.steps import Cast, Lookup
from advaudit.families.network.model import Network
from advaudit.readers.sklearn import column_steps, encoders
from advaudit.readers.sklearn.column_transformer import COLUMN_TRANSFORMER, branches_of, read_transformers
from advaudit.readers.sklearn.flow import Flow, RawColumns, Wire
from advaudit.readers.sklearn.inert import EstimatorError, UnsupportedSteps
from advaudit.readers.sklearn.networks import affine, in_series, selection, side_by_side
from advaudit.readers.sklearn.transformers import TRANSFORMERS
from advaudit.readers.sklearn.unwrap import FEATURE_UNION, input_reader, unwrap_transformer
from advaudit.readers.sklearn.view import EstimatorView, run_all


def read_preprocessing(
    views: Sequence[EstimatorView], out_size: int, takes_missing: bool = False
) -> Preprocessing:
    """The transformers before an estimator with `out_size` features, which may accept NaN. None may mix."""
    raw = raw_columns(views, out_size)
    flow = read_flow(views, raw.flow(), raw)
    if flow.tail:
        raise UnsupportedSteps("a step that mixes columns, such as PCA, before this estimator")
    check_size(flow.size, out_size, "the estimator")
    return raw.finish(flow, takes_missing)


def raw_columns(views: Sequence[EstimatorView], otherwise: int) -> RawColumns:
    """The input of these steps. One that does not know its size has no state, and keeps the size."""
    for view in map(input_reader, views):
        if view.has("n_features_in_"):
            view.reserve(size := view.integer("n_features_in_"), 100)
            return RawColumns(size)
    return RawColumns(otherwise)


def check_size(size: int, wanted: int, title: str) -> None:
    if size != wanted:
        raise EstimatorError(
            f"{title} takes {wanted:,} features, and the steps before it give {size:,}. "
            "Use the preprocessing that it was fitted behind."
        )


def read_flow(views: Sequence[EstimatorView], flow: Flow, raw: RawColumns) -> Flow:
    """The table after these transformers."""
    run_all(partial(_check_known, view) for view in views)
    for view in views:
        if view.has("n_features_in_"):
            check_size(flow.size, view.integer("n_features_in_"), view.title)
        view.reserve(flow.size, 20)
        if not _keeps_column_types(view):
            flow = raw.as_one_array(flow)
        if view.name in _READERS and not flow.tail:
            flow = _READERS[view.name](view, flow, raw)
        elif view.name in TRANSFORMERS or view.name == COLUMN_TRANSFORMER:
            flow = _behind(flow, raw, read_transformers([view]))
        else:
            raise UnsupportedSteps(f"{view.title} behind a step that mixes columns")
    return flow


def _gives_frames(view: EstimatorView) -> bool:
    """Whether `set_output` made a transformer return a DataFrame, whose columns keep their own types."""
    config = view.node("_sklearn_output_config") if view.has("_sklearn_output_config") else None
    return isinstance(config, dict) and config.get("transform") in ("pandas", "polars")


def _keeps_column_types(view: EstimatorView) -> bool:
    """Whether a transformer takes each column in its own type, and not all as one array."""
    if view.name.startswith("sklearn.feature_selection."):
        return _gives_frames(view)
    reader = _READERS.get(view.name)
    return not view.setting("validate") if reader is column_steps.read_function else reader in _KEEP_TYPES


def _check_known(view: EstimatorView) -> None:
    """Look into the branches too, so that one message lists every unknown step."""
    if view.name not in _READERS and view.name not in TRANSFORMERS:
        raise UnsupportedSteps(view.title)
    if view.name == COLUMN_TRANSFORMER:
        steps = [inner for _, step, _ in branches_of(view) for inner in unwrap_transformer(view, step)]
        run_all(partial(_check_known, step) for step in steps)


def _behind(flow: Flow, raw: RawColumns, networks: list[Network]) -> Flow:
    """The table after steps that are given as networks. A choice of features keeps the columns apart."""
    for network in networks:
        op = network.layers[0].terms[0].op
        if isinstance(op, Gather) and not flow.tail:
            for wire in flow.wires:
                raw.keep(wire)
            flow = flow.select(op.index.tolist())
        else:
            flow = Flow(flow.wires, (*flow.tail, network))
    return flow


def _read_branches(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    """A ColumnTransformer, or a FeatureUnion, each of whose branches gets every column."""
    weights = view.node("transformer_weights") or {}
    if not isinstance(weights, dict):
        raise view.damaged("transformer_weights")

    def branch(name: str, step: object, columns: Sequence[int]) -> Flow:
        part = read_flow(unwrap_transformer(view, step), flow.select(columns), raw)
        if weights.get(name) is None:
            return part
        weight = view.weights("transformer_weights", node=weights[name])
        if not part.tail:
            return column_steps.arithmetic(part, raw, "multiply", [weight.item()] * part.size, narrows=True)
        scaling = affine(view.title, diagonal(weight.repeat(part.size)), dtype=torch.float32)
        return replace(part, tail=(*part.tail, scaling))

    if view.name == COLUMN_TRANSFORMER:
        listed = [(name, step, columns.tolist()) for name, step, columns in branches_of(view)]
    else:
        named = view.sequence("transformer_list")
        listed = [(name, step, list(range(flow.size))) for name, step in named if not _is_dropped(step)]
    parts = run_all(partial(branch, *entry) for entry in listed)
    sparse = view.setting("sparse_output_", any(part.sparse for part in parts))
    table = replace(joined(view, parts), sparse=bool(sparse))
    return table if _gives_frames(view) else raw.as_one_array(table)


def _is_dropped(step: object) -> bool:
    return isinstance(step, str) and step == "drop"


def joined(view: EstimatorView, parts: Sequence[Flow]) -> Flow:
    """The columns of several tables, one after another."""
    wires = _in_one_type([wire for part in parts for wire in part.wires])
    if not any(part.tail for part in parts):
        return Flow(wires)
    indices = torch.arange(len(wires)).split([len(part.wires) for part in parts])
    networks = [
        in_series([selection(view.title, own, len(wires)), *part.tail])
        for own, part in zip(indices, parts, strict=True)
        if len(own)
    ]
    return Flow(wires, (side_by_side(view, networks),))


def _in_one_type(wires: list[Wire]) -> tuple[Wire, ...]:
    """Stacked with an encoder's float64 output, every column becomes float64."""
    is_wide = any(isinstance(step, Lookup) and len(step.keys) for one in wires for step in one.feature.steps)
    if not is_wide or all(wire.feature.dtype == np.float32 for wire in wires):
        return tuple(wires)
    wide = Cast(np.float64)
    return tuple(wire if wire.is_raw else replace(wire, feature=wire.feature.then(wide)) for wire in wires)


_READERS: dict[str, Callable[[EstimatorView, Flow, RawColumns], Flow]] = {
    COLUMN_TRANSFORMER: _read_branches,
    FEATURE_UNION: _read_branches,
    "sklearn.impute._base.MissingIndicator": encoders.read_indicator,
    "sklearn.impute._base.SimpleImputer": encoders.read_imputer,
    "sklearn.preprocessing._data.Binarizer": column_steps.read_binarizer,
    "sklearn.preprocessing._data.MaxAbsScaler": column_steps.read_max_abs_scaler,
    "sklearn.preprocessing._data.MinMaxScaler": column_steps.read_min_max_scaler,
    "sklearn.preprocessing._data.PowerTransformer": column_steps.read_power,
    "sklearn.preprocessing._data.QuantileTransformer": column_steps.read_quantiles,
    "sklearn.preprocessing._data.RobustScaler": column_steps.read_robust_scaler,
    "sklearn.preprocessing._data.StandardScaler": column_steps.read_standard_scaler,
    "sklearn.preprocessing._discretization.KBinsDiscretizer": column_steps.read_bins,
    "sklearn.preprocessing._encoders.OneHotEncoder": encoders.read_one_hot,
    "sklearn.preprocessing._encoders.OrdinalEncoder": encoders.read_ordinal,
    "sklearn.preprocessing._function_transformer.FunctionTransformer": column_steps.read_function,
    "sklearn.preprocessing._target_encoder.TargetEncoder": encoders.read_target,
}
_KEEP_TYPES = (_read_branches, encoders.read_one_hot, encoders.read_ordinal, encoders.read_target)
