"""Turn a module into a Model by way of ONNX, and make sure that nothing is lost on the way."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from advaudit.errors import InputError
from advaudit.model import Model
from advaudit.readers.onnx import read_onnx
from advaudit.readers.onnx.graph import Shape
from advaudit.readers.onnx.replay import Replay
from advaudit.readers.pytorch.export import export
from advaudit.readers.pytorch.shape import find_example
from advaudit.readers.pytorch.source import Source, failing_as, working_copy

_REMEDY = "Export it to ONNX yourself with torch.onnx.export, and audit that file."


def convert(source: Source, sample_shape: Shape | None) -> Model:
    name = source.name
    with (
        failing_as(name, "cannot be converted", _REMEDY),
        warnings.catch_warnings(action="ignore"),
        torch.no_grad(),
    ):
        module = working_copy(source)
        example = find_example(source, module, sample_shape)
        if not isinstance(module, torch.jit.ScriptModule) and source.example is None:
            _check_straight_line(name, module, example.batch)
        _output(name, module, example.batch)
        model = read_onnx(export(module, example.batch), name=name)
        _check_export(name, module, model, example.batch)
    notes = list(model.notes)
    if source.example is None and any(getattr(layer, "training", False) for layer in source.module.modules()):
        notes.append("The module was in training mode; it is audited as it behaves after eval().")
    if example.assumed:
        notes.append(f"The model does not record its input shape, so {model.input_shape} is assumed.")
    return replace(model, format=source.format, notes=tuple(notes))


class _Escape(Exception):
    pass


class _Watched(Tensor):
    """Everything computed from a watched tensor is watched too, and may not become a Python value."""

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(func, "__name__", "") in _ESCAPES:
            raise _Escape(func.__name__)
        return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]


_ESCAPES = {
    *("__array__", "__bool__", "__contains__", "__dlpack__", "__float__", "__index__", "__int__"),
    *("allclose", "equal", "is_nonzero", "item", "numpy", "tolist"),
}


def _check_straight_line(name: str, module: nn.Module, batch: Tensor) -> None:
    """An export records the branch that one input takes, and would pass it off as the whole model."""
    try:
        module(batch.clone().as_subclass(_Watched))
    except _Escape as escape:
        raise InputError(
            f"{name} reads its input's values in Python (Tensor.{escape}), so its layers may differ from "
            "sample to sample. Remove that test or conversion from forward()."
        ) from None


def _output(name: str, module: nn.Module, batch: Tensor) -> Tensor:
    """One row for each sample."""
    output = module(batch.clone())
    parts = list(output.values()) if isinstance(output, Mapping) else output
    if isinstance(parts, list | tuple) and len(parts) == 1:
        output = parts[0]
    if not isinstance(output, Tensor):
        raise InputError(
            f"{name} returns a {type(output).__name__}. Make forward() return only the class scores."
        )
    return output.reshape(len(batch), -1)


def _check_export(name: str, module: nn.Module, model: Model, example: Tensor) -> None:
    """The export must answer as PyTorch does: on signed and on pixel-like inputs, and on a lone sample."""
    assert isinstance(model.original, Replay)
    generator = torch.Generator().manual_seed(0)
    batches = [
        draw(example.shape, generator=generator).to(example.dtype) for draw in (torch.randn, torch.rand)
    ]
    trials = [(batch, _output(name, module, batch)) for batch in batches]
    with suppress(Exception):  # some modules only take the batch size that they were traced with
        trials.append((batches[0][:1], _output(name, module, batches[0][:1])))
    for batch, output in trials:
        if not model.original.answers(batch.flatten(1).double().numpy(), output.double().numpy()):
            raise InputError(
                f"{name} changes its answers when it is traced: it is random, keeps state between calls, "
                f"depends on the batch size, or has a layer that exports wrongly. {_REMEDY}"
            )
