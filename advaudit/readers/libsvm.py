"""libsvm's packed coefficients, which scikit-learn and ONNX both store."""

import torch
from torch import Tensor


def unpack_duels(packed: Tensor, counts: list[int]) -> Tensor:
    """(pairs of classes, support vectors).

    The vectors come grouped by class, `counts` of each, and `packed` has a row for each rival of their class.
    """
    owner = torch.repeat_interleave(torch.tensor(counts))
    first, second = torch.triu_indices(len(counts), len(counts), 1)
    of_second = torch.where(owner == second[:, None], packed[first], 0)
    return torch.where(owner == first[:, None], packed[second - 1], of_second)
