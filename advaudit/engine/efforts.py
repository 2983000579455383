"""Whether a higher effort would do anything more."""

from dataclasses import replace
from itertools import islice

from advaudit.core.verdicts import Control
from advaudit.engine.family import Family
from advaudit.engine.stage import StagePlan
from advaudit.threats.threat import Threat


def next_effort(family: Family, threat: Threat, control: Control, open_samples: int) -> str | None:
    """Return `standard` or `thorough`, whichever first adds a stage for the open samples, or None.

    It lists the family's stages and runs none of them.
    """

    def stages(effort: str, most: int | None = None) -> int:
        plan = StagePlan(family.context(threat, replace(control, effort=effort)), lambda: open_samples)
        return sum(1 for _ in islice(family.stages(plan), most))

    if not open_samples or control.effort == "thorough":
        return None
    if control.effort == "attack":
        return None if family.why_no_proofs else "standard"
    now = stages(control.effort)
    higher = ("thorough",) if control.effort == "standard" else ("standard", "thorough")
    return next((effort for effort in higher if stages(effort, now + 1) > now), None)
