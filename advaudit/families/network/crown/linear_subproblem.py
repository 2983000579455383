"""The exact answer for a subproblem in which the network is linear."""

import torch
from torch import Tensor

from advaudit.families.network.crown.backward import LinearForm, RelaxedNetwork
from advaudit.families.network.crown.infeasibility import prove_infeasible
from advaudit.families.network.crown.optimise import SplitConstraints


def solve_linear_subproblem(
    relaxed: RelaxedNetwork, form: LinearForm, offset: Tensor, constraints: SplitConstraints
) -> tuple[bool, Tensor]:
    """Whether the margin is positive wherever the constraints hold, and else a perturbation to try."""
    # Row 0 is below the margin, and each other row below one constraint's level − side·change.
    used = SplitConstraints(*(part[constraints.side != 0] for part in constraints))
    count = len(used.side)
    stacked = {
        source: torch.cat([rows, rows.new_zeros(1, count, rows.shape[-1])], 1)
        for source, rows in form.items()
    }
    for index in used.layer.unique().tolist():
        layer, here = relaxed.layer(index), (used.layer == index).nonzero()[:, 0]
        rows = used.side.new_zeros(1, 1 + count, len(layer.bias))
        rows[0, 1 + here, used.neuron[here]] = -used.side[here]
        layer.pass_back(rows, stacked)
    coefficients, constant = relaxed.substitute(stacked)
    constants = torch.cat([offset[0], used.level]).double() + torch.as_tensor(constant).double()
    return prove_infeasible(coefficients[0], constants.flatten(), relaxed.region, relaxed.check)
