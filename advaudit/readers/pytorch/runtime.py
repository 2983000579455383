"""Run a module as it is. Nothing here depends on whether its structure can be read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from advaudit.core.aliases import Array, Shape
from advaudit.readers.onnx.errors import GraphError
from advaudit.readers.pytorch.portable import PortableModule
from advaudit.readers.pytorch.source import as_array, failing_as

_NUMBERS_AT_ONCE = 2**19  # of input, which keeps a convolutional network's activations small


@contextmanager
def inference() -> Iterator[None]:
    """Evaluate without gradients, the caller's autocast or TorchScript's fusions. This thread only."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
    ):
        yield


def call(module: nn.Module, batch: Tensor) -> Tensor:
    """The module's one output. It may overwrite the batch."""
    output = module(batch)
    parts = list(output.values()) if isinstance(output, Mapping) else output
    if isinstance(parts, list | tuple) and len(parts) == 1:
        output = parts[0]
    if not isinstance(output, Tensor):
        raise GraphError(f"returns a {type(output).__name__}. Make forward() return only the class scores.")
    return output


def operator_name(op: Any) -> str:
    """ATen's name, which an operator shares here with its in-place form."""
    return str(op.overloadpacket.__name__.removesuffix("_") if op.namespace == "aten" else op.name())


class Observer(TorchDispatchMode):
    """Sees each ATen operator that this thread runs, with composite ones taken apart."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch would import its compiler, which takes over a second, to exempt this class

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.is_inference_mode_enabled():  # otherwise autograd has taken them apart already
            with self:
                result = func.decompose(*args, **(kwargs or {}))
            if result is not NotImplemented:
                return result
        return self.observe(func, args, kwargs or {})

    def observe(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Call:
    operator: str
    number: int  # 1 for the first call of this operator in a forward pass


class _ArgumentCapture(Observer):
    """Keeps the first argument of one call."""

    def __init__(self, wanted: Call) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.wanted, self.calls = wanted, 0
        self.seen: Tensor | None = None

    def observe(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operator_name(op) == self.wanted.operator:
            self.calls += 1
            if self.calls == self.wanted.number:
                self.seen = args[0].clone()
        return op(*args, **kwargs)


@dataclass(frozen=True, eq=False)
class ModuleRuntime:
    """The `Runner` of a PyTorch module."""

    name: str
    module: PortableModule  # a private copy in evaluation mode
    batch_shape: Shape  # of a batch that the module is known to take
    input_type: torch.dtype
    head: Call | None = None  # the call that takes the scores; None: they are the output

    engine = "PyTorch"

    @property
    def dtype(self) -> np.dtype[Any]:
        return as_array(torch.empty(0, dtype=self.input_type)).dtype

    def run(self, x: Array) -> tuple[Array, Array]:
        """The output and the scores for flat samples, one row for each."""
        with failing_as(self.name, "fails in PyTorch", "Check that the model and the data belong together."):
            module = self.module.get()
            with self.module.lock, inference():
                samples = torch.tensor(np.ascontiguousarray(x), dtype=self.input_type)
                parts = samples.view(-1, *self.batch_shape[1:]).split(max(1, _NUMBERS_AT_ONCE // x.shape[1]))
                answers, scores = zip(*(self._any_batch(module, part) for part in parts), strict=True)
                return as_array(torch.cat(answers)), as_array(torch.cat(scores))

    def answers(self, x: Array) -> Array:
        return replace(self, head=None).run(x)[0]

    def _any_batch(self, module: nn.Module, samples: Tensor) -> tuple[Tensor, Tensor]:
        """A module that takes only one batch size gets batches of that size, the last filled with copies."""
        size = self.batch_shape[0]
        if size > 1:  # a module that was only seen to work on lone samples might mix several
            with suppress(Exception):
                return self._batch(module, samples)
        missing = -len(samples) % size
        filled = samples[torch.arange(len(samples) + missing) % len(samples)]
        answers, scores = zip(*(self._batch(module, part) for part in filled.split(size)), strict=True)
        return torch.cat(answers)[: len(samples)], torch.cat(scores)[: len(samples)]

    def _batch(self, module: nn.Module, batch: Tensor) -> tuple[Tensor, Tensor]:
        if self.head is None:
            answer = scores = call(module, batch.clone())
        else:
            with _ArgumentCapture(self.head) as capture:
                answer = call(module, batch.clone())
            if capture.seen is None:
                raise GraphError("does not run the same layers on every input.")
            scores = capture.seen
        if len(batch) > 1 and len(answer) != len(batch):
            raise ValueError(f"it gives {len(answer)} rows for {len(batch)} samples")
        return answer.reshape(len(batch), -1).clone(), scores.reshape(len(batch), -1).clone()
