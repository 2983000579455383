"""A curve as a terminal shows it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table
from rich.text import Text

from advaudit.report import terminal
from advaudit.report.curve_trace import CurveTrace, trace_curve
from advaudit.report.terminal import COLOURS, bullets, indented, spaced, table, text
from advaudit.report.wording import curve_text, notes
from advaudit.results.curve import Curve
from advaudit.results.formatting import exact_percent

HEIGHT = 15  # lines, a multiple of the five steps of the axis
GUTTER = 5  # columns left of the drawing
TICK_SPACING = 11  # columns, enough for any number
Mark = tuple[str, str]  # a character and its style; the characters differ, so that no colour is needed
ERRORS, UNDECIDED, BAND = ("█", COLOURS["attacked"]), ("▒", COLOURS["undecided"]), ("░", "blue")
SHIFT, LIMIT, EMPTY = ("•", "bold"), ("╌", "bold"), (" ", "")


def curve_view(curve: Curve, verbose: bool = False) -> RenderableType:
    """Without `verbose`, only the assumptions that say what the adversary may move are listed."""
    remarks = notes.run_notes(curve) if verbose else notes.essentials(curve)
    return spaced(
        [terminal.header(curve)],
        _answer(curve),
        [Drawing(curve)],
        [indented(_points(curve))],
        bullets("Notes", [*curve_text.reading(curve), *remarks]),
        bullets("Assumptions", curve.assumptions if verbose else ()),
        [text(curve_text.answer(curve), "bold")] if curve.claim and curve.data.held_out else [],  # for a log
    )


@dataclass(frozen=True)
class Drawing:
    """Stacked areas as wide as the terminal. What is left blank above them is certified."""

    curve: Curve

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        width = max(TICK_SPACING, options.max_width - GUTTER - 2)
        trace = trace_curve(self.curve, width)
        for line, marks in reversed(list(enumerate(self._cells(trace), 1))):
            label = "│" if line % (HEIGHT // 5) else f"{exact_percent(trace.top * line / HEIGHT)}┤"
            yield Text.assemble((label.rjust(GUTTER), "dim"), *marks, no_wrap=True)
        ticks = _ticks(trace)
        axis = "".join("┬" if column in ticks else "─" for column in range(width))
        yield Text("0%└".rjust(GUTTER) + axis, "dim", no_wrap=True)
        labels = ""
        for column, label in ticks.items():
            labels = (
                labels.ljust(min(GUTTER + column - len(label) // 2, options.max_width - len(label))) + label
            )
        yield Text(labels, "dim", no_wrap=True)
        yield text(curve_text.axis(self.curve).center(width + 2 * GUTTER).rstrip(), "dim")
        yield indented(self._legend())

    def _cells(self, trace: CurveTrace) -> list[list[Mark]]:
        """From the bottom up, with each share rounded to the nearest line."""
        areas = [(trace.errors, ERRORS), (trace.unproven, UNDECIDED), (trace.band, BAND)]
        cells = [
            [
                next((mark for tops, mark in areas if tops is not None and tops[column] >= height), EMPTY)
                for column in range(len(trace.eps))
            ]
            for height in ((line + 0.5) / HEIGHT * trace.top for line in range(HEIGHT))
        ]

        def line_of(share: float) -> list[Mark]:
            return cells[max(0, round(share / trace.top * HEIGHT) - 1)]

        if self.curve.claim is not None and trace.band is not None:
            limit = line_of(self.curve.claim.max_risk)
            limit[:] = [LIMIT if mark == EMPTY or at % 6 == 0 else mark for at, mark in enumerate(limit)]
        for point in self.curve.points:
            if point.shift_risk_upper is not None:
                line_of(point.shift_risk_upper)[_column(trace, point.eps)] = SHIFT
        return cells

    def _legend(self) -> Text:
        entries = [(ERRORS, "attacked or misclassified"), (UNDECIDED, "undecided")]
        if self.curve.band_width is not None:
            entries += [(BAND, "band"), (SHIFT, "shift risk")]
            entries += [(LIMIT, "limit")] if self.curve.claim else []
        return Text("  ").join(Text.assemble(mark, f" {name}") for mark, name in entries)


def _column(trace: CurveTrace, eps: float) -> int:
    return int(abs(trace.eps - eps).argmin())


def _ticks(trace: CurveTrace) -> dict[int, str]:
    """Round values of ε by column, far enough apart for their labels."""
    first, last = float(trace.eps[0]), float(trace.eps[-1])
    most = max(1, len(trace.eps) // TICK_SPACING)
    if trace.logarithmic:
        powers = range(math.ceil(math.log10(first)), math.floor(math.log10(last)) + 1)
        values = [10.0**power for power in powers[:: math.ceil(len(powers) / most)]]
    else:
        unit = 10.0 ** math.floor(math.log10(last) - math.log10(most))
        step = next(unit * factor for factor in (1, 2, 2.5, 5, 10) if unit * factor * most >= last * 0.999)
        values = [step * index for index in range(int(last / step + 1e-9) + 1)]
    return {_column(trace, value): f"{value:g}" for value in values}


def _answer(curve: Curve) -> Iterator[RenderableType]:
    yield text(curve_text.answer(curve), "bold")
    yield from map(text, curve_text.first_lines(curve))
    for check in curve.gate.checks if curve.gate else ():
        yield from terminal.check_lines(check)
    yield from terminal.alerts(curve)


def _points(curve: Curve) -> Table:
    headers, rows = curve_text.point_table(curve)
    grid = table(*(f">{header}" for header in headers))
    for row in rows:
        grid.add_row(*map(text, row))
    return grid
