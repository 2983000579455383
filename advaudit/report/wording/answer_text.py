"""The audit's answer: the interval for the adversarial risk, in words."""

from __future__ import annotations

from advaudit.report.wording.gate_text import gate_headline
from advaudit.results.formatting import NORM_NAMES, confidence, count, number, percent
from advaudit.results.report import Report
from advaudit.results.threat import ThreatInfo


def threat(info: ThreatInfo) -> str:
    """Word the threat, such as "ℓ2 changes up to ε = 0.1"."""
    scaled = f" (times each feature's {_feature_scale(info)})" if info.feature_scale else ""
    return f"{NORM_NAMES[info.norm]} changes up to ε = {number(info.eps)}{scaled}"


def _feature_scale(info: ThreatInfo) -> str:
    return {"std": "standard deviation", "range": "range"}.get(info.feature_scale or "", "scale")


def risk_range(report: Report) -> str:
    """Return the figures in the answer, for a renderer to stress."""
    if (risk := report.adversarial_risk) is not None:
        return f"between {percent(risk.lower, 'down')} and {percent(risk.upper, 'up')}"
    counts = report.samples
    known = counts.misclassified + counts.attacked
    return (
        f"between {number(known)} and {number(known + counts.undecided)}"
        if counts.undecided
        else f"{known:,}"
    )


def answer(report: Report) -> str:
    attack = f"an adversary making {threat(report.threat)} can get"
    if report.adversarial_risk is None:
        return (
            f"On this data, {attack} {risk_range(report)} of {count(report.data.n)} misclassified. "
            "The model saw the data in training, so that says nothing about new inputs."
        )
    return (
        f"With {confidence(report.delta)} confidence, {attack} {risk_range(report)} of inputs misclassified."
    )


def in_brief(report: Report) -> str:
    """Put the answer and the gate on one line, for the end of a log."""
    figures, seen = risk_range(report), count(report.data.n, "training sample")
    found = f"adversarial risk {figures}" if report.adversarial_risk else f"errors on {figures} of {seen}"
    if report.gate is None:
        return f"Result: {found}{', interrupted' if report.run.interrupted else ''}."
    kinds = ", ".join(dict.fromkeys(check.failure for check in report.gate.checks if check.failure))
    return f"Result: {found}. {gate_headline(report.gate)}{kinds and f': {kinds}'}."
