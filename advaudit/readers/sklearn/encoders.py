"""Encoders of categories, and imputers."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from advaudit.core.preprocessing import Feature
from advaudit.core.steps import Cast, Lookup
from advaudit.readers.sklearn.flow import Cell, Flow, RawColumns, Wire
from advaudit.readers.sklearn.inert import UnsupportedSteps
from advaudit.readers.sklearn.view import EstimatorView

_IN_NO_COLUMN = -1.0  # the group of a category for which a one-hot encoder gives only zeros


def _categories(view: EstimatorView, flow: Flow) -> list[list[Cell]]:
    found = [view.cells("categories_", node) for node in view.sequence("categories_")]
    if len(found) != flow.size:
        raise view.damaged("categories_")
    return found


def _wires(view: EstimatorView, flow: Flow, raw: RawColumns) -> list[Wire]:
    """An encoder that met None and no NaN gets its missing cells as None, which imputers let through."""
    wires = []
    for wire, node, categories in zip(
        flow.wires, view.sequence("categories_"), _categories(view, flow), strict=True
    ):
        if categories.count(None) == 1 and view.array("categories_", node)[categories.index(None)] is None:
            raw.fitted_on_none(wire)
            wire = replace(wire, fills=tuple(fill for fill in wire.fills if fill[0] is not None))
        wires.append(wire)
    return wires


def _table(categories: list[Cell], values: list[float], unknown: float) -> Callable[[Cell], float]:
    """Where both None and NaN are categories NaN comes last, and it is what a missing cell is read as."""
    table = dict(zip(categories, values, strict=True))
    return lambda cell: table.get(cell, unknown)


def _groups(view: EstimatorView, column: int, count: int) -> tuple[list[int], bool]:
    """The number of each category once the infrequent ones are merged into the last, and whether any are."""
    key = "_default_to_infrequent_mappings"
    mapping = view.sequence(key)[column] if view.setting("_infrequent_enabled") else None
    if mapping is None:
        return list(range(count)), False
    groups = view.array(key, mapping).astype(int).tolist()
    return groups + list(range(len(groups), count)), True  # an OrdinalEncoder leaves NaN out of it


def one_hot(view: EstimatorView, number: Feature, groups: list[int]) -> list[Wire]:
    """One column for each of these values of `number`."""
    view.reserve(len(groups), 100)
    narrow = (Cast(np.float32),) if view.dtype("dtype") == np.float32 else ()
    return [Wire(number.then(Lookup(np.array([float(one)]), np.ones(1)), *narrow)) for one in groups]


def read_one_hot(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    handling = view.setting("handle_unknown")
    pools_unknown = handling == "infrequent_if_exist" or (handling == "warn" and not view.saved_before(1, 8))
    key = "_drop_idx_after_grouping" if view.has("_drop_idx_after_grouping") else "drop_idx_"
    dropped = view.cells(key) if view.has(key) else [None] * flow.size
    wires = []
    for column, (wire, categories) in enumerate(
        zip(_wires(view, flow, raw), _categories(view, flow), strict=True)
    ):
        groups, merges = _groups(view, column, len(categories))
        unknown = max(groups) if merges and pools_unknown else _IN_NO_COLUMN
        value = _table(categories, list(map(float, groups)), math.nan if handling == "error" else unknown)
        number = raw.encode(wire, categories, value, strict=handling == "error")
        wires += one_hot(view, number, sorted(set(groups) - {dropped[column]}))
    # In versions 1.2 and 1.3 the old name of the setting overrides the new one, unless it is "deprecated".
    sparse = (
        view.setting("sparse") if isinstance(view.setting("sparse"), bool) else view.setting("sparse_output")
    )
    return Flow(tuple(wires), sparse=bool(sparse))


def read_ordinal(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    strict = view.setting("handle_unknown") != "use_encoded_value"
    unknown = math.nan if strict else view.array("unknown_value").item()
    narrow = (Cast(np.float32),) if view.dtype("dtype") == np.float32 else ()
    wires = []
    for column, (wire, categories) in enumerate(
        zip(_wires(view, flow, raw), _categories(view, flow), strict=True)
    ):
        values = list(map(float, _groups(view, column, len(categories))[0]))
        # NaN has a value of its own, and None is a category like any other.
        if categories[-1] is None and view.array("categories_", view.sequence("categories_")[column])[-1]:
            values[-1] = view.array("encoded_missing_value").item()
        number = raw.encode(wire, categories, _table(categories, values, unknown), strict)
        wires.append(Wire(number.then(*narrow)))
    return Flow(tuple(wires))


def read_target(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    """With several classes, each column gives one output for each."""
    means, encodings = view.weights("target_mean_", None).tolist(), iter(view.sequence("encodings_"))
    wires = []
    for wire, categories in zip(_wires(view, flow, raw), _categories(view, flow), strict=True):
        for mean in means:
            values = view.weights("encodings_", len(categories), node=next(encodings)).tolist()
            wires.append(Wire(raw.encode(wire, categories, _table(categories, values, mean), strict=False)))
    return Flow(tuple(wires))


def read_imputer(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    marker, statistics = view.cell("missing_values"), view.cells("statistics_")
    if len(statistics) != flow.size:
        raise view.damaged("statistics_")
    if view.setting("strategy") in ("mean", "median"):
        flow = raw.as_one_array(flow, floating=True)
    always_kept = view.setting("strategy") == "constant" and view.saved_before(1, 8)
    wires = []
    for wire, value in zip(flow.wires, statistics, strict=True):
        if not view.has("missing_values"):
            raw.fitted_on_none(wire)
        if marker is not None and not isinstance(marker, str):
            raw.forbid_missing(wire)
        if isinstance(value, float) and view.dtype("_fill_dtype") == np.float32:
            value = float(np.float32(value))
        if value is not None:
            wires.append(replace(wire, fills=(*wire.fills, (marker, value))))
        elif always_kept or view.setting("keep_empty_features"):
            wires.append(wire)
        else:  # it was empty in training
            raw.keep(wire)
    if view.setting("add_indicator"):
        wires += read_indicator(view.nested("indicator_"), flow, raw).wires
    return replace(flow, wires=tuple(wires))


def read_indicator(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    marker, chosen = view.cell("missing_values"), view.array("features_").astype(int).tolist()
    if view.setting("features") == "missing-only" and view.setting("error_on_new"):
        if marker is not None and len(chosen) < flow.size:
            raise UnsupportedSteps("a MissingIndicator with error_on_new and missing_values other than NaN")
        for at in set(range(flow.size)).difference(chosen):
            raw.forbid_missing(flow.wires[at])
    wires = tuple(raw.is_missing(flow.wires[at], marker) for at in chosen)
    return Flow(wires, sparse=flow.sparse or view.setting("sparse") is True)
