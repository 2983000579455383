"""Export a module to ONNX in memory, by the tracing exporter, which needs no other package."""

import io
from typing import Any
from unittest import mock

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

_OPSET = 20


def export(module: nn.Module, batch: Tensor) -> onnx.ModelProto:
    """The module must be a private copy. Constants are not folded, since that would round the weights."""
    file: Any = io.BytesIO()
    pools = [layer for layer in module.modules() if type(layer) is nn.AdaptiveAvgPool2d]
    for pool in pools:
        pool.__class__ = _AnyAdaptivePool
    try:
        # When it fails, the exporter logs the whole graph on standard output, whatever `verbose` says.
        with mock.patch.object(torch._C, "_jit_onnx_log", create=True):
            torch.onnx.export(
                module,
                (batch.clone(),),
                file,
                dynamo=False,
                opset_version=_OPSET,
                do_constant_folding=False,
                training=torch.onnx.TrainingMode.PRESERVE,
            )
    finally:
        for pool in pools:
            pool.__class__ = nn.AdaptiveAvgPool2d
    return onnx.load_from_string(file.getvalue())


class _AnyAdaptivePool(nn.AdaptiveAvgPool2d):
    """The exporter only knows windows of one size. Uneven ones become two matrix products."""

    def forward(self, input: Tensor) -> Tensor:
        old = [int(length) for length in input.shape[-2:]]
        new = [int(length) for length in super().forward(input).shape[-2:]]
        if old[0] % new[0] == old[1] % new[1] == 0:
            return functional.avg_pool2d(input, (old[0] // new[0], old[1] // new[1]))
        down, across = (_averages(*lengths).to(input.dtype) for lengths in zip(old, new, strict=True))
        return down @ input @ across.T


def _averages(old: int, new: int) -> Tensor:
    """(new, old). Output i averages the inputs from ⌊i · old / new⌋ up to ⌈(i + 1) · old / new⌉."""
    windows = [range(i * old // new, -(-(i + 1) * old // new)) for i in range(new)]
    rows = [[(at in window) / len(window) for at in range(old)] for window in windows]
    return torch.tensor(rows, dtype=torch.float64)
