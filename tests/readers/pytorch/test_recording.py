"""Whatever forward() does is read as PyTorch runs it, or refused."""

import ctypes
import itertools
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from advaudit.errors import InputError
from advaudit.readers.pytorch import from_module
from tests.readers.onnx.graphs import samples, scores_of
from tests.readers.pytorch.test_modules import Lambda, cnn, mlp

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@torch.no_grad()
def assert_exact(module, shape):
    """In float64, where a constant that was rounded to float32 would show, and on small and large inputs."""
    model = from_module(module.double().eval(), shape)
    for scale in (0.1, 2, 50):
        x = samples(model, scale=scale)
        expected = module(torch.tensor(x).view(-1, *model.input_shape)).detach().reshape(len(x), -1)
        np.testing.assert_allclose(scores_of(model, x), expected, 1e-10, 1e-11 * scale)
        model.runtime.predict(x, scores_of(model, x))


def through_data(x):
    x.data.clamp_(-20, 16)
    return x


def by_replacing_data(x):
    x.data = x.data.clamp(max=16)
    return x


def through_a_view(x):
    x = x * 2
    earlier = x.view(-1, 2, 3)
    x[:, 1:4].relu_()
    x.detach()[:, 0].mul_(3)
    return earlier.transpose(1, 2).flatten(1)


def with_constants(x):
    x[:, 2] = 7
    x[:, 4:].zero_()
    return x


def into_new_memory(x):
    out = x.new_empty(x.shape)
    out[:, :3] = x[:, 3:].tanh()
    torch.add(x[:, :3], x[:, 3:], alpha=0.3, out=out[:, 3:])
    return out


def onto_a_constant(x):
    total = torch.ones_like(x)
    total -= x
    return total


def by_halves(x):
    left, right = x.chunk(2, 1)
    return torch.cat([left * left.sigmoid(), torch.ones_like(right[:, :1]), right[:, [2, 0]]], 1)


def beside_unused_work(x):
    x.cumsum(1).sort()
    return x


@torch.inference_mode()
def in_inference_mode(x):
    return functional.relu6(x.reshape(-1, 2, 3).transpose(1, 2).reshape(-1, 6))


@pytest.mark.parametrize(
    "step",
    [
        *(through_data, by_replacing_data, through_a_view, with_constants, into_new_memory, onto_a_constant),
        *(by_halves, beside_unused_work, in_inference_mode),
        lambda x: x.flip(1).roll(2, 1),
        lambda x: torch.stack(x.unbind(1)[::-1], 1),
        lambda x: torch.rsub(x, 0.1, alpha=0.7).clamp(min=-0.3) / 0.9,
        lambda x: torch.maximum(x, torch.tensor(0.1, dtype=x.dtype)).clamp_max(0.7),
        lambda x: torch.addmm(x, x, torch.eye(6, dtype=x.dtype).flip(0), beta=0.1, alpha=0.3),
        lambda x: 0.5 * x * (1 + torch.erf(x / 2**0.5)),
        lambda x: torch.sub(0, torch.mul(0.1, x)),
        lambda x: torch.addcmul(x, x, torch.arange(6).to(x), value=0.1),
        lambda x: x.slice_scatter(x[:, :2].relu(), 1, 3, 5).select_scatter(x[:, 5], 1, 0),
        nn.Threshold(0.1, 0.1),
        lambda x: x.T.contiguous().T,
        lambda x: x.view(-1, 3, 2).max(2).values.repeat(1, 2),
        *(nn.LeakyReLU(0.1), nn.ELU(0.1), nn.CELU(0.3), nn.SELU(), nn.Hardsigmoid(), nn.Hardtanh(-0.1, 17.3)),
        *(nn.RReLU(0.1, 0.2), nn.SiLU(inplace=True), nn.BatchNorm1d(6, eps=0.1, affine=False)),
    ],
    ids=lambda step: getattr(step, "__name__", str(step)),
)
def test_steps(step):
    if isinstance(step, nn.Module):
        assert_exact(nn.Sequential(step, mlp()), (6,))
    else:
        assert_exact(Lambda(lambda x, net: net(step(x)), mlp()), (6,))


def test_every_setting_of_a_pool():
    for kernel, stride, padding, ceil in itertools.product((2, (3, 2)), (None, 3), (0, 1), (False, True)):
        for pool in (
            nn.AvgPool2d(kernel, stride, padding, ceil, count_include_pad=ceil, divisor_override=5),
            nn.AvgPool2d(kernel, stride, padding, ceil, count_include_pad=stride is None),
            nn.MaxPool2d(kernel, stride, padding, dilation=1 + (stride is None), ceil_mode=ceil),
        ):
            assert_exact(cnn(pool, shape=(1, 7, 8)), (1, 7, 8))


@pytest.mark.parametrize(
    "layer",
    [
        *(nn.MaxPool1d(3, 2, 1), nn.AvgPool1d(2), nn.AdaptiveAvgPool1d(4), nn.AdaptiveMaxPool1d(2)),
        *(nn.AvgPool2d(2), nn.ConstantPad1d((2, -1), 0.1), nn.CircularPad1d(2), nn.Linear(6, 2)),
    ],
    ids=str,
)
def test_sequence_layers(layer):
    body = nn.Sequential(nn.Conv1d(2, 4, 2, dilation=2, groups=2), layer, nn.Flatten())
    assert_exact(body.append(nn.Linear(body(torch.zeros(1, 2, 8)).shape[1], 3)), (2, 8))


def swallowed(x):
    try:
        return -x if x.max() > 16 else x
    except Exception:
        return x


def through_numpy(x):
    x.numpy().clip(max=16, out=x.numpy())
    return x


def through_a_pointer(x):
    """As a compiled extension would."""
    if not (address := x.data_ptr()):
        raise ValueError("the tensor has no memory")
    return -x if ctypes.c_float.from_address(address).value > 16 else x


def where_large(x):
    x[x > 16] = 0
    return x


def overwritten_by_an_unknown_operator(x):
    x[:, :2].abs_()
    return x


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x: -x if len(x[x > 16]) else x, "reads its input's values"),
        (lambda x: x * (1 + (x > 16).nonzero().shape[0]), "reads its input's values"),
        (lambda x: x if torch.equal(x, x.clamp(max=16)) else -x, "reads its input's values"),
        (lambda x: -x if x.data.max().item() > 16 else x, "reads its input's values"),
        (lambda x: -x if max(x.flatten().tolist()) > 16 else x, "may differ from sample to sample"),
        (lambda x: -x if np.asarray(x).max() > 16 else x, "may differ from sample to sample"),
        (through_a_pointer, "torch.export"),
        (swallowed, "reads its input's values"),
        (through_numpy, "may differ from sample to sample"),
        (where_large, "cannot bound.*index_put"),
        (overwritten_by_an_unknown_operator, "cannot bound.*abs"),
        (lambda x: torch.div(x, 1e-9, rounding_mode="floor") * 1e-9, "cannot bound.*div"),
        (lambda x: (x * 2**20).long().float() / 2**20, "rounds to a type"),
        (lambda x: x.view(torch.int32).float(), "reads the bits"),
        (lambda x: x + 0 * torch.empty_like(x), "no PyTorch operator has written"),
        (lambda x: x.flip(0), "across the samples"),
        (lambda x: x[:1].expand_as(x), "across the samples"),
        (lambda x: x + 1e-9 * random.random(), "random"),
        (lambda x: x + 1e-9 * torch.rand(6), "random"),
        (nn.Threshold(-16, 0), "cannot bound.*threshold"),
        (nn.Softplus(threshold=3), "jumps at its threshold of 3"),
        (nn.BatchNorm1d(6, track_running_stats=False), "statistics of its input"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
@pytest.mark.usefixtures("bounded_only")
def test_refusals(step, message, capfd):
    with pytest.raises(InputError, match=message):
        from_module(Lambda(lambda x, net: net(step(x)), mlp()), (6,))
    assert capfd.readouterr() == ("", "")


@pytest.mark.usefixtures("bounded_only")
def test_state_between_calls_is_refused():
    class Smoothing(nn.Linear):
        last = 0

        def forward(self, x):
            scores = super().forward(x) + 1e-9 * self.last
            self.last = scores.mean(0)
            return scores

    with pytest.raises(InputError, match="keeps state"):
        from_module(Smoothing(6, 3), None)


class Branching(nn.Module):
    def forward(self, x):
        return -x if len(x[x > 16]) > 0 else x


class Listing(nn.Module):
    def forward(self, x):
        values: list[float] = x.flatten().tolist()
        return -x if max(values) > 16 else x


@pytest.mark.parametrize("layer", [Branching, Listing])
@pytest.mark.usefixtures("bounded_only")
def test_branches_in_torchscript_are_refused(layer):
    with pytest.raises(InputError, match="reads its input's values"):
        from_module(torch.jit.script(mlp(layer())), None)


@pytest.mark.usefixtures("bounded_only")
def test_a_hook_on_a_plain_layer_is_code_too():
    module = mlp()
    module[0].register_forward_hook(lambda _, x, y: -y if y.numpy().max() > 16 else y)
    with pytest.raises(InputError, match="may differ from sample to sample"):
        from_module(module, None)


def test_python_may_look_at_the_modules_own_tensors():
    class Configured(nn.Linear):
        def __init__(self):
            super().__init__(6, 3)
            self.register_buffer("scale", torch.tensor(2.0))

        def forward(self, x):
            self.weight.data.clamp_(-0.2, 0.2)
            if self.scale > 1:
                x = x / self.scale.numpy().item()
            scores = self.bias.repeat(len(x), 1)
            scores += x @ self.weight.data.T
            return scores

    assert_exact(Configured(), (6,))


def test_python_code_around_torchscript():
    assert_exact(Lambda(lambda x, net: net(x / 2), torch.jit.script(mlp(nn.ReLU()))), (6,))
