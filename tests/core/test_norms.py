import math

import numpy as np
import pytest
import torch

from advaudit.core import norms as module
from advaudit.core.linear_maps import Chain, Conv, Dense, Gather, identity
from advaudit.core.norms import norms
from tests.bounds.minimax.models import tensor


def explicit(op):
    matrix = op.forward(torch.eye(op.in_size, dtype=torch.float64)).numpy()
    return np.linalg.norm(matrix, 2), np.linalg.norm(matrix)


def random_conv(rng):
    groups = int(rng.choice([1, 1, 2]))
    outputs, inputs = rng.integers(1, 4, 2).tolist()
    kernel, stride, dilation = (tuple(rng.integers(1, top, 2).tolist()) for top in (5, 4, 3))
    padding = tuple(rng.integers(0, 3, 4).tolist())
    height, width = (
        max(1, dilation[i] * (kernel[i] - 1) + 1 - padding[i] - padding[i + 2]) + int(rng.integers(0, 6))
        for i in (0, 1)
    )
    weight = tensor(rng.normal(size=(outputs * groups, inputs, *kernel)))
    return Conv(weight, (inputs * groups, height, width), stride, padding, dilation, groups)


@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (3, 40), (30, 30)])
@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_dense_norms_are_the_exact_ones_rounded_up(shape, scale):
    matrix = np.random.default_rng(0).normal(size=shape)
    found = norms(Dense(tensor(matrix * scale)))
    for bound, exact in zip(found, (np.linalg.norm(matrix, 2), np.linalg.norm(matrix)), strict=True):
        assert exact <= bound / scale <= exact * (1 + 1e-11)


def test_convolution_norms_hold_against_the_explicit_matrix():
    rng = np.random.default_rng(1)
    for _ in range(150):
        conv = random_conv(rng)
        spectral, frobenius = explicit(conv)
        assert norms(conv).spectral >= spectral
        assert norms(conv).frobenius >= frobenius
        assert norms(conv).frobenius == pytest.approx(frobenius)


@pytest.mark.parametrize("stride", [1, 2])
def test_convolution_bound_is_the_norm_of_the_circular_convolution(stride, monkeypatch):
    monkeypatch.setattr(module, "CHUNK_ENTRIES", 1)
    weight = tensor(np.random.default_rng(2).normal(size=(3, 2, 3, 3)))
    conv = Conv(weight, (2, 10, 10), (stride, stride), (1, 1, 1, 1))
    basis = torch.eye(2 * 12 * 12, dtype=torch.float64).view(-1, 2, 12, 12)
    wrapped = torch.nn.functional.pad(basis, (0, 2, 0, 2), mode="circular")
    circular = torch.nn.functional.conv2d(wrapped, weight, stride=stride).flatten(1).numpy()
    assert norms(conv).spectral == pytest.approx(np.linalg.norm(circular, 2))
    assert norms(conv).spectral < 1.1 * explicit(conv)[0]


def test_a_grid_the_size_of_the_input_would_be_unsound():
    conv = Conv(tensor([[[[1, 0, -1]]]]), (1, 1, 2), padding=(0, 1, 0, 1))  # on a grid of 2 the taps cancel
    assert norms(conv).spectral >= explicit(conv)[0] == 1


def test_a_convolution_beyond_the_work_limit_still_gets_a_bound(monkeypatch):
    monkeypatch.setattr(module, "FOURIER_WORK", 0)
    rng = np.random.default_rng(3)
    for conv in (random_conv(rng) for _ in range(40)):
        assert explicit(conv)[0] <= norms(conv).spectral < math.inf


def test_average_pooling_is_exact():
    pool = Conv(torch.full((3, 1, 7, 7), 1 / 49, dtype=torch.float64), (3, 7, 7), groups=3)
    assert norms(pool).spectral == pytest.approx(1 / 7)


def test_gathers_and_chains():
    rng = np.random.default_rng(4)
    gather = Gather(torch.tensor([0, 2, 2, 1, 0]), tensor([1, 3, -4, 0, 2]), 4)
    assert norms(gather) == pytest.approx(explicit(gather))
    assert norms(identity(9)).spectral == 1
    for _ in range(20):
        conv = random_conv(rng)
        chain = Chain((conv, Dense(tensor(rng.normal(size=(3, conv.out_size))))))
        assert all(bound >= exact for bound, exact in zip(norms(chain), explicit(chain), strict=True))
    assert norms(Chain((gather, Dense(tensor(np.zeros((2, 5))))))) == (0, 0)
