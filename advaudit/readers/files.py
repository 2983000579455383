"""What every reader needs of a file: that it is there, its checksum, and a limit on what it unpacks to."""

import hashlib
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from advaudit.errors import InputError

MAX_MODEL_BYTES = 2 * 2**30  # of a model file, and of what it unpacks to
MAX_INFLATION = 200  # times the file's own size; trained weights shrink by a factor below 10
FREE_INFLATION_BYTES = 256 * 2**20  # this much may come out of an archive however small it is


def existing_file(source: str | os.PathLike[str], limit: int | None = None) -> Path:
    """The path of a readable file that is neither empty nor above `limit` bytes."""
    path = Path(source)
    try:
        if not path.exists():
            raise InputError(f"{path}: there is no such file. Check the path.")
        if not path.is_file():
            what = "a folder" if path.is_dir() else "not a regular file"
            raise InputError(f"{path}: this is {what}. Give the path of a file.")
        with path.open("rb") as stream:
            size = stream.seek(0, os.SEEK_END)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}). Check the path and its permissions."
        ) from error
    if size == 0:
        raise InputError(f"{path}: the file is empty. Save or download it again.")
    if limit is not None and size > limit:
        raise InputError(
            f"{path}: its {in_units(size)} are above the limit of {in_units(limit)}. "
            "Check that this is the right file."
        )
    return path


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def in_units(size: int) -> str:
    """A number of bytes as people read it."""
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def unpacked_limit(path: Path, limit: int = MAX_MODEL_BYTES) -> int:
    """The most bytes that may come out of this compressed file."""
    return min(limit, max(FREE_INFLATION_BYTES, MAX_INFLATION * path.stat().st_size))


def inflates(path: Path, allowed: int) -> InputError:
    """The error for a file that unpacks to more than `allowed` bytes."""
    return InputError(
        f"{path}: unpacks to more than {in_units(allowed)}, the limit for a file of "
        f"{in_units(path.stat().st_size)}. If the file is genuine, save it without compression."
    )


@contextmanager
def open_archive(path: Path, limit: int = MAX_MODEL_BYTES) -> Iterator[zipfile.ZipFile]:
    """A zip file whose members together stay within `unpacked_limit`.

    zipfile never returns more of a member than its declared size, so the declared sizes are a bound.
    """
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError) as error:
        raise InputError(
            f"{path}: the archive is truncated or damaged ({error}). Save or download it again."
        ) from error
    with archive:
        if sum(member.file_size for member in archive.infolist()) > (allowed := unpacked_limit(path, limit)):
            raise inflates(path, allowed)
        yield archive
