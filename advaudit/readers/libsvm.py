"""libsvm's packed coefficients, which scikit-learn and ONNX both store."""

import torch
from torch import Tensor


def pairwise_coefficients(packed: Tensor, counts: list[int]) -> Tensor:
    """The dual coefficients as a matrix with a row for each pair of classes and a column for each vector.

    The support vectors come grouped by class, `counts` of each. In a vector's column, `packed` has a row for
    each class other than the vector's own.
    """
    vector_class = torch.repeat_interleave(torch.tensor(counts))
    first, second = torch.triu_indices(len(counts), len(counts), 1)
    of_second = torch.where(vector_class == second[:, None], packed[first], 0)
    return torch.where(vector_class == first[:, None], packed[second - 1], of_second)
