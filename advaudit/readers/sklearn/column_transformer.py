"""Transformers as networks. A ColumnTransformer becomes one that applies each branch to its own columns."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from advaudit.families.network.model import Network
from advaudit.readers.sklearn.inert import UnsupportedSteps
from advaudit.readers.sklearn.networks import in_series, selection, side_by_side
from advaudit.readers.sklearn.transformers import TRANSFORMERS, folded
from advaudit.readers.sklearn.unwrap import unwrap_transformer
from advaudit.readers.sklearn.view import EstimatorView, run_all

COLUMN_TRANSFORMER = "sklearn.compose._column_transformer.ColumnTransformer"


def read_transformers(views: list[EstimatorView]) -> list[Network]:
    """The networks that these transformers apply, in order."""
    steps = run_all(partial(_read_transformer, view) for view in views)
    return [network for step in steps for network in step]


def _read_transformer(view: EstimatorView) -> list[Network]:
    if view.name == COLUMN_TRANSFORMER:
        return _read_column_transformer(view)
    if view.name not in TRANSFORMERS:
        raise UnsupportedSteps(view.title)
    return TRANSFORMERS[view.name](view)


def branches_of(view: EstimatorView) -> list[tuple[str, object, Tensor]]:
    """The name, the step and the input columns of each branch that gives anything."""
    branches = view.sequence("transformers_")
    size, indices = view.integer("n_features_in_"), view.node("_transformer_to_input_indices")
    if not isinstance(indices, dict):
        raise view.damaged("columns")
    used = []
    for name, step, _ in branches:
        if not isinstance(name, str) or (isinstance(step, str) and step == "drop"):
            continue
        columns = view.array("columns", indices[name])
        if ((columns < 0) | (columns >= size)).any():
            raise view.damaged("columns")
        if columns.size:
            used.append((name, step, torch.tensor(columns.astype(np.int64))))
    return used


def _read_column_transformer(view: EstimatorView) -> list[Network]:
    used, size = branches_of(view), view.integer("n_features_in_")
    if view.has("transformer_weights"):
        raise UnsupportedSteps("ColumnTransformer with transformer_weights")

    def branch(step: object, columns: Tensor) -> Network:
        view.reserve(size)
        network = in_series(
            [selection(view.title, columns, size), *read_transformers(unwrap_transformer(view, step))]
        )
        if not network.is_affine:
            raise UnsupportedSteps("a scaler with clip=True inside a ColumnTransformer")
        return network

    return folded(view, side_by_side(view, run_all(partial(branch, step, at) for _, step, at in used)))
