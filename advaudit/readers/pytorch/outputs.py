"""Find the class scores, and the names of the classes, in what a module gives."""

from collections import Counter
from collections.abc import Mapping

from torch import Tensor, nn

from advaudit.readers.hints import Hints
from advaudit.readers.onnx.errors import GraphError


def named_outputs(output: object) -> dict[str, Tensor]:
    """The tensors in a module's result, by key, field or position."""
    entries: Mapping[object, object]
    if isinstance(output, Tensor):
        return {"0": output}
    if isinstance(output, Mapping):
        entries = output
    elif isinstance(output, list | tuple):
        entries = dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    else:
        entries = {**getattr(output, "__dict__", {}), "logits": getattr(output, "logits", None)}
    found = {str(name): value for name, value in entries.items() if isinstance(value, Tensor)}
    if not found:
        raise GraphError(f"returns a {type(output).__name__}. Make forward() return the class scores.")
    return found


def choose_output(name: str, output: object, hints: Hints) -> str | None:
    """Which tensor of this result to audit, or None if there is only one."""
    found = named_outputs(output)
    wanted = hints.named_output(name, list(found))
    if len(found) == 1:
        return None
    if wanted is None and "logits" in found:
        return "logits"
    shapes = {key: tuple(one.shape[1:]) for key, one in found.items() if one.ndim and one.is_floating_point()}
    return wanted or hints.fitting_output(name, shapes)


def class_names(module: nn.Module, count: int) -> tuple[str, ...] | None:
    """The names in a Hugging Face configuration. One that repeats, as "crane" does, gets its number."""
    table = getattr(getattr(module, "config", None), "id2label", None)
    if not isinstance(table, Mapping) or len(table) != count:
        return None
    names = [table.get(at, table.get(str(at))) for at in range(count)]
    if None in names or names == [f"LABEL_{at}" for at in range(count)]:
        return None
    uses = Counter(names)
    return tuple(str(name) if uses[name] == 1 else f"{name} ({at})" for at, name in enumerate(names))
