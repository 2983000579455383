"""Open torch.save, TorchScript and torch.export files. Only a trusted one may run code."""

import logging
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import torch
from torch import Tensor, nn

from advaudit.errors import InputError
from advaudit.readers.files import open_archive
from advaudit.readers.pytorch.source import LoadedModule, failing_as, summary

# Every class that an untrusted file may name, besides the tensors that torch's restricted loader knows.
# Those from Conv3d on can be attacked and not bounded.
LAYERS = (
    *(nn.Sequential, nn.DataParallel, nn.Identity, nn.Flatten, nn.Unflatten, nn.Linear, nn.Conv1d, nn.Conv2d),
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.AlphaDropout),
    *(nn.AvgPool1d, nn.AvgPool2d, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d),
    *(nn.MaxPool1d, nn.MaxPool2d, nn.AdaptiveMaxPool1d, nn.AdaptiveMaxPool2d),
    *(nn.ZeroPad1d, nn.ZeroPad2d, nn.ConstantPad1d, nn.ConstantPad2d, nn.CircularPad1d, nn.CircularPad2d),
    *(nn.ReflectionPad1d, nn.ReflectionPad2d, nn.ReplicationPad1d, nn.ReplicationPad2d),
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.RReLU, nn.ELU, nn.CELU, nn.SELU, nn.GELU, nn.SiLU),
    *(nn.Sigmoid, nn.Hardsigmoid, nn.Tanh, nn.Hardtanh, nn.Softplus, nn.Softmax, nn.LogSoftmax),
    *(nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.Embedding, nn.GLU, nn.GroupNorm, nn.Hardswish),
    *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.LayerNorm, nn.LocalResponseNorm, nn.LogSigmoid, nn.Mish),
    *(nn.Softsign, nn.Upsample, nn.ModuleList, nn.ModuleDict),
    *(nn.AdaptiveAvgPool3d, nn.AvgPool3d, nn.BatchNorm3d, nn.MaxPool3d, nn.PixelShuffle, nn.RMSNorm),
)

_EXPORT = (
    "Build the model in Python and export it: model.load_state_dict(torch.load({path!r}){key}); "
    'torch.onnx.export(model.eval(), (example_input,), "model.onnx")'
)
_UNUSUAL = "is damaged, or is saved in an old format or with another pickle protocol"
_TRUST = "If you trust the file, add --trust-pickle"
_DAMAGED = "is truncated, damaged or not a PyTorch model", "Save or download it again."
_OTHER_VERSION = (
    f"is damaged, or is from a PyTorch whose programs {torch.__version__} cannot load",
    "Install the version that saved it, or export the model to ONNX.",
)


def load(path: Path, trust: bool) -> LoadedModule:
    name = str(path)
    with failing_as(name, *_DAMAGED), warnings.catch_warnings(action="ignore"):
        kind = _format(path)
        if kind == "torch":
            return LoadedModule(name, kind, _module_in(_unpickle(path, trust), name))
        if not trust:
            what = "TorchScript" if kind == "torchscript" else "a torch.export program"
            raise InputError(
                f"{name} is {what}, which can run code when it is loaded. "
                f"{_TRUST}; or export the model to ONNX."
            )
        with path.open("rb") as file:
            if kind == "torchscript":
                return LoadedModule(name, kind, torch.jit.load(file, map_location="cpu"))
            with failing_as(name, *_OTHER_VERSION):
                return _exported(name, _load_quietly(file), path.read_bytes())


def _format(path: Path) -> str:
    if not zipfile.is_zipfile(path):
        return "torch"
    with open_archive(path) as archive:
        members = {PurePosixPath(member).name for member in archive.namelist()}
    if members & {"archive_format", "serialized_exported_program.json"}:
        return "pt2"
    return "torchscript" if "constants.pkl" in members else "torch"


def _load_quietly(file: BinaryIO) -> torch.export.ExportedProgram:
    """torch logs a traceback for a damaged program before it raises the error."""
    log = logging.getLogger("torch.export")
    disabled, log.disabled = log.disabled, True
    try:
        return torch.export.load(file)
    finally:
        log.disabled = disabled


def _exported(name: str, program: torch.export.ExportedProgram, saved: bytes) -> LoadedModule:
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    if len(inputs) != 1:
        raise InputError(f"{name} takes {len(inputs)} inputs. Export it with one input tensor.")
    example = program.example_inputs[0][0] if program.example_inputs else inputs[0].meta["val"]
    return LoadedModule(name, "pt2", program.module(), tuple(map(int, example.shape)), saved)


def _unpickle(path: Path, trust: bool) -> object:
    """Even a trusted file runs its code only if it cannot be read without."""
    try:
        with path.open("rb") as file, torch.serialization.safe_globals(list(LAYERS)):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if not trust:
            needed = re.search(r"GLOBAL (\S+)", str(error))
            cause = f"needs {needed[1]}, which is not a torch.nn layer" if needed else _UNUSUAL
            raise InputError(
                f"{path} {cause}, so loading it could run code. {_TRUST}; or export the model to ONNX with "
                "torch.onnx.export."
            ) from error
    try:
        with path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=False)
    except (AttributeError, ImportError) as error:
        raise InputError(
            f"{path} needs Python code that is not installed ({summary(error)}). Put the module that defines "
            "the model's class on PYTHONPATH, or export the model to ONNX with torch.onnx.export."
        ) from error


def _module_in(saved: object, name: str) -> nn.Module:
    """The module itself, or the only one in a checkpoint."""
    if isinstance(saved, nn.Module):
        return saved
    entries = dict(saved) if isinstance(saved, Mapping) else {}
    modules = {
        key: value for key, value in entries.items() if isinstance(value, nn.Module) and value.state_dict()
    }
    if len(modules) > 1:
        raise InputError(f"{name} holds several models ({', '.join(map(str, modules))}). Save one by itself.")
    if modules:
        return next(iter(modules.values()))
    keys = (
        [""] if _is_state_dict(saved) else [f"[{key!r}]" for key in entries if _is_state_dict(entries[key])]
    )
    if not keys:
        raise InputError(
            f"{name} holds a {type(saved).__name__}, not a model. Save it with torch.save(model, path)."
        )
    raise InputError(
        f"{name} holds only weights (a state dict), not the layers that use them. "
        + _EXPORT.format(path=name, key=keys[0])
    )


def _is_state_dict(value: object) -> bool:
    return (
        isinstance(value, Mapping) and bool(value) and all(isinstance(one, Tensor) for one in value.values())
    )
