"""Choose a reader by what a file holds, and turn whatever goes wrong in it into one clear message."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.errors import AuditError, InputError
from advaudit.options import DataOptions
from advaudit.readers.data.arrays import read_npy, read_npz, read_npz_array
from advaudit.readers.data.memory import from_memory
from advaudit.readers.data.samples import MAX_DATA_BYTES, Samples
from advaudit.readers.data.table import Table
from advaudit.readers.files import existing_file

IN_MEMORY = "The data"
_FORMATS = "Save the data as .npz, .npy, CSV (UTF-8) or Parquet."
_ZIP = b"PK"
_NOT_READ = {
    (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "is compressed. Unpack it first.",
    (b"\x80",): f"is a pickle, which is not read as data. {_FORMATS}",
    (b"\x89HDF", b"MATLAB 5", b"MATLAB 7"): f"is an HDF5 or MATLAB file. {_FORMATS}",
    (b"\xd0\xcf\x11\xe0",): "is a spreadsheet. Save it as CSV (UTF-8).",
    (b"\x08",): "looks like an ONNX model. The model comes first on the command line, and the data second.",
    (b"version https://git-lfs",): "is a Git LFS pointer. Fetch the file with `git lfs pull`.",
}


@contextmanager
def reading(name: str) -> Iterator[None]:
    """NumPy, zipfile, pickle and Arrow have no common error for a damaged file."""
    try:
        yield
    except AuditError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name}: holds text that is not UTF-8, or is not a data file. {_FORMATS}"
        ) from error
    except MemoryError as error:
        raise InputError(f"{name}: does not fit in memory. Save a random subsample of the rows.") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{name}: cannot be read ({cause}). It may be truncated or damaged: save or download it again."
        ) from error


def open_data(data: Any, options: DataOptions, for_training: bool) -> tuple[Samples | Table, Any]:
    """The features, and where the labels are if they come apart from them: a path, an array or None."""
    labels: Any = options.labels
    if isinstance(data, str | PathLike):
        path, name = existing_file(data, MAX_DATA_BYTES), str(Path(data))
        with reading(name):
            found = read_npz(path, options, for_training) if _start(path).startswith(_ZIP) else _read(path)
    else:
        if isinstance(data, tuple | list) and len(data) == 2:
            data, paired = data
            labels = paired if labels is None else labels  # as --labels replaces a file's own
        elif not hasattr(data, "columns") and labels is None:
            raise InputError(
                f"The data is a {type(data).__name__}. Give a path, a pair (x, y) or a DataFrame."
            )
        found, name = from_memory(data, IN_MEMORY), IN_MEMORY
    source = Samples(name, found) if isinstance(found, np.ndarray) else found
    _refuse_idle_options(source, options, labels)
    return source, labels


def open_values(source: Any, name: str, key: str | None = None) -> NDArray[Any] | Table:
    """One array or table, such as the labels, from a path or from memory."""
    if not isinstance(source, str | PathLike):
        return from_memory(source, name)
    path = existing_file(source, MAX_DATA_BYTES)
    return read_npz_array(path, key) if _start(path).startswith(_ZIP) else _read(path)


def _start(path: Path) -> bytes:
    with path.open("rb") as stream:
        start = stream.read(32)
    return b"" if start.startswith(_ZIP) and start[2:4] not in (b"\3\4", b"\5\6") else start


def _read(path: Path) -> NDArray[Any] | Table:
    start = _start(path)
    if start.startswith(b"\x93NUMPY"):
        return from_memory(read_npy(path), str(path))
    for signatures, problem in _NOT_READ.items():
        if start.startswith(signatures):
            raise InputError(f"{path}: this {problem}")
    if start.startswith(b"PAR1") and not start[4:5].isalnum():
        from advaudit.readers.data.parquet import read_parquet

        return read_parquet(path)
    from advaudit.readers.data.text import read_text

    return read_text(path)


def _refuse_idle_options(source: Samples | Table, options: DataOptions, labels: Any) -> None:
    """An option that does nothing means that the user expects another reading than ours."""
    if isinstance(source, Table):
        if options.x_key or (options.y_key and labels is None):
            raise InputError(f"{source.name}: a table has no keys. Use --label and --drop for its columns.")
    elif options.drop or (options.label is not None and labels is None):
        raise InputError(
            f"{source.name}: --label and --drop name the columns of a table, and this is an array. "
            "Use --y-key or --labels, or save only the features."
        )
