"""Watch the operators that PyTorch runs."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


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
