"""Charts, drawn by matplotlib with no window and whatever the user's own matplotlibrc says."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from advaudit.report.curve_trace import trace_curve
from advaudit.report.escaping import shortened, xml_text
from advaudit.report.wording import curve_text
from advaudit.report.wording.next_step import risk_checks
from advaudit.results.formatting import confidence, exact_percent, number, percent
from advaudit.results.report import Report
from advaudit.results.section import Section

if TYPE_CHECKING:
    from advaudit.results.curve import Curve

# Told apart with any colour vision, in the order in which they add up to the risk.
COLOURS = {"misclassified": "#7b4173", "attacked": "#d55e00", "undecided": "#f0c24b", "certified": "#2f9e85"}
INK, MUTED, GRID, BLUE, PALE_BLUE = "#1c2430", "#5a6472", "#e2e6eb", "#2563a8", "#a9c6e8"
WIDTH = 4.6  # inches; narrow enough that the labels stay legible on a phone
_STYLE: Any = {
    "font.size": 10,
    "text.parse_math": False,  # a name between dollar signs is no formula
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "grid.color": GRID,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "advaudit",  # the same chart gives the same bytes
}


def verdict_bar(report: Report) -> bytes:
    """Draw the four shares in one bar, with the risk interval above it and the gate's limit across it."""
    with _chart(WIDTH, 1.5) as (figure, axes):
        start = 0.0
        for verdict, colour in COLOURS.items():
            share = getattr(report.samples, verdict) / report.data.n
            axes.barh(0, share, 1, left=start, color=colour)
            start += share
        if (risk := report.adversarial_risk) is not None:
            axes.plot(risk, [0.85, 0.85], "|-", color=INK, linewidth=2, markersize=9, mew=2, clip_on=False)
            words = f"risk {percent(risk.lower, 'down')} to {percent(risk.upper, 'up')}"
            left = risk.lower < 0.55
            axes.text(risk.lower if left else risk.upper, 1.15, words, ha="left" if left else "right")
        limits = [check.limit for check in risk_checks(report) if 0 <= check.limit <= 1]
        if limits:
            limit = min(limits)
            axes.vlines(limit, -1.1, 0.6, INK, "dashed", linewidth=1.2, clip_on=False)
            side = "left" if limit < 0.7 else "right"
            words = f"limit {exact_percent(limit)}"
            axes.text(limit + (0.015 if side == "left" else -0.015), -0.92, words, ha=side, va="center")
        axes.set(xlim=(0, 1), ylim=(-1.25 if limits else -0.65, 1.6 if risk else 0.65), yticks=[])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.spines["left"].set_visible(False)
        return _saved(figure, "svg")


def terms(section: Section) -> bytes:
    """Draw a bound's terms on a logarithmic scale, against 1."""
    rows = section.terms
    with _chart(WIDTH, 2.3) as (figure, axes):
        floor, lengths = _decades([row.value for row in rows])
        colours = [COLOURS["attacked"] if (row.value or 0) >= 1 else BLUE for row in rows]
        bars = axes.barh(
            [f"{row.symbol} {row.name}" for row in rows], lengths, 0.62, left=floor, color=colours
        )
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        axes.bar_label(bars, [number(row.value, "up") for row in rows], padding=4, size=9, bbox=backing)
        axes.axvline(0, color=INK, linestyle="dashed", linewidth=1)
        axes.set_xlim(floor, floor + 1.4 * max(*lengths, -floor))
        axes.invert_yaxis()
        axes.tick_params("y", length=0, labelcolor=INK)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.xaxis.set_major_formatter(FuncFormatter(_power_of_ten))
        return _saved(figure, "svg")


def norms(report: Report) -> bytes:
    """Draw both norms of each layer, by its number."""
    layers = report.model.layers
    with _chart(WIDTH, 2.3) as (figure, axes):
        values = [norm for layer in layers for norm in (layer.spectral_norm, layer.frobenius_norm)]
        floor, lengths = _decades(values)
        for side, (label, colour) in enumerate((("spectral", BLUE), ("Frobenius", PALE_BLUE))):
            places = [place + 0.82 + 0.36 * side for place in range(len(layers))]
            axes.bar(places, lengths[side::2], 0.36, floor, color=colour, label=f"{label} norm")
        axes.set(
            xlabel="layer", xlim=(0.2, len(layers) + 0.8), ylim=(floor, math.ceil(floor + max(1, *lengths)))
        )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.yaxis.set_major_formatter(FuncFormatter(_power_of_ten))
        axes.grid(axis="y")
        figure.legend(loc="outside upper center", ncols=2)
        return _saved(figure, "svg")


def risk_curve(curve: Curve, file_format: str) -> bytes:
    """Draw the risk against ε, as "png" or "svg"."""
    trace = trace_curve(curve, 500)
    eps, marks = trace.eps, [point.eps for point in curve.points]
    with _chart(7.5, 5) as (figure, axes):
        axes.fill_between(eps, trace.errors, color=COLOURS["attacked"], alpha=0.14, linewidth=0)
        axes.fill_between(eps, trace.errors, trace.unproven, color="#f8e4ae", label="undecided")
        axes.plot(
            eps, trace.errors, color=COLOURS["attacked"], linewidth=3, label="attacked or misclassified"
        )
        axes.plot(eps, trace.unproven, color=COLOURS["certified"], label="not certified")
        if trace.band is not None:
            axes.fill_between(eps, trace.unproven, trace.band, color=PALE_BLUE, alpha=0.4, linewidth=0)
            axes.plot(eps, trace.band, color=BLUE, label=f"risk at most ({confidence(curve.delta)} band)")
            shift = [point.shift_risk_upper or 0 for point in curve.points]
            axes.plot(marks, shift, "o", color=INK, markersize=4, label="shift risk at most", clip_on=False)
        _mark_claim(axes, curve)
        if trace.logarithmic:
            axes.set_xscale("log")
            axes.tick_params("x", which="minor", labelbottom=False)
        axes.set(xlim=(eps[0], eps[-1]), ylim=(0, trace.top * 1.02), xlabel=curve_text.axis(curve))
        axes.set_ylabel("share of samples")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=None))
        axes.grid()
        paths = (curve.model.path or "a model in memory", curve.data.path or "data in memory")
        names = (shortened(PurePath(path).name, 32) for path in paths)
        axes.set_title(xml_text(" on ".join(names)) + f"\n{curve_text.caption(curve)}", loc="left", size=11)
        figure.legend(loc="outside lower center", ncols=3, fontsize=9)
        return _saved(figure, file_format)


def _mark_claim(axes: Axes, curve: Curve) -> None:
    if (claim := curve.claim) is None or not curve.data.held_out:
        return
    option = "--max-class-risk" if claim.max_risk == claim.max_class_risk else "--max-risk"
    label = f"{option} {claim.max_risk:.12g}"
    axes.axhline(claim.max_risk, color=INK, linestyle="dashed", linewidth=1, label=label)
    if claim.eps is not None and not claim.unbounded:
        label = f"met up to ε = {number(claim.eps, 'down')}"
        axes.plot(
            claim.eps, claim.max_risk, "D", color=BLUE, markeredgecolor="white", markersize=9, label=label
        )


@contextmanager
def _chart(width: float, height: float) -> Iterator[tuple[Figure, Axes]]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        figure = Figure((width, height), layout="constrained")
        yield figure, figure.add_subplot()


def _saved(figure: Figure, file_format: str) -> bytes:
    content = io.BytesIO()
    undated = dict.fromkeys(("Date", "Creator", "Format", "Type")) if file_format == "svg" else None
    figure.savefig(content, format=file_format, dpi=160, metadata=undated)
    return content.getvalue()


def _decades(values: Sequence[float | None]) -> tuple[int, list[float]]:
    """Return the power of ten at which bars start, and each one's length in decades.

    They go on a linear axis, since a logarithmic one overflows on the terms of a deep network.
    """
    powers = [math.log10(value) if value and math.isfinite(value) else None for value in values]
    floor = math.floor(min([0, *(power for power in powers if power is not None)]) - 0.2)
    return floor, [0 if power is None else power - floor for power in powers]


def _power_of_ten(power: float, _: object) -> str:
    return f"{10.0**power:g}" if abs(power) < 4 else f"1e{power:.0f}"
