"""The module itself gives the verdicts, wherever it is asked."""

import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from advaudit.errors import InputError
from advaudit.readers.pytorch import from_module, read_torch
from tests.readers.onnx.graphs import samples, scores_of
from tests.readers.pytorch.test_modules import Lambda, cnn, mlp

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def classes_of(module, x, dtype=torch.float32):
    return module(torch.tensor(x).to(dtype)).argmax(1).tolist()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_the_module_runs_in_its_own_type_and_within_the_allowance(dtype):
    layers = nn.BatchNorm2d(4), nn.GELU(), nn.AvgPool2d(2, divisor_override=3), nn.SELU(), nn.Softplus()
    module = cnn(*layers).eval().to(dtype)
    model = from_module(module, (3, 10, 10))
    x = samples(model, 50)
    expected = module(torch.tensor(x).to(dtype).view(-1, 3, 10, 10)).detach().double()
    np.testing.assert_array_equal(model.runtime.runtime.answers(x), expected)
    assert (
        (expected - torch.tensor(scores_of(model, x))).abs() <= model.function.rounding_error(torch.tensor(x))
    ).all()
    assert model.runtime.predict(x, scores_of(model, x)).tolist() == expected.argmax(1).tolist()


def test_autocast_inside_the_module_is_allowed_for():
    module = Lambda(torch.autocast("cpu")(lambda x, net: net(x)), mlp(nn.ReLU()))
    model = from_module(module, None)
    x = torch.tensor(samples(model, 50))
    error = (module(x.float()).detach() - model.function.forward(x)).abs()
    assert error.max() > 1e-3
    assert (error <= model.function.rounding_error(x)).all()


@pytest.mark.parametrize(
    "head",
    [
        *(nn.Softmax(1), nn.LogSoftmax(1), nn.Sigmoid()),
        Lambda(lambda z: z.sigmoid_()),
        Lambda(lambda z: z.view(-1, 1, 3).softmax(2).log().squeeze(1)),
        Lambda(lambda z: z.argmax(1)),
    ],
    ids=str,
)
def test_saturation_hides_no_mismatch(head):
    module = nn.Sequential(mlp(nn.Sigmoid()), head)
    module[0][-1].bias.data = torch.tensor([200.0, -200, -200])
    model = from_module(module, None)
    x = samples(model)
    scores = scores_of(model, x)
    assert not model.runtime.predict(x, scores).any()
    with pytest.raises(InputError, match="not read as PyTorch runs it"):
        model.runtime.predict(x, scores + np.array([1, 0, 0]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_no_proof_where_pytorchs_sigmoid_gives_another_class(dtype):
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.eye(2)
    module = nn.Sequential(layer, nn.Sigmoid()).to(dtype)
    rule = from_module(module, None).rule
    levels = torch.linspace(-110, 30, 141).double()
    scores = torch.cartesian_prod(levels, levels)
    answers = module(scores.to(dtype)).argmax(1)
    proven = 0
    for label in (0, 1):
        y = torch.full_like(answers, label)
        gaps = rule.gaps(lambda rows: (rows.double() @ scores[:, :, None])[..., 0], y)
        certified = (rule.margins(scores, y) > gaps).all(1)
        assert (answers[certified] == label).all()
        proven += int(certified.sum())
    assert proven > 1000


def test_the_callers_settings_do_not_matter():
    module = nn.Sequential(nn.Hardsigmoid(), mlp(nn.BatchNorm1d(8), nn.ELU())).eval()
    plain = from_module(module, None)
    x = samples(plain)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"), torch.inference_mode():
            model = from_module(Lambda(lambda x, net: net(x), module), None)
            answers = model.runtime.runtime.answers(x)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(scores_of(model, x), scores_of(plain, x))
    np.testing.assert_array_equal(answers, module(torch.tensor(x).float()).detach())


def test_inputs_are_left_alone_and_later_training_changes_nothing():
    module = nn.Sequential(nn.ReLU(inplace=True), mlp()).double()
    model = from_module(module, None)
    x = samples(model)
    before, expected = x.copy(), classes_of(module, x, torch.float64)
    module[1][0].weight.data.neg_()
    assert model.runtime.predict(x, scores_of(model, x)).tolist() == expected
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("size", [1, 2])
def test_a_module_with_a_fixed_batch_size(size):
    net = mlp()
    model = from_module(Lambda(lambda x, net: net(x.view(size, -1)), net), (6,))
    x = samples(model, 7)
    assert model.runtime.predict(x, scores_of(model, x)).tolist() == classes_of(net, x)


def test_threads_take_turns_with_a_module_that_keeps_its_input():
    class Keeping(nn.Linear):
        def forward(self, x):
            self.kept = x
            threading.Event().wait(0.001)
            return super().forward(self.kept)

    module = Keeping(6, 3)
    with ThreadPoolExecutor(4) as pool:
        model, *_ = pool.map(lambda _: from_module(module, None), range(4))
        parts = np.split(samples(model, 48), 16)
        answers = pool.map(lambda x: model.runtime.predict(x, scores_of(model, x)).tolist(), parts)
        assert list(answers) == [classes_of(module, x) for x in parts]


def elsewhere(read):
    """The runtime as another machine gets it: from a pickle, with the module itself out of reach."""
    sent = pickle.dumps(read().runtime)
    gc.collect()
    return pickle.loads(sent)


@pytest.mark.parametrize("kind", ["live", "torchscript", "pt2"])
def test_the_runtime_can_be_sent(kind, tmp_path):
    module, path = mlp(nn.ReLU(), nn.Dropout()).append(nn.Softmax(1)).eval(), tmp_path / "model.pt"
    if kind == "torchscript":
        torch.jit.script(module).save(path)
    elif kind == "pt2":
        torch.export.save(torch.export.export(module, (torch.zeros(4, 6),)), path)
    original = elsewhere(
        lambda: from_module(module, None) if kind == "live" else read_torch(path, None, True)
    )
    assert original.runtime.module._module is None
    x = np.random.default_rng(0).normal(size=(9, 6))
    assert original.predict(x, None).tolist() == classes_of(module, x)


def test_a_module_that_cannot_be_pickled_serves_forks_and_tells_other_machines():
    class Handle:
        def __deepcopy__(self, memo):
            return self

        def __reduce__(self):
            raise TypeError("a handle stays here")

    module, x = mlp(), np.ones((2, 6))
    module.handle = Handle()
    model = from_module(module, None)
    assert pickle.loads(pickle.dumps(model.runtime)).predict(x, None).tolist() == classes_of(module, x)
    with pytest.raises(InputError, match=r"cannot be pickled.*a handle stays here"):
        elsewhere(lambda: from_module(module, None)).predict(x, None)
