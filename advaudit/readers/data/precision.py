"""The types in which a library that follows its input may compute on the data."""

from dataclasses import replace

import numpy as np

from advaudit.core.classifier import Classifier
from advaudit.core.column_types import ColumnTypes
from advaudit.core.curves import CurvedStep
from advaudit.core.function import ScoreFunction
from advaudit.core.preprocessing import Preprocessing
from advaudit.core.steps import Cast, Impute
from advaudit.errors import InputError
from advaudit.families.calibrated.model import CalibratedEnsemble
from advaudit.families.pipeline.model import PipelineFunction, PreprocessedRuntime
from advaudit.families.trees.model import TreeEnsemble
from advaudit.readers.data.samples import Samples
from advaudit.readers.data.sources import Source
from advaudit.readers.data.table import Table
from advaudit.readers.sklearn.live import EstimatorRuntime


def in_working_type(model: Classifier, source: Source, samples: Samples) -> Classifier:
    """A ColumnTransformer hands each branch its own columns, so one narrow column is enough to count.

    Proofs for a type also cover the wider ones, except on trees, whose thresholds are exact for one type.
    """
    types = _column_types(source, samples, model.function.in_size)
    if model.kind == "trees":
        _check_large_integers(model.function, types, source, samples)
        return _on_columns(model, types)
    floats = [one for one in set(types) if one.kind == "f"]
    curved = {types[column] for column in _given_to_numpy(model.function)}
    floats += [np.promote_types(one, np.float16) for one in curved if one.kind in "biu"]
    return model.given(min(floats, key=lambda one: one.itemsize, default=np.dtype(np.float64)))


def _column_types(source: Source, samples: Samples, size: int) -> ColumnTypes:
    """As they are in the source, in the model's order. A table's samples are stored more narrowly."""
    if not isinstance(source, Table):
        return [samples.x.dtype] * size
    found = {at: column.dtype for at, column in enumerate(source.head(samples.places))}
    order = range(size) if samples.order is None else samples.order.tolist()
    return [found.get(at, np.dtype(object)) for at in order]


def _check_large_integers(
    function: ScoreFunction, types: ColumnTypes, source: Source, samples: Samples
) -> None:
    """LightGBM reads a DataFrame of integers exactly, but rounds an array of them to float32."""
    if isinstance(function, CalibratedEnsemble):
        for fold in function.folds:
            _check_large_integers(fold.model.function, types, source, samples)
    if not (isinstance(function, TreeEnsemble) and function.rounds_integers):
        return
    if function.unfolded:
        features = function.unfolded.preprocessing.features
        unchanged = all(isinstance(step, Impute) for one in features for step in one.steps)
        is_integer_array = unchanged and all(types[one.column].kind in "iu" for one in features)
    else:
        is_integer_array = not isinstance(source, Table) and types[0].kind in "iu"
    sizes = np.abs(function.nodes.cuts)
    if is_integer_array and ((sizes >= 2**24) & (sizes <= 2**64)).any():
        raise InputError(
            f"{samples.name}: LightGBM would get these integers as an array, which it rounds to float32, and "
            "the model has thresholds above 2²⁴, where that changes its answers. Convert the data to "
            "float64, both for the audit and where the model is served."
        )


def _on_columns(model: Classifier, types: ColumnTypes) -> Classifier:
    """Trees, or a calibrated ensemble of them, and their runtime, on columns of these types."""
    function, runtime = model.function, model.runtime
    if isinstance(function, CalibratedEnsemble):
        function = function.with_each(lambda fold: _on_columns(fold, types))
        trees = function.folds[0].model.function
    else:
        assert isinstance(function, TreeEnsemble)
        function = trees = function.for_columns(types)
    if isinstance(trees, TreeEnsemble) and trees.unfolded:
        steps = trees.unfolded.preprocessing
        if isinstance(runtime, PreprocessedRuntime):
            runtime = replace(runtime, preprocessing=steps)
        elif isinstance(runtime, EstimatorRuntime):
            runtime = replace(runtime, types=_given_types(steps, types, runtime.feature_names is None))
    return replace(model, function=function, runtime=runtime)


def _given_types(steps: Preprocessing, types: ColumnTypes, as_array: bool) -> dict[int, type[np.generic]]:
    """The types in which to hand columns to a live estimator, so that it computes what `steps` do."""
    if as_array and len(set(types)) == 1 and types[0].kind == "f":
        return {at: types[0].type for at, one in enumerate(steps.columns) if one.role != "category"}
    firsts = ((one.column, one.steps[0]) for one in steps.features if one.steps)
    return {column: step.dtype for column, step in firsts if isinstance(step, Cast)}


def _given_to_numpy(function: ScoreFunction) -> set[int]:
    """The columns that reach a numpy function as they are. Short integers then become narrow floats."""
    if isinstance(function, CalibratedEnsemble):
        return {column for fold in function.folds for column in _given_to_numpy(fold.model.function)}
    features = function.preprocessing.features if isinstance(function, PipelineFunction) else ()
    computing = (
        (one.column, [step for step in one.steps if not isinstance(step, Impute)]) for one in features
    )
    return {column for column, steps in computing if steps and isinstance(steps[0], CurvedStep)}
