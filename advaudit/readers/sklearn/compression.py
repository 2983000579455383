"""Undo each of joblib's compressors, within a limit."""

import bz2
import lzma
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from advaudit.readers.files import MAX_MODEL_BYTES, inflates, unpacked_limit
from advaudit.readers.sklearn.inert import EstimatorError

_PICKLE_STARTS = b"\x80c(]}"


def _inflate(decompressor: Callable[[], Any], packed: bytes, most: int) -> bytes:
    stream = decompressor()
    contents: bytes = stream.decompress(packed, most)
    if len(contents) < most and not stream.eof:
        raise EOFError("the compressed data ends early")
    return contents


def _inflate_lz4(packed: bytes, most: int) -> bytes:
    import pyarrow

    contents: bytes = pyarrow.CompressedInputStream(pyarrow.BufferReader(packed), "lz4").read(most)
    return contents


_INFLATERS: dict[tuple[bytes, ...], Callable[[bytes, int], bytes]] = {
    (b"\x78", b"\x1f\x8b"): partial(_inflate, partial(zlib.decompressobj, 32 + zlib.MAX_WBITS)),
    (b"BZh",): partial(_inflate, bz2.BZ2Decompressor),
    (b"\xfd7zXZ", b"\x5d\x00"): partial(_inflate, partial(lzma.LZMADecompressor, memlimit=MAX_MODEL_BYTES)),
    (b"\x04\x22\x4d\x18",): _inflate_lz4,
}


def pickled_bytes(path: Path) -> bytes:
    """The file's pickle, decompressed if need be."""
    packed = path.read_bytes()
    inflate = next((inflate for starts, inflate in _INFLATERS.items() if packed.startswith(starts)), None)
    if inflate is None:
        return packed
    if inflate(packed, 1) not in _PICKLE_STARTS:
        raise EstimatorError(
            "the file is compressed, and what it holds is not a pickle. Decompress it first."
        )
    allowed = unpacked_limit(path)
    if len(contents := inflate(packed, allowed + 1)) > allowed:
        raise inflates(path, allowed)
    return contents
