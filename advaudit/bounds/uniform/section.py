"""The uniform bound in words and formulas, as a `Section` of the report."""

from __future__ import annotations

import math

from advaudit.bounds.uniform.best import needed
from advaudit.results.formatting import number
from advaudit.results.report import Report
from advaudit.results.section import Row, Section
from advaudit.results.uniform import MarginTerms, OccamTerms, UniformRisk

TITLE = "Uniform bound"
UPPER = "uniform_bound.upper"
_NAMES = {"margin": "margin bound", "occam": "Occam bound"}


def uniform_section(report: Report) -> Section:
    bound = report.uniform_bound
    figures = {UPPER: bound.upper}
    terms = bound.margin if bound.method == "margin" else bound.occam
    if bound.method is None or terms is None:
        return Section(f"{TITLE} (ours)", skipped=bound.reason, figures=figures)
    if isinstance(terms, MarginTerms):
        first = Row("U1", "empirical loss", "Ĝ, the posterior's mean", terms.empirical)
        costs = [("complexity", "(KL + choices) / n", terms.divergence + terms.choices)]
        costs.append(("confidence", "ln(4√n / δ) / n", terms.confidence))
        formula = "kl⁻¹(U1, U2 + U3) / Φ(s)"
    else:
        first = Row("U1", "empirical risk", "share not certified", terms.empirical)
        costs = [("complexity", "B · ln 2 / n", terms.bits * math.log(2))]
        costs.append(("confidence", "ln(2 / δ) / n", terms.confidence))
        formula = "kl⁻¹(U1, U2 + U3)"
    rest = (Row(f"U{at}", name, text, nats / terms.n) for at, (name, text, nats) in enumerate(costs, 2))
    rows = first, *rest
    return Section(
        title=f"{TITLE} (ours, not the paper's: the {_NAMES[bound.method]})",
        terms=rows,
        totals=(Row("", "bound", formula, bound.upper),),
        sentences=(_meaning(bound, rows),),
        brief=(_brief(bound, rows),),
        constants=_constants(terms),
        fine_print=_other(bound),
        figures=figures,
    )


def _largest(rows: tuple[Row, ...]) -> Row:
    return max(rows, key=lambda row: row.value or 0)


def _brief(bound: UniformRisk, rows: tuple[Row, ...]) -> str:
    if bound.samples_needed is None:
        state = "Vacuous at this U1, whatever n" if bound.vacuous else "Holds on training data too"
    else:
        state = f"Vacuous below about {number(bound.samples_needed)} samples"
    return f"{state}. {_largest(rows).symbol} is the largest term."


def _meaning(bound: UniformRisk, rows: tuple[Row, ...]) -> str:
    largest = _largest(rows)
    loose = f"The largest term is {largest.symbol} ({largest.name})."
    if not bound.vacuous:
        return f"Holds on training data too. {loose}"
    if bound.samples_needed is None:
        return f"Vacuous, and more data alone would not cure it. {loose}"
    half = min(needed(bound, 0.5).values())
    further = f", and to ½ at {number(half, 'up', 2)}" if math.isfinite(half) else ""
    samples = number(bound.samples_needed)
    return f"Vacuous. {loose} It would fall below 1 at about {samples} samples{further}."


def _constants(terms: MarginTerms | OccamTerms) -> tuple[tuple[str, str], ...]:
    values: dict[str, float] = {"n": terms.n}
    if isinstance(terms, MarginTerms):
        values |= {"KL": terms.divergence, "choices": terms.choices, "Φ(s)": terms.divisor}
    else:
        values["B"] = terms.bits
    return tuple((symbol, number(value)) for symbol, value in values.items())


def _other(bound: UniformRisk) -> tuple[tuple[str, str], ...]:
    """What became of the bound that is not shown."""
    if bound.margin is None or bound.occam is None:
        return (("other", bound.reason or ""),)
    method, upper = (
        ("occam", bound.occam.upper) if bound.method == "margin" else ("margin", bound.margin.upper)
    )
    return (("other", f"The {_NAMES[method]} gives {number(upper, 'up')}."),)
