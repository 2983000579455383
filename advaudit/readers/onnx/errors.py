"""The errors of the ONNX and PyTorch readers, and their size limits."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from onnx import checker, defs, shape_inference

from advaudit.errors import InputError, UnsupportedStructure

MAX_WEIGHTS = 2**28  # numbers stored in the file or computed from those
MAX_TENSOR = 2**25  # numbers in one tensor computed from one sample
MAX_WIDTH = 2**27  # numbers in all such tensors together
MAX_NODES = 20_000

# What onnx, numpy and torch raise when a node's settings, shapes or types make no sense.
MALFORMED = (
    *(ArithmeticError, AttributeError, LookupError, MemoryError, RuntimeError, TypeError, ValueError),
    *(checker.ValidationError, defs.SchemaError, shape_inference.InferenceError),
)


class GraphError(Exception):
    """The model is damaged, too large or no classifier. The text continues a sentence that names it."""


def unsupported(predicate: str, remedy: str) -> UnsupportedStructure:
    """The error for a sound model that cannot be bounded. `predicate` follows the model's name."""
    return UnsupportedStructure(f"it {predicate}", f"{predicate}. {remedy}")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put the model's name in front of the errors that are raised without it."""
    try:
        yield
    except GraphError as error:
        raise InputError(f"{name} {error}") from error
    except UnsupportedStructure as error:
        error.subject = name
        raise


def checked_size(shape: Iterable[int], limit: int = MAX_TENSOR) -> int:
    """How many numbers a tensor of this shape holds. Call it before allocating one."""
    shape = [int(length) for length in shape]
    if min(shape, default=0) < 0:
        raise ValueError(f"a tensor has the shape {shape}")
    if math.prod(shape) > limit:
        raise GraphError(
            f"is too large: it declares a tensor of shape {shape}, and the limit is {limit:,} numbers. "
            "If the model is not that large, the file is damaged: export it again."
        )
    return math.prod(shape)


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise GraphError(f"is too large: it has more than {MAX_NODES:,} nodes. Audit a smaller model.")
