"""Quantised operators. Their whole numbers are held in float32, and rounding has the identity's gradient."""

from functools import partial

import onnx
import torch
from torch import Tensor

from advaudit.readers.onnx.executor import arithmetic, recurrent, spatial
from advaudit.readers.onnx.executor.arithmetic import straight_through
from advaudit.readers.onnx.executor.settings import Settings, TorchOperator, along


def _spread(values: Tensor, like: Tensor, axis: int, block: int) -> Tensor:
    """A scale or a zero point for the whole tensor, each entry of an axis, or each block along it."""
    if block:
        return values.repeat_interleave(block, axis).narrow(axis, 0, like.shape[axis])
    return along(values, axis, like.ndim)


def _centred(x: Tensor, zero: Tensor | None, axis: int = 1, block: int = 0) -> Tensor:
    return x.float() if zero is None else x.float() - _spread(zero.float(), x, axis, block)


def _real(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1, block: int = 0) -> Tensor:
    return _centred(x, zero, axis, block) * _spread(scale, x, axis, block)


def _quantised(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1, kind: torch.dtype = torch.uint8
) -> Tensor:
    limits = torch.iinfo(kind if zero is None else zero.dtype)
    steps = x.float() / along(scale, axis, x.ndim)
    offset = steps.new_zeros(()) if zero is None else along(zero.float(), axis, x.ndim)
    # The range comes first, since a quantiser leaves it to do the work of a ReLU.
    return straight_through(torch.round, steps.clamp(limits.min - offset, limits.max - offset)) + offset


def _quantise(node: Settings, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    kind = torch.int8 if node.get("output_dtype") == onnx.TensorProto.INT8 else torch.uint8
    return _quantised(x, scale, zero, node.get("axis", 1), kind)


def _dequantise(node: Settings, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    return _real(x, scale, zero, node.get("axis", 1), node.get("block_size", 0))


def _quantise_dynamically(node: Settings, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    x = x.float()
    low, high = x.detach().amin().clamp(max=0), x.detach().amax().clamp(min=0)
    scale = torch.where(high > low, (high - low) / 255, 1)
    zero = (-low / scale).round()
    return straight_through(lambda steps: (steps.round() + zero).clamp(0, 255), x / scale), scale, zero


def _integer_product(
    node: Settings, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


def _integer_convolution(
    node: Settings, x: Tensor, weight: Tensor, x_zero: Tensor | None = None, zero: Tensor | None = None
) -> Tensor:
    return spatial.convolve(node, _centred(x, x_zero), _centred(weight, zero, 0))


def _convolution(node: Settings, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, weight, scale, zero, y_scale, y_zero, *bias = inputs
    offsets = [one * x_scale * scale for one in bias if one is not None]
    result = spatial.convolve(node, _real(x, x_scale, x_zero), _real(weight, scale, zero, 0), *offsets)
    return _quantised(result, y_scale, y_zero)


def _gemm(node: Settings, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, *rest = inputs
    bias, scale, zero, *_ = (*rest, None, None, None)
    offset = None if bias is None else bias * (node.get("alpha", 1.0) * a_scale * b_scale)
    weight = _real(b, b_scale, b_zero, 0 if node.get("transB") else 1)
    result = arithmetic.gemm(node, _real(a, a_scale, a_zero), weight, offset)
    return result if scale is None else _quantised(result, scale, zero)


def _between(operator: TorchOperator, arity: int, node: Settings, *inputs: Tensor) -> Tensor:
    """An operator on real numbers, each of whose inputs and whose result has a scale and a zero point."""
    operands = [_real(inputs[at], inputs[at + 1], inputs[at + 2], -1) for at in range(0, 3 * arity, 3)]
    if last := node.get("channels_last"):
        operands = [operand.movedim(-1, 1) for operand in operands]
    result = operator(node, *operands)
    assert isinstance(result, Tensor)
    scale, zero, *_ = (*inputs[3 * arity :], None)
    assert scale is not None
    return _quantised(result.movedim(1, -1) if last else result, scale, zero)


def _concat(node: Settings, scale: Tensor, zero: Tensor, *inputs: Tensor) -> Tensor:
    parts = [_real(inputs[at], inputs[at + 1], inputs[at + 2]) for at in range(0, len(inputs), 3)]
    return _quantised(torch.cat(parts, node.get("axis")), scale, zero)


def _where(node: Settings, condition: Tensor, *inputs: Tensor) -> Tensor:
    return _between(lambda node, a, b: torch.where(condition, a, b), 2, node, *inputs)


def _softmax(node: Settings, x: Tensor) -> Tensor:
    own = Settings(node.attributes, node.get("opset", 13), 1)
    result = arithmetic.OPERATORS["Softmax"](own, x)
    assert isinstance(result, Tensor)
    return result


def _dynamic_lstm(node: Settings, x: Tensor, *inputs: Tensor) -> list[Tensor]:
    """Only the weights' quantisation is followed."""
    weights = [
        (stored.float() - zero.reshape(len(stored), 1, -1)).mul(scale.reshape(len(stored), 1, -1)).mT
        for stored, scale, zero in zip(inputs[:2], inputs[7::2], inputs[8::2], strict=True)
    ]
    return list(recurrent.OPERATORS["LSTM"](node, x, *weights, *inputs[2:6]))


_CONTRIBUTED: dict[str, TorchOperator] = {
    **{f"QLinear{name}": partial(_between, arithmetic.OPERATORS[name], 2) for name in ("Add", "Mul")},
    **{f"QLinear{op}": partial(_between, arithmetic.OPERATORS[op], 1) for op in ("LeakyRelu", "Sigmoid")},
    "DequantizeLinear": _dequantise,
    "DynamicQuantizeLSTM": _dynamic_lstm,
    "QGemm": _gemm,
    "QLinearAveragePool": partial(_between, spatial.average_pool, 1),
    "QLinearConcat": _concat,
    "QLinearGlobalAveragePool": partial(_between, spatial.global_average_pool, 1),
    "QLinearSoftmax": partial(_between, _softmax, 1),
    "QLinearWhere": _where,
    "QuantizeLinear": _quantise,
}

OPERATORS: dict[str, TorchOperator] = {
    **{f"com.microsoft.{name}": operator for name, operator in _CONTRIBUTED.items()},
    "ConvInteger": _integer_convolution,
    "DequantizeLinear": _dequantise,
    "DynamicQuantizeLinear": _quantise_dynamically,
    "MatMulInteger": _integer_product,
    "QLinearConv": _convolution,
    "QLinearMatMul": partial(_between, arithmetic.OPERATORS["MatMul"], 2),
    "QuantizeLinear": _quantise,
}
