"""The narrowest type in which a library that follows its input may compute on the data."""

from typing import Any

import numpy as np

from advaudit.core.classifier import Classifier
from advaudit.core.curves import CurvedStep
from advaudit.core.function import ScoreFunction
from advaudit.core.steps import Impute
from advaudit.families.calibrated.model import CalibratedEnsemble
from advaudit.families.pipeline.model import PipelineFunction
from advaudit.readers.data.samples import Samples
from advaudit.readers.data.sources import Source
from advaudit.readers.data.table import Table


def working_type(model: Classifier, source: Source, samples: Samples) -> np.dtype[Any]:
    """A ColumnTransformer hands each branch its own columns, so one narrow column is enough to count.

    Proofs for a type also cover the wider ones, except on trees, whose thresholds are exact for one type.
    """
    types = _column_types(source, samples)
    floats = [one for one in types if one.kind == "f"]
    if model.kind == "trees":
        return np.result_type(*floats) if floats else np.dtype(np.float64)
    if _calls_numpy_on_cells(model.function):
        floats += [np.promote_types(one, np.float16) for one in types if one.kind in "iu"]
    return min(floats, key=lambda one: one.itemsize, default=np.dtype(np.float64))


def _column_types(source: Source, samples: Samples) -> set[np.dtype[Any]]:
    """As they are in the source. A table's samples are stored more narrowly than that."""
    if not isinstance(source, Table):
        return {samples.x.dtype}
    names = set(samples.columns or ())
    used = [at for at in range(source.width) if not (names and source.header) or source.header[at] in names]
    return {column.dtype for column in source.head(used)}


def _calls_numpy_on_cells(function: ScoreFunction) -> bool:
    """numpy takes the logarithm of an int8 in float16, and that of an int16 in float32."""
    if isinstance(function, CalibratedEnsemble):
        return any(_calls_numpy_on_cells(fold.model.function) for fold in function.folds)
    features = function.preprocessing.features if isinstance(function, PipelineFunction) else ()
    firsts = (next((step for step in one.steps if not isinstance(step, Impute)), None) for one in features)
    return any(isinstance(step, CurvedStep) for step in firsts)
