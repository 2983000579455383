"""The audit, from a model and its data to a Report."""

from dataclasses import replace
from typing import Any

from advaudit.bounds.registry import BOUNDS, with_verdicts
from advaudit.core.verdicts import Control
from advaudit.engine.decide import decide
from advaudit.engine.precision import exact_arithmetic
from advaudit.gates.conditions import conditions
from advaudit.gates.judging import judge
from advaudit.options import Options
from advaudit.report import notebook
from advaudit.results.formatting import number
from advaudit.results.report import Report
from advaudit.workflows.caveats import assumptions, warnings
from advaudit.workflows.describe import describe_inputs, describe_run
from advaudit.workflows.evidence import EXAMPLES_SHOWN, collect_evidence
from advaudit.workflows.prepare import prepare
from advaudit.workflows.stop_early import settled_by_verdicts
from advaudit.workflows.tallies import tally
from advaudit.workflows.threat_file import fractions_note
from advaudit.workflows.timing import Stopwatch


def run_audit(model: Any, data: Any, options: Options, control: Control) -> Report:
    gate = conditions(options)
    eps_text = options.fractions.get(options.eps, number(options.eps))
    with exact_arithmetic(control.device):
        stopwatch = Stopwatch(control)
        inputs = prepare(model, data, options, control, stopwatch)
        fields = describe_inputs(inputs)
        for bound in BOUNDS:
            if not bound.needs_verdicts:
                with stopwatch.stage(bound.name):
                    fields |= bound.evaluate(inputs, fields, None)

        if options.stop_early:
            control.settled = settled_by_verdicts(gate, inputs, fields)
        keep = None if options.keep_examples else EXAMPLES_SHOWN
        with stopwatch.stage("decide"):
            outcome = decide(inputs.family, inputs.data, inputs.threat, inputs.clean, control, keep)

        fields |= tally(inputs, outcome)
        fields |= with_verdicts(fields, outcome.counts, fields["distinct_samples"])
        for bound in BOUNDS:
            if bound.needs_verdicts:
                with stopwatch.stage(bound.name):
                    fields |= bound.evaluate(inputs, fields, outcome)
        if note := fractions_note(inputs, outcome):
            fields["data"] = replace(fields["data"], notes=(*fields["data"].notes, note))
        report = Report(
            **fields,
            gate=None,
            warnings=warnings(inputs, outcome),
            assumptions=assumptions(inputs, f"ε = {eps_text}"),
            evidence=collect_evidence(inputs, outcome),
            run=describe_run(inputs, control, stopwatch, outcome, outcome.counts.undecided),
            eps_text=eps_text,
            to_html=notebook.report_html,
        )
    report = _with_sections(report)
    return replace(report, gate=judge(gate, report))


def _with_sections(report: Report) -> Report:
    """The report with each bound's section and assumptions."""
    sections = [bound.section(report) for bound in BOUNDS]
    assumed = [sentence for bound in BOUNDS for sentence in bound.assumptions(report)]
    return replace(
        report, sections=tuple(filter(None, sections)), assumptions=(*report.assumptions, *assumed)
    )
