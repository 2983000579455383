"""What can be said of a model without data."""

from collections.abc import Callable
from typing import Any

from advaudit.families.registry import family_of
from advaudit.readers.hints import Hints
from advaudit.readers.models import read_model
from advaudit.results.report import Inspection
from advaudit.workflows.describe import describe_lipschitz, describe_model


def run_inspection(
    model: Any,
    input_shape: tuple[int, ...] | None,
    trust_pickle: bool,
    announce: Callable[[str], None],
    output: str | None = None,
) -> Inspection:
    """`announce` is called with the name of each stage after the model has been read."""
    family = family_of(
        read_model(model, trust_pickle=trust_pickle, sample_shape=input_shape, hints=Hints(output))
    )
    announce("lipschitz")
    return Inspection(describe_model(family), describe_lipschitz(family), family.facts())
