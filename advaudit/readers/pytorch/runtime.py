"""Run a module as it is. Nothing here depends on whether its structure can be read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advaudit.core.aliases import Array, Shape
from advaudit.readers.observer import Observer, operator_name
from advaudit.readers.onnx.errors import GraphError
from advaudit.readers.pytorch.outputs import named_outputs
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


def call(module: nn.Module, batch: Tensor, output: str | None = None) -> Tensor:
    """The module's output of this name, or its only one. It may overwrite the batch."""
    found = named_outputs(module(batch))
    return next(iter(found.values())) if output is None else found[output]


@dataclass(frozen=True)
class OperatorCall:
    operator: str
    number: int  # 1 for the first call of this operator in a forward pass


class _ArgumentCapture(Observer):
    """Keeps the first argument of one call."""

    def __init__(self, wanted: OperatorCall) -> None:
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
    head: OperatorCall | None = None  # the call that takes the scores; None: they are the output
    output: str | None = None  # which of several outputs is the answer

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
                run = partial(self._batch, module)
                answers, scores = zip(*(self.in_batches(run, part) for part in parts), strict=True)
                return as_array(torch.cat(answers)), as_array(torch.cat(scores))

    def answers(self, x: Array) -> Array:
        return replace(self, head=None).run(x)[0]

    def in_batches(self, run: Callable[[Tensor], Sequence[Tensor]], samples: Tensor) -> Sequence[Tensor]:
        """A module that takes only one batch size gets batches of that size, the last filled with copies."""
        size = self.batch_shape[0]
        if size > 1:  # a module that was only seen to work on lone samples might mix several
            with suppress(Exception):
                return run(samples)
        missing = -len(samples) % size
        filled = samples[torch.arange(len(samples) + missing) % len(samples)]
        return [torch.cat(parts)[: len(samples)] for parts in zip(*map(run, filled.split(size)), strict=True)]

    def _batch(self, module: nn.Module, batch: Tensor) -> tuple[Tensor, Tensor]:
        if self.head is None:
            answer = scores = call(module, batch.clone(), self.output)
        else:
            with _ArgumentCapture(self.head) as capture:
                answer = call(module, batch.clone(), self.output)
            if capture.seen is None:
                raise GraphError("does not run the same layers on every input.")
            scores = capture.seen
        if len(batch) > 1 and len(answer) != len(batch):
            raise ValueError(f"it gives {len(answer)} rows for {len(batch)} samples")
        return answer.reshape(len(batch), -1).clone(), scores.reshape(len(batch), -1).clone()
