"""Write down, as an ONNX graph, the ATen operators that a module runs on one batch."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from advaudit.errors import UnsupportedStructure
from advaudit.readers.observer import Observer, operator_name
from advaudit.readers.onnx.errors import GraphError, unsupported
from advaudit.readers.pytorch.operators import COPYING, HEADS, TRANSLATIONS
from advaudit.readers.pytorch.runtime import OperatorCall, call
from advaudit.readers.pytorch.tape import CONSTANT, UNSET, Tape

_ALLOCATING = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
# These take no more than a shape and a type from their first argument.
_FILLING = {"fill", "full_like", "new_full", "new_ones", "new_zeros", "ones_like", "zero", "zeros_like"}
_CASTING = {"_to_copy": "self", "copy": "src"}
# These give Python the values of a tensor without running an operator.
_CONVERSIONS = {"__array__", "__dlpack__", "numpy", "tolist"}

# Layers that cannot be bounded. A few may lie on a branch that the scores do not depend on.
_LAYERS = ("aten._scaled_dot_product", "aten.hardswish", "aten.native_group_norm", "aten.native_layer_norm")
_MOST_UNKNOWN_LAYERS = 3


@dataclass(frozen=True, eq=False)
class Recording:
    graph: onnx.ModelProto
    heads: dict[str, OperatorCall]  # for a tensor of the graph, the softmax or the like that takes it
    types: set[torch.dtype]  # of the tensors that depend on the input


def record(module: nn.Module, batch: Tensor, output: str | None = None) -> Recording:
    batch = batch.clone()
    recorder = _Recorder(Tape(module, batch))
    try:
        with _Conversions(recorder), recorder:
            result = call(module, batch, output)
    finally:
        if recorder.error:  # TorchScript rewords an exception, and forward() may catch it
            raise recorder.error
    return Recording(recorder.tape.finish(result), recorder.heads, recorder.tape.types)


def reads_values(how: str) -> UnsupportedStructure:
    return unsupported(
        f"reads its input's values ({how}), so its layers may differ from sample to sample",
        "Remove that test or conversion from forward().",
    )


class _Recorder(Observer):
    def __init__(self, tape: Tape) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tape = tape
        self.heads: dict[str, OperatorCall] = {}
        self.error: GraphError | UnsupportedStructure | None = None
        self._calls: Counter[str] = Counter()
        self._unknown_calls: list[str] = []

    def observe(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return self._record(op, args, kwargs)
        except (GraphError, UnsupportedStructure) as error:
            self.error = self.error or error
            raise

    def _record(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tape, name = self.tape, operator_name(op)
        self._calls[name] += 1
        arguments = _by_name(op, args, kwargs)
        if isinstance(arguments.get("self"), int | float) and isinstance(arguments.get("other"), Tensor):
            dtype = torch.promote_types(arguments["other"].dtype, torch.float32)
            arguments["self"] = torch.tensor(arguments["self"], dtype=dtype)  # as in torch.sub(1, x)
        if name == "bernoulli" or (name == "native_dropout" and arguments["train"] is not False):
            raise GraphError(
                "applies dropout as in training mode, so its answers are random. Pass training=self.training "
                "to it, and call model.eval() before tracing or exporting."
            )
        ignored = ("out", "self") if name in _FILLING | _ALLOCATING or name == "copy" else ("out",)
        varying = [
            tensor
            for tensor in tensors_in(value for key, value in arguments.items() if key not in ignored)
            if tape.varies(tensor)
        ]
        if not varying:
            result = op(*args, **kwargs)
            for tensor in tensors_in([result]) if name in _ALLOCATING else ():
                tape.write(tensor, UNSET)
            for tensor in filter(tape.varies, _written(op, arguments)):
                tape.write(tensor, CONSTANT)
            return result
        # Operands are read first, because the operator may overwrite them.
        floating = all(tensor.is_floating_point() for tensor in varying)
        output = TRANSLATIONS[name](tape, SimpleNamespace(**arguments)) if name in TRANSLATIONS else None
        if output and name in HEADS:
            self.heads[tape.read(args[0])] = OperatorCall(name, self._calls[name])
        if name in _CASTING:
            return self._convert(op, args, kwargs, arguments[_CASTING[name]])
        result = op(*args, **kwargs)
        results = tensors_in([result])
        if output:
            if name != "argmax" and any(tensor.dtype != results[0].dtype for tensor in varying):
                output = tape.cast(output, results[0].dtype)
            tape.bind(results[0], output)
            self._unknown(name, varying, results[1:])
        elif name in COPYING and floating and "out" not in arguments and result.dtype == varying[0].dtype:
            tape.write(result, op(*map(self._as_origins, args), **kwargs).long())
        elif name == "_assert_tensor_metadata" or _only_views(op, arguments, results):
            pass
        elif not results or op.namespace != "aten" or _sized_by_values(op):
            raise reads_values(f"in {op.name()}")
        else:
            self._count_unknown(name)
            self._unknown(name, varying, [*results, *_written(op, arguments)])
        return result

    def _convert(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], source: Tensor) -> Any:
        result = op(*args, **kwargs)
        if result.dtype == source.dtype:
            self.tape.write(result, self.tape.origins(source))
        else:
            self.tape.bind(result, self.tape.cast(self.tape.read(source.expand_as(result)), result.dtype))
        return result

    def _as_origins(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._as_origins(one) for one in value]
        floating = isinstance(value, Tensor) and value.is_floating_point()
        return self.tape.origins(value).double() if floating else value

    def _count_unknown(self, name: str) -> None:
        """Give up early on a model such as a transformer, whose recording would be long and of no use."""
        self._unknown_calls.append(f"aten.{name}")
        if sum(one.startswith(_LAYERS) for one in self._unknown_calls) > _MOST_UNKNOWN_LAYERS:
            raise unsupported(
                f"uses operators that advaudit cannot bound: {', '.join(sorted(set(self._unknown_calls)))}",
                "Give a dense, convolutional or residual network.",
            )

    def _unknown(self, name: str, operands: list[Tensor], results: list[Tensor]) -> None:
        """The graph's reader refuses such a node if the scores depend on it."""
        for tensor in results:
            self.tape.bind(tensor, self.tape.node(name, *operands, domain="aten"))


class _Conversions(TorchFunctionMode):
    def __init__(self, recorder: _Recorder) -> None:
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in _CONVERSIONS:
            with _disable_current_modes():
                if any(map(self.recorder.tape.varies, args)):
                    self.recorder.error = reads_values(f"in Tensor.{name}")
        return func(*args, **(kwargs or {}))


def _by_name(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def tensors_in(values: Iterable[object]) -> list[Tensor]:
    flat = (one for value in values for one in (value if isinstance(value, list | tuple) else [value]))
    return [one for one in flat if isinstance(one, Tensor)]


def _written(op: Any, arguments: dict[str, Any]) -> list[Tensor]:
    if torch.Tag.inplace_view in op.tags:
        return []
    schema = op._schema.arguments
    return tensors_in(arguments[one.name] for one in schema if one.alias_info and one.alias_info.is_write)


def _only_views(op: Any, arguments: dict[str, Any], results: list[Tensor]) -> bool:
    given = {tensor.untyped_storage() for tensor in tensors_in(arguments.values())}
    shared = all(tensor.untyped_storage() in given for tensor in results)
    return bool(results) and shared and op.namespace == "aten" and not _written(op, arguments)


def _sized_by_values(op: Any) -> bool:
    return torch.Tag.dynamic_output_shape in op.tags or torch.Tag.data_dependent_output in op.tags
