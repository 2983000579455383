"""What an operator knows of its node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from torch import Tensor


@dataclass(frozen=True)
class Settings:
    attributes: dict[str, Any]
    opset: int
    outputs: int

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def either(self, name: str, given: Tensor | None, default: Any = None) -> Any:
        """A setting that older opsets store as an attribute and newer ones take as a constant input."""
        return self.get(name, default) if given is None else given.tolist()


# Takes the node's settings and then its inputs, with None for one that is left out.
TorchOperator = Callable[..., Tensor | Sequence[Tensor]]


def torch_type(kind: int) -> torch.dtype:
    """The type that holds an ONNX type's values. Every floating type becomes float32."""
    name = onnx.TensorProto.DataType.Name(kind)
    return torch.bool if name == "BOOL" else torch.int64 if "INT" in name else torch.float32


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """One value for each entry of an axis, shaped to broadcast against a tensor of this rank."""
    return values.reshape(-1, *[1] * (rank - 1 - axis % rank)) if values.numel() > 1 else values.reshape(())
