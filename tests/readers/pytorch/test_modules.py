"""Live modules against PyTorch's own outputs."""

import copy
import io
import sys

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

from advaudit.errors import InputError
from advaudit.readers.onnx import read_onnx
from advaudit.readers.pytorch import from_module
from tests.readers.onnx.graphs import layer_types, samples, scores_of

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Lambda(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def mlp(*middle):
    return nn.Sequential(nn.Linear(6, 8), *middle, nn.Linear(8, 3))


def cnn(*middle, shape=(3, 10, 10)):
    body = nn.Sequential(nn.Conv2d(shape[0], 4, 3), *middle, nn.Flatten())
    return body.append(nn.Linear(body(torch.randn(5, *shape)).shape[1], 3))


def assert_matches(model, module):
    x = samples(model)
    module = copy.deepcopy(module).eval().double()
    expected = module(torch.from_numpy(x).view(-1, *model.input_shape).clone()).detach().reshape(len(x), -1)
    scores = scores_of(model, x)
    np.testing.assert_allclose(scores, expected, 1e-5, 1e-5)
    assert model.runtime.predict(x, scores).tolist() == model.rule.predict(expected).tolist()


ACTIVATIONS = [
    *(nn.ReLU(inplace=True), nn.ReLU6(), nn.LeakyReLU(0.2), nn.PReLU(), nn.PReLU(8), nn.RReLU(), nn.ELU(0.5)),
    *(
        nn.CELU(2.0),
        nn.SELU(),
        nn.GELU(),
        nn.GELU("tanh"),
        nn.SiLU(),
        nn.Sigmoid(),
        nn.Hardsigmoid(),
        nn.Tanh(),
    ),
    *(nn.Hardtanh(), nn.Softplus(), nn.Softplus(2), nn.AlphaDropout(), nn.Identity()),
]
IMAGE_LAYERS = [
    *(nn.BatchNorm2d(4), nn.Dropout2d(), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(3, 2, 1, True)),
    *(nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d(2)),
    *(
        nn.AdaptiveAvgPool2d((3, 11)),
        nn.AdaptiveMaxPool2d(1),
        nn.ZeroPad2d((1, 0, 2, 1)),
        nn.ReflectionPad2d(1),
    ),
    *(nn.Conv2d(4, 4, 2, padding="same"), nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular")),
]


@pytest.mark.parametrize("layer", ACTIVATIONS, ids=str)
def test_activations(layer):
    module = mlp(layer)
    assert_matches(from_module(module, None), module)


@pytest.mark.parametrize("layer", IMAGE_LAYERS, ids=str)
def test_image_layers(layer):
    module = cnn(nn.ReLU(), layer)
    assert_matches(from_module(module, (3, 10, 10)), module)


def residual(x, stem, inner, norm, last):
    x = functional.max_pool2d(stem((x - 0.5) / 0.25).relu(), 3, 2, 1)
    out = norm(inner(x))
    out += x
    out = functional.silu(out).mean((2, 3))
    return last(out.view(out.size(0), -1)).squeeze(-1)


def residual_network():
    layers = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.Linear(4, 1)
    return Lambda(residual, *layers)


def test_a_custom_residual_network_without_onnxscript(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    module = residual_network()
    model = from_module(module, (9, 9, 3))
    assert_matches(model, module)
    assert layer_types(model) == ["Conv", "Gather", "Conv", "Gather", "Dense"]
    assert model.function.layers[0].name == "layers.0"


@pytest.mark.parametrize("opset", [9, 11, 13, 17])
def test_files_of_the_tracing_exporter(opset):
    for module, shape in (
        (residual_network(), (3, 9, 9)),
        (Lambda(lambda x: functional.max_pool1d(functional.pad(x, (1, 0)), 5).squeeze(2)), (3, 4)),
        (mlp(nn.GELU(), nn.GELU("tanh"), nn.Softplus(2), nn.ReLU6()), (6,)),
        (cnn(nn.ZeroPad2d(1), nn.AvgPool2d(3, 2, 1)), (3, 10, 10)),
    ):
        file = io.BytesIO()
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}, "opset_version": opset}
        torch.onnx.export(module.eval(), torch.zeros(1, *shape), file, dynamo=False, **options)
        assert_matches(read_onnx(onnx.load_from_string(file.getvalue()), name="model.onnx"), module)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(dtype):
    module = cnn(nn.Tanh()).to(dtype)
    assert_matches(from_module(module, (3, 10, 10)), module)


@pytest.mark.parametrize("grow", [lambda x: x.repeat(1, 3, 1, 1), lambda x: x.expand(-1, 3, -1, -1)])
def test_grey_images_copied_into_three_channels(grow):
    module = Lambda(lambda x, net: net(grow(x)), cnn())
    assert_matches(from_module(module, (1, 10, 10)), module)


def test_normalisation_by_constants_repeated_for_each_sample():
    def forward(x, net):
        mean = torch.tensor([0.1, 0.2, 0.3])
        return net((x - mean.repeat(len(x), 10, 10, 1).permute(0, 3, 1, 2)) / mean.view(3, 1, 1).expand_as(x))

    module = Lambda(forward, cnn())
    assert_matches(from_module(module, (3, 10, 10)), module)


@pytest.mark.usefixtures("bounded_only")
def test_a_refusal_prints_nothing(capfd):
    with pytest.raises(InputError, match=r"cannot bound: aten.cummax"):
        from_module(Lambda(lambda x, net: net(x.cummax(1).values), mlp()), None)
    assert capfd.readouterr() == ("", "")


def test_the_users_module_is_left_alone():
    module = mlp(nn.BatchNorm1d(8), nn.Dropout(), nn.utils.weight_norm(nn.Linear(8, 8)))
    module(torch.randn(9, 6))
    module[0].eval()
    before, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    model = from_module(module, None)
    assert [layer.training for layer in module] == [False, True, True, True, True]
    assert all(torch.equal(value, before[key]) for key, value in module.state_dict().items())
    assert torch.equal(random_state, torch.get_rng_state())
    assert any("training mode" in note for note in model.notes)
    x = samples(model)
    np.testing.assert_allclose(
        scores_of(model, x), module.eval()(torch.tensor(x).float()).detach(), 1e-5, 1e-5
    )


@pytest.mark.parametrize(
    ("build", "stored", "shape"),
    [
        (lambda: cnn(), (10, 10, 3), (3, 10, 10)),
        (lambda: cnn(), (300,), (3, 10, 10)),
        (lambda: cnn(), None, (3, 10, 10)),
        (lambda: cnn(shape=(1, 6, 9)), (6, 9), (1, 6, 9)),
        (lambda: cnn(nn.MaxPool2d(4), shape=(1, 28, 28)), None, (1, 28, 28)),
        (lambda: nn.Sequential(nn.Flatten(), mlp()), (2, 3), (6,)),
        (lambda: nn.Sequential(nn.Unflatten(1, (3, 10, 10)), cnn()), (300,), (300,)),
        (lambda: nn.Sequential(nn.Conv1d(1, 2, 3), nn.Flatten(), nn.Linear(8, 2)), (6,), (1, 6)),
        (lambda: Lambda(lambda x, net: net(x.view(1, -1)), mlp()), None, (6,)),
    ],
)
def test_input_shapes(build, stored, shape):
    assert from_module(build(), stored).input_shape == shape


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x, net: net(x) if x.sum() < 1e3 else -net(x), "reads its input's values"),
        (lambda x, net: net(x) * float(x.max() < 1e3), "reads its input's values"),
        (lambda x, net: net(x - x.mean(0)), "across the samples"),
        (lambda x, net: net(x) / len(x), "depends on the batch size"),
        (lambda x, net: net(functional.dropout(x)), "training mode"),
        (lambda x, net: net(x + torch.randn_like(x)), "randn_like"),
        (lambda x, net: net(functional.mish(functional.layer_norm(x, (6,)))), "mish, aten.native_layer_norm"),
        (lambda x, net: (net(x), x), "has several outputs"),
        (lambda x, net: net(x[..., :2]), "no row of class scores"),
    ],
)
@pytest.mark.usefixtures("bounded_only")
def test_refusals(forward, message):
    with pytest.raises(InputError, match=f"The Lambda module .*{message}"):
        from_module(Lambda(forward, mlp()), (6,))
