"""A module that threads take turns with, that forks inherit, and that can be sent to other machines."""

from __future__ import annotations

import io
import os
import pickle
import threading
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from weakref import WeakValueDictionary

import torch
from torch import nn

from advaudit.errors import InputError
from advaudit.readers.pytorch.source import failing_as, summary

_alive: WeakValueDictionary[str, PortableModule] = WeakValueDictionary()
_REMEDY = "Audit it without --cluster, or save it with torch.export or as ONNX."


@dataclass(frozen=True)
class _Packed:
    kind: str  # "pickle", "torchscript", "pt2", or "failure" with the cause as content
    content: bytes


class PortableModule:
    """Unpickling finds the module itself in this process and its forks, and loads a copy elsewhere."""

    def __init__(self, name: str, module: nn.Module | None, packed: _Packed | None, key: str) -> None:
        self._name, self._module, self._packed, self._key = name, module, packed, key
        self._locks: dict[int, threading.Lock] = {}
        _alive[key] = self

    @classmethod
    def of(cls, name: str, module: nn.Module, program: bytes | None = None) -> PortableModule:
        """`program` is the torch.export file that the module came from, if it did."""
        return cls(name, module, _Packed("pt2", program) if program else None, uuid.uuid4().hex)

    @property
    def lock(self) -> threading.Lock:
        """A forward pass may set attributes. A fork gets a new lock, since the old one may be held."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def get(self) -> nn.Module:
        with self.lock:
            if self._module is None:
                assert self._packed is not None
                self._module = _unpack(self._name, self._packed)
            return self._module

    def __reduce__(self) -> tuple[Callable[..., PortableModule], tuple[object, ...]]:
        with self.lock:
            return _restore, (self._name, self._packed or _pack(self._module), self._key)


def _restore(name: str, packed: _Packed, key: str) -> PortableModule:
    return _alive.get(key) or PortableModule(name, None, packed, key)


def _pack(module: nn.Module | None) -> _Packed:
    """A failure matters only to another machine, so it is raised there."""
    try:
        if isinstance(module, torch.jit.ScriptModule):
            file = io.BytesIO()
            with warnings.catch_warnings(action="ignore"):
                torch.jit.save(module, file)
            return _Packed("torchscript", file.getvalue())
        if find_spec("cloudpickle"):  # comes with Dask, and carries lambdas and a notebook's classes
            import cloudpickle

            return _Packed("pickle", cloudpickle.dumps(module))
        return _Packed("pickle", pickle.dumps(module))
    except Exception as error:  # the user's attributes decide what is raised
        return _Packed("failure", summary(error).encode())


def _unpack(name: str, packed: _Packed) -> nn.Module:
    if packed.kind == "failure":
        raise InputError(f"{name} cannot be pickled for a worker ({packed.content.decode()}). {_REMEDY}")
    loaders: dict[str, Callable[[io.BytesIO], nn.Module]] = {
        "pickle": pickle.load,
        "torchscript": partial(torch.jit.load, map_location="cpu"),
        "pt2": lambda file: torch.export.load(file).module(),
    }
    with failing_as(name, "cannot be loaded on a worker", _REMEDY), warnings.catch_warnings(action="ignore"):
        return loaders[packed.kind](io.BytesIO(packed.content))
