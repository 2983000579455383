"""The settings that two audits must share, and notes on those that may differ."""

from collections.abc import Iterator
from types import NoneType
from typing import Any

from advaudit.compare.saved import SavedReport, quoted
from advaudit.errors import InputError

# A difference in one of these changes the later ones too, so a refusal names only the first.
DATA = {
    "data.sha256": "the data file",
    "data.n": "the number of samples (--limit)",
    "data.rows_sha256": "the subsample (--limit, --seed)",
    "data.dim": "the number of features",
    "data.features_sha256": "the features (--x-key, --drop, or the arrays and their dtype)",
    "data.labels_sha256": "the labels (--label, --labels, --y-key, --classes)",
}
THREAT = {
    "data.scale": "--scale",
    "threat.norm": "--norm",
    "threat.eps": "--eps",
    "threat.clip": "--clip",
    "threat.feature_scale_sha256": "--feature-scale",
    "delta": "--delta",
}
OPTIONAL = ("data.sha256", "threat.clip", "threat.feature_scale_sha256")
PREPROCESSING = {"model.mean": "--mean", "model.std": "--std", "data.layout": "--layout"}  # the model's own


def require_same_question(before: SavedReport, after: SavedReport) -> None:
    """Raise InputError unless both audits had the same samples and the same threat."""
    old, new = _settings(before), _settings(after)
    if None in (old["data.sha256"], new["data.sha256"]):  # arrays have no file, but their content will tell
        old["data.sha256"] = new["data.sha256"] = None
    data, threat = ([path for path in part if old[path] != new[path]] for part in (DATA, THREAT))
    if data or threat:
        causes = "; ".join(_difference(path, old[path], new[path]) for path in data[:1] + threat)
        raise InputError(
            f"{before.name} and {after.name} cannot be compared. They differ in {causes}. "
            "Audit both models on the same data with the same options."
        )


def _settings(saved: SavedReport) -> dict[str, Any]:
    kinds = (str, list, int, float)
    return {
        path: saved.get(path, *kinds, NoneType) if path in OPTIONAL else saved.get(path, *kinds)
        for path in DATA | THREAT
    }


def _difference(path: str, old: Any, new: Any) -> str:
    cause = (DATA | THREAT)[path]
    return cause if path.endswith("sha256") else f"{cause}: {quoted(old)}, then {quoted(new)}"


def version_notes(before: SavedReport, after: SavedReport) -> Iterator[str]:
    older = [saved.name for saved in (before, after) if "independent" not in saved.get("data", dict)]
    if len(older) == 1:
        yield (
            f"{older[0]} was written before verdicts covered the runtime's rounding, so the counts may "
            "differ for one and the same model. Audit that model again."
        )


def preprocessing_notes(before: SavedReport, after: SavedReport) -> Iterator[str]:
    for path, option in PREPROCESSING.items():
        old, new = (saved.get(path, str, list, NoneType) for saved in (before, after))
        if old != new:
            was, now = ("not given" if value is None else quoted(value) for value in (old, new))
            yield f"{option} was {was} and is {now}, which counts as a change of the model."
