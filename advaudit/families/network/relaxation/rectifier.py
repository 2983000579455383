"""The relaxation of ReLU."""

from __future__ import annotations

import torch
from torch import Tensor

from advaudit.families.network.relaxation.lines import Choice, Relaxation, Span, allowance, select


class Rectifier(Relaxation):
    """ReLU: the chord above, and below any line through the kink."""

    knobs_per_neuron = 1

    @property
    def knobs(self) -> Tensor:
        return self.lines[0]

    def choose(self, rows: Tensor, knobs: Tensor) -> Choice:
        unstable, active, kink, base, chord, chord_shift = self.extra
        below = rows.sign().clamp_(min=0)
        slope = torch.addcmul(active, unstable, knobs)
        shift = torch.addcmul(base, slope, kink, value=-1)
        return Choice(select(below, slope, chord), select(below, shift, chord_shift), below, kink)

    def ascent(self, rows: Tensor, change: Tensor, choice: Choice, out: Tensor) -> None:
        torch.mul((change - choice.pivot).mul_(choice.below), rows, out=out)


def relax_rectifier(span: Span) -> Rectifier:
    centre, lower, upper, _ = span
    under, over, output = lower.clamp(max=0), upper.clamp(min=0), centre.relu()
    live = torch.maximum(over, output).sign_()
    curved = torch.minimum(under, centre).sign_().neg_()
    # A neuron that is off throughout passes nothing back, so there is nothing to round.
    pad = allowance(span, 1, curved).mul_(live)
    unstable = (under.sign() * over.sign()).neg_()
    active = over.sign() - unstable
    chord = select(unstable, over / (over - under).clamp_(min=torch.finfo(over.dtype).tiny), active)
    chord_shift = (centre - under).mul_(chord).sub_(output).add_(pad)
    slope, base = (over + under).sign_().clamp_(min=0), -output - pad
    shift = torch.addcmul(base, slope, centre)
    return Rectifier(
        torch.stack([slope, shift, chord - slope, chord_shift - shift]),
        torch.stack([unstable, active, -centre, base, chord, chord_shift]),
    )
