"""How an audit ran."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from advaudit.options import CHOICES
from advaudit.results.model import ModelInfo
from advaudit.results.schema import Schema

_STAGES = {
    name: {"description": words, "type": "number"}
    for name, words in {
        "load": "Reading the files.",
        "lipschitz": "Norms and Lipschitz bounds.",
        "screen": "The pass over the unchanged data.",
        "theorem1": "Theorem 1.",
        "decide": "Proofs and attacks.",
        "holdout": "The confidence limits.",
        "total": "All of the audit, without start-up and exports.",
    }.items()
}
_ALWAYS_TIMED = ("load", "lipschitz", "screen", "total")


@dataclass(frozen=True)
class Run:
    versions: Mapping[str, str]
    """The versions of advaudit, Python and the libraries used."""
    seed: int
    """`--seed`."""
    effort: Annotated[str, Schema(enum=CHOICES["effort"])]
    """`--effort`."""
    timeout: float | None
    """`--timeout`, in seconds."""
    date: str
    """ISO 8601, in UTC."""
    seconds: Annotated[Mapping[str, float], Schema(properties=_STAGES, required=_ALWAYS_TIMED)]
    """Wall time of each stage. The stages inside `decide` appear beside these."""
    device: str
    """`--device`."""
    config: str | None
    """The file that supplied defaults."""
    stopped: Annotated[str, Schema(enum=("timeout", "interrupted", "settled"))] | None
    """Why work was cut short: timeout, interrupted, settled (`--stop-early`), or null."""
    interrupted: bool
    """True after Ctrl-C or SIGTERM."""
    skipped: tuple[str, ...]
    """Work that was left out, and why."""
    next_effort: str | None = None
    """The effort that would try more on the undecided samples; null if none would."""


def only_attacks(model: ModelInfo, run: Run) -> bool:
    """Tell whether no proof was tried, so that an upper limit of 100% is no finding."""
    return bool(model.why_no_proofs) or run.effort == "attack"
