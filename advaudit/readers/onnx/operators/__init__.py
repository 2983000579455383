"""One rule for each ONNX operator that may act on a sample."""

from advaudit.readers.onnx.context import Operator
from advaudit.readers.onnx.operators import activations, arithmetic, dense, layout, spatial

OPERATORS: dict[str, Operator] = {
    **activations.OPERATORS,
    **arithmetic.OPERATORS,
    **dense.OPERATORS,
    **layout.OPERATORS,
    **spatial.OPERATORS,
}
