"""A folder of images with one subfolder a class."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from advaudit.core.aliases import Shape
from advaudit.core.classifier import Classifier
from advaudit.errors import InputError
from advaudit.options import DataOptions
from advaudit.readers.data.images import MODES, ImageFile, Images, ResizeAndCrop, Size, survey
from advaudit.readers.data.labels import classes_by_name, with_classes
from advaudit.readers.data.layout import convolved_image, image_layout
from advaudit.readers.data.samples import Samples, listing
from advaudit.results.counts import Label

# A file with one of these endings must be readable. Pillow lacks the last ones, which are then reported.
SUFFIXES = ".jpg .jpeg .jpe .jfif .png .bmp .gif .ppm .pgm .pbm .pnm .tif .tiff .webp .avif .heic .heif .jxl"
USUAL_SIZE = (224, 224)
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


@dataclass(frozen=True, eq=False)
class ImageFolder:
    name: str
    files: list[ImageFile]  # in sorted order
    subfolders: tuple[str, ...]  # in sorted order, with the empty ones
    labels: list[str] | None  # each file's subfolder
    geometry: ResizeAndCrop
    notes: tuple[str, ...]

    @property
    def sizes(self) -> dict[Size, ImageFile]:
        """Each size that the images have after --resize and --crop, with the first image of that size."""
        found: dict[Size, ImageFile] = {}
        for file in self.files:
            found.setdefault(self.geometry.result(file.size), file)
        return found

    @property
    def grey(self) -> bool:
        return all(file.grey for file in self.files)

    @property
    def sample_shapes(self) -> list[Shape]:
        """What a model that does not fix its input might take, likeliest first."""
        size, *others = self.sizes
        size = USUAL_SIZE if others else size
        return [size, (3, *size)] if self.grey else [(3, *size), size]


def open_folder(root: Path, options: DataOptions) -> ImageFolder:
    entries = _visible(root)
    subfolders = [entry for entry in entries if entry.is_dir()]
    names = tuple(folder.name for folder in subfolders)
    if names and _SPLITS.issuperset(map(str.lower, names)):
        held_out = next((folder for folder in subfolders if not _is_training(folder)), subfolders[0])
        raise InputError(
            f"{root}: its subfolders {listing(names)} are splits, not classes. Give one, such as {held_out}."
        )
    loose = [entry for entry in entries if not entry.is_dir()]
    labelled = [(path, folder.name) for folder in subfolders for path in _walk(folder, {root.resolve()})]
    everything = loose + [path for path, _ in labelled]
    labelled = [(path, label) for path, label in labelled if _is_image(path)]
    paths = [path for path, _ in labelled] or list(filter(_is_image, loose))
    if not paths:
        raise InputError(
            f"{root}: this is a folder without images. Give the path of a data file, or a folder with one "
            "subfolder of images for each class."
        )
    if not (labelled or options.self_label or options.labels is not None):
        raise InputError(
            f"{root}: its images have no labels. Move them into one subfolder for each class, or audit "
            "against the model's own answers with --self-label."
        )
    files, notes = survey(paths), []
    if others := sorted(set(everything).difference(paths)):
        shown = listing((path.relative_to(root).as_posix() for path in others), 3)
        notes.append(f"Files that are not images of a class were left out: {shown}.")
    if turned := sum(file.turned for file in files):
        notes.append(f"{turned:,} of the images were turned upright by their EXIF orientation.")
    if options.resize:
        side = " on the shorter side" * (len(options.resize) == 1)
        notes.append(f"The images were resized to {_shown(options.resize)}{side} ({options.interpolation}).")
    if options.crop:
        notes.append(
            f"The images were cropped to {_shown((options.crop[0], options.crop[-1]))} at the centre."
        )
    geometry = ResizeAndCrop(options.resize, options.crop, options.interpolation)
    return ImageFolder(
        str(root), files, names, [label for _, label in labelled] or None, geometry, tuple(notes)
    )


def model_for_folder(
    folder: ImageFolder, model_taking: Callable[[Shape], Classifier], options: DataOptions
) -> Classifier:
    """Read the model. If its classes are only 0, 1, 2, …, they get the names of their subfolders."""
    likely, other = folder.sample_shapes
    try:
        model = model_taking(likely)
    except InputError as error:
        if "shape" not in str(error):
            raise
        try:
            model = model_taking(other)
        except InputError:
            advice = "If it takes images of another size, give that with --resize or --crop."
            raise InputError(f"{error} {advice}") from error
    classes = model.rule.classes
    unlabelled = options.self_label or options.labels is not None
    if unlabelled or classes != tuple(range(len(classes))) or not _in_sorted_order(folder, classes):
        return model
    return with_classes(model, folder.subfolders)


def read_folder(folder: ImageFolder, model: Classifier | None, options: DataOptions) -> Samples:
    """The images in the model's channels and layout, with their labels."""
    channels, layout = _channels_and_layout(folder, model, options)
    images = Images(folder.files, folder.geometry, channels, layout)
    labels, notes = None, list(folder.notes)
    if folder.labels and not options.self_label and options.labels is None:
        named: Sequence[Label] = folder.subfolders
        if model:
            named = _classes_of_subfolders(folder, model.rule.classes)
            if _in_sorted_order(folder, model.rule.classes) or model.rule.classes == folder.subfolders:
                notes.append("The subfolders are the model's classes in sorted order.")
            elif len(named) == len(model.rule.classes) and tuple(named) != model.rule.classes:
                notes.append("The subfolders were matched to the classes by name, and not in sorted order.")
        of_subfolder = dict(zip(folder.subfolders, named, strict=True))
        labels = np.array([of_subfolder[label] for label in folder.labels], object)
    if channels == 1 and not folder.grey:
        notes.append("The images were converted to grey, as the model takes one channel.")
    digest = hashlib.sha256()
    for file in folder.files:
        digest.update(os.fsencode(file.path.relative_to(folder.name).as_posix()) + b"\0" + file.sha256)
    training = _is_training(Path(folder.name).resolve())
    return Samples(
        folder.name, images, labels, training=training, notes=tuple(notes), sha256=digest.hexdigest()
    )


def _is_training(folder: Path) -> bool:
    return folder.name.lower() in ("train", "training")


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES.split()


def _visible(folder: Path) -> list[Path]:
    """A folder's entries, sorted by code point as torchvision sorts them, without what systems add."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise InputError(f"{folder}: cannot be read ({error.strerror}). Check its permissions.") from error
    system = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")
    return [folder / name for name in names if not name.startswith(".") and name not in system]


def _walk(folder: Path, above: set[Path]) -> Iterator[Path]:
    """The files under a folder. Links are followed, unless they lead back to a folder `above`."""
    if (real := folder.resolve()) not in above:
        entries = {entry: entry.is_dir() for entry in _visible(folder)}
        yield from (entry for entry, is_folder in entries.items() if not is_folder)
        for entry in filter(entries.get, entries):
            yield from _walk(entry, above | {real})


def _by_name(folder: ImageFolder, classes: Sequence[Label]) -> list[int | None]:
    """The class that each subfolder names. ImageNet's 'n01440764 tench, Tinca tinca' has shorter names."""
    found = classes_by_name(folder.subfolders, classes)
    for pattern in (r"(?s)(?<=^n\d{8}) .*", r"(?s)^n\d{8} |,.*"):
        shorter = classes_by_name(folder.subfolders, [re.sub(pattern, "", str(label)) for label in classes])
        found = [new if old is None else old for old, new in zip(found, shorter, strict=True)]
    if set(found) == {None} and all(isinstance(label, str) for label in classes):  # they may be positions
        positions = classes_by_name(folder.subfolders, range(len(classes)))
        return found if None in positions else positions
    return found


def _in_sorted_order(folder: ImageFolder, classes: Sequence[Label]) -> bool:
    """Whether there is a subfolder for each class, and none of them names one."""
    return len(folder.subfolders) == len(classes) and set(_by_name(folder, classes)) == {None}


def _classes_of_subfolders(folder: ImageFolder, classes: Sequence[Label]) -> Sequence[Label]:
    if _in_sorted_order(folder, classes):
        return classes
    found, used = _by_name(folder, classes), set(folder.labels or ())
    pairs = list(zip(folder.subfolders, found, strict=True))
    if unknown := [name for name, at in pairs if at is None and name in used]:
        raise InputError(
            f"{folder.name}: the subfolders {listing(unknown, 5)} are not among the model's {len(classes):,} "
            f"classes ({listing(classes, 5)}), and the {len(pairs):,} subfolders cannot stand for those in "
            "sorted order. Give the subfolder's name for each of the model's outputs with --classes A,B,… "
            "or --classes FILE, or name each subfolder after its class's position, counting from 0."
            if classes == tuple(range(len(classes)))
            else f"{folder.name}: the subfolders {listing(unknown, 5)} are not among the model's classes "
            f"({listing(classes, 5)}). Rename them, or give the subfolder's name for each of the model's "
            "outputs with --classes."
        )
    return [name if at is None else classes[at] for name, at in pairs]


def _channels_and_layout(
    folder: ImageFolder, model: Classifier | None, options: DataOptions
) -> tuple[int, str]:
    """How to decode the images, after checking that they have the size that the model takes."""
    sizes = folder.sizes
    channels, layout, wanted = 1 if folder.grey else 3, "chw", None
    shape = model.input_shape if model else ()
    if model and len(shape) == 1 and (convolved := convolved_image(model)):
        shape = convolved.shape
    while len(shape) > 3 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) == 2 and min(shape) > 1:
        channels, wanted = 1, (shape[0], shape[1])
    elif len(shape) == 3 and (layout := image_layout(shape) or options.layout or "chw"):
        channels, wanted = (shape[0], shape[1:]) if layout == "chw" else (shape[2], shape[:2])
        if channels not in MODES:
            raise InputError(
                f"{folder.name}: holds images, and the model takes shape {shape}. Check the model."
            )
    if len(sizes) > 1 or wanted not in (None, *sizes):
        raise _wrong_size(folder, sizes, wanted)
    if shape and wanted is None:  # the model takes its input flat
        (size,) = sizes
        channels, rest = divmod(int(np.prod(shape)), size[0] * size[1])
        if rest or channels not in MODES:
            raise InputError(
                f"{folder.name}: the images are {_shown(size)} pixels, and the model takes "
                f"{np.prod(shape):,} numbers. Give the size that it was trained on with --resize HxW."
            )
    return channels, layout


def _wrong_size(
    folder: ImageFolder, sizes: dict[Size, ImageFile], wanted: Sequence[int] | None
) -> InputError:
    geometry = folder.geometry
    examples = [f"{file.path} is {_shown(size)}" for size, file in sizes.items() if size != wanted][:2]
    after = " after --resize and --crop" if geometry.resize or geometry.crop else ""
    need = f"the model takes {_shown(wanted)}" if wanted else "the model takes one size"
    height, width = wanted or USUAL_SIZE
    remedy = f"--resize {height}x{width} stretches each image to that size"
    if height == width:
        remedy += f", and --resize {round(height * 8 / 7)} --crop {height} scales it and cuts out the centre"
    return InputError(
        f"{' and '.join(examples)} pixels{after}, and {need}. Give --resize or --crop as in the model's own "
        f"evaluation: {remedy}."
    )


def _shown(size: Sequence[int]) -> str:
    return "×".join(map(str, size))
