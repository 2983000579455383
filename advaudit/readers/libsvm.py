"""libsvm's packed coefficients, which scikit-learn and ONNX both store."""

from torch import Tensor

from advaudit.core.linear_maps import Dense
from advaudit.core.pairwise import Pairwise

_FEW_CLASSES = 16  # up to so many, one product with the whole matrix beats one for each class


def pairwise_coefficients(packed: Tensor, counts: list[int]) -> Dense | Pairwise:
    """The dual coefficients as a map with a row for each pair of classes and a column for each vector.

    The support vectors come grouped by class, `counts` of each. In a vector's column, `packed` has a row for
    each class other than the vector's own.
    """
    coefficients = Pairwise(packed, tuple(counts))
    return Dense(coefficients.matrix()) if len(counts) <= _FEW_CLASSES else coefficients
