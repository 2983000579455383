"""Put a pipeline's transformers before a network or a kernel machine, folded into it where they can be."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from advaudit.core.columns import InputColumn
from advaudit.core.function import ScoreFunction
from advaudit.core.linear_maps import factors
from advaudit.core.preprocessing import Preprocessing
from advaudit.core.steps import Arithmetic, Clip, Impute
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.model import Network
from advaudit.families.pipeline.model import PipelineFunction, behind
from advaudit.readers.sklearn.column_transformer import read_transformers
from advaudit.readers.sklearn.inert import EstimatorError, UnsupportedSteps
from advaudit.readers.sklearn.networks import in_series
from advaudit.readers.sklearn.predictor import Predictor
from advaudit.readers.sklearn.preprocessing import check_size, raw_columns, read_flow
from advaudit.readers.sklearn.unwrap import FlatPipeline
from advaudit.readers.sklearn.view import EstimatorView, run_all

_FOLDABLE = (Arithmetic, Clip, Impute)


def fold_transformers(read_final: Callable[[EstimatorView], Predictor], pipeline: FlatPipeline) -> Predictor:
    """The whole pipeline as one function, with its final estimator read by `read_final`."""
    views = pipeline.transformers
    size = pipeline.final.setting("n_features_in_")
    tasks: list[Callable[[], Any]] = [
        partial(read_front, views, size if isinstance(size, int) else 0),
        partial(read_final, pipeline.final),
    ]
    front, final = run_all(tasks) if views else (None, tasks[1]())
    predictor: Predictor = final if front is None else prepend(front, final, pipeline.final.title)
    if not _is_finite(predictor.function):
        raise EstimatorError("its steps multiply out to NaN or infinite weights. Fit the model again.")
    return predictor


class Front(NamedTuple):
    """Transformers as steps on single columns and then networks, and if possible as networks alone."""

    preprocessing: Preprocessing
    tail: tuple[Network, ...]
    folded: list[Network] | None  # the same on rows without a missing cell

    @property
    def size(self) -> int:
        return self.tail[-1].out_size if self.tail else len(self.preprocessing.features)

    @property
    def keeps_columns(self) -> bool:
        """Whether each feature is the column in its own place."""
        return not self.tail and self.preprocessing.sources.tolist() == list(
            range(len(self.preprocessing.columns))
        )


def read_front(views: list[EstimatorView], size: int) -> Front:
    """`size` is the number of columns, should no step know it."""
    raw = raw_columns(views, size)
    flow = read_flow(views, raw.flow(), raw)
    preprocessing, folded = raw.finish(flow), None
    is_numeric = all(column.role in ("number", "unused") for column in preprocessing.columns)
    if is_numeric and all(
        isinstance(step, _FOLDABLE) for one in preprocessing.features for step in one.steps
    ):
        with suppress(UnsupportedSteps):
            folded = read_transformers(views)
    return Front(preprocessing, flow.tail, folded)


def prepend(front: Front, predictor: Predictor, title: str) -> Predictor:
    """The predictor on the raw columns. It stays a network or a kernel machine wherever it can."""
    preprocessing, function = front.preprocessing, predictor.with_gaps or predictor.function
    check_size(front.size, function.in_size, title)
    if any(column.role in ("category", "code") for column in predictor.columns or ()):
        raise UnsupportedSteps(f"steps before {title}, which reads categories itself")
    columns = None if set(preprocessing.columns) == {InputColumn()} else preprocessing.columns
    folded = None
    if front.folded is not None:
        with suppress(UnsupportedSteps):
            folded = replace(_prepend(front.folded, predictor), columns=columns, with_gaps=None)
    if folded and not any(column.movable and column.accepts_missing for column in preprocessing.columns):
        return folded
    inner = _prepend(list(front.tail), predictor) if front.tail else predictor
    general = behind(preprocessing, inner.function if front.tail else function)
    if folded:
        return replace(folded, with_gaps=general)
    support = inner.support_vectors
    support = support and (behind(preprocessing, support[0]), support[1])
    return replace(predictor, function=general, support_vectors=support, columns=columns, with_gaps=None)


def _prepend(steps: list[Network], predictor: Predictor) -> Predictor:
    function, support = predictor.function, predictor.support_vectors
    if isinstance(function, Network):
        function = in_series([*steps, function])
    elif isinstance(function, KernelMachine) and all(step.is_affine for step in steps):
        function = replace(function, front=in_series([*steps, function.front]))
    elif isinstance(function, KernelMachine):
        raise UnsupportedSteps("a scaler with clip=True between a step that mixes columns and an RBF kernel")
    else:
        raise UnsupportedSteps("a step that mixes columns, such as PCA, before this estimator")
    if support and isinstance(support[0], Network):
        support = in_series([*map(_unclipped, steps), support[0]]), support[1]
    return replace(predictor, function=function, support_vectors=support)


def _unclipped(step: Network) -> Network:
    """The step as it acts on its training data, which lies within the range that a scaler clips to."""
    return replace(step, layers=tuple(replace(layer, nonlinearity=None) for layer in step.layers))


def _is_finite(function: ScoreFunction) -> bool:
    function = function.inner if isinstance(function, PipelineFunction) else function
    network = function.front if isinstance(function, KernelMachine) else function
    assert isinstance(network, Network), "transformers are folded only into these two families"
    return all(
        layer.bias.isfinite().all()
        and all(vars(step)["weight"].isfinite().all() for step in factors(layer.terms[0].op))
        for layer in network.layers
    )
