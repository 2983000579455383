"""Fold a pipeline's transformers into the network or kernel machine that follows them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from advaudit.core.function import ScoreFunction
from advaudit.core.linear_maps import factors
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.model import Network
from advaudit.readers.sklearn.column_transformer import read_transformers
from advaudit.readers.sklearn.inert import EstimatorError, UnsupportedSteps
from advaudit.readers.sklearn.networks import in_series
from advaudit.readers.sklearn.predictor import Predictor
from advaudit.readers.sklearn.unwrap import FlatPipeline
from advaudit.readers.sklearn.view import EstimatorView, run_all


def fold_transformers(read_final: Callable[[EstimatorView], Predictor], pipeline: FlatPipeline) -> Predictor:
    """The whole pipeline as one function, with its final estimator read by `read_final`."""
    tasks: list[Callable[[], Any]] = [
        partial(read_transformers, pipeline.transformers),
        partial(read_final, pipeline.final),
    ]
    steps, final = run_all(tasks)
    predictor: Predictor = _prepend(steps, final) if pipeline.transformers else final
    if not _is_finite(predictor.function):
        raise EstimatorError("its steps multiply out to NaN or infinite weights. Fit the model again.")
    return predictor


def _prepend(steps: list[Network], predictor: Predictor) -> Predictor:
    function, support = predictor.function, predictor.support_vectors
    if isinstance(function, Network):
        function = in_series([*steps, function])
    elif isinstance(function, KernelMachine) and all(step.is_affine for step in steps):
        function = replace(function, front=in_series([*steps, function.front]))
    else:
        raise UnsupportedSteps("a scaler with clip=True before an RBF kernel")
    support = support and (in_series([*map(_unclipped, steps), support[0]]), support[1])
    return replace(predictor, function=function, support_vectors=support)


def _unclipped(step: Network) -> Network:
    """The step as it acts on its training data, which lies within the range that a scaler clips to."""
    return replace(step, layers=tuple(replace(layer, nonlinearity=None) for layer in step.layers))


def _is_finite(function: ScoreFunction) -> bool:
    network = function.front if isinstance(function, KernelMachine) else function
    assert isinstance(network, Network), "transformers are folded only into these two families"
    return all(
        layer.bias.isfinite().all()
        and all(vars(step)["weight"].isfinite().all() for step in factors(layer.terms[0].op))
        for layer in network.layers
    )
