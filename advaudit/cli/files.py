"""Check output files before the work, and write them atomically."""

import mmap
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from advaudit.errors import AuditError, InputError

STANDARD_OUTPUT = "-"
_LOCATION_ENTRY = re.compile(rb"\n\x08location\x12(.)(?=(.{1,127}))", re.DOTALL)  # protobuf: length, value
_unfinished: set[Path] = set()


def check_destinations(outputs: Mapping[str, str | None], inputs: Iterable[str | None]) -> None:
    """Check that each output, keyed by its option, can be written and would overwrite no file in use."""
    sources = [path for path in inputs if path]
    if any(path and os.path.isfile(path) for path in outputs.values()):
        sources += [
            file for path in sources if path.lower().endswith(".onnx") for file in _weight_files(path)
        ]
    taken = {_identity(path): f"the input {path}" for path in sources}
    for option, path in outputs.items():
        if path is None or path == os.devnull:
            continue
        if (identity := _identity(path)) in taken:
            harm = "share standard output with" if is_standard_output(path) else "overwrite"
            raise InputError(f"{option} {path}: this would {harm} {taken[identity]}. Choose another file.")
        taken[identity] = f"the output of {option}"
        if not is_standard_output(path) and (problem := _why_unwritable(path)):
            raise InputError(f"{option} {path}: {problem}")


def is_standard_output(path: str | None) -> bool:
    return path in (STANDARD_OUTPUT, "/dev/stdout", "/dev/fd/1")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a stream whose content replaces `path` when the block ends without an error."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe cannot be replaced
            with open(path, "wb") as stream:
                yield stream
        else:
            with _draft(Path(os.path.realpath(path))) as stream:
                yield stream
    except OSError as error:
        raise AuditError(
            f"{path}: cannot be written ({error.strerror or error}). Free some space or choose another place."
        ) from error


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    with replacing(path) as stream:
        stream.write(as_bytes(content))


def as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def discard_drafts() -> None:
    """Delete the temporary files, for a process that is about to exit without unwinding."""
    for draft in tuple(_unfinished):
        draft.unlink(missing_ok=True)


@contextmanager
def _draft(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".advaudit-{os.urandom(6).hex()}.tmp")
    _unfinished.add(draft)
    try:
        with draft.open("xb") as stream:
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
        _unfinished.discard(draft)


def _weight_files(model: str) -> set[str]:
    """Find the files in which an ONNX model keeps external data, without the cost of parsing it."""
    try:
        with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            names = {entry[2][: entry[1][0]] for entry in _LOCATION_ENTRY.finditer(content)}
    except (OSError, ValueError):  # the model's reader will say what is wrong with it
        return set()
    return {os.path.join(os.path.dirname(model), os.fsdecode(name)) for name in names if b"\0" not in name}


def _identity(path: str) -> object:
    """Return a value that is equal for any two names of one file, links included."""
    if is_standard_output(path):
        return STANDARD_OUTPUT
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _why_unwritable(path: str) -> str | None:
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path) or not os.path.basename(path):
        return "this is a folder. Give the name of a file."
    if os.path.exists(path) and not os.access(path, os.W_OK):
        return "the file is read-only. Change its permissions or choose another."
    if os.path.exists(path) and not os.path.isfile(path):
        return None
    if not os.path.isdir(folder):
        return f"there is no folder {os.path.dirname(path) or folder}. Create it first."
    if not os.access(folder, os.W_OK | os.X_OK):
        return "the folder is read-only. Change its permissions or choose another."
    return None
