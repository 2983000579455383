import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from advaudit.core.classifier import Classifier
from advaudit.core.linear_maps import Conv, Gather
from advaudit.core.rules import ArgMax
from advaudit.errors import InputError
from advaudit.families.network.builder import Builder
from advaudit.options import DataOptions
from advaudit.readers import inputs
from advaudit.readers.threat import make_threat

HWC = np.random.default_rng(2).random((12, 5, 6, 3))
CHW = HWC.transpose(0, 3, 1, 2)
GREY = HWC[..., 0]


def flat(images):
    return images.reshape(len(images), -1)


@pytest.mark.parametrize(
    ("stored", "shape", "layout", "seen"),
    [
        (HWC, (3, 5, 6), None, CHW),
        (CHW, (5, 6, 3), None, HWC),
        (CHW, (3, 5, 6), None, CHW),
        (HWC, (3, 5, 6), "hwc", CHW),
        (flat(HWC), (3, 5, 6), "hwc", CHW),
        (flat(CHW), (3, 5, 6), "chw", CHW),
        (flat(CHW), (5, 6, 3), "chw", HWC),
        (HWC, (90,), "hwc", HWC),
        (HWC, (90,), "chw", CHW),
        (GREY, (30, 1), None, GREY),
        (GREY, (1, 1, 30), None, GREY),
        (GREY[:, None], (5, 6, 1), None, GREY),
        (flat(GREY), (1, 5, 6), None, GREY),
    ],
)
def test_images_are_fitted(load, y, stored, shape, layout, seen):
    data = load((stored, y), shape, layout=layout)[1]
    assert np.array_equal(data.take(slice(None)), flat(seen))
    assert np.array_equal(data.restore(flat(seen)), stored)


@pytest.mark.parametrize(
    ("stored", "shape", "layout", "message"),
    [
        (flat(HWC), (3, 5, 6), None, "--layout"),
        (HWC, (90,), None, "--layout"),
        (HWC, (3, 5, 6), "chw", "looks like hwc"),
        (HWC, (3, 6, 5), None, "Transpose"),
        (GREY, (1, 6, 5), None, "transpose"),
        (GREY, (31,), None, r"\(5, 6\).*\(31,\)"),
    ],
)
def test_a_reshape_never_stands_in_for_a_transpose(load, y, stored, shape, layout, message):
    with pytest.raises(InputError, match=message):
        load((stored, y), shape, layout=layout)


@pytest.mark.parametrize(
    ("stored", "shape", "layout", "channels_first"),
    [
        (HWC, (3, 5, 6), None, True),
        (CHW, (5, 6, 3), None, False),
        (HWC, (90,), "chw", True),
        (flat(HWC), (90,), "hwc", False),
    ],
)
def test_mean_and_std_go_by_channel(load, y, stored, shape, layout, channels_first):
    mean, std = (0.1, 0.5, 0.9), (1.0, 2.0, 4.0)
    bare = load((stored, y), shape, layout=layout)[0]
    model, data = load((stored * 255, y), shape, layout=layout, scale=255, mean=mean, std=std)
    expected = (HWC - mean) / std
    expected = torch.tensor(flat(expected.transpose(0, 3, 1, 2) if channels_first else expected))
    assert torch.allclose(model.function.forward(data.take(slice(None))), bare.function.forward(expected))


def test_mean_by_feature(load, x, y):
    scores = load((x, y), mean=(1, 2, 3, 4), std=(2,))[0].function.forward(torch.tensor(x))
    assert torch.allclose(scores, load((x, y))[0].function.forward(torch.tensor((x - [1, 2, 3, 4]) / 2)))
    with pytest.raises(InputError, match="--mean has 2 values"):
        load((x, y), mean=(1, 2))


@pytest.mark.parametrize(("dtype", "top"), [("uint8", 16), ("int64", 255), ("float32", 255)])
def test_pixels_need_a_scale(load, dtype, top):
    pixels = np.array([[0, 3, 9, top]], dtype), [0]
    with pytest.raises(InputError, match=r"--scale 255.*--scale 1"):
        load(pixels)
    assert load(pixels, scale=255)[1].take(slice(None)).max() == top / 255
    assert load(pixels, scale=1)[1].take(slice(None)).max() == top


def test_other_numbers_need_no_scale(read, text_file):
    assert read(text_file("a,label\n0,0\n16,1\n"), shape=(1,))[0] == [[0], [16]]
    assert read(([[0, 0.5, 1, 255]], [0]))[0] == [[0, 0.5, 1, 255]]


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinite")])
def test_the_whole_file_must_be_finite(load, x, y, value, word):
    x[7, 2] = value
    with pytest.raises(InputError, match=f"row 7, feature 2, is {word}"):
        load((x, y), limit=1)


def test_limit_is_a_seeded_subsample_that_keeps_row_numbers(load, x, y):
    draws = [load((x, y), limit=5, seed=seed)[1] for seed in (0, *range(20))]
    for data in draws:
        assert len(set(data.rows)) == 5
        assert np.array_equal(data.stored, x[data.rows]) and np.array_equal(data.y, y[data.rows])
    assert np.array_equal(draws[0].rows, draws[1].rows)
    assert {row for data in draws for row in data.rows} == set(range(12))
    assert len(load((x, y), limit=99)[1]) == 12


def test_clip_names_the_row_of_the_file(load, y):
    x = np.full((12, 4), 0.5)
    row = load((x, y), limit=3)[1].rows[-1]
    x[row, 1] = 1.00001
    with pytest.raises(InputError, match=rf"row {row} holds 1\.00001, outside --clip 0 1"):
        make_threat(load((x, y), limit=3)[1], "2", 0.1, (0, 1), None)


def test_clip_covers_rounded_data(load):
    data = load((np.array([[0, 0.05, 0.1, 0.1]], "float32"), [0]))[1]
    assert make_threat(data, "2", 0.1, (0, 0.1), None)._clip == (0, float(np.float32(0.1)))
    assert make_threat(data, "2", 0.1, (0, 1), None)._clip == (0, 1)


@pytest.mark.parametrize(("word", "measure"), [("std", np.std), ("range", np.ptp)])
def test_feature_scale_from_the_data(load, x, y, word, measure):
    x[:, 0], x[:, 1] = 0.1, x[:, 1] + 1e9
    scale = make_threat(load((x, y), scale=2)[1], "inf", 0.1, None, word).reach
    assert scale[0] == 0
    assert np.allclose(scale, measure(x / 2, axis=0))


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("scale.txt", "4\n0\n2.5\n1\n"),
        ("scale.txt", "4 0 2.5 1"),
        ("scale.csv", "4,0,2.5,1\n"),
        ("scale.csv", "scale\n4\n0\n2.5\n1\n"),
        ("scale.csv", "b,A,c,d\n2.5,1,0,4\n"),
        ("scale.csv", "feature;scale\nb;2,5\na;1\nc;0\nd;4\n"),
        ("scale.csv", ",0\nb,2.5\na,1\nc,0\nd,4\n"),
        ("scale.json", json.dumps({"b": 2.5, "a": 1, "c": 0, "d": 4})),
        ("scale.json", "[4, 0, 2.5, 1]"),
    ],
)
def test_feature_scale_files_go_by_name_or_by_the_data(load, text_file, x, y, name, contents):
    data = load((pd.DataFrame(x, columns=list("dcba")), y), names=tuple("abcd"))[1]
    assert make_threat(data, "2", 0.1, None, text_file(contents, name)).reach.tolist() == [1, 2.5, 0, 4]


def test_feature_scale_is_transposed_with_the_images(load, tmp_path, y):
    data = load((HWC, y), (3, 5, 6))[1]
    np.save(tmp_path / "scale.npy", HWC[0])
    assert np.array_equal(make_threat(data, "2", 0.1, None, tmp_path / "scale.npy").reach, CHW[0].ravel())
    with pytest.raises(InputError, match="shape"):
        make_threat(data, "2", 0.1, None, CHW[0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([1, -1, 1, 1], "feature 1"),
        ([1, 1, np.nan, 1], "nan"),
        ([0] * 4, "every factor"),
        ({"a": 1}, "names"),
    ],
)
def test_bad_feature_scales(load, x, y, given, message):
    with pytest.raises(InputError, match=message):
        make_threat(load((x, y))[1], "2", 0.1, None, given)


@pytest.mark.parametrize("steps", [(), (StandardScaler(),), (StandardScaler(), PCA(3))])
def test_support_vectors_reveal_training_data(steps):
    rng = np.random.default_rng(3)
    x, fresh = rng.normal(size=(2, 80, 4)) * [1, 0.01, 50, 1] + [0, 0, 1000, 0]
    model = make_pipeline(*steps, SVC()).fit(x, rng.integers(0, 2, 80))
    support = x[model[-1].support_]
    half = (len(support) + 1) // 2

    def load(*parts):
        rows = np.concatenate(parts).astype("float32")
        return inputs.load(model, (rows, np.zeros(len(rows))), DataOptions(limit=2))[1]

    assert not load(fresh, support[:half]).held_out
    few = load(fresh, support[: half - 1], support[:5])
    assert few.held_out and f"{half - 1} of the model's {len(support)} support vectors" in few.notes[0]
    assert "support" not in " ".join(load(fresh, support + 0.01).notes)


def convolution(shape, layout):
    """A model with the given input shape that reads it as a 3×3×3 image, and the same thing in torch."""
    weight = torch.from_numpy(np.random.default_rng(4).normal(size=(3, 3, 2, 2)))
    builder = Builder(27)
    value = builder.input
    if layout == "hwc":
        index = torch.arange(27).view(3, 3, 3).permute(2, 0, 1).flatten()
        value = builder.linear(value, Gather(index, torch.ones(27, dtype=torch.float64), 27))
    network = builder.finish(builder.linear(value, Conv(weight, (3, 3, 3))))
    model = Classifier(network, ArgMax(tuple(range(12))), shape, np.dtype("float64"), "test")
    return model, lambda chw: torch.nn.functional.conv2d(torch.tensor(chw), weight).flatten(1)


@pytest.mark.parametrize("shape", [(27,), (3, 3, 3)])
@pytest.mark.parametrize("expected", ["chw", "hwc"])
def test_the_first_convolution_tells_the_models_layout(monkeypatch, y, shape, expected):
    model, reference = convolution(shape, expected)
    monkeypatch.setattr(inputs, "read_served", lambda *_, **__: model)
    chw = CHW[:, :, :3, :3]
    for layout, stored in (("chw", chw), ("hwc", chw.transpose(0, 2, 3, 1))):
        data = inputs.load(None, (stored, y), DataOptions(layout=layout))[1]
        assert torch.allclose(model.function.forward(data.take(slice(None))), reference(chw))
    with pytest.raises(InputError, match="--layout"):
        inputs.load(None, (chw, y), DataOptions())


def test_a_module_that_flattens_takes_only_its_own_layout_unasked(y):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(90, 3)).double()
    model, data = inputs.load(module, (CHW, y), DataOptions())
    assert torch.allclose(model.function.forward(data.take(slice(None))), module(torch.tensor(CHW)))
    with pytest.raises(InputError, match="--layout"):
        inputs.load(module, (HWC, y), DataOptions())


@pytest.mark.parametrize("word, measure", [("std", np.std), ("range", np.ptp)])
def test_feature_scale_is_measured_on_the_whole_file(load, x, y, word, measure):
    drawn = load((x, y), limit=4, scale=2)[1]
    for data in (drawn, drawn.select(np.array([1]))):
        scale = make_threat(data, "inf", 0.1, feature_scale=word).reach
        np.testing.assert_allclose(scale, measure(x / 2, axis=0))


def test_a_draw_of_the_first_rows_is_a_subsample(load, x, y):
    draws = [load((x, y), limit=11, seed=seed)[1] for seed in range(40)]
    assert any(data.rows[-1] == 10 for data in draws) and all(data.subsampled for data in draws)
    assert not load((x, y), limit=12)[1].subsampled
