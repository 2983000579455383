"""What a report says about the model, the data, the threat and the run."""

import hashlib
import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.bounds.bound import AuditInputs
from advaudit.core.link import LOGIT, PROBABILITY
from advaudit.core.verdicts import Control, Outcome, Radii
from advaudit.engine.efforts import next_effort
from advaudit.engine.family import Family
from advaudit.readers.data.hashing import identifying_parts
from advaudit.readers.selection import class_numbers
from advaudit.results.counts import Label, class_name
from advaudit.results.data import DataInfo
from advaudit.results.model import LipschitzBounds, ModelInfo
from advaudit.results.run import Run
from advaudit.version import __version__
from advaudit.workflows.timing import Stopwatch

QUICK_NORMS = (
    "The network is large, so its norms and Lipschitz constant are quick upper bounds. "
    "`advaudit inspect` and --effort theory compute tighter ones."
)
LIBRARIES = ("torch", "numpy", "scipy", "onnx", "onnxruntime")


def describe_inputs(inputs: AuditInputs) -> dict[str, Any]:
    """The fields with which a report and a curve both begin."""
    options = inputs.options
    return {
        "model": describe_model(inputs.family, options.data.mean, options.data.std),
        "data": _describe_data(inputs),
        "threat": inputs.threat.describe(),
        "delta": options.delta,
        "lipschitz": describe_lipschitz(inputs.family),
    }


def describe_model(
    family: Family, mean: tuple[float, ...] | None = None, std: tuple[float, ...] | None = None
) -> ModelInfo:
    model = family.model
    # A forest compares its two probabilities, which is a threshold of ½.
    link = LOGIT if model.link == PROBABILITY and model.threshold is None else model.link
    return ModelInfo(
        path=model.path,
        sha256=model.sha256,
        format=model.format,
        kind=model.kind,
        description=model.function.description,
        input_shape=model.input_shape,
        classes=model.rule.classes,
        mean=mean,
        std=std,
        layers=() if family.lipschitz is None else family.lipschitz.layers,
        notes=model.notes + ((QUICK_NORMS,) if family.lipschitz and family.lipschitz.is_quick else ()),
        threshold=link.value(0.0) if link and model.threshold is None else model.threshold,
        threshold_on=link.on if link else None,
        why_no_proofs=family.why_no_proofs,
        preprocess=model.preprocess,
    )


def describe_lipschitz(family: Family) -> LipschitzBounds:
    """The upper bounds. A lower bound needs data, so a `Bound` may add it later."""
    found = family.lipschitz
    if found is None:
        return LipschitzBounds(None, None, None, None, reason=family.why_no_lipschitz)
    return LipschitzBounds(None, found.upper, found.product, found.method)


def describe_run(
    inputs: AuditInputs, control: Control, stopwatch: Stopwatch, result: Outcome | Radii, undecided: int
) -> Run:
    """Call it last: it stops the clock and looks whether an interrupt came."""
    options, higher = inputs.options, next_effort(inputs.family, inputs.threat, control, undecided)
    loaded = {name: str(sys.modules[name].__version__) for name in LIBRARIES if name in sys.modules}
    return Run(
        versions={"advaudit": __version__, "python": sys.version.split()[0], **loaded},
        seed=control.seed,
        effort=control.effort,
        timeout=options.timeout,
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        seconds=stopwatch.seconds(result.seconds),
        device=control.device,
        config=options.config,
        stopped="interrupted" if control.interrupted else result.stopped,
        interrupted=control.interrupted,
        skipped=result.skipped,
        next_effort=higher,
    )


def _describe_data(inputs: AuditInputs) -> DataInfo:
    data, classes, source = inputs.data, inputs.family.model.rule.classes, inputs.options.source
    return DataInfo(
        path=data.path,
        sha256=data.sha256,
        n=len(data),
        independent=data.independent,
        dim=data.dim,
        held_out=data.held_out,
        low=inputs.clean.low,
        high=inputs.clean.high,
        scale=data.scale,
        layout=inputs.options.data.layout,
        subsampled=data.subsampled,
        rows_sha256=_digest([data.rows]),
        features_sha256=_digest(identifying_parts(data)),
        labels_sha256=_labels_digest(data.y.numpy(), classes),
        notes=data.notes,
        source=source and tuple(classes[at] for at in class_numbers(source, classes, "--source")),
        self_labelled=inputs.options.data.self_label,
    )


def _digest(arrays: Iterable[NDArray[Any]]) -> str:
    """SHA-256 of the values, whatever their order of bytes and their strides."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
    return digest.hexdigest()


def _labels_digest(y: NDArray[np.int64], classes: Sequence[Label]) -> str:
    """The same for any model that gives these samples' classes the same names, in whatever order."""
    used = np.flatnonzero(np.bincount(y)).tolist()
    ordered, places = np.unique([class_name(classes[at]) for at in used], return_inverse=True)
    rank = np.zeros(len(classes), np.int64)
    rank[used] = places
    return _digest([np.frombuffer(json.dumps(ordered.tolist()).encode(), np.uint8), rank[y]])
