"""Read ONNX classifiers: open the file (`opened`), then read its structure as a family."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from advaudit.core.aliases import Shape
from advaudit.core.classifier import Classifier
from advaudit.errors import InputError
from advaudit.families.trees.nodes import InvalidTrees
from advaudit.readers.hints import NO_HINTS, Hints
from advaudit.readers.onnx.bounded import read_bounded
from advaudit.readers.onnx.errors import MALFORMED, naming
from advaudit.readers.onnx.file import load
from advaudit.readers.onnx.opaque import read_opaque
from advaudit.readers.onnx.opened import OpenedGraph, RunnerFactory, open_graph
from advaudit.readers.structure import StructureReader, read_structure

STRUCTURE_READERS: list[StructureReader[OpenedGraph]] = [read_bounded, read_opaque]


@np.errstate(all="ignore")  # weights that are not finite get a message of their own
def read_onnx(
    source: Path | onnx.ModelProto,
    sample_shape: Shape | None = None,
    name: str = "",
    runner: RunnerFactory | None = None,
    readers: list[StructureReader[OpenedGraph]] = STRUCTURE_READERS,
    hints: Hints = NO_HINTS,
) -> Classifier:
    """Read a file or a graph, which messages call `name`.

    `sample_shape` is the data's, for a graph that leaves its own open. `runner` takes onnxruntime's place,
    for a graph that only describes a model of another runtime.
    """
    name = name or str(source)
    try:
        with naming(name):
            proto = load(source) if isinstance(source, Path) else source
            opened = open_graph(name, proto, sample_shape, runner, hints)
            model = read_structure(opened, readers)
            return replace(model, notes=(*opened.notes, *model.notes))
    except InvalidTrees as error:
        raise InputError(f"{name} cannot be read, because {error}. Export it again.") from error
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error}. Check the path and its permissions.") from error
    except MALFORMED as error:
        raise InputError(f"{name} is not a valid ONNX model ({error}). Export it again.") from error
