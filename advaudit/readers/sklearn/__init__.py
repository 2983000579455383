"""scikit-learn models, from pickle, joblib and skops files or as live objects.

Files need none of those libraries, and nothing that they name is imported or called: a file becomes an
inert tree, and only classes known by their exact names are given a meaning.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from advaudit.core.classifier import Classifier
from advaudit.core.linear_maps import factors
from advaudit.errors import InputError
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.estimator import Estimator
from advaudit.families.network.model import Network
from advaudit.readers.sklearn import arrays, skops, unpickle
from advaudit.readers.sklearn.compression import pickled_bytes
from advaudit.readers.sklearn.live import OwnPredictions
from advaudit.readers.sklearn.part import Part, Reading
from advaudit.readers.sklearn.tree import Name, Record, Refusal, Unsupported, is_library_name, short
from advaudit.readers.sklearn.wrappers import feature_names, read_classifier

_MOST_NAMES = 10  # in one message


class NeedsTrust(InputError):
    """The file can only be read by running its code."""

    def __init__(self, message: str, file_format: str) -> None:
        super().__init__(message)
        self.file_format = file_format


def read_pickle(path: Path) -> Classifier:
    """A file written by pickle or joblib, compressed or not."""
    with _blaming(path):
        contents = pickled_bytes(path)
        file_format = "joblib" if b"joblib.numpy_pickle" in contents else "pickle"
        return _from_file(path, *unpickle.read_tree(contents), file_format)


def read_skops(path: Path) -> Classifier:
    with _blaming(path):
        return _from_file(path, *skops.read_tree(path), "skops")


def from_estimator(estimator: object) -> Classifier:
    with _blaming(type(estimator).__name__):
        model = _from_tree(estimator, "sklearn")
    return replace(model, runtime=OwnPredictions(estimator, model.rule, model.feature_names))


@contextmanager
def _blaming(source: Path | str) -> Iterator[None]:
    """Turn every failure into one message. Damaged contents can fail in too many ways to list."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Refusal as refusal:
        raise InputError(f"{source}: {refusal}") from None
    except Exception as error:
        raise InputError(
            f"{source}: the model is truncated or damaged ({type(error).__name__}: {error!s:.200}). "
            "Save or download it again."
        ) from error


def _from_file(path: Path, tree: object, code: list[str], file_format: str) -> Classifier:
    """`code` names what loading would run. Steps that trust would not help with are reported first."""
    try:
        model = _from_tree(tree, file_format)
    except Unsupported as error:
        custom = {short(name) for name in code}
        if not custom.issuperset(error.steps) and all(map(is_library_name, code)):
            raise
        others = [step for step in error.steps if step not in custom]
        raise _needs_trust(path, code, file_format, others) from None
    except Refusal:
        if all(map(is_library_name, code)):
            raise
        raise _needs_trust(path, code, file_format, []) from None
    if code:
        raise _needs_trust(path, code, file_format, [])
    return model


def _needs_trust(path: Path, code: list[str], file_format: str, unsupported: list[str]) -> NeedsTrust:
    names = ", ".join(code[:_MOST_NAMES]) + (", …" if len(code) > _MOST_NAMES else "")
    besides = f" Even then advaudit {Unsupported(*unsupported)}" if unsupported else ""
    if any(name.startswith("torch.") for name in code):
        besides = " Or save the whole module, not its state dict, with torch.save(model, 'model.pt')."
    return NeedsTrust(
        f"{path}: loading it would run code ({names}), so it was not loaded. "
        f"If you trust whoever made it, pass --trust-pickle.{besides}",
        file_format,
    )


def _from_tree(tree: object, file_format: str) -> Classifier:
    if (what := _plain_data(tree)) is not None:
        raise Refusal(
            f"this is {what}, not a classifier. Give the fitted estimator itself, "
            "in one Pipeline with any preprocessing."
        )
    reading = Reading()
    root = Part(tree, reading)
    classifier = read_classifier(root)
    function, names = classifier.function, feature_names(root)
    if names is not None and len(names) != function.in_size:
        raise root.damaged("feature_names_in_")
    if not _is_finite(function):
        raise Refusal("its steps multiply out to NaN or infinite weights. Fit the model again.")
    if reading.versions and file_format != "sklearn":
        root.note(f"Saved by scikit-learn {' and '.join(reading.versions)}, whose predict the audit follows.")
    return Estimator(
        function,
        classifier.rule,
        (function.in_size,),
        np.dtype(np.float64),
        file_format,
        named_classes=True,
        feature_names=names,
        support_vectors=classifier.support_vectors,
        notes=tuple(reading.notes),
    )


def _plain_data(tree: object) -> str | None:
    """What the tree is, if it is no object at all."""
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


def _is_finite(function: Network | KernelMachine) -> bool:
    network = function if isinstance(function, Network) else function.front
    return all(
        layer.bias.isfinite().all()
        and all(vars(step)["weight"].isfinite().all() for step in factors(layer.terms[0].op))
        for layer in network.layers
    )
