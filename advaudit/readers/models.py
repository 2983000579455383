"""Open any model: pick the reader by the file's content, and import only that reader."""

from __future__ import annotations

import math
import os
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

import torch

from advaudit.core.aliases import Shape
from advaudit.core.classifier import Classifier
from advaudit.errors import InputError, UnsupportedStructure
from advaudit.options import DataOptions
from advaudit.readers import mlflow
from advaudit.readers.files import MAX_MODEL_BYTES, existing_file, open_archive, sha256
from advaudit.readers.foreign import START_BYTES, TREES_IN_JSON, foreign_error
from advaudit.readers.hints import NO_HINTS, Hints
from advaudit.readers.threshold import with_threshold_option

# What torch.save wrote first before it used zip files, and still does when asked.
_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_PICKLE = re.compile(
    rb"\x80[\x02-\x05]"  # protocols 2 to 5
    rb"|\(*c[\w.]+\r?\n\w+\r?\n|\(+[dl]p\d|\(*[\]}]q"  # protocols 0 and 1
    rb"|\x78[\x01\x5e\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|\x5d\x00\x00|\x04\x22\x4d\x18"  # joblib's compressors
)
_XGBOOST = re.compile(rb'(\xef\xbb\xbf)?\s*\{(\s*"|L\0{7}.)(learner|Config)', re.DOTALL)  # JSON or UBJSON
_LIGHTGBM = re.compile(rb"(\xef\xbb\xbf)?tree\r?\n(version|num_class)=")
_DATA = "this is a data file, not a model. Give the model first and the data second."
_TEXT = (
    "this is text, such as a table, and not a model that advaudit reads. Give the model first and the data "
    "second."
)
_LFS = "this is a Git LFS pointer, not the model. Fetch it with `git lfs pull`."


@dataclass(frozen=True)
class ModelFile:
    """A file or folder to read, what identifies its format, and the user's options."""

    path: Path
    start: bytes  # the first bytes of a file; empty for a folder
    members: list[str]  # the names in a zip archive or a folder
    trust_pickle: bool
    sample_shape: Shape | None
    hints: Hints = NO_HINTS

    @property
    def is_zip(self) -> bool:
        return self.start.startswith(b"PK")

    @property
    def is_pickle(self) -> bool:
        return _PICKLE.match(self.start) is not None


class ModelFormat(NamedTuple):
    matches: Callable[[ModelFile], bool]
    read: Callable[[ModelFile], Classifier]  # imports its reader only when it is called


def read_model(
    source: object, *, trust_pickle: bool = False, sample_shape: Shape | None = None, hints: Hints = NO_HINTS
) -> Classifier:
    """Read a model file, a fitted scikit-learn estimator or a torch module.

    `sample_shape` is a hint for models that do not fix the shape of their input.
    """
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, sample_shape, hints)
    file = replace(_identify(source, trust_pickle, sample_shape), hints=hints)
    for model_format in FORMATS:
        if model_format.matches(file):
            model = model_format.read(file)
            # The reader of a folder gives the checksum of the model inside it.
            return replace(model, path=os.fspath(source), sha256=model.sha256 or sha256(file.path))
    raise InputError(f"{file.path}: this is a folder. Give the path of a file.")


def read_served(
    source: object, options: DataOptions, trust_pickle: bool, sample_shape: Shape, hints: Hints
) -> Classifier:
    """The model with what its serving code adds: --preprocess before it, and --threshold after it."""
    read = partial(read_model, source, trust_pickle=trust_pickle)
    if options.preprocess is None:
        return with_threshold_option(read(sample_shape=sample_shape, hints=hints), options.threshold)
    from advaudit.readers.preprocess import behind, read_transformer

    transformer = read_transformer(options.preprocess, math.prod(sample_shape), trust_pickle)
    shape = sample_shape if transformer.front.keeps_columns else (transformer.front.size,)
    model = read(sample_shape=shape, hints=Hints(hints.output, hints.classes))
    return behind(transformer, with_threshold_option(model, options.threshold))


def _identify(source: str | os.PathLike[str], trust_pickle: bool, sample_shape: Shape | None) -> ModelFile:
    if os.path.isdir(source) and os.access(source, os.R_OK):
        return ModelFile(Path(source), b"", os.listdir(source), trust_pickle, sample_shape)
    path = existing_file(source, MAX_MODEL_BYTES)
    with path.open("rb") as stream:
        file = ModelFile(path, stream.read(START_BYTES), [], trust_pickle, sample_shape)
    if not file.is_zip:
        return file
    with open_archive(path) as archive:
        return replace(file, members=archive.namelist())


def _from_object(source: object, sample_shape: Shape | None, hints: Hints) -> Classifier:
    if isinstance(source, torch.nn.Module):
        from advaudit.readers.pytorch import from_module

        return from_module(source, sample_shape, hints)
    from advaudit.readers.sklearn import from_estimator

    try:
        return from_estimator(source)
    except UnsupportedStructure as error:
        reason = error.reason
    from advaudit.readers.opaque.estimator import read_estimator
    from advaudit.readers.sklearn.bundles import only_estimator

    estimator, notes = only_estimator(source)
    return replace(read_estimator(estimator, reason, sample_shape, hints), notes=notes)


def _read_onnx(file: ModelFile) -> Classifier:
    from advaudit.readers.onnx import read_onnx

    return read_onnx(file.path, file.sample_shape, hints=file.hints)


def _read_torch(file: ModelFile) -> Classifier:
    from advaudit.readers.pytorch import read_torch

    return read_torch(file.path, file.sample_shape, file.trust_pickle, file.hints)


def _read_sklearn(file: ModelFile) -> Classifier:
    """Read a pickle or a skops archive. Even a trusted file runs its code only if nothing else works."""
    from advaudit.readers.sklearn import NeedsTrust, read_pickle, read_skops
    from advaudit.readers.sklearn.trusted import load_trusted

    try:
        return read_skops(file.path) if file.is_zip else read_pickle(file.path)
    except NeedsTrust as error:
        if not file.trust_pickle:
            raise
        file_format = error.file_format
    loaded = load_trusted(file.path, file_format)
    try:
        return replace(_from_object(loaded, file.sample_shape, file.hints), format=file_format)
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from error


def _read_xgboost(file: ModelFile) -> Classifier:
    from advaudit.readers.trees import read_xgboost

    return read_xgboost(file.path)


def _read_lightgbm(file: ModelFile) -> Classifier:
    from advaudit.readers.trees import read_lightgbm

    return read_lightgbm(file.path)


def _read_mlflow(file: ModelFile) -> Classifier:
    path = mlflow.model_file(file.path)
    return read_model(path, trust_pickle=file.trust_pickle, sample_shape=file.sample_shape, hints=file.hints)


def _refusing(reason: str) -> Callable[[ModelFile], NoReturn]:
    def refuse(file: ModelFile) -> NoReturn:
        raise InputError(f"{file.path}: {reason}")

    return refuse


def _unzipped_start(file: ModelFile) -> bytes:
    with suppress(zlib.error):
        return zlib.decompressobj(wbits=31).decompress(file.start, START_BYTES)
    return file.start


def _is_text(file: ModelFile) -> bool:
    """Whether the file holds lines of text. So does a pickle of protocol 0."""
    start = _unzipped_start(file)
    return b"\n" in start and not _PICKLE.match(start) and not re.search(rb"[\0-\x08\x0e-\x1f]", start)


def _is_foreign(file: ModelFile) -> bool:
    """Data and models can both come as JSON or from torch.save, so those two are left to the readers."""
    start = _unzipped_start(file)
    is_json = re.match(rb'\s*\{\s*"', start) and not re.match(TREES_IN_JSON, start)
    if is_json or any(name.endswith("/data.pkl") for name in file.members):
        return False
    return foreign_error(file.path, start, file.members, "model") is not None


def _refuse_foreign(file: ModelFile) -> NoReturn:
    error = foreign_error(file.path, _unzipped_start(file), file.members, "model")
    assert error is not None
    raise error


def _is_npz(file: ModelFile) -> bool:
    return file.is_zip and bool(file.members) and all(name.endswith(".npy") for name in file.members)


# The first entry that matches is used. ONNX has no signature, so it takes every file that is left.
FORMATS = [
    ModelFormat(lambda file: "MLmodel" in file.members and not file.is_zip, _read_mlflow),
    ModelFormat(lambda file: file.is_zip and "schema.json" in file.members, _read_sklearn),
    ModelFormat(_is_npz, _refusing(_DATA)),
    ModelFormat(lambda file: _XGBOOST.match(file.start) is not None, _read_xgboost),
    ModelFormat(lambda file: _LIGHTGBM.match(file.start) is not None, _read_lightgbm),
    ModelFormat(_is_foreign, _refuse_foreign),
    ModelFormat(lambda file: file.start.startswith(b"\x1f\x8b") and _is_text(file), _refusing(_TEXT)),
    ModelFormat(lambda file: file.is_zip, _read_torch),
    ModelFormat(lambda file: file.is_pickle and _TORCH_MAGIC in file.start[:32], _read_torch),
    ModelFormat(lambda file: file.is_pickle, _read_sklearn),
    ModelFormat(lambda file: file.start.startswith((b"\x93NUMPY", b"PAR1", b"ARROW1")), _refusing(_DATA)),
    ModelFormat(lambda file: file.start.startswith(b"version https://git-lfs"), _refusing(_LFS)),
    ModelFormat(_is_text, _refusing(_TEXT)),
    ModelFormat(lambda file: file.path.is_file(), _read_onnx),
]
