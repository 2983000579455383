"""A ColumnTransformer, as one affine network that applies each branch to its own columns."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from advaudit.families.network.model import Network
from advaudit.readers.sklearn.inert import UnsupportedSteps
from advaudit.readers.sklearn.networks import in_series, selection, side_by_side
from advaudit.readers.sklearn.transformers import folded
from advaudit.readers.sklearn.unwrap import unwrap_transformer
from advaudit.readers.sklearn.view import EstimatorView, run_all


def read_column_transformer(
    view: EstimatorView, read_steps: Callable[[list[EstimatorView]], list[Network]]
) -> list[Network]:
    """`read_steps` reads the transformers of one branch."""
    branches = view.sequence("transformers_")
    size, indices = view.integer("n_features_in_"), view.node("_transformer_to_input_indices")
    if not isinstance(indices, dict):
        raise view.damaged("columns")
    used = []
    for name, step, _ in branches:
        if not isinstance(name, str) or (isinstance(step, str) and step == "drop"):
            continue
        columns = view.array("columns", indices[name])
        if columns.size:
            used.append((step, torch.tensor(columns.astype(np.int64))))
    if view.has("transformer_weights"):
        raise UnsupportedSteps("ColumnTransformer with transformer_weights")

    def branch(step: object, columns: Tensor) -> Network:
        view.reserve(size)
        network = in_series(
            [selection(view.title, columns, size), *read_steps(unwrap_transformer(view, step))]
        )
        if not network.is_affine:
            raise UnsupportedSteps("a scaler with clip=True inside a ColumnTransformer")
        return network

    return folded(view, side_by_side(view, run_all(partial(branch, step, at) for step, at in used)))
