"""Make sure that a module runs the same operators on every input, so that one recording is all of it."""

import threading
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from advaudit.readers.onnx.errors import unsupported
from advaudit.readers.pytorch.record import reads_values, tensors_in
from advaudit.readers.pytorch.runtime import call
from advaudit.readers.pytorch.source import LoadedModule, summary, working_copy

_exporting = threading.Lock()  # torch.export keeps its state in globals
_GET_DATA = Tensor.data.__get__  # type: ignore[attr-defined]
# A recording sees every other way by which TorchScript can look at a tensor.
_UNSEEN = ("prim::tolist", "prim::PythonOp")


def check_straight_line(source: LoadedModule, module: nn.Module, batch: Tensor, output: str | None) -> None:
    """Check with torch.export, whose tensors have no values, that no code branches on the input unseen.

    It takes over a second to import, so it is spared for modules that have no Python code of their own.
    """
    for layer in module.modules():
        if isinstance(layer, torch.jit.ScriptModule) and hasattr(layer, "forward"):
            graph = str(getattr(layer.forward, "inlined_graph", ""))
            if found := [op for op in _UNSEEN if op in graph]:
                raise reads_values(f"in {found[0]}")
    if (
        source.example
        or isinstance(module, torch.jit.ScriptModule)
        or all(map(_is_unmodified_layer, module.modules()))
    ):
        return
    _export(working_copy(source), batch, output)


def _is_unmodified_layer(layer: nn.Module) -> bool:
    customised = layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer)
    everywhere = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    return type(layer).__module__.startswith("torch.nn.modules.") and not customised and not everywhere


class _OfInputAlone(nn.Module):
    """A module as a function of its input alone, so that its weights and settings keep their values."""

    def __init__(self, module: nn.Module, output: str | None) -> None:
        super().__init__()
        self.function = partial(call, module, output=output)

    def forward(self, x: Tensor) -> Tensor:
        with _Constants():
            return self.function(x)


class _Constants(TorchFunctionMode):
    """Computes at once what does not involve the input. Also stands in for `.data`, which export loses."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = tensors_in([*args, *kwargs.values()])
        if tensors and not any(isinstance(tensor, FakeTensor) for tensor in tensors):
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                return func(*args, **kwargs)
        return args[0].detach() if func == _GET_DATA else func(*args, **kwargs)


def _export(module: nn.Module, batch: Tensor, output: str | None) -> None:
    with _exporting:
        try:
            torch.export.export(_OfInputAlone(module, output), (batch.clone(),), strict=False)
        except Exception as error:  # the user's code may raise anything
            raise unsupported(
                f"is refused by torch.export ({summary(error)}), so its layers may differ from sample to "
                "sample",
                "Make forward() compute with tensors only, and branch on none of their values.",
            ) from error
