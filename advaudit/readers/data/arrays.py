"""NumPy's .npy and .npz files."""

from __future__ import annotations

import math
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from advaudit.errors import InputError
from advaudit.options import DataOptions
from advaudit.readers.data.samples import MAX_DATA_BYTES, Samples, check_size, listing
from advaudit.readers.files import in_units, open_archive

FEATURE_KEYS = {"x", "xs", "images", "image", "imgs", "data", "features", "inputs", "input", "samples"}
LABEL_KEYS = {"y", "ys", "labels", "label", "target", "targets"}
SPARSE_KEYS = {"format", "shape", "data", "indices", "indptr"}
_SPLIT = re.compile(r"(test|val|train)(?:ing|idation|id)?")


def read_npy(path: Path) -> NDArray[Any]:
    with path.open("rb") as stream:
        return _read_array(stream, path.stat().st_size, str(path))


def read_npz(path: Path, options: DataOptions, for_training: bool) -> Samples:
    """Read the features, and their labels unless --labels gives them. Only those two arrays are unpacked."""
    with open_archive(path, MAX_DATA_BYTES) as archive:
        keys = _keys(archive, path)
        if SPARSE_KEYS.issubset(keys):
            return Samples(str(path), _sparse(lambda key: _member(archive, path, key), path))
        x_key, y_key = _choose(keys, path, options, for_training)
        used = [key for key in (x_key, y_key) if key is not None]
        return Samples(
            str(path),
            _member(archive, path, x_key),
            None if y_key is None else _member(archive, path, y_key),
            training=any(_split(key) == "train" for key in used),
            notes=(f"Read {listing(used)} of the arrays {listing(keys)}.",) if len(keys) > len(used) else (),
        )


def read_npz_array(path: Path, key: str | None) -> NDArray[Any]:
    """Read the array under `key`. Without a key, read the only array, or the only one named like labels."""
    with open_archive(path, MAX_DATA_BYTES) as archive:
        keys = _keys(archive, path)
        found = [key] if key else [k for k in keys if len(keys) == 1 or _word(k) in LABEL_KEYS]
        if len(found) != 1 or found[0] not in keys:
            raise InputError(f"{path}: holds the arrays {listing(keys)}. Save the one to use as a .npy file.")
        return _member(archive, path, found[0])


def _keys(archive: zipfile.ZipFile, path: Path) -> list[str]:
    keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if not keys:
        raise InputError(
            f"{path}: this archive holds no NumPy arrays. Save the data with numpy.savez(file, x=x, y=y). "
            "The model comes first on the command line, and the data second."
        )
    return keys


def _word(key: str) -> str:
    """Return a key without its split: 'x' for 'X_test' and for 'testX'."""
    if not _split(key):
        return key.lower()
    rest = _SPLIT.sub("", key.lower().replace("eval", "val"), count=1)
    return re.sub(r"[\W_]|set", "", rest)


def _split(key: str) -> str:
    """Return the split that a key names: 'train', 'val', 'test', or '' for none."""
    match = _SPLIT.search(key.lower())
    return match[1] if match else ""


def _choose(keys: list[str], path: Path, options: DataOptions, for_training: bool) -> tuple[str, str | None]:
    """Return the keys of the features and of the labels, which are of the same split."""
    x_key, y_key = options.x_key, options.y_key
    for flag, key in (("--x-key", x_key), ("--y-key", y_key)):
        if key is not None and key not in keys:
            raise InputError(f"{path}: has no array {key!r}. Give {flag} one of {listing(keys)}.")

    def find(words: set[str], splits: tuple[str, ...], taken: str | None, flag: str, what: str) -> str:
        rest = [key for key in keys if key != taken]
        if not rest:
            raise InputError(f"{path}: holds only {taken!r}. Save x and y together, or give --labels FILE.")
        named = rest if len(rest) == 1 else [key for key in rest if _word(key) in words]
        by_split = ([key for key in named if _split(key) == split] for split in splits)
        found = next((found for found in by_split if found), [])
        if len(found) != 1:
            raise InputError(
                f"{path}: cannot tell which of {listing(rest)} holds the {what}. Name it with {flag}."
            )
        return found[0]

    if x_key is None and y_key is None and sorted(keys) == ["arr_0", "arr_1"]:
        x_key = "arr_0"
    if x_key is None:
        preferred = ("train", "", "val", "test") if for_training else ("test", "val", "", "train")
        x_key = find(FEATURE_KEYS, (_split(y_key),) if y_key else preferred, y_key, "--x-key", "features")
    if options.labels is not None or options.self_label:
        return x_key, None
    return x_key, y_key or find(LABEL_KEYS, (_split(x_key),), x_key, "--y-key", "labels")


def _member(archive: zipfile.ZipFile, path: Path, key: str) -> NDArray[Any]:
    member = archive.getinfo(f"{key}.npy")
    with archive.open(member) as stream:
        return _read_array(stream, member.file_size, f"{path} (array {key!r})")


def _read_array(stream: IO[bytes], size: int, name: str) -> NDArray[Any]:
    """Read one array, after checking its header against the `size` bytes that are really there."""
    version = npy.read_magic(stream)
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    declared = math.prod(shape) * max(dtype.itemsize, 1)
    check_size(name, declared)
    if dtype.hasobject:
        from advaudit.readers.data.objects import read_objects

        return read_objects(stream, name)
    if declared > size - stream.tell():
        raise InputError(
            f"{name}: is truncated: its shape {shape} needs {in_units(declared)}, and it holds "
            f"{in_units(size - stream.tell())}. Save or download it again."
        )
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def _sparse(read: Callable[[str], NDArray[Any]], path: Path) -> NDArray[Any]:
    """Read a matrix that scipy.sparse.save_npz wrote, as a dense array."""
    from scipy import sparse

    kind = {"csr": sparse.csr_matrix, "csc": sparse.csc_matrix}.get(read("format").astype(str).item())
    if kind is None:
        raise InputError(f"{path}: this sparse format is not read. Save matrix.tocsr() instead.")
    shape, values = tuple(read("shape").tolist()), read("data")
    check_size(str(path), math.prod(shape) * values.itemsize)
    matrix = kind((values, read("indices"), read("indptr")), shape=shape)
    matrix.check_format(full_check=True)
    return np.asarray(matrix.toarray())
