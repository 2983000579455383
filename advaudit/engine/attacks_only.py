"""Any family at `--effort attack`."""

from collections.abc import Callable, Iterator

from advaudit.core.dataset import Dataset
from advaudit.engine.context import GradientFactory
from advaudit.engine.family import Family
from advaudit.engine.stage import Stage, StagePlan
from advaudit.threats.threat import Threat


class AttacksOnly(Family):
    """A family's attacks, without its norms and its proofs."""

    why_no_lipschitz = "--effort attack computes no norms and no proofs."
    has_proofs = False

    def __init__(self, family: Family) -> None:
        super().__init__(family.model)
        self.family, self.needs_warm_up = family, family.needs_warm_up

    def stages(self, plan: StagePlan) -> Iterator[Stage]:
        return self.family.attacks(plan)

    def warm_up(self, announce: Callable[[str], None]) -> None:
        self.family.warm_up(announce)

    def probe(self, data: Dataset, threat: Threat) -> None:
        self.family.probe(data, threat)
        self.model = self.family.model

    @property
    def why_no_proofs(self) -> str | None:
        """The model's own reason, if it has one. The report names the effort apart from that."""
        return self.family.why_no_proofs

    @property
    def gradients(self) -> GradientFactory | None:
        return self.family.gradients

    @property
    def prefers_processes(self) -> bool:
        return self.family.prefers_processes
