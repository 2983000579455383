"""The gates as JUnit XML: one test case a check, or one for the audit itself when there is no gate."""

import hashlib
import json
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from advaudit.report.escaping import xml_text
from advaudit.report.wording import answer_text, gate_text, inputs, notes, verdicts
from advaudit.report.wording.next_step import next_step
from advaudit.results.formatting import number
from advaudit.results.report import Report


def render(report: Report) -> str:
    cases = _cases(report)
    totals = {
        "tests": str(len(cases)),
        "failures": str(sum(case.find("failure") is not None for case in cases)),
        "errors": str(sum(case.find("error") is not None for case in cases)),
        "time": f"{report.run.seconds['total']:.3f}",
    }
    root = Element("testsuites", totals, name="advaudit")
    started = report.run.date.removesuffix("+00:00")  # JUnit's timestamps have no zone
    suite = SubElement(root, "testsuite", totals, name="advaudit", skipped="0", timestamp=started)
    properties = SubElement(suite, "properties")
    for name, value in _properties(report).items():
        SubElement(properties, "property", name=name, value=xml_text(value))
    suite.extend(cases)
    SubElement(suite, "system-out").text = _summary(report)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _cases(report: Report) -> list[Element]:
    audit = f"under {answer_text.threat(report.threat)} on {report.data.path or 'arrays'} [{_tag(report)}]"

    def case(name: str, kind: str, failure: str | None, message: str) -> Element:
        """Dashboards such as GitLab's show only the first case of a name, so each audit has its own."""
        title = f"{name} {audit}"
        element = Element(
            "testcase", name=xml_text(title), classname=xml_text(report.model.path or "advaudit")
        )
        if failure is None:
            SubElement(element, "system-out").text = xml_text(message)
        else:
            headline = xml_text(f"{failure}: {message}")
            SubElement(element, kind, type=failure, message=headline).text = f"{headline}\n{_summary(report)}"
        return element

    if report.gate is not None:
        checks = report.gate.checks
        return [case(gate_text.check_title(c), "failure", c.failure, c.explanation) for c in checks]
    if report.run.interrupted:
        return [case("audit", "error", "interrupted", next_step(report))]
    return [case("audit", "error", None, answer_text.answer(report))]


def _tag(report: Report) -> str:
    """Digest the data and the settings. The tag stays the same when the model is retrained or run again."""
    model, data, threat, run = report.model, report.data, report.threat, report.run
    of_bounds = [value for section in report.sections for value in section.settings.values()]
    # Dashboards track a case by its name, so this order is fixed, and further settings go last.
    first, others = of_bounds[:1], of_bounds[1:]
    settings: list[object] = [
        [model.mean, model.std],
        [data.features_sha256, data.labels_sha256, data.scale, data.layout, data.held_out],
        [threat.norm, threat.eps, threat.clip, threat.feature_scale_sha256],
        [report.delta, *first, run.effort, run.seed, run.device, run.timeout],
        *others,
    ]
    later = [data.source, data.self_labelled, threat.target, threat.file_sha256]
    settings += [later] if any(later) else []
    return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:8]


def _properties(report: Report) -> dict[str, object]:
    """Return the headline figures, by their paths in the JSON report."""
    risk = report.adversarial_risk
    values = {
        "model.sha256": report.model.sha256,
        "data.path": report.data.path,
        "data.sha256": report.data.sha256,
        "threat.norm": report.threat.norm,
        "threat.eps": report.threat.eps,
        "delta": report.delta,
        **{f"samples.{verdict}": found for verdict, found in report.samples._asdict().items()},
        "adversarial_risk.lower": risk and risk.lower,
        "adversarial_risk.upper": risk and risk.upper,
        "attack_risk.lower": report.attack_risk and report.attack_risk.lower,
        "attack_risk.upper": report.attack_risk and report.attack_risk.upper,
        "model.threshold": report.model.threshold,
        **{path: value for section in report.sections for path, value in section.figures.items()},
        "run.effort": report.run.effort,
        "run.versions.advaudit": report.run.versions["advaudit"],
    }
    return {name: value for name, value in values.items() if value is not None}


def _summary(report: Report) -> str:
    counts = ", ".join(f"{number(getattr(report.samples, v))} {v}" for v in verdicts.MEANINGS)
    lines = [
        answer_text.answer(report),
        *answer_text.first_lines(report),
        *notes.alerts(report),
        f"Model: {inputs.model_summary(report.model)}.",
        f"Of {inputs.data_summary(report.data, report.run)}: {counts}.",
        f"Next step: {next_step(report)}",
    ]
    return "\n".join(map(xml_text, lines))
