"""The steps with which an audit and a curve both begin."""

from typing import Any

from advaudit.bounds.bound import AuditInputs
from advaudit.core.verdicts import Control
from advaudit.engine.attacks_only import AttacksOnly
from advaudit.engine.clean import evaluate_clean
from advaudit.families.registry import family_of
from advaudit.options import Options
from advaudit.readers.threat import threat_from
from advaudit.workflows.rows import load_rows
from advaudit.workflows.timing import Stopwatch


def prepare(model: Any, data: Any, options: Options, control: Control, stopwatch: Stopwatch) -> AuditInputs:
    """Read the model and the data, bound the model's Lipschitz constant, and evaluate every sample."""
    with stopwatch.stage("load"):
        classifier, samples, excluded, unfiltered = load_rows(model, data, options)
        threat = threat_from(options, samples, classifier.rule.classes)
        classifier = threat.aimed(classifier)
    control.held_out = samples.held_out and samples.originals is None  # counts of copies bound nothing
    family = family_of(classifier)
    family.full_norms = control.effort == "theory"
    if control.effort == "attack":
        family = AttacksOnly(family)
    with stopwatch.stage("lipschitz"):
        _ = family.lipschitz  # the family keeps it
    if family.needs_warm_up:
        with stopwatch.stage("compile"):
            family.warm_up(control.announce or (lambda message: None))
    with stopwatch.stage("screen"):
        clean = evaluate_clean(family, samples, threat)
        family.probe(samples, threat)
    return AuditInputs(options, family, samples, threat, clean, excluded, unfiltered)
