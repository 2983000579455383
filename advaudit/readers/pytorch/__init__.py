"""Read PyTorch models: open the module (`opened`), then read its structure as a family."""

import warnings
from dataclasses import replace
from pathlib import Path

from torch import nn

from advaudit.core.aliases import Shape
from advaudit.core.classifier import Classifier
from advaudit.readers.hints import NO_HINTS, Hints
from advaudit.readers.pytorch.file import load
from advaudit.readers.pytorch.opaque import read_opaque
from advaudit.readers.pytorch.opened import OpenedModule, open_module
from advaudit.readers.pytorch.outputs import class_names
from advaudit.readers.pytorch.recorded import read_recorded
from advaudit.readers.pytorch.runtime import inference
from advaudit.readers.pytorch.source import LoadedModule, failing_as
from advaudit.readers.structure import StructureReader, read_structure

STRUCTURE_READERS: list[StructureReader[OpenedModule]] = [read_recorded, read_opaque]

_REMEDY = "Export it to ONNX yourself with torch.onnx.export, and audit that file."


def read_torch(path: Path, sample_shape: Shape | None, trust: bool, hints: Hints = NO_HINTS) -> Classifier:
    """Without `trust`, only a file that needs nothing but torch.nn's own layers is opened."""
    return _read(load(path, trust), sample_shape, hints)


def from_module(module: nn.Module, sample_shape: Shape | None, hints: Hints = NO_HINTS) -> Classifier:
    """The module's behaviour in evaluation mode. The module itself is left as it is."""
    return _read(LoadedModule(f"The {type(module).__name__} module", "torch", module), sample_shape, hints)


def _read(source: LoadedModule, sample_shape: Shape | None, hints: Hints) -> Classifier:
    with (
        failing_as(source.name, "cannot be converted", _REMEDY),
        warnings.catch_warnings(action="ignore"),
        inference(),
    ):
        opened = open_module(source, sample_shape, hints)
        model = read_structure(opened, STRUCTURE_READERS)
    if names := class_names(opened.runtime.module.get(), len(model.rule.classes)):
        model = replace(model, rule=replace(model.rule, classes=names))
    return replace(model, format=source.format, notes=(*model.notes, *opened.notes(model.input_shape)))
