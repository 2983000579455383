"""The table that flows from one transformer to the next, and what its steps ask of each raw column."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from advaudit.core.columns import InputColumn
from advaudit.core.preprocessing import Feature, Preprocessing, SharedArray
from advaudit.core.steps import Bins, Impute, Lookup, Step
from advaudit.families.network.model import Network
from advaudit.readers.sklearn.inert import UnsupportedSteps
from advaudit.results.counts import Label

Cell = Label | None  # None is a missing cell


@dataclass(frozen=True)
class Wire:
    """One column of that table. Until a step shows whether it holds numbers or text, its imputations wait."""

    feature: Feature
    fills: tuple[tuple[Cell, Label], ...] = ()  # each marker of a missing cell, and what replaces it

    @property
    def is_raw(self) -> bool:
        return not self.feature.steps

    def filled(self, cell: Cell) -> Cell:
        for marker, value in self.fills:
            cell = value if cell == marker else cell
        return cell


@dataclass(frozen=True)
class Flow:
    wires: tuple[Wire, ...]
    tail: tuple[Network, ...] = ()  # applied to the wires in turn, from the first step that mixes columns
    sparse: bool = False

    @property
    def size(self) -> int:
        return self.tail[-1].out_size if self.tail else len(self.wires)

    def select(self, indices: Sequence[int]) -> Flow:
        return replace(self, wires=tuple(self.wires[at] for at in indices))


@dataclass
class _Use:
    """How the steps so far take one raw column."""

    numeric: bool = False
    coded: bool = False  # its numbers name categories
    kept: bool = False  # it was not dropped by name, so it is expected even if no feature reads it
    texts: dict[Label, int] = field(default_factory=dict)  # the position of each category
    codes: set[Label] | None = None  # those that every strict encoder takes; None if any will do
    rejects_unknown: bool = False
    rejects_missing: bool = False
    missing_is_none: bool = False


class RawColumns:
    """Collects what the steps of one model do with each of its input columns."""

    def __init__(self, size: int) -> None:
        self._uses = [_Use() for _ in range(size)]
        self._arrays: list[SharedArray] = []
        self._checked: list[Feature] = []

    def flow(self) -> Flow:
        return Flow(tuple(Wire(Feature(column)) for column in range(len(self._uses))))

    def number(self, wire: Wire) -> Feature:
        """The wire as the input of a step that computes with it."""
        if wire.is_raw:
            self._uses[wire.feature.column].numeric = True
        return _imputed(wire)

    def then(self, wire: Wire, *steps: Step) -> Wire:
        return Wire(self.number(wire).then(*steps))

    def as_one_array(self, flow: Flow, floating: bool = False) -> Flow:
        """The table once a transformer has put its columns into one array, and so into one type."""
        if not flow.wires:
            return flow
        wires = tuple(replace(wire, feature=wire.feature.put_into(len(self._arrays))) for wire in flow.wires)
        self._arrays.append(SharedArray(tuple(wire.feature for wire in flow.wires), floating))
        return replace(flow, wires=wires)

    def keep(self, wire: Wire) -> None:
        self._uses[wire.feature.column].kept = True

    def fitted_on_none(self, wire: Wire) -> None:
        self._uses[wire.feature.column].missing_is_none = True

    def forbid_missing(self, wire: Wire) -> None:
        """Note that a step raises an error if a missing cell is still missing on this wire."""
        if wire.filled(None) is None and not wire.feature.is_reproducible:  # a curve can make NaN of a number
            self._checked.append(wire.feature)
        if wire.filled(None) is None and math.isnan(wire.feature.forward(np.array([math.nan]))[0]):
            self._uses[wire.feature.column].rejects_missing = True

    def is_missing(self, wire: Wire, marker: Cell) -> Wire:
        """The indicator of the cells that equal `marker`."""
        none = np.empty(0)
        if marker is None:
            feature = self.number(wire) if wire.fills else wire.feature
            return Wire(feature.then(Lookup(none, none, 0.0, missing=1.0)))
        if isinstance(marker, str):
            return Wire(self.encode(wire, [marker], lambda cell: float(cell == marker), strict=False))
        return self.then(wire, Lookup(np.array([float(marker)]), np.ones(1), 0.0, missing=0.0))

    def encode(
        self, wire: Wire, categories: Sequence[Cell], value: Callable[[Cell], float], strict: bool
    ) -> Feature:
        """The feature that gives each cell its `value`. A `strict` encoder fails on any other category."""
        use, unknown = self._uses[wire.feature.column], value(math.inf)  # no category is infinite
        known = [one for one in categories if one is not None]
        if strict and None not in categories:
            self.forbid_missing(wire)
        if any(isinstance(one, str | bool) for one in known) and wire.is_raw:
            for one in (*known, *(marker for marker, _ in wire.fills if marker is not None)):
                use.texts.setdefault(one, len(use.texts))
            use.rejects_unknown |= strict
            positions = np.arange(len(use.texts), dtype=float)
            values = np.array([value(wire.filled(one)) for one in use.texts])
            return wire.feature.then(Lookup(positions, values, unknown, value(wire.filled(None))))
        if any(isinstance(one, str) for one in known):
            raise UnsupportedSteps("an encoder of text behind a step that gives numbers")
        if not any(isinstance(step, Bins) for step in wire.feature.steps):
            use.coded = True
        if strict and wire.is_raw:
            taken = {*known, *(marker for marker, _ in wire.fills if marker is not None)}
            use.codes = taken if use.codes is None else use.codes & taken
        keys = sorted(map(float, known))
        values = np.array([value(key) for key in keys])
        gap: Cell = None
        if isinstance(wire.filled(None), str):  # one imputer serves columns of text and of codes alike
            wire, gap = Wire(wire.feature), wire.filled(None)
        return self.then(wire, Lookup(np.array(keys), values, unknown, value(gap))).feature

    def finish(self, flow: Flow, takes_missing: bool = False) -> Preprocessing:
        """`takes_missing` says whether the estimator that follows accepts NaN."""
        features = tuple(map(self.number, flow.wires))
        plain = Preprocessing((), features)
        at_missing = plain.propagate(lambda _: np.array([math.nan]), lambda step, x: step(x))
        read = {feature.column for feature in features}
        for feature, result in zip(features, at_missing, strict=True):
            if math.isnan(result[0]) and not takes_missing:
                self._uses[feature.column].rejects_missing = True
        columns = tuple(_column(use, at in read) for at, use in enumerate(self._uses))
        return Preprocessing(columns, features, flow.sparse, tuple(self._arrays), tuple(self._checked))


def _imputed(wire: Wire) -> Feature:
    if any(isinstance(part, str) for fill in wire.fills for part in fill):
        raise UnsupportedSteps("a column of text that no encoder turns into numbers")
    steps = (
        Impute(float(value), math.nan if marker is None else float(marker)) for marker, value in wire.fills
    )
    return wire.feature.then(*steps)


def _column(use: _Use, is_read: bool) -> InputColumn:
    missing = not use.rejects_missing
    if use.texts and use.numeric:
        raise UnsupportedSteps("a column that one step takes as text and another as numbers")
    if use.texts:
        return InputColumn(
            "category", tuple(use.texts), not use.rejects_unknown, missing, use.missing_is_none
        )
    if use.coded:
        return InputColumn("code", tuple(sorted(use.codes or ())), use.codes is None, missing)
    if use.numeric or (use.kept and not is_read):
        return InputColumn(accepts_missing=missing)
    # Only an indicator reads such a column, so it may hold anything.
    return InputColumn("category" if is_read else "unused", (), True, missing)
