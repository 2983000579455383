"""The audit's answer: the interval for the adversarial risk, and the few lines that go with it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from advaudit.report.wording.class_text import worst_class
from advaudit.report.wording.gate_text import gate_headline
from advaudit.results.formatting import NORM_NAMES, confidence, count, listed, number, percent
from advaudit.results.report import Report
from advaudit.results.run import only_attacks
from advaudit.results.threat import ThreatInfo

if TYPE_CHECKING:
    from advaudit.results.curve import Curve


def threat(info: ThreatInfo, eps: str | None = None) -> str:
    """Word the threat, such as "ℓ2 changes up to ε = 0.1". `eps` is ε as the user wrote it."""
    scaled = f" (times each feature's {_feature_scale(info)})" if info.feature_scale else ""
    scaled = " (times each feature's budget)" if info.file else scaled
    return f"{NORM_NAMES[info.norm]} changes up to ε = {eps or number(info.eps)}{scaled}"


def _feature_scale(info: ThreatInfo) -> str:
    return {"std": "standard deviation", "range": "range"}.get(info.feature_scale or "", "scale")


def risk_range(report: Report) -> str:
    """Return the figures in the answer, for a renderer to stress."""
    if (risk := report.adversarial_risk) is not None:
        if only_attacks(report.model, report.run):
            return f"at least {percent(risk.lower, 'down')}"
        return f"between {percent(risk.lower, 'down')} and {percent(risk.upper, 'up')}"
    if not report.uniform_bound.vacuous:
        return f"at most {percent(report.uniform_bound.upper, 'up')}"
    return _errors(report)


def _errors(report: Report) -> str:
    counts = report.samples
    if not counts.undecided:
        return number(counts.errors)
    return f"between {number(counts.errors)} and {number(counts.errors + counts.undecided)}"


def answer(report: Report) -> str:
    attack = f"an adversary making {threat(report.threat, report.eps_text)} can get {risk_range(report)} of"
    if report.adversarial_risk is None and not report.uniform_bound.vacuous:
        return (
            f"With {confidence(report.delta)} confidence, {attack} new inputs{_origin(report)} "
            f"{_outcome(report)}. That is the uniform bound, which holds although the model saw this data."
        )
    if report.adversarial_risk is None:
        return (
            f"On this data, {attack} {count(report.data.n)}{_origin(report)} {_outcome(report)}. "
            "The model saw the data in training, so that says nothing about new inputs."
            f"{_vacuous(report)}"
        )
    return f"With {confidence(report.delta)} confidence, {attack} inputs{_origin(report)} {_outcome(report)}."


def _vacuous(report: Report) -> str:
    if (needed := report.uniform_bound.samples_needed) is None:
        return ""
    return f" The uniform bound is vacuous below about {number(needed)} samples."


def scope(result: Report | Curve) -> str | None:
    """Say which errors count, unless all do."""
    if not (result.data.source or result.threat.target or result.data.self_labelled):
        return None
    return f"The risk is the share of inputs{_origin(result)} that can be {_outcome(result)}."


def _origin(result: Report | Curve) -> str:
    if source := result.data.source:
        return f" of class {listed([one for one in source if one not in (result.threat.target or ())], 'or')}"
    return " of other classes" if result.threat.target else ""


def _outcome(result: Report | Curve) -> str:
    if result.threat.target:
        return f"taken for {listed(result.threat.target, 'or')}"
    return "given a changed answer" if result.data.self_labelled else "misclassified"


def first_lines(report: Report) -> list[str]:
    """List what follows the answer in every format."""
    lines = worst_class(report), _accuracy(report), _attack_risk(report), _no_proofs(report)
    return [line for line in lines if line]


def _accuracy(report: Report) -> str:
    counts, n = report.samples, report.data.n
    survived, proven = percent((n - counts.errors) / n), percent(counts.certified / n)
    if not counts.undecided:
        robust = f"{proven}, all of it certified" if counts.certified else proven
    elif only_attacks(report.model, report.run):
        robust = f"{survived} against the attack" if report.searched else f"at most {survived}"
    else:
        attack = (
            "no attack tried" if report.run.effort == "theory" and not report.searched else "no attack found"
        )
        robust = f"between {proven} (certified) and {survived} ({attack})"
    clean = percent(1 - counts.misclassified / n)
    if report.threat.target:
        return f"Not taken for a target: {clean} when unchanged, and under attack {robust}."
    if report.data.self_labelled:
        return f"Answers that stay the same: {robust}."
    return f"Clean accuracy {clean}; robust accuracy {robust}."


def _attack_risk(report: Report) -> str | None:
    if (risk := report.attack_risk) is None or not only_attacks(report.model, report.run):
        return None
    return (
        f"The full attack's own risk is {percent(risk.lower, 'down')} to {percent(risk.upper, 'up')}. "
        "That is evidence and no proof: a stronger attack may find more."
    )


def _no_proofs(report: Report) -> str | None:
    by_effort = "--effort attack tries no proofs." if report.run.effort == "attack" else None
    return report.model.why_no_proofs or by_effort


def in_brief(report: Report) -> str:
    """Put the answer and the gate on one line, for the end of a log."""
    figures, seen = risk_range(report), count(report.data.n, "training sample")
    risk = "risk of a changed answer" if report.data.self_labelled else "adversarial risk"
    bounded = report.adversarial_risk or not report.uniform_bound.vacuous
    found = f"{risk} {figures}" if bounded else f"errors on {figures} of {seen}"
    if report.gate is None:
        return f"Result: {found}{', interrupted' if report.run.interrupted else ''}."
    kinds = ", ".join(dict.fromkeys(check.failure for check in report.gate.checks if check.failure))
    return f"Result: {found}. {gate_headline(report.gate)}{kinds and f': {kinds}'}."
