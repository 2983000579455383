"""The numbers of the JSON report that `compare` follows, with their labels."""

from advaudit.bounds.minimax.section import TERMS
from advaudit.report.wording.verdicts import MEANINGS

RISKS = {
    "adversarial_risk.upper": "risk, upper limit",
    "adversarial_risk.lower": "risk, lower limit",
    "shift_risk.upper": "shift risk",
}
BOUNDS = {  # by the title of their table
    "Theorem 1": {
        **{f"theorem1.terms.{key}": f"{symbol} {name}" for key, (symbol, name, _) in TERMS.items()},
        "theorem1.total": "total",
        "theorem1.class_selection": "class selection",
        "theorem1.rigorous_total": "rigorous total",
        "lipschitz.lower": "Lipschitz constant, at least",
        "lipschitz.upper": "Lipschitz constant, at most",
        "lipschitz.product": "product of the layers' norms",
    },
}
COMPARED_PATHS = (
    *sorted(RISKS),
    *(f"samples.{verdict}" for verdict in MEANINGS),
    *(path for labels in BOUNDS.values() for path in labels),
)
