"""The smaller of the two bounds, given the verdicts. Imports neither numpy nor torch."""

import math
from dataclasses import replace

from advaudit.bounds.uniform.kl import samples_needed, upper_limit
from advaudit.results.counts import Counts
from advaudit.results.uniform import KlTerms, OccamTerms, UniformRisk

VACUOUS_ABOVE = 0.99  # kl⁻¹ only nears 1, so a line has to be drawn


def with_counts(bound: UniformRisk, counts: Counts, distinct: Counts | None) -> UniformRisk:
    """The bound with these verdicts. It is never below the share of errors that the audit has witnessed."""
    views = counts, distinct or counts
    if bound.occam is not None:
        occam = replace(bound.occam, empirical=max(1 - view.certified / sum(view) for view in views))
        bound = replace(bound, occam=replace(occam, upper=upper_limit(_candidate(occam), occam.n)))
    return best_of(bound, max(view.errors / sum(view) for view in views))


def best_of(bound: UniformRisk, floor: float = 0.0) -> UniformRisk:
    """Fill in the fields that follow from `margin` and `occam`."""
    terms = {"margin": bound.margin, "occam": bound.occam}
    uppers = {method: max(one.upper, floor) for method, one in terms.items() if one is not None}
    if not uppers:
        return bound
    method = min(uppers, key=uppers.__getitem__)
    if uppers[method] <= VACUOUS_ABOVE:
        return replace(bound, upper=uppers[method], method=method, vacuous=False, samples_needed=None)
    sizes = needed(bound, VACUOUS_ABOVE)
    method = min(sizes, key=sizes.__getitem__)
    n = next(one.n for one in (bound.occam, bound.margin) if one is not None)
    samples = _rounded_up(max(n + 1, sizes[method])) if sizes[method] < 1e15 else None
    return replace(bound, upper=1.0, method=method, vacuous=True, samples_needed=samples)


def _rounded_up(samples: float) -> int:
    """To two significant digits, since it is an estimate."""
    unit: int = 10 ** max(0, len(str(int(samples))) - 2)
    return math.ceil(samples / unit) * unit


def needed(bound: UniformRisk, target: float) -> dict[str, float]:
    """For each method that applies, about how many samples like these would bring it down to `target`."""
    sizes = {}
    if bound.margin is not None:
        sizes["margin"] = samples_needed(bound.margin.candidates, target) + bound.margin.prior_rows
    if bound.occam is not None:
        sizes["occam"] = samples_needed([_candidate(bound.occam)], target)
    return sizes


def _candidate(occam: OccamTerms) -> KlTerms:
    return KlTerms(occam.empirical, occam.bits * math.log(2) + occam.confidence)
