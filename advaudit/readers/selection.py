"""The classes that --source and --target name, and the rows that they leave to audit."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from advaudit.core.dataset import Dataset
from advaudit.errors import InputError
from advaudit.options import suggestion
from advaudit.readers.data.labels import canonical_label
from advaudit.results.counts import Label
from advaudit.results.formatting import listed


def class_numbers(names: Sequence[str], classes: Sequence[Label], option: str) -> tuple[int, ...]:
    """Return the numbers of the named classes, ascending. `option` is the flag that named them."""
    known = {canonical_label(label): number for number, label in enumerate(classes)}
    exact = {str(label): number for number, label in enumerate(classes)}
    if not names:
        raise InputError(f"{option}: the list is empty. Name a class, or leave the option out.")
    found = set()
    for name in names:
        if (number := exact.get(name, known.get(canonical_label(name)))) is None:
            raise InputError(
                f"{option}: the model has no class {name!r}. Its classes are {listed(classes)}."
                f"{suggestion(name, exact)}"
            )
        found.add(number)
    return tuple(sorted(found))


def excluded_classes(
    classes: Sequence[Label], source: Sequence[str] | None, target: Sequence[str] | None
) -> frozenset[int]:
    """Return the numbers of the classes that are not a source, or are a target."""
    every = frozenset(range(len(classes)))
    sources = every if source is None else frozenset(class_numbers(source, classes, "--source"))
    targets = () if target is None else class_numbers(target, classes, "--target")
    if not (audited := sources.difference(targets)):
        named = "every class" if source is None else "every class of --source"
        raise InputError(
            f"--target names {named}, and rows labelled with a target are left out, so none would remain. "
            "Give --target the classes that the adversary wants the model to answer."
        )
    return every - audited


def without_classes(data: Dataset, classes: Sequence[Label], excluded: Collection[int]) -> Dataset:
    """Return the rows whose label is none of the `excluded` class numbers."""
    rows = np.flatnonzero(~np.isin(data.y.numpy(), list(excluded)))
    audited = listed([label for number, label in enumerate(classes) if number not in excluded])
    if not len(rows):
        raise InputError(
            f"{data.path or 'The data'}: no row is labelled {audited}, so --source and --target leave "
            "nothing to audit."
        )
    note = f"Kept the {len(rows):,} of the {len(data):,} rows that are labelled {audited}."
    return replace(data.select(rows), notes=(*data.notes, note))
