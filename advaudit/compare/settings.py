"""The settings that two audits must share, and notes on those that may differ."""

from collections.abc import Iterator
from types import NoneType
from typing import Any

from advaudit.compare.saved import SavedReport, quoted
from advaudit.errors import InputError
from advaudit.results.counts import class_name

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
# These choose the rows or the labels, so they explain any difference in those. Older reports lack them.
GOAL = {"data.source": "--source", "threat.target": "--target", "data.self_labelled": "--self-label"}
LATER = GOAL | {"threat.file_sha256": "the threat file (--threat)"}
OPTIONAL = ("data.sha256", "threat.clip", "threat.feature_scale_sha256")
OF_THE_MODEL = {"model.mean": "--mean", "model.std": "--std", "data.layout": "--layout"}


def require_same_question(before: SavedReport, after: SavedReport) -> None:
    """Raise InputError unless both audits had the same samples and the same threat."""
    old, new = _settings(before), _settings(after)
    if None in (old["data.sha256"], new["data.sha256"]):  # arrays have no file, but their content will tell
        old["data.sha256"] = new["data.sha256"] = None
    if old["data.self_labelled"] and new["data.self_labelled"]:  # each model is held to its own answers
        old["data.labels_sha256"] = new["data.labels_sha256"] = None
    data, threat = ([path for path in part if old[path] != new[path]] for part in (DATA, THREAT | LATER))
    if GOAL.keys() & threat:
        data = [path for path in data if path == "data.sha256"]
    if data or threat:
        causes = "; ".join(_difference(path, old[path], new[path]) for path in data[:1] + threat)
        raise InputError(
            f"{before.name} and {after.name} cannot be compared. They differ in {causes}. "
            "Audit both models on the same data with the same options."
        )


def _settings(saved: SavedReport) -> dict[str, Any]:
    kinds = (str, list, int, float)
    settings = {
        path: saved.get(path, *kinds, NoneType) if path in OPTIONAL else saved.get(path, *kinds)
        for path in DATA | THREAT
    }
    for path in LATER:
        value = saved.optional(path, str, list, bool)
        settings[path] = sorted(map(class_name, value)) if isinstance(value, list) else value or None
    return settings


def _difference(path: str, old: Any, new: Any) -> str:
    cause = (DATA | THREAT | LATER)[path]
    return cause if path.endswith("sha256") else f"{cause}: {_given(old)}, then {_given(new)}"


def _given(value: Any) -> str:
    return "not given" if value is None else quoted(value)


def version_notes(before: SavedReport, after: SavedReport) -> Iterator[str]:
    older = [saved.name for saved in (before, after) if "independent" not in saved.get("data", dict)]
    if len(older) == 1:
        yield (
            f"{older[0]} was written before verdicts covered the runtime's rounding, so the counts may "
            "differ for one and the same model. Audit that model again."
        )


def preprocessing_notes(before: SavedReport, after: SavedReport) -> Iterator[str]:
    for path, option in OF_THE_MODEL.items():
        old, new = (saved.get(path, str, list, NoneType) for saved in (before, after))
        if old != new:
            yield f"{option} was {_given(old)} and is {_given(new)}, which counts as a change of the model."
    old, new = (saved.optional("model.preprocess", str) for saved in (before, after))
    if old != new:
        old, new = (f"{one:.16}" if one else "not given" for one in (old, new))
        yield f"--preprocess was {old} and is {new}, which counts as a change of the model."
    was, now = _threshold(before), _threshold(after)
    if was and now and was != now:
        yield f"The decision threshold was {was} and is {now}, which counts as a change of the model."


def _threshold(saved: SavedReport) -> str | None:
    """Word the threshold. A report of the first release does not say which it audited."""
    if "threshold" not in saved.get("model", dict):
        return None
    value, scale = saved.optional("model.threshold", int, float), saved.optional("model.threshold_on", str)
    if value is None or (scale, value) in (("probability", 0.5), ("score", 0)):
        return "the default"
    return f"a {scale} of {quoted(value)}"
