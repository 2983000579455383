"""The steps that every audit begins with: load, analyse, screen."""

from __future__ import annotations

import hashlib
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from advaudit import __version__
from advaudit.bounds.holdout.confidence import ALL, Rows
from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.lipschitz import Lipschitz
from advaudit.core.rules import Label
from advaudit.core.verdicts import CleanPass, Control, Counts, Obstacle, Outcome, Radii
from advaudit.engine.clean import evaluate_clean
from advaudit.engine.probing import probe
from advaudit.errors import InputError
from advaudit.families.network.lipschitz.constants import analyse
from advaudit.options import Options
from advaudit.readers.inputs import load, make_threat
from advaudit.report.warnings import left_open, near_chance, rounded_class
from advaudit.results.formatting import number
from advaudit.results.report import DataInfo, LipschitzBounds, ModelInfo, Obstacles, Run, ThreatInfo
from advaudit.threats.threat import Threat

LIBRARIES = ("torch", "numpy", "scipy", "onnx", "onnxruntime")


class Stopwatch:
    """Times each stage, and announces it to whoever shows progress."""

    def __init__(self, control: Control) -> None:
        self._control, self._start = control, time.monotonic()
        self._seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        if self._control.progress is not None:
            self._control.progress(name, 0, Counts(0, 0, 0, 0))
        start = time.monotonic()
        yield
        self._seconds[name] = time.monotonic() - start

    def seconds(self, others: dict[str, float]) -> dict[str, float]:
        spent = others | self._seconds | {"total": time.monotonic() - self._start}
        return {name: round(seconds, 3) for name, seconds in spent.items()}


@dataclass(frozen=True, eq=False)
class PreparedAudit:
    """A model and its data, ready for the cascade, and the parts of a report that describe them."""

    options: Options
    control: Control
    model: Classifier
    data: Dataset
    threat: Threat
    lipschitz: Lipschitz
    clean: CleanPass
    stopwatch: Stopwatch

    @cached_property
    def distinct(self) -> Rows:
        """The samples that are independent draws: if the rows are copies, the first of each."""
        originals = self.data.originals
        return ALL if originals is None else np.unique(originals, return_index=True)[1]

    def model_info(self) -> ModelInfo:
        return describe_model(self.model, self.lipschitz, self.options.data.mean, self.options.data.std)

    def data_info(self) -> DataInfo:
        data = self.data
        return DataInfo(
            path=data.path,
            sha256=data.sha256,
            n=len(data),
            independent=data.independent,
            dim=data.dim,
            held_out=data.held_out,
            low=self.clean.low,
            high=self.clean.high,
            scale=data.scale,
            layout=self.options.data.layout,
            subsampled=data.subsampled,
            rows_sha256=_digest([data.rows]),
            features_sha256=_digest(data.stored[part] for part in data.batches()),
            labels_sha256=_labels_digest(data.y.numpy(), self.model.rule.classes),
            notes=data.notes,
        )

    def threat_info(self) -> ThreatInfo:
        threat, given = self.threat, self.options.feature_scale
        source = digest = factors = None
        if threat.scale is not None:
            source = os.fspath(given) if isinstance(given, str | os.PathLike) else "array"
            scale = self.data.restore(threat.scale.numpy()[None])
            digest, factors = _digest([scale]), tuple(scale.ravel().tolist())
        return ThreatInfo(threat.norm, threat.eps, threat.eps_b, threat.clip, source, digest, factors)

    def run_info(self, result: Outcome | Radii) -> Run:
        """Call it last: it stops the clock and looks whether an interrupt came."""
        control = self.control
        loaded = {name: str(sys.modules[name].__version__) for name in LIBRARIES if name in sys.modules}
        return Run(
            versions={"advaudit": __version__, "python": sys.version.split()[0], **loaded},
            seed=control.seed,
            effort=control.effort,
            timeout=self.options.timeout,
            date=datetime.now(UTC).isoformat(timespec="seconds"),
            seconds=self.stopwatch.seconds(result.seconds),
            device=control.device,
            config=self.options.config,
            stopped="interrupted" if control.interrupted else result.stopped,
            interrupted=control.interrupted,
            skipped=result.skipped,
        )

    def warnings(self, result: Outcome | Radii) -> tuple[str, ...]:
        y, classes = self.data.y, len(self.model.rule.classes)
        sizes, errors = (
            part.bincount(minlength=classes).tolist() for part in (y, y[self.clean.prediction != y])
        )
        disagreements = int((~self.clean.agreed).sum())
        found = near_chance(sizes, errors), rounded_class(disagreements), left_open(obstacles(result))
        return tuple(filter(None, found))

    def assumptions(self, eps: str) -> tuple[str, ...]:
        """`eps` names the budget in words, such as "ε = 0.1"."""
        data, clip = self.data, self.threat.clip
        scaled = f" after division by {number(data.scale)}" if data.scale != 1 else ""
        box = f"within {number(clip[0])} to {number(clip[1])}" if clip else "beyond that range (no --clip)"
        budget = eps if self.threat.scale is None else f"{eps} times each one's --feature-scale"
        return (
            f"Features run from {number(self.clean.low)} to {number(self.clean.high)}{scaled}, and {budget} "
            f"is in those units. The adversary may move them {box}.",
            f"The {'samples' if data.independent == len(data) else 'distinct samples'} are independent draws "
            "from the inputs that the model will meet"
            + (", and played no part in training or choosing it." if data.held_out else "."),
        )


def prepare(model: Any, data: Any, options: Options, control: Control) -> PreparedAudit:
    """Read the model and the data, bound the model's Lipschitz constant, and evaluate every sample."""
    stopwatch = Stopwatch(control)
    with stopwatch.stage("load"):
        classifier, samples = load(model, data, options.data, options.trust_pickle)
        threat = make_threat(samples, options.norm, options.eps, options.clip, options.feature_scale)
    control.held_out = samples.held_out and samples.originals is None  # counts of copies bound nothing
    with stopwatch.stage("lipschitz"):
        lipschitz = analyse(classifier)
    with stopwatch.stage("screen"):
        clean = evaluate_clean(classifier, samples, threat, lipschitz)
        probe(classifier, samples, threat)
    return PreparedAudit(options, control, classifier, samples, threat, lipschitz, clean, stopwatch)


def control_for(options: Options, started: float) -> Control:
    """`started` is the moment on time.monotonic() from which `options.timeout` counts."""
    _check_device(options.device)
    deadline = None if options.timeout is None else started + options.timeout
    return Control(options.effort, options.data.seed, options.device, options.cluster, deadline)


def obstacles(result: Outcome | Radii) -> Obstacles:
    return Obstacles(result.open_by(Obstacle.ROUNDING), result.open_by(Obstacle.SATURATION))


def describe_model(
    model: Classifier,
    lipschitz: Lipschitz,
    mean: tuple[float, ...] | None = None,
    std: tuple[float, ...] | None = None,
) -> ModelInfo:
    return ModelInfo(
        path=model.path,
        sha256=model.sha256,
        format=model.format,
        kind=model.kind,
        input_shape=model.input_shape,
        classes=model.rule.classes,
        mean=mean,
        std=std,
        layers=lipschitz.layers,
        notes=model.notes,
    )


def describe_lipschitz(lipschitz: Lipschitz, lower: float | None = None) -> LipschitzBounds:
    return LipschitzBounds(lower, lipschitz.upper, lipschitz.product, lipschitz.method)


def _digest(arrays: Iterable[NDArray[Any]]) -> str:
    """SHA-256 of the values, whatever their order of bytes and their strides."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
    return digest.hexdigest()


def _labels_digest(y: NDArray[np.int64], classes: Sequence[Label]) -> str:
    """The same for any model that gives these samples' classes the same names, in whatever order."""
    used = np.flatnonzero(np.bincount(y)).tolist()
    # 1, 1.0, True and "1" are one name.
    names = [one if isinstance(one, str) or one % 1 else int(one) for one in (classes[at] for at in used)]
    ordered, places = np.unique(list(map(str, names)), return_inverse=True)
    rank = np.zeros(len(classes), np.int64)
    rank[used] = places
    return _digest([np.frombuffer(json.dumps(ordered.tolist()).encode(), np.uint8), rank[y]])


def _check_device(device: str) -> None:
    try:
        torch.ones(1, dtype=torch.float64, device=device).cpu()
    except Exception as error:  # each backend has its own kind
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InputError(
            f"--device {device}: torch cannot compute in float64 there ({cause}). Use --device cpu."
        ) from error
