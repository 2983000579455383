"""Count the work of a forward pass by watching it."""

from typing import Any

import torch
from torch import Tensor

from advaudit.readers.observer import Observer, operator_name

_WORK_PER_ENTRY = 10  # multiplications that an operator's pass over one number is worth


class Meter(Observer):
    """Counts multiplications and the numbers produced, and notes which operator wrote each tensor."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.cost = self.numbers = 0
        self.unit = 0.0  # the relative precision of the coarsest floating type
        self.operators: set[str] = set()
        self._writers: dict[int, str] = {}

    def writer(self, tensor: Tensor) -> str | None:
        return self._writers.get(tensor.untyped_storage().data_ptr())

    def observe(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result, name = op(*args, **kwargs), operator_name(op)
        self.operators.add(name)
        first = result[0] if isinstance(result, tuple) and result else result
        if isinstance(first, Tensor) and not (
            op.is_view or name == "_unsafe_view" or first.layout != torch.strided
        ):
            is_copy = name in ("_to_copy", "clone") and isinstance(args[0], Tensor) and not args[0].is_sparse
            copied = self.writer(args[0]) if is_copy else None
            self._writers[first.untyped_storage().data_ptr()] = copied or name
            if first.is_floating_point():
                self.unit = max(self.unit, torch.finfo(first.dtype).eps)
            self.numbers += first.numel()
            self.cost += first.numel() * (_WORK_PER_ENTRY + _products(name, args))
        return result


def _products(name: str, args: tuple[Any, ...]) -> int:
    """The multiplications for each entry of the result."""
    if name == "convolution":
        return int(args[1][0].numel())
    if name in ("addmm", "baddbmm", "bmm", "mm"):
        return int(args[-1].shape[-2])
    if name == "mkldnn_rnn_layer":
        return int((args[1].numel() + args[2].numel()) // args[2].shape[1])
    if "scaled_dot_product" in name:
        return 2 * int(args[1].shape[-2])
    if name in ("_native_multi_head_attention", "_transformer_encoder_layer_fwd"):
        weights = sum(one.numel() for one in args[1:] if isinstance(one, Tensor) and one.ndim == 2)
        return int(weights // args[0].shape[-1] + 2 * args[0].shape[-2])
    return 0
