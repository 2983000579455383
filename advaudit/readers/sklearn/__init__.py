"""scikit-learn models, from pickle, joblib and skops files or as live objects.

Files need none of those libraries, and nothing that they name is imported or called: a file becomes an
inert tree, and only classes known by their exact names are given a meaning. `unpickle` and `skops`
build the tree, `unwrap` flattens it to transformers and a final estimator, and `estimators` reads those.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from advaudit.core.classifier import Classifier
from advaudit.core.function import ScoreFunction
from advaudit.core.preprocessing import Preprocessing
from advaudit.errors import InputError
from advaudit.families.calibrated.model import CalibratedEnsemble
from advaudit.families.pipeline.model import PipelineFunction
from advaudit.families.trees.model import TreeEnsemble
from advaudit.readers.sklearn import arrays, skops, unpickle
from advaudit.readers.sklearn.bundles import only_estimator
from advaudit.readers.sklearn.compression import pickled_bytes
from advaudit.readers.sklearn.decisions import decided_by
from advaudit.readers.sklearn.estimators import read_pipeline
from advaudit.readers.sklearn.inert import (
    EstimatorError,
    Name,
    Record,
    UnsupportedSteps,
    is_library_name,
)
from advaudit.readers.sklearn.live import EstimatorRuntime
from advaudit.readers.sklearn.unwrap import FlatPipeline, unwrap
from advaudit.readers.sklearn.view import EstimatorView, ReadState

_MOST_NAMES = 10  # in one message


class NeedsTrust(InputError):
    """The file can only be read by running its code."""

    def __init__(self, message: str, file_format: str) -> None:
        super().__init__(message)
        self.file_format = file_format


def read_tree(path: Path) -> tuple[object, list[str], str]:
    """A file's inert tree, the names of any code that loading it would run, and its format."""
    with path.open("rb") as stream:
        if stream.read(2) == b"PK":
            return *skops.read_tree(path), "skops"
    contents = pickled_bytes(path)
    return *unpickle.read_tree(contents), "joblib" if b"joblib.numpy_pickle" in contents else "pickle"


def read_pickle(path: Path) -> Classifier:
    """A file written by pickle or joblib, compressed or not."""
    with reporting(path):
        return _from_file(path, *read_tree(path))


def read_skops(path: Path) -> Classifier:
    with reporting(path):
        return _from_file(path, *skops.read_tree(path), "skops")


def from_estimator(estimator: object) -> Classifier:
    with reporting(type(estimator).__name__):
        return _from_tree(estimator, "sklearn")


@contextmanager
def reporting(source: Path | str) -> Iterator[None]:
    """Turn every failure into one message. Damaged contents can fail in too many ways to list."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UnsupportedSteps as error:
        error.subject = f"{source}:"
        raise
    except InputError:
        raise
    except EstimatorError as error:
        raise InputError(f"{source}: {error}") from None
    except Exception as error:
        raise InputError(
            f"{source}: the model is truncated or damaged ({type(error).__name__}: {error!s:.200}). "
            "Save or download it again."
        ) from error


def _from_file(path: Path, tree: object, code: list[str], file_format: str) -> Classifier:
    """Read a file's tree, where `code` names what loading it would run.

    A classifier that cannot be bounded can still be attacked, but only by loading it.
    """
    try:
        model = _from_tree(tree, file_format)
    except UnsupportedSteps as error:
        if not all(map(is_library_name, code)):
            raise _needs_trust(path, code, file_format) from None
        raise NeedsTrust(
            f"{path}: it cannot be bounded because {error.reason}. It can be attacked, but loading it for "
            "that would run code. If you trust whoever made it, pass --trust-pickle.",
            file_format,
        ) from None
    except EstimatorError:
        if all(map(is_library_name, code)):
            raise
        raise _needs_trust(path, code, file_format) from None
    if code:
        raise _needs_trust(path, code, file_format)
    return model


def _needs_trust(path: Path, code: list[str], file_format: str) -> NeedsTrust:
    names = ", ".join(code[:_MOST_NAMES]) + (", …" if len(code) > _MOST_NAMES else "")
    besides = ""
    if any(name.startswith("torch.") for name in code):
        besides = " Or save the whole module, not its state dict, with torch.save(model, 'model.pt')."
    return NeedsTrust(
        f"{path}: loading it would run code ({names}), so it was not loaded. "
        f"If you trust whoever made it, pass --trust-pickle.{besides}",
        file_format,
    )


def _from_tree(tree: object, file_format: str) -> Classifier:
    tree, notes = only_estimator(tree)
    if (what := _plain_data(tree)) is not None:
        raise EstimatorError(
            f"this is {what}, not a classifier. Give the fitted estimator itself, "
            "in one Pipeline with any preprocessing."
        )
    shared = ReadState()
    root = EstimatorView(tree, shared)
    pipeline = unwrap(root)
    try:
        model = _classifier(tree, root, pipeline, shared, file_format)
    except UnsupportedSteps:
        if pipeline.whole is None:
            raise
        # The calibrator does more than move a threshold.
        model = _classifier(tree, root, pipeline.whole, shared, file_format)
    return replace(model, notes=(*notes, *shared.notes))


def _classifier(
    tree: object, root: EstimatorView, pipeline: FlatPipeline, shared: ReadState, file_format: str
) -> Classifier:
    predictor = read_pipeline(replace(pipeline, deciders=()))
    function, names = predictor.function, pipeline.feature_names() or predictor.feature_names
    if names is not None and len(names) != function.in_size:
        raise root.damaged("feature_names_in_")
    if shared.versions and file_format != "sklearn":
        root.note(f"Saved by scikit-learn {' and '.join(shared.versions)}, whose predict the audit follows.")
    is_live = file_format == "sklearn" and predictor.runs_live
    model = Classifier(
        function,
        predictor.rule,
        (function.in_size,),
        np.dtype(np.float64),
        file_format,
        feature_names=names,
        columns=predictor.columns,
        support_vectors=predictor.support_vectors,
        follows_input_dtype=True,
        with_gaps=predictor.with_gaps,
        link=predictor.link if len(predictor.rule.classes) == 2 else None,
    )
    model = decided_by(pipeline.deciders, model, predictor.has_decision_function)
    runtime = EstimatorRuntime(tree, model.rule, names, model.columns, _domain(function)) if is_live else None
    return replace(model, runtime=runtime)


def _domain(function: ScoreFunction) -> Preprocessing | ScoreFunction | None:
    """What is not finite where a step of the model has no result."""
    if isinstance(function, PipelineFunction):
        return function.preprocessing
    if isinstance(function, TreeEnsemble):
        return function if function.domain.cuts else None
    return function if isinstance(function, CalibratedEnsemble) else None


def _plain_data(tree: object) -> str | None:
    """A description of the tree if it is plain data, and None if it is an object."""
    if isinstance(tree, dict):
        keys = [f"{key!r:.40}" for key in list(tree)[:_MOST_NAMES]]
        return f"a dict with the keys {', '.join(keys)}" if keys else "a dict"
    if isinstance(tree, Name):
        return f"the class or function {tree.text}"
    if arrays.as_array(tree) is not None:
        return "an array"
    if not isinstance(tree, Record) and type(tree).__module__ == "builtins":
        return f"a value of type {type(tree).__name__}"
    return None
