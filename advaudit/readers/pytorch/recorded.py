"""Read a module as a network, by recording its operators as an ONNX graph and tracing that."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from advaudit.core.classifier import Classifier
from advaudit.core.head import HeadStep
from advaudit.errors import InputError, Overflow
from advaudit.families.network.model import Network
from advaudit.readers.onnx import read_onnx
from advaudit.readers.onnx.errors import GraphError, unsupported
from advaudit.readers.onnx.replay import Replay
from advaudit.readers.onnx.traced import read_traced
from advaudit.readers.pytorch.export import check_straight_line
from advaudit.readers.pytorch.opened import OpenedModule
from advaudit.readers.pytorch.record import Recording, record
from advaudit.readers.pytorch.source import summary


def read_recorded(opened: OpenedModule, objections: tuple[str, ...]) -> Classifier:
    source, runtime, batch = opened.source, opened.runtime, opened.example.batch
    module = runtime.module.get()
    try:
        recording = _record_twice(module, batch, runtime.output)
    except (GraphError, InputError):
        raise
    except Exception as error:  # the module has run already, so it is the recording that fails
        raise unsupported(f"cannot be recorded ({summary(error)})", "Export it to ONNX.") from error
    model = read_onnx(
        recording.graph,
        name=source.name,
        runner=lambda head: replace(runtime, head=recording.heads.get(head.scores)),
        readers=[read_traced],
    )
    if opened.hints.proving:
        check_straight_line(source, module, batch, runtime.output)
    model = _rounded_as_pytorch(model, torch.bfloat16 in recording.types)
    _check_batch_sizes(model, len(batch))
    return model


def _rounded_as_pytorch(model: Classifier, bfloat16: bool) -> Classifier:
    """Assume PyTorch's rounding: an exact sigmoid, and bfloat16 where the graph has to say float32."""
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


def _record_twice(module: nn.Module, batch: Tensor, output: str | None) -> Recording:
    """Record two calls, which differ in a constant if the module is random or keeps state."""
    generator = torch.Generator().manual_seed(0)
    first, second = (
        record(module, draw(batch.shape, generator=generator, dtype=batch.dtype), output)
        for draw in (torch.rand, torch.randn)
    )
    if first.graph != second.graph:
        raise unsupported(
            "does not compute the same function in every call: it is random, keeps state between calls, or "
            "reads its input's values in Python",
            "Make forward() compute with tensors only, and branch on none of their values.",
        )
    return first


def _check_batch_sizes(model: Classifier, recorded: int) -> None:
    """Check that answers do not depend on the batch size, which a recording holds as a constant."""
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
            raise GraphError(
                "gives a sample an answer that depends on the batch size. Remove that from forward()."
            ) from error
