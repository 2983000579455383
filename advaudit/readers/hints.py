"""What the user and the data say about a model, where the model itself leaves it open."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from advaudit.core.aliases import Shape
from advaudit.core.dataset import Dataset
from advaudit.errors import InputError
from advaudit.results.counts import Label


@dataclass(frozen=True)
class Hints:
    """The data is read for them only if a reader asks."""

    output: str | None = None  # --output: a name, or a position from 0
    classes: Callable[[], Sequence[Label]] = tuple  # those of --classes or of the data's labels, if any
    features: Callable[[], Dataset | None] = lambda: None  # the data, read without regard to the model
    proving: bool = True  # if not, the reading only steers attacks, and need not hold for every input

    def named_output(self, model: str, names: Sequence[str]) -> str | None:
        """The output that --output asks for, if it is given."""
        if self.output is None or self.output in names:
            return self.output
        if self.output.isdecimal() and int(self.output) < len(names):
            return names[int(self.output)]
        raise InputError(
            f"--output: {model} has no output {self.output!r}. Give one of {_listed(names)}, "
            "or its position from 0."
        )

    def fitting_output(self, model: str, shapes: Mapping[str, Shape | None]) -> str:
        """The only output that fits the classes, given each one's shape for a sample, if that is known."""
        sizes = {
            name: None if shape is None else math.prod(shape)
            for name, shape in shapes.items()
            if shape is None or math.prod(shape) == max(shape, default=1)
        }
        found = list(sizes)
        if len(found) > 1 and None not in sizes.values() and (count := len(self.classes())):
            classes = {name: max(size or 0, 2) for name, size in sizes.items()}
            # The data may lack some of the model's classes.
            found = [name for name in found if classes[name] == count] or [
                name for name in found if classes[name] > count
            ]
        if len(found) != 1:
            raise InputError(
                f"{model} has several outputs ({_listed(list(shapes))}). "
                "Say which holds the class scores with --output NAME, or its position from 0."
            )
        return found[0]


NO_HINTS = Hints()


def output_note(name: str) -> str:
    return f"Of the model's outputs, {name!r} is audited."


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
