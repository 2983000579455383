"""Choose a reader by what a file holds, and turn whatever goes wrong in it into one clear message."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from advaudit.errors import AuditError, InputError
from advaudit.options import DataOptions
from advaudit.readers.data.arrays import read_npy, read_npz, read_npz_array
from advaudit.readers.data.folder import ImageFolder, open_folder
from advaudit.readers.data.loaders import is_loader, read_loader
from advaudit.readers.data.memory import from_memory
from advaudit.readers.data.samples import MAX_DATA_BYTES, Samples
from advaudit.readers.data.table import Table
from advaudit.readers.files import existing_file, open_archive
from advaudit.readers.foreign import START_BYTES, foreign_error

Source = Samples | Table | ImageFolder
IN_MEMORY = "The data"
_ADVICE = "Save the data as .npz, .npy, CSV (UTF-8), Parquet or Feather."
_PICKLE = (
    "is a pickle, which is not read as data. If it is the model, give it first. If it is a DataFrame that "
    "you trust, convert it in Python: import pandas; pandas.read_pickle({file}).to_parquet('data.parquet')"
)


class _Npz(NamedTuple):
    """An .npz file that is still unread, since the caller chooses which of its arrays to unpack."""

    path: Path


_Content = NDArray[Any] | Table | _Npz


def _read_npy(path: Path) -> _Content:
    return from_memory(read_npy(path), str(path))


def _read_parquet(path: Path) -> _Content:
    from advaudit.readers.data.parquet import read_parquet  # Arrow is slow to import

    return read_parquet(path)


def _read_feather(path: Path) -> _Content:
    from advaudit.readers.data.feather import read_feather

    return read_feather(path)


def _read_text(path: Path, compression: str | None = None) -> _Content:
    from advaudit.readers.data.text import read_text

    return read_text(path, compression)


def _read_compressed(compression: str, path: Path) -> _Content:
    import pyarrow as pa

    with pa.input_stream(str(path), compression) as stream:
        start = stream.read(START_BYTES)
    if error := foreign_error(path, start, [], "data"):
        raise error
    if start.startswith(b"\x80"):
        _refuse(_PICKLE, path)
    if _reader(start) is not _read_text:
        _refuse("is compressed, and only a table of text is read that way. Unpack it first.", path)
    return _read_text(path, compression)


def _refuse(problem: str, path: Path) -> NoReturn:
    raise InputError(f"{path}: this {problem.replace('{file}', repr(str(path)))}")


# A pattern for the first bytes of a file, and its reader. The first match counts.
_FORMATS: dict[bytes, Callable[[Path], _Content]] = {
    rb"PK(\x03\x04|\x05\x06)": _Npz,
    rb"\x93NUMPY": _read_npy,
    rb"PAR1(?![0-9A-Za-z])": _read_parquet,
    rb"ARROW1\0|FEA1\0|\xff{4}": _read_feather,
    rb"\x1f\x8b": partial(_read_compressed, "gzip"),
    rb"BZh[1-9]1AY&SY": partial(_read_compressed, "bz2"),
    rb"\x28\xb5\x2f\xfd": partial(_read_compressed, "zstd"),
    rb"\xfd7zXZ": partial(_refuse, "is compressed with xz. Unpack it first, or compress it with gzip."),
    rb"\x80": partial(_refuse, _PICKLE),
    rb"\x08": partial(
        _refuse, "looks like an ONNX model. The model comes first on the command line, and the data second."
    ),
    rb"version https://git-lfs": partial(
        _refuse, "is a Git LFS pointer. Fetch the file with `git lfs pull`."
    ),
    rb"": _read_text,
}


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn any failure into an InputError. NumPy, zipfile and Arrow share no error for a damaged file."""
    try:
        yield
    except AuditError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: holds text that is not UTF-8, or is not a data file. {_ADVICE}") from error
    except MemoryError as error:
        raise InputError(f"{name}: does not fit in memory. Save a random subsample of the rows.") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{name}: cannot be read ({cause}). It may be truncated or damaged: save or download it again."
        ) from error


def open_data(data: Any, options: DataOptions, for_training: bool) -> tuple[Source, Any]:
    """Return the features, and the labels' source if it is a separate one: a path, an array or None."""
    labels: Any = options.labels
    found: NDArray[Any] | Source
    is_folder = isinstance(data, str | PathLike) and os.path.isdir(data)
    if not is_folder and (options.resize or options.crop):
        raise InputError(
            "--resize and --crop apply to a folder of images. Resize other data before saving it."
        )
    if is_folder:
        found = open_folder(Path(data), options)
    elif is_loader(data):
        found = read_loader(data, options.x_key, options.y_key)
    elif isinstance(data, str | PathLike):
        path, name = existing_file(data, MAX_DATA_BYTES), str(Path(data))
        with reading(name):
            content = _read(path)
            found = read_npz(path, options, for_training) if isinstance(content, _Npz) else content
    else:
        if isinstance(data, tuple | list) and len(data) == 2:
            data, paired = data
            labels = paired if labels is None else labels  # as --labels replaces a file's own
        elif not hasattr(data, "columns") and labels is None and not options.self_label:
            raise InputError(
                f"The data is a {type(data).__name__}. Give a path, a pair (x, y), a DataFrame, "
                "or a torch Dataset or DataLoader."
            )
        found, name = from_memory(data, IN_MEMORY), IN_MEMORY
    source = Samples(name, found) if isinstance(found, np.ndarray) else found
    _refuse_unused_options(source, options, labels)
    return source, labels


def open_values(source: Any, name: str, key: str | None = None) -> NDArray[Any] | Table:
    """Read one array or table, such as the labels, from a path or from memory."""
    if not isinstance(source, str | PathLike):
        return from_memory(source, name)
    content = _read(existing_file(source, MAX_DATA_BYTES))
    return read_npz_array(content.path, key) if isinstance(content, _Npz) else content


def _read(path: Path) -> _Content:
    with path.open("rb") as stream:
        start = stream.read(START_BYTES)
    reader, members = _reader(start), []
    if reader is _Npz:
        with open_archive(path, MAX_DATA_BYTES) as archive:
            members = archive.namelist()
    own = reader in (_read_npy, _read_parquet, _read_feather) or any(m.endswith(".npy") for m in members)
    if not own and (error := foreign_error(path, start, members, "data")):
        raise error
    return reader(path)


def _reader(start: bytes) -> Callable[[Path], _Content]:
    return next(reader for pattern, reader in _FORMATS.items() if re.match(pattern, start))


def _refuse_unused_options(source: Source, options: DataOptions, labels: Any) -> None:
    """Refuse an option that would do nothing, since the user then expects the file to be read otherwise."""
    if isinstance(source, Table):
        if options.x_key or (options.y_key and labels is None):
            raise InputError(f"{source.name}: a table has no keys. Use --label and --drop for its columns.")
    elif options.features:
        raise InputError(
            f"{source.name}: --features names the columns of a table, and this is an array. "
            "Save its columns in the model's order."
        )
    elif options.drop or (options.label is not None and labels is None):
        raise InputError(
            f"{source.name}: --label and --drop name the columns of a table, and this is an array. "
            "Use --y-key or --labels, or save only the features."
        )
