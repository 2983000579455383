"""Why a graph cannot be audited, and the sizes past which none is."""

import math
from collections.abc import Iterable

from onnx import checker, defs, shape_inference

MAX_WEIGHTS = 2**28  # numbers stored in the file or computed from those
MAX_TENSOR = 2**25  # numbers in one tensor computed from one sample
MAX_WIDTH = 2**27  # numbers in all such tensors together
MAX_NODES = 20_000

# What onnx, numpy and torch raise when a node's settings, shapes or types make no sense.
MALFORMED = (
    *(ArithmeticError, AttributeError, LookupError, MemoryError, RuntimeError, TypeError, ValueError),
    *(checker.ValidationError, defs.SchemaError, shape_inference.InferenceError),
)


class Refusal(Exception):
    """The cause and the remedy, as the rest of a sentence that begins with the model's name."""


def checked_size(shape: Iterable[int], limit: int = MAX_TENSOR) -> int:
    """How many numbers a tensor of this shape holds. Call it before allocating one."""
    shape = [int(length) for length in shape]
    if min(shape, default=0) < 0:
        raise ValueError(f"a tensor has the shape {shape}")
    if math.prod(shape) > limit:
        raise Refusal(
            f"is too large: it declares a tensor of shape {shape}, and the limit is {limit:,} numbers. "
            "If the model is not that large, the file is damaged: export it again."
        )
    return math.prod(shape)


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise Refusal(f"is too large: it has more than {MAX_NODES:,} nodes. Audit a smaller model.")
