"""Open any model: pick the reader by the file's content, and import only that reader."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

import torch

from advaudit.core.classifier import Classifier
from advaudit.errors import InputError
from advaudit.readers.files import MAX_MODEL_BYTES, existing_file, open_archive, sha256

# What torch.save wrote first before it used zip files, and still does when asked.
_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_PICKLE = re.compile(
    rb"\x80[\x02-\x05]"  # protocols 2 to 5
    rb"|\(*c[\w.]+\r?\n\w+\r?\n|\(+[dl]p\d|\(*[\]}]q"  # protocols 0 and 1
    rb"|\x78[\x01\x5e\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|\x5d\x00\x00|\x04\x22\x4d\x18"  # joblib's compressors
)
_KERAS = "this is a Keras or HDF5 file. Export the model with model.export('model.onnx', format='onnx')."
_DATA = "this is a data file, not a model. Give the model first and the data second."
_NOT_READ = {
    b"\x89HDF": _KERAS,
    b"\x93NUMPY": _DATA,
    b"PAR1": _DATA,
    b"version https://git-lfs": "this is a Git LFS pointer, not the model. Fetch it with `git lfs pull`.",
}


def read_model(
    source: object, *, trust_pickle: bool = False, sample_shape: tuple[int, ...] | None = None
) -> Classifier:
    """Read a model file, a fitted scikit-learn estimator or a torch module.

    `sample_shape` is a hint for models that do not fix the shape of their input.
    """
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, sample_shape)
    path = existing_file(source, MAX_MODEL_BYTES)
    model = _from_file(path, trust_pickle, sample_shape)
    return replace(model, path=os.fspath(source), sha256=sha256(path))


def _from_object(source: object, sample_shape: tuple[int, ...] | None) -> Classifier:
    if isinstance(source, torch.nn.Module):
        from advaudit.readers.pytorch import from_module

        return from_module(source, sample_shape)
    from advaudit.readers.sklearn import from_estimator

    return from_estimator(source)


def _from_file(path: Path, trust: bool, sample_shape: tuple[int, ...] | None) -> Classifier:
    match _family(path):
        case "torch":
            from advaudit.readers.pytorch import read_torch

            return read_torch(path, sample_shape, trust)
        case "skops" | "pickle" as family:
            return _from_pickle(path, family, trust, sample_shape)
        case _:
            from advaudit.readers.onnx import read_onnx

            return read_onnx(path, sample_shape)


def _from_pickle(path: Path, family: str, trust: bool, sample_shape: tuple[int, ...] | None) -> Classifier:
    """Even a trusted file runs its code only if it cannot be read without."""
    from advaudit.readers.sklearn import NeedsTrust, read_pickle, read_skops
    from advaudit.readers.sklearn.trusted import load_trusted

    try:
        return read_skops(path) if family == "skops" else read_pickle(path)
    except NeedsTrust as refusal:
        if not trust:
            raise
        file_format = refusal.file_format
    loaded = load_trusted(path, file_format)
    try:
        return replace(_from_object(loaded, sample_shape), format=file_format)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _family(path: Path) -> str:
    """Which reader the file is for. ONNX has no signature, so it takes what no other claims."""
    with path.open("rb") as stream:
        head = stream.read(256)
    if head.startswith(b"PK"):
        return _archive_family(path)
    if _PICKLE.match(head):
        return "torch" if _TORCH_MAGIC in head[:32] else "pickle"
    for signature, reason in _NOT_READ.items():
        if head.startswith(signature):
            raise InputError(f"{path}: {reason}")
    return "onnx"


def _archive_family(path: Path) -> str:
    with open_archive(path) as archive:
        names = archive.namelist()
    if "schema.json" in names:
        return "skops"
    if "model.weights.h5" in names:
        raise InputError(f"{path}: {_KERAS}")
    if names and all(name.endswith(".npy") for name in names):
        raise InputError(f"{path}: {_DATA}")
    return "torch"
