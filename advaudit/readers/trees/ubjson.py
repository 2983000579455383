"""Universal Binary JSON as XGBoost writes it. Typed arrays become numpy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_NUMBERS = {"i": ">i1", "U": ">u1", "I": ">i2", "l": ">i4", "L": ">i8", "d": ">f4", "D": ">f8"}
_TYPES = {ord(marker): np.dtype(code) for marker, code in _NUMBERS.items()}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}


def loads(contents: bytes) -> Any:
    return _Decoder(contents).value()


class _Decoder:
    def __init__(self, contents: bytes) -> None:
        self._contents, self._at = contents, 0

    def value(self) -> Any:
        marker = self._take(1)[0]
        if marker in _TYPES:
            return self._numbers(marker, 1).item()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        if marker == ord("S"):
            return self._string()
        if marker == ord("["):
            return self._array()
        if marker != ord("{"):
            raise ValueError(f"byte {self._at - 1} is no UBJSON marker")
        members = {}
        while not self._skip("}"):
            key = self._string()
            members[key] = self.value()
        return members

    def _array(self) -> list[Any] | NDArray[Any]:
        marker = self._take(1)[0] if self._skip("$") else None
        if self._skip("#"):
            count = self._length()
            return [self.value() for _ in range(count)] if marker is None else self._numbers(marker, count)
        elements = []
        while not self._skip("]"):
            elements.append(self.value())
        return elements

    def _numbers(self, marker: int, count: int) -> NDArray[Any]:
        return np.frombuffer(self._take(count * _TYPES[marker].itemsize), _TYPES[marker])

    def _string(self) -> str:
        return self._take(self._length()).decode()

    def _length(self) -> int:
        return int.from_bytes(self._take(_TYPES[self._take(1)[0]].itemsize))

    def _skip(self, marker: str) -> bool:
        """Pass the marker if it comes next."""
        found = self._contents[self._at] == ord(marker)
        self._at += found
        return found

    def _take(self, count: int) -> bytes:
        start, self._at = self._at, self._at + count
        if self._at > len(self._contents):
            raise ValueError("it ends early")
        return self._contents[start : self._at]
