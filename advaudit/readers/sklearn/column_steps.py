"""Transformers that compute each output from one number: scalers, curves and bins."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np

from advaudit.core.curves import FUNCTIONS, QUANTILE_MARGIN, CurvedStep, Power, Quantiles
from advaudit.core.steps import Arithmetic, Bins, Cast, Clip, Step
from advaudit.readers.sklearn.encoders import one_hot
from advaudit.readers.sklearn.flow import Flow, RawColumns, Wire
from advaudit.readers.sklearn.inert import UnsupportedSteps
from advaudit.readers.sklearn.view import EstimatorView

_UNDEFINED_BELOW = {"log": 0, "log2": 0, "log10": 0, "sqrt": 0, "log1p": -1}


def _each(flow: Flow, raw: RawColumns, steps: Iterable[Step]) -> Flow:
    """Give each column its own step."""
    wires = (raw.then(wire, step) for wire, step in zip(flow.wires, steps, strict=True))
    return replace(flow, wires=tuple(wires))


def _all(flow: Flow, raw: RawColumns, step: Step) -> Flow:
    return _each(flow, raw, [step] * flow.size)


def arithmetic(
    flow: Flow,
    raw: RawColumns,
    operation: Literal["add", "subtract", "multiply", "divide"],
    values: list[float],
    narrows: bool = False,
) -> Flow:
    if operation == "divide" and flow.sparse:  # a sparse matrix is multiplied by the reciprocal
        operation, values, narrows = "multiply", [1 / value for value in values], False
    return _each(flow, raw, (Arithmetic(operation, value, narrows) for value in values))


def _standardise(
    view: EstimatorView, flow: Flow, raw: RawColumns, centre: str | None, scale: str | None, narrows: bool
) -> Flow:
    if centre:
        flow = arithmetic(flow, raw, "subtract", view.weights(centre, flow.size).tolist(), narrows)
    if scale:
        flow = arithmetic(flow, raw, "divide", view.weights(scale, flow.size).tolist(), narrows)
    return flow


def read_standard_scaler(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    centre, scale = (
        "mean_" if view.setting("with_mean") else None,
        "scale_" if view.setting("with_std") else None,
    )
    return _standardise(view, flow, raw, centre, scale, narrows=not view.saved_before(1, 8))


def read_robust_scaler(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    centre = "center_" if view.setting("with_centering") else None
    return _standardise(view, flow, raw, centre, "scale_" if view.setting("with_scaling") else None, False)


def read_max_abs_scaler(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    flow = _standardise(view, flow, raw, None, "scale_", False)
    return _all(flow, raw, Clip(-1.0, 1.0)) if view.setting("clip") else flow


def read_min_max_scaler(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    flow = arithmetic(flow, raw, "multiply", view.weights("scale_", flow.size).tolist())
    flow = arithmetic(flow, raw, "add", view.weights("min_", flow.size).tolist())
    if not view.setting("clip"):
        return flow
    low, high = view.weights("feature_range", 2).tolist()
    if not low < high:
        raise view.damaged("feature_range")
    return _all(flow, raw, Clip(low, high))


def _note_domain(view: EstimatorView, what: str, least: int) -> None:
    view.note(
        f"{what} has no value below {least}, so a sample that may move there can stay undecided. "
        "A `min` for the column in a threat file, or --clip, rules that out."
    )


def read_function(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    if not view.has("func"):
        return flow
    name = view.ufunc("func")
    if name is None or view.node("kw_args"):
        raise UnsupportedSteps("FunctionTransformer with a function")
    if view.setting("validate"):
        for wire in flow.wires:
            raw.forbid_missing(wire)
    name = "absolute" if name == "fabs" else name
    if name == "negative":
        return _all(flow, raw, Arithmetic("multiply", -1.0))
    if name not in FUNCTIONS:
        raise UnsupportedSteps(f"FunctionTransformer with the function {name}")
    if name in _UNDEFINED_BELOW:
        _note_domain(view, name, _UNDEFINED_BELOW[name])
    return _all(flow, raw, CurvedStep(name))


def read_power(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    box_cox, by_powers = view.setting("method") == "box-cox", view.saved_before(1, 8)
    if box_cox:
        _note_domain(view, "The Box-Cox transform", 0)
    exponents = view.weights("lambdas_", flow.size).tolist()
    flow = _each(flow, raw, (Power(exponent, box_cox, by_powers) for exponent in exponents))
    return read_standard_scaler(view.nested("_scaler"), flow, raw) if view.setting("standardize") else flow


def read_quantiles(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    if flow.sparse:
        raise UnsupportedSteps("QuantileTransformer on a sparse matrix")
    references = view.weights("references_", None).numpy()
    quantiles = view.weights("quantiles_", len(references), flow.size).numpy().T.copy()
    if (np.diff(quantiles) < 0).any() or (np.diff(references) <= 0).any():
        raise UnsupportedSteps("QuantileTransformer whose quantiles do not ascend")
    normal = view.setting("output_distribution") == "normal"
    flow = _each(flow, raw, (Quantiles(row, references, QUANTILE_MARGIN * normal) for row in quantiles))
    return _all(flow, raw, CurvedStep("probit")) if normal else flow


def read_bins(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    if (dtype := view.dtype("dtype")) is not None:
        flow = _all(flow, raw, Cast(dtype.type))
    wires: list[Wire] = []
    for wire, node in zip(flow.wires, view.array("bin_edges_"), strict=True):
        edges = view.array("bin_edges_", node)[1:-1].astype(float)
        if not (np.diff(edges) >= 0).all():
            raise view.damaged("bin_edges_")
        raw.forbid_missing(wire)
        number = raw.then(wire, Bins(edges))
        ordinal = view.setting("encode") == "ordinal"
        wires += [number] if ordinal else one_hot(view, number.feature, list(range(len(edges) + 1)))
    return Flow(tuple(wires), sparse=view.setting("encode") == "onehot")


def read_binarizer(view: EstimatorView, flow: Flow, raw: RawColumns) -> Flow:
    for wire in flow.wires:
        raw.forbid_missing(wire)
    is_python_number = type(view.node("threshold")) in (int, float)  # numpy rounds it to the input's type
    return _all(flow, raw, Bins(view.weights("threshold", 1).numpy(), "left", narrows=is_python_number))
