"""Folders of images, torch loaders and --classes FILE."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

import advaudit
from advaudit.errors import InputError
from advaudit.options import DataOptions, Options
from advaudit.readers import inputs
from advaudit.readers.data import images
from advaudit.readers.data.hashing import identifying_parts

CHW, HWC = (3, 6, 8), (6, 8, 3)
PIXELS = np.random.default_rng(0).integers(0, 256, (4, *HWC), np.uint8)
FILES = ["cat/a.png", "cat/more/b.png", "dog/c.PNG", "emu/d.bmp"]


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)


@pytest.fixture
def folder(tmp_path):
    for name, pixels in zip(FILES, PIXELS, strict=True):
        save(tmp_path / "photos" / name, pixels)
    return tmp_path / "photos"


@pytest.fixture
def decoded(monkeypatch):
    """The files that were decoded, with the cache turned off."""
    paths, decode = [], images.Images._decode
    monkeypatch.setattr(images, "CACHE_BYTES", 0)
    monkeypatch.setattr(
        images.Images, "_decode", lambda self, file: paths.append(file.path) or decode(self, file)
    )
    return paths


def pixels_of(data, shape):
    return data.take(slice(None)).numpy().reshape(-1, *shape)


def test_images_come_in_the_models_layout_with_sorted_classes(load, folder):
    save(folder / ".ipynb_checkpoints/x.png", PIXELS[0])
    (folder / "cat/._a.png").write_bytes(b"resource fork")
    (folder / "dog/notes.txt").write_text("taken in May")
    model, data = load(folder, CHW, scale=255.0)
    np.testing.assert_array_equal(pixels_of(data, CHW), PIXELS.transpose(0, 3, 1, 2) / 255)
    assert (data.y.tolist(), model.rule.classes) == ([0, 0, 1, 2], ("cat", "dog", "emu"))
    assert "'dog/notes.txt'" in data.notes[0]
    np.testing.assert_array_equal(pixels_of(load(folder, HWC, scale=1.0)[1], HWC), PIXELS)
    for layout, expected in (("hwc", PIXELS), ("chw", PIXELS.transpose(0, 3, 1, 2))):
        flat = load(folder, (144,), scale=1.0, layout=layout)[1]
        np.testing.assert_array_equal(pixels_of(flat, expected.shape[1:]), expected)
    with pytest.raises(InputError, match="--scale 255"):
        load(folder, CHW)


@pytest.mark.parametrize(
    ("classes", "y"),
    [
        (("emu", "Dog", "cat"), [2, 2, 1, 0]),
        (("ant", "emu", "dog", "cat"), [3, 3, 2, 1]),
        (("n00000001 emu", "n00000002 dog, hound", "n00000003 cat", "n00000004 ox"), [2, 2, 1, 0]),
        (("Katze", "Hund", "Vogel"), [0, 0, 1, 2]),
    ],
)
def test_subfolders_are_matched_to_the_models_names(load, folder, classes, y):
    assert load(folder, CHW, classes, scale=1.0)[1].y.tolist() == y


def test_some_of_the_classes_need_names_or_positions(load, folder):
    with pytest.raises(InputError, match=r"'cat', 'dog', 'emu' are not among.*--classes"):
        load(folder, CHW, range(12), scale=1.0)
    with pytest.raises(InputError, match="'emu' are not among"):
        load(folder, CHW, ("dog", "cat", "ox"), scale=1.0)
    for old, new in (("cat", "10"), ("dog", "2"), ("emu", "7")):
        (folder / old).rename(folder / new)
    assert load(folder, CHW, range(12), scale=1.0)[1].y.tolist() == [10, 10, 2, 7]


def test_an_empty_subfolder_keeps_its_place(load, folder):
    (folder / "cow").mkdir()
    assert load(folder, CHW, (0, 1, 2, 3), scale=1.0)[1].y.tolist() == [0, 0, 2, 3]


def test_splits_are_not_classes(load, folder):
    (folder.parent / "all/test").mkdir(parents=True)
    train = folder.rename(folder.parent / "all/train")
    with pytest.raises(InputError, match=r"splits, not classes.*all/test"):
        load(train.parent, CHW, (0, 1), scale=1.0)
    assert not load(train, CHW, scale=1.0)[1].held_out


def test_images_without_subfolders_need_self_label(load, folder):
    with pytest.raises(InputError, match="--self-label"):
        load(folder / "dog", CHW, scale=1.0)
    np.testing.assert_array_equal(
        pixels_of(load(folder / "dog", HWC, scale=1.0, self_label=True)[1], HWC), PIXELS[2:3]
    )


def test_grey_palette_alpha_and_exif_images(load, folder):
    colours = np.array([[255, 0, 0], [0, 9, 200]], np.uint8)
    palette = Image.fromarray(PIXELS[1, ..., 0] % 2).convert("P")
    palette.putpalette(colours.tobytes())
    exif = Image.Exif()
    exif[274] = 6  # to be turned clockwise
    save(folder / FILES[0], PIXELS[0, ..., 0])
    save(folder / FILES[1], palette, transparency=b"\x80\xff")
    save(folder / FILES[2], np.dstack([PIXELS[2], PIXELS[0, ..., 0]]))
    save(folder / FILES[3], np.rot90(PIXELS[3]).copy(), format="PNG", exif=exif)
    save(folder / "emu/e.tiff", np.rot90(PIXELS[3]).copy(), exif=exif)
    expected = [PIXELS[0][..., [0, 0, 0]], colours[PIXELS[1, ..., 0] % 2], *PIXELS[[2, 3, 3]]]
    np.testing.assert_array_equal(pixels_of(load(folder, HWC, scale=1.0)[1], HWC), expected)
    grey = pixels_of(load(folder, (1, 6, 8), scale=1.0)[1], (6, 8))
    np.testing.assert_allclose(grey, np.array(expected) @ [0.299, 0.587, 0.114], atol=0.51)


def test_resize_and_crop(load, folder):
    cropped = load(folder, (4, 5, 3), scale=1.0, crop=(4, 5), layout="hwc")[1]
    np.testing.assert_array_equal(pixels_of(cropped, (4, 5, 3)), PIXELS[:, 1:5, 2:7])
    padded = load(folder, (9, 9, 3), scale=1.0, crop=(9,))[1]
    np.testing.assert_array_equal(
        pixels_of(padded, (9, 9, 3)), np.pad(PIXELS, [(0, 0), (1, 2), (0, 1), (0, 0)])
    )
    resized = load(folder, (3, 5, 5), scale=1.0, resize=(5,), crop=(5,))[1]
    source = torch.from_numpy(PIXELS).permute(0, 3, 1, 2).double()
    expected = torch.nn.functional.interpolate(source, (5, 6), mode="bilinear", antialias=True)
    np.testing.assert_allclose(pixels_of(resized, (3, 5, 5)), expected[..., :5], atol=1)
    assert Options.from_keywords(resize="224x160", crop=7).data == DataOptions(resize=(224, 160), crop=(7,))


def test_other_sizes_are_asked_about_and_the_advice_works(load, folder):
    save(folder / "dog/big.jpg", np.zeros((20, 30, 3), np.uint8))
    with pytest.raises(InputError, match=r"big\.jpg is 20×30 pixels, and the model takes 6×8.*--resize 6x8"):
        load(folder, CHW, scale=1.0)
    assert len(load(folder, CHW, scale=1.0, resize=(6, 8))[1]) == 5
    with pytest.raises(InputError, match="--resize 8 --crop 7"):
        load(folder, (3, 7, 7), scale=1.0)


def test_an_unreadable_image_is_named(load, folder):
    path = folder / FILES[2]
    data = load(folder, CHW, scale=1.0)[1]
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match=r"c\.PNG: this image changed"):
        data.take(slice(None))
    with pytest.raises(InputError, match=r"c\.PNG: this image cannot be read"):
        load(folder, CHW, scale=1.0)[1].take(slice(None))
    path.write_text("<html>404</html>")
    with pytest.raises(InputError, match=r"c\.PNG: this is not an image"):
        load(folder, CHW, scale=1.0)
    save(path, np.full((6, 8), 40000, np.uint16))
    with pytest.raises(InputError, match=r"c\.PNG: .*more than 8 bits"):
        load(folder, CHW, scale=1.0)


def test_digests_and_copies_come_from_the_bytes(load, folder, decoded):
    def digests(**options):
        data = load(folder, CHW, scale=1.0, **options)[1]
        return data.sha256, [part.tobytes() for part in identifying_parts(data)]

    before = digests()
    assert digests() == before
    assert digests(resize=(12,), crop=(6, 8))[1] != before[1]
    save(folder / FILES[0], PIXELS[0, ::-1].copy())
    assert all(old != new for old, new in zip(before, digests(), strict=True))
    for name in FILES:
        (folder / name).with_stem("copy").write_bytes((folder / name).read_bytes())
    assert load(folder, CHW, scale=1.0)[1].independent == 4
    assert not decoded


def test_an_audit_of_a_folder_equals_that_of_its_array(folder, decoded):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 3, (6, 8)), torch.nn.Flatten())
    options = {"eps": 0.01, "norm": "inf", "scale": 255, "clip": (0, 1), "limit": 3}
    report = advaudit.audit(module, folder, **options)
    assert len(set(decoded)) == 3
    expected = advaudit.audit(module, (PIXELS, [0, 0, 1, 2]), **options)
    assert report.evidence.verdicts.verdict.tolist() == expected.evidence.verdicts.verdict.tolist()
    assert report.evidence.verdicts.prediction.tolist() == expected.evidence.verdicts.prediction.tolist()


def test_a_module_that_takes_grey_images_gets_them(folder):
    module = torch.nn.Sequential(torch.nn.Conv2d(1, 3, (6, 8)), torch.nn.Flatten())
    assert inputs.load(module, folder, DataOptions(scale=1.0))[1].dim == 48


class Records(torch.utils.data.Dataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, at):
        return {"pixel_values": self.x[at], "label": int(self.y[at]), "path": "a.png"}


def test_loaders_and_datasets(read, x, y, clean):
    pairs = TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    for source in (pairs, Records(x, y)):
        for data in (source, DataLoader(source, 5), DataLoader(source, None)):
            assert read(data) == clean
    rows, labels = read(DataLoader(pairs, 5, shuffle=True))
    assert sorted(zip(rows, labels, strict=True)) == sorted(zip(*clean, strict=True))
    unlabelled = TensorDataset(torch.from_numpy(x))
    assert read(unlabelled, self_label=True)[0] == clean[0]
    with pytest.raises(InputError, match="no labels"):
        read(unlabelled)
    with pytest.raises(InputError, match=r"sample 1 has shape \(3,\)"):
        read(Records([x[0], x[1, :3]], y))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffsea lion\r\ndog, hound\r\ncat\r\n",
        json.dumps(["sea lion", "dog, hound", "cat"]),
        json.dumps({"cat": 2, "sea lion": 0, "dog, hound": 1}),
        json.dumps({"id2label": {"2": "cat", "0": "sea lion", "1": "dog, hound"}, "hidden_size": 8}),
    ],
)
def test_classes_from_a_file(load, text_file, x, y, content):
    options = Options.from_keywords(classes=str(text_file(content, "a,b.txt")))
    assert load((x, y), classes=options.data.classes)[0].rule.classes == ("sea lion", "dog, hound", "cat")
    assert options.files == list(options.data.classes)


def test_a_file_of_classes_may_repeat_a_name_and_must_exist(load, text_file, x, y):
    model, _ = load((x, y), classes=(str(text_file("crane\nox\ncrane\n")),))
    assert model.rule.classes == ("crane (0)", "ox", "crane (2)")
    with pytest.raises(InputError, match="no such file"):
        load((x, y), classes=("absent.txt",))
