"""Move the decision threshold of a two-class model, so that a rare class is certified like the other."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from advaudit.core.dataset import Dataset
from advaudit.threats.threat import Threat
from advaudit.train.mlp import MLP

RARE_SHARE = 1 / 3  # of the rows
STANDARD_ERRORS = 2  # a smaller difference between two means is put down to chance


def has_rare_class(y: Tensor, classes: int) -> bool:
    """Whether these are the labels of two classes, of which one is rare."""
    return classes == 2 and 0 < int(y.bincount(minlength=2).min()) < RARE_SHARE * len(y)


def level_classes(net: MLP, data: Dataset, rows: Tensor, threat: Threat, spared: Collection[int]) -> MLP:
    """Shift the score to where the worse class does best, if the classes' mean suffers only by chance.

    The mean of the two classes' robust shares is flat around its maximum, and few rare rows locate that
    maximum poorly. So every shift whose mean is within sampling error of the best counts as tied. The
    adversary leaves the `spared` classes alone.
    """
    margins = torch.cat([_robust_margins(net, data, part, threat, spared) for part in rows.split(1024)])
    y = data.y[rows]
    # A shift t makes a row of the first class robust below its margin, and one of the second above minus its.
    first, second = np.sort(margins[y == 0].numpy()), np.sort(-margins[y == 1].numpy())
    steps = np.unique(np.r_[first, second])
    if len(steps) < 2 or not np.isfinite(steps).all():
        return net
    shifts, sizes = (steps[1:] + steps[:-1]) / 2, np.array([[len(first)], [len(second)]])
    shares = np.stack([len(first) - first.searchsorted(shifts), second.searchsorted(shifts)]) / sizes
    mean = shares.mean(0)
    error = np.sqrt((shares * (1 - shares) / sizes).sum(0)) / 2
    tied = mean >= mean.max() - STANDARD_ERRORS * error[mean.argmax()]
    shift = float(shifts[np.lexsort((mean, shares.min(0), tied))[-1]])
    bias = net.biases[-1].clone()
    bias[-1] += shift
    return replace(net, biases=[*net.biases[:-1], bias])


def _robust_margins(net: MLP, data: Dataset, rows: Tensor, threat: Threat, spared: Collection[int]) -> Tensor:
    """Estimate each row's margin under attack, to first order. This is no proof."""
    x, y = data.take(rows).requires_grad_(), data.y[rows]
    margin = net.rule.margin(net.scores(x), y)
    (gradient,) = torch.autograd.grad(margin.sum(), x)
    region = threat.region(x.detach(), margin.new_full(margin.shape, threat.eps), x.dtype)
    change = region.lowest(threat.input_map.backward(gradient)[:, None])[:, 0]
    return margin.detach() + change.masked_fill(torch.isin(y, y.new_tensor(list(spared))), 0)
