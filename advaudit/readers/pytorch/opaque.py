"""Read a module that cannot be bounded. It is run and differentiated as it is."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from advaudit.core.aliases import Array
from advaudit.core.classifier import Classifier
from advaudit.errors import InputError
from advaudit.families.opaque.model import Outputs, Scale
from advaudit.readers.opaque.classifier import (
    ONE_AT_A_TIME,
    NoGradient,
    Runnable,
    one_row_each,
    opaque_classifier,
)
from advaudit.readers.opaque.meter import Meter
from advaudit.readers.pytorch.opened import OpenedModule
from advaudit.readers.pytorch.portable import PortableModule
from advaudit.readers.pytorch.runtime import ModuleRuntime, call

# What the output is, by the operator that computed it.
_SCALES: dict[str | None, Scale] = {
    **dict.fromkeys(("addmm", "convolution", "mm", "mv"), "score"),
    **dict.fromkeys(("_softmax", "sigmoid", "hardsigmoid"), "probability"),
    **dict.fromkeys(("_log_softmax", "log_sigmoid_forward"), "log_probability"),
}


@dataclass(frozen=True, eq=False)
class ModuleSource:
    """The `ModelSource` of a module."""

    runtime: ModuleRuntime
    classes: int = 0  # their number, if the module answers with class numbers

    @property
    def name(self) -> str:
        return self.runtime.name

    def evaluate(self, x: Array) -> Outputs:
        answers = self.runtime.answers(x)
        if not self.classes:
            return Outputs(answers)
        if answers.shape[1] != 1 or answers.min() < 0 or answers.max() >= self.classes:
            raise InputError(
                f"{self.name} answers with whole numbers that are not one class from 0 to {self.classes - 1} "
                "for each sample. Make it return the scores, or name all its classes with --classes."
            )
        return Outputs(None, answers[:, 0].astype("int64"))


@dataclass(frozen=True, eq=False)
class ModuleSurrogate:
    """The `Surrogate` of a module: the module itself."""

    runtime: ModuleRuntime
    has_head: bool  # it ends in a softmax or a sigmoid, whose gradient vanishes where the model is sure
    memory_format: torch.memory_format = torch.contiguous_format

    def __call__(self, x: Tensor) -> Tensor:
        runtime = self.runtime
        module, samples = runtime.module.get(), x.to(runtime.input_type).reshape(-1, *runtime.batch_shape[1:])

        def logits(batch: Tensor) -> list[Tensor]:
            batch = batch.clone(memory_format=self.memory_format)
            if not self.has_head:
                return [call(module, batch, runtime.output).reshape(len(batch), -1)]
            with _BeforeHead() as capture:
                output = call(module, batch, runtime.output)
            return [capture.argument(output).reshape(len(batch), -1)]

        with runtime.module.lock, torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            return runtime.in_batches(logits, samples)[0]

    def on(self, device: torch.device | str) -> ModuleSurrogate:
        moved = copy.deepcopy(self.runtime.module.get()).to(device)
        return replace(
            self, runtime=replace(self.runtime, module=PortableModule.of(self.runtime.name, moved))
        )

    def channels_last(self) -> ModuleSurrogate:
        return (
            replace(self, memory_format=torch.channels_last) if len(self.runtime.batch_shape) == 4 else self
        )


class _BeforeHead(TorchFunctionMode):
    """Keeps the argument of the last softmax or sigmoid. It cannot see into TorchScript."""

    def __init__(self) -> None:
        super().__init__()
        self._last: tuple[Tensor, Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if args and getattr(func, "__name__", "").partition(".")[0] in ("sigmoid", "softmax"):
            self._last = args[0], result
        return result

    def argument(self, output: Tensor) -> Tensor:
        """The logits that gave this output, or else the output itself."""
        if self._last is None:
            return output
        logits, result = self._last
        return (
            logits if (result.data_ptr(), result.numel()) == (output.data_ptr(), output.numel()) else output
        )


def read_opaque(opened: OpenedModule, objections: tuple[str, ...]) -> Classifier:
    runtime, batch, notes = opened.runtime, opened.example.batch, []
    module = runtime.module.get()
    for parameter in module.parameters():  # of the private copy
        parameter.requires_grad_(False)
    with Meter() as meter:
        output = call(module, batch.clone(), runtime.output)
    one_row_each(runtime.name, tuple(output.shape[1:]))
    quantised = [name for name in meter.operators if "quantize" in name]
    if any("dynamic" in name for name in quantised):
        runtime = replace(runtime, batch_shape=(1, *runtime.batch_shape[1:]))
        notes.append(ONE_AT_A_TIME)
    scale = _SCALES.get(meter.writer(output))
    known = () if output.is_floating_point() else tuple(opened.hints.classes())
    if not output.is_floating_point() and len(known) < 2:
        raise InputError(f"{runtime.name} gives only class numbers. Name its classes with --classes.")
    runnable = Runnable(
        ModuleSource(runtime, len(known)),
        tuple(batch.shape[1:]),
        runtime.dtype,
        lambda count: tuple(range(count or len(known))),
        scale,
        NoGradient("it gives only labels") if known else ModuleSurrogate(runtime, scale == "probability"),
        unit=meter.unit,
        quantised=bool(quantised),
        cost=meter.cost // len(batch),
    )
    return replace(opaque_classifier(runnable, "torch", objections[0]), notes=tuple(notes))
