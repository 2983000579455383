"""Counted work, so that a budget gives the same verdicts on every run. A unit is one multiplication."""

import torch

from advaudit.core.linear_maps import Conv, Linear, factors

WORK_PER_NEURON = 80  # the element-wise steps around a product cost about so many multiplications
_CPU_NUMBERS, _GPU_NUMBERS = 2**20, 2**26


def work(op: Linear) -> int:
    """The work of passing one vector through a linear map. A convolution runs at half speed."""
    return sum(
        step.cost * (2 if isinstance(step, Conv) else 1) + WORK_PER_NEURON * step.in_size
        for step in factors(op)
    )


def batch_size(width: int, device: torch.device | str) -> int:
    """How many vectors of this width to handle at once: a power of two that suits the device's memory."""
    numbers = _CPU_NUMBERS if torch.device(device).type == "cpu" else _GPU_NUMBERS
    return 1 << max(0, (numbers // width).bit_length() - 1)
