"""Turn a module into a Model: its operators are the function, and the module itself is the runtime."""

import warnings
from dataclasses import replace

import torch
from torch import Tensor, nn

from advaudit.core.classifier import Classifier
from advaudit.core.head import HeadStep
from advaudit.errors import InputError, Overflow
from advaudit.families.network.model import Network
from advaudit.readers.onnx import read_onnx
from advaudit.readers.onnx.graph import Shape
from advaudit.readers.onnx.refusal import Refusal
from advaudit.readers.onnx.replay import Replay
from advaudit.readers.pytorch.export import check_straight_line
from advaudit.readers.pytorch.portable import Portable
from advaudit.readers.pytorch.record import Recording, record
from advaudit.readers.pytorch.runtime import ModuleRuntime, inference
from advaudit.readers.pytorch.shape import find_example
from advaudit.readers.pytorch.source import Source, failing_as, working_copy

_REMEDY = "Export it to ONNX yourself with torch.onnx.export, and audit that file."


def convert(source: Source, sample_shape: Shape | None) -> Classifier:
    name = source.name
    with (
        failing_as(name, "cannot be converted", _REMEDY),
        warnings.catch_warnings(action="ignore"),
        inference(),
    ):
        module = working_copy(source)
        example = find_example(source, module, sample_shape)
        batch = example.batch
        runtime = ModuleRuntime(
            name, Portable.of(name, module, source.saved), tuple(batch.shape), batch.dtype
        )
        model = _read(source, runtime, batch)
    notes = list(model.notes)
    if source.example is None and any(getattr(layer, "training", False) for layer in source.module.modules()):
        notes.append("The module was in training mode; it is audited as it behaves after eval().")
    if example.assumed:
        notes.append(f"The model does not record its input shape, so {model.input_shape} is assumed.")
    return replace(model, format=source.format, notes=tuple(notes))


def _read(source: Source, runtime: ModuleRuntime, batch: Tensor) -> Classifier:
    module = runtime.module.get()
    recording = _record_twice(module, batch)
    model = read_onnx(
        recording.graph,
        name=source.name,
        runner=lambda head: replace(runtime, head=recording.heads.get(head.scores)),
    )
    check_straight_line(source, module, batch)
    model = _rounded_as_pytorch(model, torch.bfloat16 in recording.types)
    _check_batch_sizes(model, len(batch))
    return model


def _rounded_as_pytorch(model: Classifier, bfloat16: bool) -> Classifier:
    """The graph says float32 for bfloat16, and its reader expects onnxruntime's approximate sigmoid."""
    function, replay = model.function, model.runtime
    assert isinstance(function, Network) and isinstance(replay, Replay)
    steps = tuple(
        HeadStep("logistic" if operation == "sigmoid" else operation, torch.bfloat16 if bfloat16 else dtype)
        for operation, dtype in model.rule.head.steps
    )
    # A head that may or may not be in bfloat16 cannot be relied on to round its output to that type.
    head = replace(model.rule.head, steps=steps, stored=model.rule.head.stored and not bfloat16)
    rule = replace(model.rule, head=head)
    replay = replace(replay, decision=replace(replay.decision, rule=rule))
    if bfloat16:
        function = function.computed_in(torch.bfloat16)
        replay = replace(replay, unit=torch.finfo(torch.bfloat16).eps)
    return replace(model, function=function, rule=rule, runtime=replay)


def _record_twice(module: nn.Module, batch: Tensor) -> Recording:
    """Whatever is random or left over from the last call enters a recording as a constant that changes."""
    generator = torch.Generator().manual_seed(0)
    first, second = (
        record(module, draw(batch.shape, generator=generator, dtype=batch.dtype))
        for draw in (torch.rand, torch.randn)
    )
    if first.graph != second.graph:
        raise Refusal(
            "does not compute the same function in every call: it is random, keeps state between calls, or "
            "reads its input's values in Python. Remove that from forward()."
        )
    return first


def _check_batch_sizes(model: Classifier, recorded: int) -> None:
    """A recording holds the batch size as a constant, so the module must not compute with it."""
    assert model.runtime is not None
    generator = torch.Generator().manual_seed(0)
    for size in dict.fromkeys((recorded, 1, 3)):
        x = torch.rand(size, model.function.in_size, generator=generator, dtype=torch.float64)
        x = torch.from_numpy(x.numpy().astype(model.dtype)).double()
        try:
            model.runtime.predict(x.numpy(), model.function.forward(x).numpy())
        except Overflow:  # the data may well be smaller than these inputs
            continue
        except InputError as error:
            if size == recorded:
                raise
            raise Refusal(
                "gives a sample an answer that depends on the batch size. Remove that from forward()."
            ) from error
