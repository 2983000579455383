"""Image files, decoded by Pillow when they are needed, and resized and cropped as torchvision does it."""

from __future__ import annotations

import hashlib
import io
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from advaudit.core.dataset import StreamedSamples
from advaudit.errors import InputError

if TYPE_CHECKING:  # Pillow is imported only once there is an image to read
    from PIL import Image

Size = tuple[int, int]  # height and width

CACHE_BYTES = 64 * 2**20  # the first images stay decoded, so that a small folder is decoded only once
MAX_RESIZED_PIXELS = 2**27
MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels
# Pillow reads some other formats by starting a program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")


class ImageFile(NamedTuple):
    path: Path
    sha256: bytes
    size: Size  # upright
    grey: bool
    turned: bool  # its EXIF orientation is not the stored one


@dataclass(frozen=True)
class ResizeAndCrop:
    """--resize, and then --crop."""

    resize: tuple[int, ...] | None  # the shorter side, or the height and the width
    crop: tuple[int, ...] | None
    interpolation: str

    def resized(self, size: Size) -> Size:
        if self.resize is None:
            return size
        if len(self.resize) == 2:
            return self.resize[0], self.resize[1]
        short = self.resize[0]
        long = int(short * max(size) / min(size))
        return (short, long) if size[0] <= size[1] else (long, short)

    def result(self, size: Size) -> Size:
        return self.resized(size) if self.crop is None else (self.crop[0], self.crop[-1])

    def apply(self, image: Image.Image) -> Image.Image:
        from PIL import Image

        height, width = size = self.resized((image.height, image.width))
        if image.size != (width, height):
            if height * width > MAX_RESIZED_PIXELS:  # as for a very thin image, whose short side is enlarged
                raise ValueError(f"--resize would make it {height:,} × {width:,} pixels")
            image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        if (cropped := self.result(size) if self.crop else size) == size:
            return image
        # An image that is smaller than the crop gets a black border.
        top, left = (
            round((have - want) / 2) if have >= want else -((want - have) // 2)
            for have, want in zip(size, cropped, strict=True)
        )
        return image.crop((left, top, left + cropped[1], top + cropped[0]))


class _Cache:
    """Decoded images in one block. As separate small arrays they would fragment the heap."""

    def __init__(self) -> None:
        self._places: dict[Path, int] = {}
        self._block: NDArray[np.uint8] | None = None

    def get(self, path: Path) -> NDArray[np.uint8] | None:
        at = self._places.get(path)
        return None if at is None or self._block is None else self._block[at]

    def add(self, path: Path, pixels: NDArray[np.uint8]) -> None:
        if self._block is None:  # its pages take no memory until they are written
            self._block = np.empty((CACHE_BYTES // pixels.nbytes, *pixels.shape), np.uint8)
        if path not in self._places and (at := len(self._places)) < len(self._block):
            self._block[at] = pixels
            self._places[path] = at


@dataclass(frozen=True, eq=False)
class Images(StreamedSamples):
    """Images that all have one size once `geometry` has been applied."""

    files: Sequence[ImageFile]
    geometry: ResizeAndCrop
    channels: int
    layout: str
    _cache: _Cache = field(default_factory=_Cache)

    @property
    def shape(self) -> tuple[int, ...]:
        size = self.geometry.result(self.files[0].size) if self.files else (0, 0)
        image = (self.channels, *size) if self.layout == "chw" else (*size, self.channels)
        return (len(self.files), *image)

    def select(self, index: NDArray[np.int64]) -> Images:
        return replace(self, files=[self.files[at] for at in index.tolist()])

    def hashes(self) -> NDArray[np.uint8]:
        return np.frombuffer(b"".join(file.sha256 for file in self.files), np.uint8).reshape(len(self), 32)

    @property
    def settings(self) -> str:
        return repr((self.geometry.resize, self.geometry.crop, self.geometry.interpolation))

    def __getitem__(self, index: slice | NDArray[Any]) -> NDArray[np.uint8]:
        files = self.files[index] if isinstance(index, slice) else self.select(index).files
        batch = np.empty((len(files), *self.shape[1:]), np.uint8)
        cached = [self._cache.get(file.path) for file in files]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            decoded = pool.map(self._decode, [f for f, hit in zip(files, cached, strict=True) if hit is None])
            for at, (file, pixels) in enumerate(zip(files, cached, strict=True)):
                batch[at] = pixels = next(decoded) if pixels is None else pixels
                self._cache.add(file.path, pixels)
        return batch

    def _decode(self, file: ImageFile) -> NDArray[np.uint8]:
        from PIL import ImageOps

        with _opened(file.path) as (image, digest):
            if digest != file.sha256:
                raise InputError(f"{file.path}: this image changed during the audit. Run it again.")
            upright = (ImageOps.exif_transpose(image) if file.turned else None) or image
            if "transparency" in upright.info and upright.mode == "P":
                upright = upright.convert("RGBA")
            pixels = np.atleast_3d(np.asarray(self.geometry.apply(upright.convert(MODES[self.channels]))))
        return pixels.transpose(2, 0, 1) if self.layout == "chw" else pixels


def survey(paths: Sequence[Path]) -> list[ImageFile]:
    """Read each file's checksum and header, without decoding its pixels."""
    with warnings.catch_warnings(action="ignore"):  # of damaged metadata, which is not needed
        return [_header(path) for path in paths]


def _header(path: Path) -> ImageFile:
    from PIL import ExifTags, Image

    with _opened(path) as (image, digest):
        if image.mode.startswith(("I", "F")):
            raise InputError(
                f"{path}: this image has more than 8 bits a channel. Save the images with 8 bits, or their "
                "values in an .npz file."
            )
        # PNG's own getexif decodes the whole image, to look for a tag behind the pixels.
        turn = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        # Pillow turns a TIFF file itself.
        turned = turn in range(2, 9) and image.format != "TIFF"
        size = image.size if turned and turn in range(5, 9) else (image.height, image.width)
        return ImageFile(path, digest, size, image.mode in ("1", "L", "LA"), turned)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Image.Image, bytes]]:
    """The image and its file's SHA-256. Any failure in the block is put down to the file."""
    from PIL import Image, UnidentifiedImageError

    Image.init()
    try:
        content = path.read_bytes()
        with Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN]) as image:
            yield image, hashlib.sha256(content).digest()
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(
            f"{path}: this is not an image that Pillow reads. Save it as JPEG or PNG, or remove it."
        ) from error
    except Exception as error:  # Pillow's decoders share no error
        raise InputError(f"{path}: this image cannot be read ({error}). Replace or remove it.") from error
