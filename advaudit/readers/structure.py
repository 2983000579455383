"""Try the ways of reading an opened model as a family, in order."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from advaudit.core.classifier import Classifier
from advaudit.errors import UnsupportedStructure

Opened = TypeVar("Opened")

# Takes the opened model, and the reasons why earlier readers could not bound it. Returns None for a model
# of another family, and raises UnsupportedStructure for one of its own that it cannot bound.
StructureReader = Callable[[Opened, tuple[str, ...]], Classifier | None]


def read_structure(model: Opened, readers: Sequence[StructureReader[Opened]]) -> Classifier:
    """The result of the first reader that succeeds. If none does, the first one's objection is raised.

    Any other error ends the search, so a damaged or unsafe model never reaches a later reader.
    """
    objections: list[UnsupportedStructure] = []
    for reader in readers:
        try:
            classifier = reader(model, tuple(objection.reason for objection in objections))
        except UnsupportedStructure as objection:
            objections.append(objection)
            continue
        if classifier is not None:
            objections.clear()  # their tracebacks lead back here, and would keep a copy of the weights
            return classifier
    raise objections[0]
