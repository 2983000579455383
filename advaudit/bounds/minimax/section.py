"""Theorem 1 in words and formulas, as a `Section` of the report."""

from __future__ import annotations

from advaudit.results.formatting import bracket, number
from advaudit.results.report import Report
from advaudit.results.section import Row, Section

TITLE = "Theorem 1, the generalisation bound"
SOURCE = (
    "Theorem 1 is from Z. Tu, J. Zhang and D. Tao, "
    "“Theoretical Analysis of Adversarial Learning: A Minimax Approach”, NeurIPS 2019."
)
RIGOROUS_TOTAL = "theorem1.rigorous_total"
MOST_NORMS = 12
TERMS = {  # by JSON name: symbol, name in words, formula
    "empirical_risk": ("T1", "empirical risk", "(1/n) Σ f(zᵢ)"),
    "adversary": ("T2", "adversary", "λ⁺ · ε_B"),
    "complexity": ("T3", "complexity", "24 · C / √n"),
    "lambda_range": ("T4", "λ range", "12√π · Λ_ε · diam / √n"),
    "confidence": ("T5", "confidence", "M · √(ln(1/δ) / 2n)"),
}
TOTALS = {  # by JSON name: name in words, explanation
    "total": ("total", "T1 + … + T5"),
    "class_selection": ("class selection", "for norms read after training"),
    "rigorous_total": ("rigorous total", "the proven bound"),
}
_LEMMA1_CASES: dict[str | None, str] = {
    "saturated": "in [0, M/ε_B] as λ⁺ε_B ≥ M",
    "bracketed": "in [λ⁻, λ⁺]",
    "trivial": "as λ⁺ε_B = 0",
}


def theorem_section(report: Report) -> Section:
    theorem = report.theorem1
    known = theorem.constants
    settings = {"gamma": known.gamma, "radius": known.radius if known.radius_source == "radius" else None}
    figures = {RIGOROUS_TOTAL: theorem.rigorous_total}
    if theorem.loss is None:
        return Section(TITLE, skipped=theorem.reason, settings=settings, figures=figures)
    return Section(
        title=_title(report),
        terms=tuple(_terms(report)),
        totals=tuple(row for row in _totals(report) if row.value is not None),
        sentences=(_meaning(report),),
        brief=(_brief_meaning(report), _norms(report)),
        constants=tuple(_constants(report)),
        fine_print=tuple(_details(report)),
        source=SOURCE,
        settings=settings,
        figures=figures,
    )


def _title(report: Report) -> str:
    theorem = report.theorem1
    corollary = f"Corollary {theorem.corollary}" if theorem.corollary else "outside both corollaries"
    return f"{TITLE} ({corollary}, {theorem.loss} loss)"


def _terms(report: Report) -> list[Row]:
    theorem = report.theorem1
    values = ((words, getattr(theorem.terms, name)) for name, words in TERMS.items())
    return [Row(*words, value, value / theorem.total if theorem.total else None) for words, value in values]


def _totals(report: Report) -> list[Row]:
    return [Row("", *words, getattr(report.theorem1, name)) for name, words in TOTALS.items()]


def _meaning(report: Report) -> str:
    """What the total says, or why it says nothing."""
    theorem = report.theorem1
    instead = " The interval above does not depend on it." if report.adversarial_risk else ""
    if theorem.rigorous_total is None:
        return f"No proven bound. {theorem.reason or 'It is beyond the range of float64.'}{instead}"
    total = number(theorem.rigorous_total, "up")
    if not theorem.vacuous:
        return f"The adversarial risk is at most {total}, even if the model was trained on this data."
    assert theorem.largest_term is not None  # only a skipped theorem has none
    symbol, name, _ = TERMS[theorem.largest_term]
    if theorem.samples_needed is not None:
        cure = f"The five terms would fall to 1 at about {number(theorem.samples_needed, 'up', 2)} samples."
    elif theorem.terms.fixed_part >= 1:
        cure = "More data would not cure it, since T1 + T2 ≥ 1."
    else:
        cure = "No practical amount of data would cure it."
    return (
        f"Vacuous, as it is for most models: it bounds the risk by {total}, and no error rate exceeds 1. "
        f"The largest term is {symbol} ({name}). {cure}{instead}"
    )


def _brief_meaning(report: Report) -> str:
    if report.theorem1.rigorous_total is None or not report.theorem1.vacuous:
        return _meaning(report)
    instead = "; the interval above does not depend on it" if report.adversarial_risk else ""
    return f"Vacuous, as no risk exceeds 1{instead}."


def _norms(report: Report) -> str:
    """Give λ⁺ and the first layers' spectral norms, from which the large terms come."""
    slope, layers = report.theorem1.lambda_plus, report.model.layers
    found = f"λ⁺ is {bracket(slope.lower, slope.upper)}."
    norms = [number(layer.spectral_norm) for layer in layers[:MOST_NORMS]]
    more = f", and {len(layers) - MOST_NORMS} more" if len(layers) > MOST_NORMS else ""
    return f"{found} Spectral norm{'s' * (len(norms) > 1)}: {'; '.join(norms)}{more}." if norms else found


def _constants(report: Report) -> list[tuple[str, str]]:
    """Symbol and value of all that goes into the formulas."""
    known = report.theorem1.constants
    values = {
        "n": report.data.independent,
        "δ": report.delta,
        "ε_B": report.threat.eps_b,
        "M": known.M,
        "γ": known.gamma,
        "r": known.radius,
        "diam": known.diam,
        "C": known.entropy_integral,
        "Λ_ε": known.lambda_eps,
        "λ⁺_class": known.lambda_class,
        "Λ": known.weight_norm,
        "d" if report.theorem1.corollary == 1 else "W": known.width,
    }
    return [(symbol, number(value)) for symbol, value in values.items() if value is not None]


def _details(report: Report) -> list[tuple[str, str]]:
    """A heading and a sentence each for the entropy integral, λ⁺ and the two lemmas."""
    theorem = report.theorem1
    slope, lemma1, lemma2 = theorem.lambda_plus, theorem.lemma1, theorem.lemma2
    paper = "" if slope.corollary is None else f"; the corollary gives {number(slope.corollary, 'up')}"
    total = "" if lemma2.total is None else f"; with T3 to T5, {number(lemma2.total, 'up')}"
    rows = [
        ("λ⁺", bracket(slope.lower, slope.upper) + paper),
        (
            "Lemma 1",
            f"on the upper bound of ψ, λ⁻ = {number(lemma1.lambda_minus)} and the minimiser is "
            f"{number(lemma1.lambda_bar)}, {_LEMMA1_CASES[lemma1.case]}",
        ),
        (
            "Lemma 2",
            f"the sample's local worst-case risk is at most {number(lemma2.local_risk, 'up')}{total}",
        ),
    ]
    if theorem.corollary is None:
        return rows
    formula = "6 Λ r √d" if theorem.corollary == 1 else "(12/γ) Π(ρ‖A‖σ) r W (Σ √(‖A‖F/‖A‖σ))²"
    biased = ", with biases as one more input, so √(r² + 1) for r" if theorem.constants.biased else ""
    return [("C", f"the entropy integral, {formula}{biased}"), *rows]
