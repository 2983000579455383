"""A module as it was given, and the private copy of it that is safe to run."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor, nn

from advaudit.core.aliases import Array, Shape
from advaudit.errors import InputError
from advaudit.readers.onnx.errors import MAX_NODES, MAX_WEIGHTS, naming


@dataclass(frozen=True, eq=False)
class LoadedModule:
    """The user's module, with what its file says about it."""

    name: str  # how messages call it
    format: str
    module: nn.Module
    example: Shape | None = None  # a torch.export program's input shape, with the batch
    saved: bytes | None = None  # that program's file


@contextmanager
def failing_as(name: str, cause: str, remedy: str) -> Iterator[None]:
    """Report whatever torch or the user's own code raises as bad input."""
    try:
        with naming(name):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} {cause} ({summary(error)}). {remedy}") from error


def summary(error: Exception) -> str:
    """The line that gives the cause, which TorchScript puts after a traceback of its own."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1 if "TorchScript interpreter" in lines[0] else 0].split(" Please ")[0][:300].rstrip(". ")


def as_array(tensor: Tensor) -> Array:
    """The tensor as an array. bfloat16, which numpy lacks, becomes float32 without loss."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def working_copy(source: LoadedModule) -> nn.Module:
    """A copy on the CPU, in evaluation mode, without wrappers for parallel or compiled execution."""
    module = source.module
    if len(list(islice(module.named_modules(remove_duplicate=False), MAX_NODES + 1))) > MAX_NODES:
        raise InputError(f"{source.name} has more than {MAX_NODES:,} layers. Audit a smaller model.")
    if sum(tensor.numel() for tensor in tensors(module)) > MAX_WEIGHTS:
        raise InputError(f"{source.name} has more than {MAX_WEIGHTS:,} weights. Audit a smaller model.")
    # deepcopy refuses tensors with a history, such as the weights that weight_norm computes.
    kept = (value for layer in module.modules() for value in vars(layer).values())
    derived = {id(one): one.detach().clone() for one in kept if isinstance(one, Tensor) and not one.is_leaf}
    module = copy.deepcopy(_unwrapped(module), derived).cpu()
    for layer in module.modules():  # an exported program has no working eval()
        layer.training = False
    if source.example is None:
        module.eval()
    return module


def _unwrapped(module: nn.Module) -> nn.Module:
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    compiled = dict(module.named_children()).get("_orig_mod")
    return module if compiled is None else _unwrapped(compiled)
