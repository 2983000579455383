"""--preprocess: a fitted scikit-learn transformer that runs before a model of any format."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from advaudit.core.classifier import Classifier
from advaudit.families.calibrated.model import CalibratedEnsemble
from advaudit.families.network.model import Network
from advaudit.families.opaque.model import OpaqueFunction
from advaudit.families.pipeline.model import PipelineFunction, PreprocessedRuntime
from advaudit.families.trees.model import TreeEnsemble
from advaudit.readers.files import MAX_MODEL_BYTES, existing_file, sha256
from advaudit.readers.sklearn import read_tree, reporting
from advaudit.readers.sklearn.bundles import only_estimator
from advaudit.readers.sklearn.folding import Front, prepend, read_front
from advaudit.readers.sklearn.inert import EstimatorError, Record, UnsupportedSteps
from advaudit.readers.sklearn.networks import in_series
from advaudit.readers.sklearn.predictor import Predictor
from advaudit.readers.sklearn.preprocessing import check_size
from advaudit.readers.sklearn.tree_pipeline import trees_behind
from advaudit.readers.sklearn.trusted import load_trusted
from advaudit.readers.sklearn.unwrap import feature_names, unwrap_transformer
from advaudit.readers.sklearn.view import EstimatorView, ReadState


@dataclass(frozen=True, eq=False)
class Transformer:
    name: str  # in messages
    front: Front
    feature_names: tuple[str, ...] | None
    notes: tuple[str, ...]
    identity: str  # the file's hash, or the object's type


def read_transformer(source: object, size: int, trust_pickle: bool) -> Transformer:
    """Read a file or a live transformer. `size` is the number of columns, should it not know it."""
    is_file = isinstance(source, str | os.PathLike)
    name = f"--preprocess {source if is_file else type(source).__name__}"
    tree, origin, identity = source, type(source).__name__, type(source).__name__
    with reporting(name):
        if isinstance(source, str | os.PathLike):
            path = existing_file(source, MAX_MODEL_BYTES)
            tree, identity = _tree(path, trust_pickle), sha256(path)
            origin = f"{source} (SHA-256 {identity[:16]}…)"
        tree, notes = only_estimator(tree)
        if not isinstance(tree, Record) and not hasattr(tree, "transform"):
            raise EstimatorError("this is not a transformer. Give a fitted one, such as a StandardScaler.")
        shared = ReadState()
        try:
            views = unwrap_transformer(EstimatorView(tree, shared), tree)
            front = read_front(views, size)
        except UnsupportedSteps as error:
            raise EstimatorError(
                f"advaudit cannot read {'; '.join(error.steps)} as a transformer. Give scalers, encoders or "
                "imputers here, or save the preprocessing and the model as one Pipeline."
            ) from None
        notes = (f"{origin} runs before the model.", *notes, *shared.notes)
        return Transformer(name, front, feature_names(views), notes, identity)


def _tree(path: Path, trust_pickle: bool) -> object:
    tree, code, file_format = read_tree(path)
    if code and not trust_pickle:
        raise EstimatorError(
            f"loading it would run code ({code[0]}), so it was not loaded. Save it with scikit-learn's own "
            "classes, or pass --trust-pickle if the code only derives from them and you trust its maker."
        )
    return load_trusted(path, file_format) if code else tree


def behind(transformer: Transformer, model: Classifier) -> Classifier:
    """The model on the transformer's input."""
    front, size = transformer.front, len(transformer.front.preprocessing.columns)
    with reporting(transformer.name):
        whole = _behind(front, model)
    tail: Network | None = in_series(front.tail) if front.tail else None
    return replace(
        whole,
        input_shape=(size,),
        dtype=np.dtype(np.float64),
        runtime=model.runtime and PreprocessedRuntime(model.runtime, front.preprocessing, tail),
        feature_names=transformer.feature_names or (model.feature_names if front.keeps_columns else None),
        notes=(*transformer.notes, *model.notes),
        unthresholded=None,
        preprocess=transformer.identity,
    )


def _behind(front: Front, model: Classifier) -> Classifier:
    if isinstance(model.function, TreeEnsemble):
        return _trees_behind(front, model)
    if isinstance(model.function, CalibratedEnsemble):
        ensemble = model.function.with_each(lambda fold: _behind(front, fold).taking_gaps())
        return replace(model, function=ensemble, columns=ensemble.columns)
    if isinstance(model.function, OpaqueFunction) and front.tail:
        check_size(front.size, model.function.in_size, "the model")
        model = replace(model, function=model.function.behind(in_series(front.tail)))
        front = Front(front.preprocessing, (), None)
    given = Predictor(
        model.function, model.rule, model.support_vectors, columns=model.columns, with_gaps=model.with_gaps
    )
    found = prepend(front, given, "the model")
    whole = replace(
        model,
        function=found.function,
        with_gaps=found.with_gaps,
        columns=found.columns,
        support_vectors=found.support_vectors,
    )
    if model.follows_input_dtype or not isinstance(found.function, PipelineFunction):
        return whole
    return replace(whole, function=replace(found.function, inner_follows=False), follows_input_dtype=True)


def _trees_behind(front: Front, model: Classifier) -> Classifier:
    assert isinstance(model.function, TreeEnsemble)
    check_size(front.size, model.function.in_size, "the model")
    if (
        front.tail
        or model.function.unfolded
        or any(column.role == "category" for column in model.columns or ())
    ):
        raise EstimatorError(
            "before trees it must keep the columns apart, and the trees must take its numbers as they are. "
            "Save the preprocessing and the model as one Pipeline."
        )
    return replace(trees_behind(front.preprocessing, model), follows_input_dtype=True)
