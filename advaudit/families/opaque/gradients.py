"""Gradients of an opaque model, from its surrogate."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from advaudit.attacks.gradients import GradientModel
from advaudit.core.function import DifferentiableFunction, Pullback
from advaudit.families.opaque.model import OpaqueFunction, Surrogate

_PRODUCTS = ("conv1d", "conv2d", "conv3d", "linear", "matmul", "__matmul__")


@dataclass(frozen=True, eq=False)
class SurrogateFunction(DifferentiableFunction):
    """It computes in the surrogate's own type, and answers in that of its input."""

    function: OpaqueFunction
    surrogate: Surrogate
    bfloat16: bool = False

    @property
    def in_size(self) -> int:
        return self.function.in_size

    @property
    def out_size(self) -> int:
        return self.function.out_size

    @property
    def kind(self) -> str:
        return self.function.kind

    @property
    def cost(self) -> int:
        return self.function.cost

    @property
    def width(self) -> int:
        return self.function.width

    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            return self._logits(x)

    def linearise(self, x: Tensor) -> tuple[Tensor, Pullback]:
        with torch.inference_mode(False), torch.enable_grad():
            point = x.detach().clone().requires_grad_()
            logits = self._logits(point)

        def pullback(rows: Tensor) -> Tensor:
            if not logits.requires_grad:
                return torch.zeros_like(point)
            with torch.inference_mode(False), torch.enable_grad():
                total = (logits * rows.clone()).sum()  # grad_outputs would make torch import sympy
                return torch.autograd.grad(total, point, retain_graph=True, materialize_grads=True)[0]

        return logits.detach(), pullback

    def to(self, dtype: torch.dtype, device: torch.device | str = "cpu") -> SurrogateFunction:
        on_cpu = torch.device(device).type == "cpu"
        return self if on_cpu else replace(self, surrogate=self.surrogate.on(device))

    def _logits(self, x: Tensor) -> Tensor:
        if not len(x):
            return x.new_empty(0, self.out_size)
        with self._precision(x.device.type):
            return self.function.logits(x, self.surrogate)

    @contextmanager
    def _precision(self, device: str) -> Iterator[None]:
        with torch.autocast(device, torch.bfloat16, self.bfloat16):
            if self.bfloat16:
                with _ExactFirstLayer(device):
                    yield
            else:
                yield


class _ExactFirstLayer(TorchFunctionMode):
    """Keeps autocast from the first product, since bfloat16 rounds a pixel by as much as a small ε."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device, self._is_past = device, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._is_past or getattr(func, "__name__", "") not in _PRODUCTS:
            return func(*args, **(kwargs or {}))
        self._is_past = True
        with torch.autocast(self._device, enabled=False):
            return func(*args, **(kwargs or {}))


@dataclass(frozen=True, eq=False)
class OpaqueGradients(GradientModel):
    function: SurrogateFunction

    def accelerated(self) -> GradientModel:
        """In bfloat16 and channels-last, or as much of that as the model's code allows."""
        plain = self.function
        if plain.function.quantised:  # bfloat16 is too coarse for its whole numbers
            return self
        x = torch.rand(2, plain.in_size, generator=torch.Generator().manual_seed(0))
        for surrogate in (plain.surrogate.channels_last(), plain.surrogate):
            faster = replace(plain, surrogate=surrogate, bfloat16=True)
            try:
                logits, pullback = faster.linearise(x)
                if pullback(torch.ones_like(logits)).isfinite().all():
                    return replace(self, function=faster)
            except Exception:  # such as a view that needs the usual memory format
                continue
        return self
