"""Find the input that a module takes, which PyTorch does not record, by trying the plausible ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from advaudit.core.aliases import Shape
from advaudit.errors import InputError
from advaudit.readers.onnx.signature import candidate_shapes
from advaudit.readers.pytorch.source import LoadedModule, summary, tensors

_USUAL_SIDES = (32, 28, 8, 64, 224, 16, 96, 128)


@dataclass(frozen=True, eq=False)
class ExampleBatch:
    batch: Tensor
    assumed: bool = False  # neither the model nor the data fixes the size
    result: object = None  # what the module returns for it, if it has been run


def find_example(source: LoadedModule, module: nn.Module, sample_shape: Shape | None) -> ExampleBatch:
    """A batch that the module runs on: of two samples if it can, so that any mixing of them shows."""
    dtype = next((one.dtype for one in tensors(module) if one.is_floating_point()), torch.float32)
    if source.example:
        return ExampleBatch(torch.zeros(source.example, dtype=dtype))
    first = next((one for one in module.parameters() if one.ndim > 1), torch.empty(0))
    shapes = list(dict.fromkeys(_candidates(first, sample_shape or _configured_shape(module))))
    if sample_shape and len(squeezed := tuple(length for length in sample_shape if length > 1)) == 2:
        shapes.append(squeezed)  # a recurrent network reads a grey image row by row
    errors = []
    for size in (2, 1):
        for shape in shapes:
            batch = torch.zeros(size, *shape, dtype=dtype)
            try:
                output = module(batch.clone())
            except Exception as error:  # a wrong shape, in the words of torch or of the user's code
                errors.append(error)
                continue
            if _answers_each_sample(output, size):
                return ExampleBatch(batch, sample_shape is None and first.ndim > 2, output)
    cause = f" ({summary(errors[0])})" if errors else ""
    if sample_shape is None:
        raise InputError(
            f"{source.name} does not record its input shape, and no usual one fits{cause}. "
            "Audit it with data, or export it to ONNX."
        )
    raise InputError(
        f"{source.name} gives no row of class scores for the data's samples, of shape {sample_shape}{cause}. "
        "Check that the model and the data belong together."
    )


def _configured_shape(module: nn.Module) -> Shape | None:
    """The shape of the images that a timm or Hugging Face model was trained on."""
    if size := getattr(module, "pretrained_cfg", {}).get("input_size"):
        return tuple(size)
    config = getattr(module, "config", None)
    side = getattr(config, "image_size", None)
    return (getattr(config, "num_channels", 3), side, side) if isinstance(side, int) else None


def _candidates(first: Tensor, sample_shape: Shape | None) -> Iterator[Shape]:
    """The sample shapes to try, likeliest first, going by the first layer's weights."""
    given, spatial = candidate_shapes(sample_shape), first.ndim - 2
    if spatial > 0:
        yield from (shape for shape in given if len(shape) == 1 + spatial and shape[0] == first.shape[1])
        yield from given
        if sample_shape is None:
            channels = first.shape[1]
            # A 7 × 7 stem is ImageNet's, and single channels are MNIST's.
            likeliest = 28 if channels == 1 else 32
            if first.shape[-1] >= 7 and channels == 3:
                likeliest = 224
            sides = (likeliest, *_USUAL_SIDES, *range(1, 300 if spatial == 1 else 65))
            yield from ((channels, *[side] * spatial) for side in sides)
            yield from ((side**spatial * channels,) for side in _USUAL_SIDES)
    elif spatial == 0:
        flat = (first.shape[1],)
        # Data of another size is left for the data reader to explain, unless the module takes it as it is.
        yield from [flat, *given] if math.prod(sample_shape or flat) == flat[0] else [*given, flat]
        yield from candidate_shapes(flat)
    else:
        yield from given


def _answers_each_sample(output: object, size: int) -> bool:
    """Whether there is one row of scores a sample. A dense layer also runs on each row of an image."""
    if not isinstance(output, Tensor):
        return True
    lengths = [length for length in output.shape if length > 1]
    return len(lengths) <= 1 if size == 1 else len(lengths) <= 2 and output.shape[:1] == (size,)
