"""The exact answer for a subproblem in which the network is linear."""

import torch
from torch import Tensor

from advaudit.families.network.crown.ascent import Splits
from advaudit.families.network.crown.backward import Form, Relaxed, pass_back
from advaudit.families.network.crown.infeasibility import prove_infeasible


def settle(relaxed: Relaxed, form: Form, offset: Tensor, splits: Splits) -> tuple[bool, Tensor]:
    """Whether the margin is positive wherever the splits hold, and otherwise a step on which it is not."""
    # Row 0 is below the margin, and each other row below one split's level − side·change.
    layer, neuron, side, level, _ = (part[splits.side != 0] for part in splits)
    count = len(side) + 1
    stacked = {
        at: torch.cat([rows, rows.new_zeros(1, count - 1, rows.shape[-1])], 1) for at, rows in form.items()
    }
    for index in layer.unique().tolist():
        rows = side.new_zeros(1, count, len(relaxed.layer(index).bias))
        here = (layer == index).nonzero()[:, 0]
        rows[0, here + 1, neuron[here]] = -side[here]
        pass_back(relaxed.layer(index), rows, stacked)
    slopes, constant = relaxed.substitute(stacked)
    heights = torch.cat([offset[0], level]).double() + torch.as_tensor(constant).double()
    return prove_infeasible(slopes[0], heights.flatten(), relaxed.region, relaxed.check)
