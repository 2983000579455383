"""Read PyTorch models. The operators that a module runs become an ONNX graph, and it stays the runtime."""

from pathlib import Path

from torch import nn

from advaudit.core.classifier import Classifier
from advaudit.readers.onnx.graph import Shape
from advaudit.readers.pytorch.convert import convert
from advaudit.readers.pytorch.file import load
from advaudit.readers.pytorch.source import Source


def read_torch(path: Path, sample_shape: Shape | None, trust: bool) -> Classifier:
    """Without `trust`, only a file that needs nothing but torch.nn's own layers is opened."""
    return convert(load(path, trust), sample_shape)


def from_module(module: nn.Module, sample_shape: Shape | None) -> Classifier:
    """The module's behaviour in evaluation mode. The module itself is left as it is."""
    return convert(Source(f"The {type(module).__name__} module", "torch", module), sample_shape)
