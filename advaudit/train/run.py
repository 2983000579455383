"""From a data file to a trained model."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from advaudit.core.dataset import Dataset
from advaudit.errors import InputError
from advaudit.readers.data.hashing import rows_digest
from advaudit.readers.data.labels import with_classes
from advaudit.readers.data.layout import align_shape, squeeze
from advaudit.readers.data.normalisation import normalised
from advaudit.readers.inputs import load_training
from advaudit.readers.models import read_model
from advaudit.readers.selection import excluded_classes
from advaudit.readers.threat import threat_from
from advaudit.threats.threat import Threat
from advaudit.train import descent
from advaudit.train.export import to_onnx
from advaudit.train.features import FeatureUnits, measure_features
from advaudit.train.guarantee import with_copies_marked
from advaudit.train.mlp import MLP, from_model, random_mlp
from advaudit.train.objective import Objective
from advaudit.train.offset import has_rare_class, level_classes
from advaudit.train.search import Candidate, search
from advaudit.train.settings import PENALTIES, TrainingResult, TrainingSettings
from advaudit.train.validation import Validator, split

THREADED_WEIGHTS = 2**19  # in the largest layer

Progress = Callable[[str, float, str], None]  # the stage, the finished share, and what is being fitted


def run_training(
    path: str, settings: TrainingSettings, progress: Progress = lambda *_: None
) -> tuple[TrainingResult, bytes]:
    """Return the results of the search, and the chosen model as an ONNX file."""
    data, threat, features, start, digests = prepare(path, settings)
    threads = torch.get_num_threads()
    # Threads gain little on small matrices, and waiting for each other on a busy machine costs tenfold.
    small = max(weight.numel() for weight in start.weights) < THREADED_WEIGHTS
    torch.set_num_threads(1 if small else threads)
    try:
        training, net = _choose(settings, data, threat, features, start, progress)
    finally:
        torch.set_num_threads(threads)
    return training, to_onnx(net, data.feature_names, digests)


def _choose(
    settings: TrainingSettings,
    data: Dataset,
    threat: Threat,
    features: FeatureUnits,
    start: MLP,
    progress: Progress,
) -> tuple[TrainingResult, MLP]:
    options, seed = settings.options, settings.options.data.seed
    spared = excluded_classes(start.classes, options.source, options.target)
    every_row, by_bound = torch.arange(len(data)), settings.choose == "bound"
    if by_bound and not start.is_linear:
        raise InputError(
            "--choose bound is for linear models, since the bound says little about a network. Give "
            "--kind svm or a linear --init model, or use --choose validation."
        )
    rows, judged = (every_row, with_copies_marked(data)) if by_bound else split(data, seed, settings.balance)
    validate = Validator(judged, spared, options, by_bound)
    levelled = settings.balance and has_rare_class(data.y, len(start.classes))

    def fit(objective: Objective, share: float, rows: Tensor = rows) -> Candidate:
        stage = "searching" if share < 1 else "fitting all the data"
        progress(stage, share, f"eta {objective.eta:g}")
        if start.uses_hinge:
            from advaudit.train.svm import solve  # scipy.optimize is slow to import

            net = solve(start, data, rows, features, objective)
        else:
            steps = settings.steps or descent.default_steps(len(rows))
            schedule = descent.TrainingSchedule(steps, seed, descent.default_rate(start))
            net = descent.descend(start, data, rows, features, objective, schedule)
        return validate(level_classes(net, data, rows, threat, spared) if levelled else net, objective)

    base = Objective(threat, eta=0.0, gamma=1.0, penalty=PENALTIES[0], balanced=settings.balance)
    candidates = search(settings, base, has_gamma=not start.uses_hinge, fit=fit)
    chosen = max(candidates, key=lambda candidate: candidate.ranking)
    final = chosen if by_bound else fit(chosen.objective, 1.0, every_row)
    # A network's second fit can land in a worse minimum. Having seen the validation set, it must not lose.
    if not start.is_linear and final.accuracies[0] < chosen.accuracies[0]:
        final = chosen
    training = TrainingResult(
        kind="svm" if start.is_linear else "mlp",
        sizes=(data.dim, *map(len, start.biases)),
        classes=start.classes,
        spared=tuple(start.classes[number] for number in sorted(spared)),
        n=len(data),
        validation=len(data) - len(rows),
        eps_b=threat.eps_b,
        trials=tuple(candidate.trial for candidate in candidates),
        chosen=chosen.trial,
        refitted=final is not chosen,
        objective=final.objective.exact(final.net, data),
        uniform_bound=final.bound,
        notes=data.notes,
    )
    return training, final.net


def prepare(path: str, settings: TrainingSettings) -> tuple[Dataset, Threat, FeatureUnits, MLP, list[str]]:
    """Read the data, and make the model that every fit starts from.

    The last item has the digests of this data and of whatever the --init model was fitted on.
    """
    options, reading = settings.options, settings.options.data
    model = None if settings.init is None else read_model(settings.init, trust_pickle=options.trust_pickle)
    if model is not None:
        from_model(model)  # refuse a model that cannot be fine-tuned before finding fault with the data
    data, classes = load_training(path, reading, model)
    _require_every_cell(data)
    threat = threat_from(options, data, classes)
    features, shape = measure_features(data, threat), data.stored.shape[1:]
    if model is not None:
        alignment = align_shape(shape, model, reading.layout, path)
        start = from_model(
            normalised(with_classes(model, reading.classes), alignment, reading.mean, reading.std)
        )
    else:
        # A colour image keeps its axes, since a flat one does not say what order its values are in.
        shape = shape if len(squeeze(shape)) > 2 else (data.dim,)
        start = random_mlp(settings.hidden, classes, shape, features.unit, reading.seed).shifted(
            -features.centre
        )
    digests = {rows_digest(data), *(model.training_digests if model else ())}
    return data, threat, features, start, sorted(digests)


def _require_every_cell(data: Dataset) -> None:
    """Refuse the missing cells that the imputer of an --init pipeline lets through."""
    for part in data.batches() if data.columns else ():
        for row, at in data.take(part).isnan().nonzero()[:1].tolist():
            raise InputError(
                f"{data.path or 'The data'}: row {data.rows[part][row]} (from 0) has no value for feature "
                f"{data.feature_names[at] if data.feature_names else at!r}, and a trained model has no "
                "imputer. Fill in the missing cells, or remove their rows."
            )
