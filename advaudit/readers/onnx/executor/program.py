"""A graph as a list of torch operations, with everything that no sample affects computed once."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from advaudit.core.aliases import Array, Shape
from advaudit.readers.onnx.errors import MALFORMED, MAX_WEIGHTS, GraphError, checked_size
from advaudit.readers.onnx.executor import arithmetic, layout, quantised, recurrent, spatial
from advaudit.readers.onnx.executor.settings import Settings, TorchOperator
from advaudit.readers.onnx.graph import OnnxGraph
from advaudit.readers.onnx.signature import Signature, TableSignature
from advaudit.readers.opaque.classifier import NoGradient

OPERATORS: dict[str, TorchOperator] = {
    name: operator
    for module in (arithmetic, layout, quantised, recurrent, spatial)
    for name, operator in module.OPERATORS.items()
}
_SHAPES = ("Shape", "Size")
_BROADCASTING = ("Add", "And", "Div", "Equal", "Max", "Min", "Mul", "Or", "Pow", "Sub", "Sum", "Where")


class _Call(NamedTuple):
    op: str
    settings: Settings
    inputs: list[str]
    outputs: list[str]
    expiring: tuple[str, ...] = ()  # inputs that no later step reads

    def run(self, known: dict[str, Tensor]) -> None:
        results = OPERATORS[self.op](self.settings, *(known[name] if name else None for name in self.inputs))
        known.update(zip(self.outputs, [results] if isinstance(results, Tensor) else results, strict=False))
        for name in self.expiring:
            del known[name]


@dataclass(frozen=True, eq=False)
class TorchProgram:
    """The `Surrogate` of an ONNX graph. The steps are for the file's batch, and vmap runs many at once."""

    steps: tuple[_Call, ...]
    constants: dict[str, Tensor]
    signature: Signature
    output: str
    output_shape: Shape  # for the file's batch, or for one sample if it leaves that open

    def __call__(self, x: Tensor) -> Tensor:
        count, size = len(x), self.signature.batch or 1
        if missing := -count % size:
            x = torch.cat([x, x[-1:].expand(missing, -1)])
        result: Tensor = torch.vmap(self._run)(x.float().reshape(-1, size, x.shape[1]))
        return result.reshape(len(x), -1)[:count]

    def _run(self, batch: Tensor) -> Tensor:
        known = self.constants | _inputs(self.signature, batch)
        for step in self.steps:
            step.run(known)
        return known[self.output]

    def on(self, device: torch.device | str) -> TorchProgram:
        return replace(self, constants={name: one.to(device) for name, one in self.constants.items()})

    def channels_last(self) -> TorchProgram:
        """vmap cannot set an input's memory format, but a convolution follows that of its weights."""
        names = {step.inputs[1] for step in self.steps if step.op == "Conv"}
        weights = {
            name: weight.to(memory_format=torch.channels_last)
            for name, weight in self.constants.items()
            if name in names and weight.ndim == 4
        }
        return replace(self, constants=self.constants | weights)


def compile_graph(graph: OnnxGraph, signature: Signature, output: str) -> TorchProgram:
    """Run the nodes behind `output` once, and keep those that depend on the input's values."""
    nodes = graph.ancestors([output])
    if unknown := sorted({node.op for node in nodes} - OPERATORS.keys()):
        raise NoGradient(f"advaudit has no gradient for {', '.join(unknown)}")
    if isinstance(signature, TableSignature):
        raise NoGradient("it takes columns of several types")
    steps = _expiring(
        [
            _Call(
                node.op, Settings(node.attributes, graph.opset, len(node.outputs)), node.inputs, node.outputs
            )
            for node in nodes
        ],
        output,
    )
    size = checked_size((signature.batch or 1, *signature.shape), MAX_WEIGHTS)
    known = _inputs(signature, torch.zeros(size).view(-1, math.prod(signature.shape)))
    constants: dict[str, Tensor] = {}
    varying, kept = set(known), []
    for node, step in zip(nodes, steps, strict=True):
        try:
            for name in graph.constants.keys() & set(step.inputs) - known.keys():
                known[name] = _tensor(graph.constants[name])
            if step.op in _BROADCASTING:
                checked_size(np.broadcast_shapes(*(known[name].shape for name in step.inputs)), MAX_WEIGHTS)
            if step.op not in _SHAPES and varying.intersection(step.inputs):
                constants |= {name: known[name] for name in step.inputs if name and name not in varying}
                varying.update(filter(None, step.outputs))
                kept.append(step)
            step.run(known)
        except MALFORMED as error:
            raise NoGradient(f"its {node} does not run in PyTorch") from error
        if sum(tensor.numel() for tensor in known.values()) > 4 * MAX_WEIGHTS:
            raise GraphError(
                "is too large: its intermediate tensors exceed the limit. Audit a smaller model."
            )
    return TorchProgram(
        tuple(_expiring(kept, output)), constants, signature, output, tuple(known[output].shape)
    )


def _expiring(steps: list[_Call], output: str) -> list[_Call]:
    last = {name: at for at, step in enumerate(steps) for name in step.inputs if name and name != output}
    return [
        step._replace(expiring=tuple({name for name in step.inputs if last.get(name) == at}))
        for at, step in enumerate(steps)
    ]


def _inputs(signature: Signature, batch: Tensor) -> dict[str, Tensor]:
    if len(signature.names) > 1:
        return dict(zip(signature.names, torch.split(batch, 1, 1), strict=True))
    shape = (-1, *signature.shape) if signature.batch_axis else signature.shape
    return {signature.names[0]: batch.reshape(shape)}


def _tensor(array: Array) -> Tensor:
    """The constant in a type that torch computes with. A float32 array is shared, and never written to."""
    if "int4" in array.dtype.name:
        array = array.astype(np.int8)
    elif array.dtype.kind not in "biu":
        array = array.astype(np.float32, copy=False)
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(array)
