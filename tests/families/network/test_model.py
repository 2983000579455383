"""The model graph against torch's own operators and autograd."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from advaudit.core.linear_maps import Chain, Conv, Dense, Gather
from advaudit.core.votes import Votes
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.network.model import MaxPool
from tests.engine.cases import kernel_machine, normal, random_graph


@pytest.mark.parametrize("seed", range(30))
def test_a_convolutions_backward_pass_is_its_transpose(seed):
    rng = np.random.default_rng(seed)
    groups, (stride, dilation) = (
        int(rng.integers(1, 3)),
        map(tuple, rng.integers(1, [[4], [3]], (2, 2)).tolist()),
    )
    weight, padding = (
        normal(rng, 2 * groups, 2, *rng.integers(1, 5, 2)),
        tuple(rng.integers(-1, 5, 4).tolist()),
    )
    conv = Conv(weight, (2 * groups, 9, 10), stride, padding, dilation, groups)
    x, rows = normal(rng, 3, conv.in_size).requires_grad_(), normal(rng, 3, conv.out_size)
    padded = functional.pad(x.view(3, -1, 9, 10), [padding[at] for at in (1, 3, 0, 2)])
    out = functional.conv2d(padded, weight, None, stride, 0, dilation, groups).flatten(1)
    assert torch.allclose(conv.forward(x), out)
    assert torch.allclose(conv.backward(rows), torch.autograd.grad(out, x, rows)[0])


@pytest.mark.parametrize("rows", [1, 31, 32, 77, 300])
def test_large_float32_products_match_float64(rows):
    rng = np.random.default_rng(rows)
    weight, x = normal(rng, 100, 200), normal(rng, rows, 2, 400)[..., ::2]
    assert torch.allclose(Dense(weight.float()).forward(x.float()).double(), x @ weight.T, atol=1e-4)
    assert torch.allclose(Dense(weight.T.float()).backward(x.float()).double(), x @ weight.T, atol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_pullbacks_match_autograd(seed):
    rng = np.random.default_rng(seed)
    function = random_graph(rng) if seed % 4 else kernel_machine(rng, 5, 3)
    x, rows = normal(rng, 4, function.in_size), normal(rng, 4, 3)
    expected = torch.autograd.functional.vjp(function.forward, x, rows)[1]
    assert torch.allclose(function.linearise(x)[1](rows), expected)


def test_transposes_and_channel_scales_fold_into_the_convolutions():
    rng, builder = np.random.default_rng(0), Builder(72)
    grid, ones = torch.arange(72), torch.ones(72, dtype=torch.float64)
    to_last = Gather(grid.view(2, 6, 6).permute(1, 2, 0).flatten(), ones, 72)
    to_first = Gather(to_last.index.argsort(), ones, 72)
    conv, scale = Conv(normal(rng, 2, 2, 3, 3), (2, 6, 6), padding=(1, 1, 1, 1)), normal(rng, 2).repeat(36)
    pool = MaxPool(grid.view(-1, 2))
    value = builder.scale(builder.linear(builder.linear(builder.input, conv), to_last), scale, ones)
    value = builder.linear(builder.linear(builder.apply(value, activation("relu")), to_first), conv)
    network = builder.finish(builder.apply(builder.linear(value, to_last), pool))

    x = normal(rng, 5, 72)
    hidden = to_first.forward((to_last.forward(conv.forward(x)) * scale + 1).relu())
    assert torch.allclose(network.forward(x), to_last.forward(conv.forward(hidden)).view(5, -1, 2).amax(-1))
    assert not any(isinstance(op, Chain) for layer in network.layers for _, op in layer.terms)


def test_a_vote_is_won_only_if_every_way_to_end_the_open_duels_wins_it():
    rng, rule = np.random.default_rng(0), Votes((0, 1, 2, 3))
    endings = torch.cartesian_prod(*[torch.tensor([0.0, 1.0], dtype=torch.float64)] * 6)
    lower = normal(rng, 300, 6) - 0.2
    upper, y = lower + 0.4, torch.from_numpy(rng.integers(4, size=300))
    elected = rule.predict(torch.lerp(lower[:, None], upper[:, None], endings).flatten(0, 1)).view(300, -1)
    always, wins = (elected == y[:, None]).all(1), rule.wins(lower, upper, y)
    assert not (wins & ~always).any() and wins.sum() > 0.9 * always.sum()
