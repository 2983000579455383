"""ATen's operators as ONNX nodes. A rule takes the arguments by the names in the operator's schema.

A rule returns the name of the first result, or None for settings that it cannot express.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace as Arguments

import numpy as np
import torch
from torch import Tensor

from advaudit.core.aliases import Array
from advaudit.readers.onnx.errors import unsupported
from advaudit.readers.pytorch.tape import Tape

Translation = Callable[[Tape, Arguments], str | None]

# Each entry of these operators' results is a copy of an entry of an argument.
COPYING = {
    *("cat", "channel_shuffle", "clone", "flip", "gather", "index", "index_select", "pixel_shuffle"),
    *("pixel_unshuffle", "repeat", "roll", "stack", "reflection_pad1d", "reflection_pad2d"),
    *("replication_pad1d", "replication_pad2d", "select_scatter", "slice_scatter"),
}
# The operators that may begin a head.
HEADS = {"_log_softmax": "LogSoftmax", "_softmax": "Softmax", "argmax": "ArgMax", "sigmoid": "Sigmoid"}

_SOFTPLUS_THRESHOLD = 20


def _number(value: Tensor | float | None, like: Tensor) -> Tensor | Array | None:
    """A Python number in the type that PyTorch computes in, which is float32 for all shorter ones."""
    if value is None or isinstance(value, Tensor):
        return value
    return np.array(value, np.float64 if like.dtype == torch.float64 else np.float32)


def _times(tape: Tape, operand: str | Tensor | Array | None, factor: float, like: Tensor) -> str:
    if factor == 1:
        return tape.node("Identity", operand)
    return tape.node("Mul", operand, _number(factor, like))


def _plain(op: str, *names: str) -> Translation:
    return lambda tape, a: tape.node(op, a.self, *(_number(getattr(a, name), a.self) for name in names))


def _sum(op: str, *, swapped: bool = False) -> Translation:
    def rule(tape: Tape, a: Arguments) -> str:
        first: Tensor | Array | None
        first, second = a.self, _number(a.other, a.self)
        if swapped:
            first, second = second, first
        return tape.node(op, first, second if a.alpha == 1 else _times(tape, second, a.alpha, a.self))

    return rule


def _addcmul(tape: Tape, a: Arguments) -> str:
    return tape.node("Add", a.self, _times(tape, tape.node("Mul", a.tensor1, a.tensor2), a.value, a.self))


def _divide(tape: Tape, a: Arguments) -> str | None:
    return None if getattr(a, "rounding_mode", None) else _plain("Div", "other")(tape, a)


def _extreme(op: str) -> Translation:
    """The larger or smaller of two tensors, or along an axis, or of all entries."""
    return lambda tape, a: (_plain(op, "other") if hasattr(a, "other") else _reduce(f"Reduce{op}"))(tape, a)


def _reduce(op: str) -> Translation:
    def rule(tape: Tape, a: Arguments) -> str:
        axes, source = getattr(a, "dim", None), tape.read(a.self)
        if dtype := getattr(a, "dtype", None):
            source = tape.cast(source, dtype)
        listed = None if axes is None else np.array(axes, np.int64).ravel()
        return tape.node(op, source, listed, keepdims=int(getattr(a, "keepdim", False)))

    return rule


def _argmax(tape: Tape, a: Arguments) -> str | None:
    return None if a.dim is None else tape.node("ArgMax", a.self, axis=a.dim, keepdims=int(a.keepdim))


def _concatenate(tape: Tape, a: Arguments) -> str | None:
    return tape.node("Concat", *a.tensors, axis=a.dim) if all(map(tape.varies, a.tensors)) else None


def _pad(tape: Tape, a: Arguments) -> str:
    pads = np.zeros((a.self.ndim, 2), np.int64)
    pads.flat[: len(a.pad)] = a.pad
    return tape.node("Pad", a.self, pads[::-1].T.ravel(), a.self.new_tensor(a.value))


def _elu(tape: Tape, source: str | Tensor, alpha: float, like: Tensor) -> str:
    if like.dtype == torch.float64 and float(np.float32(alpha)) != alpha:  # an attribute is a float32
        return tape.node("PRelu", tape.node("Elu", source), _number(alpha, like))
    return tape.node("Elu", source, alpha=float(alpha))


def _scaled_elu(tape: Tape, a: Arguments) -> str | None:
    return _times(tape, _elu(tape, a.self, a.alpha, a.self), a.scale, a.self) if a.input_scale == 1 else None


def _celu(tape: Tape, a: Arguments) -> str | None:
    if a.alpha <= 0:
        return None
    return _times(tape, tape.node("Elu", _times(tape, a.self, 1 / a.alpha, a.self)), a.alpha, a.self)


def _rrelu(tape: Tape, a: Arguments) -> str | None:
    return None if a.training else tape.node("PRelu", a.self, _number((a.lower + a.upper) / 2, a.self))


def _clamp(tape: Tape, a: Arguments) -> str | None:
    if any(isinstance(limit, Tensor) and limit.numel() > 1 for limit in (a.min, a.max)):
        return None
    return _plain("Clip", "min", "max")(tape, a)


def _hard_sigmoid(tape: Tape, a: Arguments) -> str:
    zero, three, six = (_number(value, a.self) for value in (0, 3, 6))
    return tape.node("Div", tape.node("Clip", tape.node("Add", a.self, three), zero, six), six)


def _softplus(tape: Tape, a: Arguments) -> str:
    if a.threshold < _SOFTPLUS_THRESHOLD:
        raise unsupported(
            f"has a softplus that jumps at its threshold of {a.threshold:g}, which advaudit cannot bound",
            f"Use the default threshold of {_SOFTPLUS_THRESHOLD}.",
        )
    source = tape.read(a.self)
    inner = _times(tape, source, a.beta, a.self)
    curve = tape.node("Softplus", inner)
    below = curve if a.beta == 1 else tape.node("Div", curve, _number(a.beta, a.self))
    return tape.node("Where", tape.node("Greater", inner, _number(a.threshold, a.self)), source, below)


def _addmm(tape: Tape, a: Arguments) -> str:
    if a.alpha != 1 or a.beta != 1:
        product = _times(tape, tape.node("MatMul", a.mat1, a.mat2), a.alpha, a.mat1)
        return tape.node("Add", product, _times(tape, a.self, a.beta, a.mat1))
    turned = not tape.varies(a.mat2)  # back to how a dense layer stores its weights
    right = a.mat2.T if turned else a.mat2
    return tape.node("Gemm", a.mat1, right, a.self, transB=int(turned))


def _bmm(tape: Tape, a: Arguments) -> str:
    """A matrix that PyTorch has repeated for each sample is given once."""
    sides = (one[0] if not tape.varies(one) and (one == one[0]).all() else one for one in (a.self, a.mat2))
    return tape.node("MatMul", *sides)


def _per_axis(values: Sequence[int], axes: int = 2) -> list[int]:
    return list(values) * (axes if len(values) == 1 else 1)


def _convolution(tape: Tape, a: Arguments) -> str:
    if a.transposed:
        return tape.node("ConvTranspose", a.input)
    strides, pads, dilations = (
        _per_axis(one, a.weight.ndim - 2) for one in (a.stride, a.padding, a.dilation)
    )
    return tape.node(
        "Conv", a.input, a.weight, a.bias, strides=strides, pads=pads * 2, dilations=dilations, group=a.groups
    )


def _batch_norm(tape: Tape, a: Arguments) -> str | None:
    if getattr(a, "training", False):
        raise unsupported(
            "normalises by the statistics of its input",
            "Use batch normalisation with running statistics, in evaluation mode.",
        )
    gain = torch.ones_like(a.running_var) if a.weight is None else a.weight
    shift = torch.zeros_like(a.running_var) if a.bias is None else a.bias
    variance = a.running_var.double() + a.eps  # an attribute would round epsilon to float32
    if any(map(tape.varies, (gain, shift, a.running_mean, a.running_var))):
        return None
    return tape.node("BatchNormalization", a.input, gain, shift, a.running_mean, variance, epsilon=0.0)


def _pool(tape: Tape, op: str, images: Tensor, **settings: object) -> str:
    """PyTorch also pools a tensor of three axes over its last two."""
    if images.ndim == 4:
        return tape.node(op, images, **settings)
    pooled = tape.node(op, images.unsqueeze(1), **settings)
    return tape.node("Squeeze", pooled, np.array([1]))


def _window(a: Arguments) -> dict[str, object]:
    return {
        "kernel_shape": _per_axis(a.kernel_size),
        "strides": _per_axis(a.stride or a.kernel_size),
        "pads": _per_axis(a.padding) * 2,
        "ceil_mode": int(a.ceil_mode),
    }


def _max_pool(tape: Tape, a: Arguments) -> str:
    return _pool(tape, "MaxPool", a.self, **_window(a), dilations=_per_axis(a.dilation))


def _average_pool(tape: Tape, a: Arguments) -> str:
    if a.divisor_override is None:
        return _pool(tape, "AveragePool", a.self, **_window(a), count_include_pad=int(a.count_include_pad))
    # A window's sum is its mean times the number of entries that it covers.
    ones = torch.ones(1, *a.self.shape[-2:], dtype=torch.float64)
    factor = torch.ops.aten.avg_pool2d(**vars(a) | {"self": ones})[0]
    return tape.node("Mul", _pool(tape, "AveragePool", a.self, **_window(a)), factor)


def _even_pool(op: str) -> Translation:
    """An adaptive pool whose windows tile the image."""

    def rule(tape: Tape, a: Arguments) -> str | None:
        window, rest = np.divmod(a.self.shape[-2:], a.output_size)
        settings = {"kernel_shape": window.tolist(), "strides": window.tolist()}
        return None if rest.any() else _pool(tape, op, a.self, **settings)

    return rule


def _adaptive_average_pool(tape: Tape, a: Arguments) -> str:
    """Uneven windows become two matrix products."""
    if even := _even_pool("AveragePool")(tape, a):
        return even
    down, across = (
        torch.adaptive_avg_pool1d(torch.eye(old, dtype=torch.float64), new)
        for old, new in zip(a.self.shape[-2:], a.output_size, strict=True)
    )
    return tape.node("MatMul", tape.node("MatMul", down.T, a.self), across)


TRANSLATIONS: dict[str, Translation] = {
    "_adaptive_avg_pool2d": _adaptive_average_pool,
    "_batch_norm_no_update": _batch_norm,
    "_convolution": _convolution,
    "_log_softmax": lambda tape, a: tape.node("LogSoftmax", a.self, axis=a.dim),
    "_native_batch_norm_legit": _batch_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_prelu_kernel": _plain("PRelu", "weight"),
    "_softmax": lambda tape, a: tape.node("Softmax", a.self, axis=a.dim),
    "adaptive_max_pool2d": _even_pool("MaxPool"),
    "add": _sum("Add"),
    "addcmul": _addcmul,
    "addmm": _addmm,
    "amax": _reduce("ReduceMax"),
    "argmax": _argmax,
    "avg_pool2d": _average_pool,
    "bmm": _bmm,
    "cat": _concatenate,
    "celu": _celu,
    "clamp": _clamp,
    "clamp_max": _plain("Min", "max"),
    "clamp_min": _plain("Max", "min"),
    "constant_pad_nd": _pad,
    "convolution": _convolution,
    "div": _divide,
    "elu": _scaled_elu,
    "erf": _plain("Erf"),
    "gelu": lambda tape, a: tape.node("Gelu", a.self, approximate=a.approximate),
    "hardsigmoid": _hard_sigmoid,
    "hardtanh": _plain("Clip", "min_val", "max_val"),
    "leaky_relu": _plain("PRelu", "negative_slope"),
    "log": _plain("Log"),
    "max": _extreme("Max"),
    "max_pool2d_with_indices": _max_pool,
    "maximum": _extreme("Max"),
    "mean": _reduce("ReduceMean"),
    "min": _extreme("Min"),
    "minimum": _extreme("Min"),
    "mm": _plain("MatMul", "mat2"),
    "mul": _plain("Mul", "other"),
    "mv": _plain("MatMul", "vec"),
    "native_batch_norm": _batch_norm,
    "native_dropout": _plain("Identity"),  # the recorder refuses it in training mode
    "neg": _plain("Neg"),
    "pow": lambda tape, a: _plain("Pow", "exponent")(tape, a) if isinstance(a.self, Tensor) else None,
    "relu": _plain("Relu"),
    "rrelu_with_noise": _rrelu,
    "rsub": _sum("Sub", swapped=True),
    "sigmoid": _plain("Sigmoid"),
    "silu": lambda tape, a: tape.node("Swish", a.self),
    "softplus": _softplus,
    "sub": _sum("Sub"),
    "sum": _reduce("ReduceSum"),
    "tanh": _plain("Tanh"),
    "threshold": lambda tape, a: _plain("Max", "value")(tape, a) if a.threshold == a.value else None,
}
