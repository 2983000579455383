"""The PAC-Bayes margin bound on the adversarial risk of linear models and RBF SVMs."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtr
from torch import Tensor

from advaudit.bounds.uniform.features import FeatureMap, KernelMap, LinearMap, relative
from advaudit.bounds.uniform.kl import BOUNDS_TRIED, NotCovered, natural_price, upper_limit
from advaudit.bounds.uniform.posterior import (
    SHIFTS,
    SLACK,
    Geometry,
    Posterior,
    estimated_limits,
    prior_coefficients,
)
from advaudit.core.aliases import Array
from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.rules import ArgMax, Rule
from advaudit.core.verdicts import CleanPass
from advaudit.engine.family import Family
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.lipschitz.constants import LipschitzAnalysis
from advaudit.families.network.model import Network
from advaudit.results.uniform import KlTerms, MarginTerms
from advaudit.threats.threat import Threat

_FEWEST_ROWS, _MOST_CLASSES = 16, 32
_PRIOR_SHARE, _MOST_PRIOR_ROWS = 6, 512
_SEARCHED_ROWS = 1024  # or a 64th of all, if that is more
_KINDS = 4  # linear or kernel, and arg-max or duels
_NUMBERS_AT_ONCE = 2**17


def margin_bound(
    family: Family,
    data: Dataset,
    threat: Threat,
    delta: float,
    clean: CleanPass | None = None,
    price: float = 0,
) -> MarginTerms:
    """The bound, at its share of δ. `price` is that of the caller's own choices. It may raise NotCovered.

    It holds for all such models at once, so choosing the one with the smallest bound costs nothing.
    """
    model, lipschitz = family.model, family.lipschitz
    function, rule = model.function, model.rule
    is_linear = isinstance(function, Network) and len(function.layers) == 1
    if not (is_linear or isinstance(function, KernelMachine)) or not isinstance(lipschitz, LipschitzAnalysis):
        raise NotCovered("it is for linear models and RBF SVMs, behind affine steps at most")
    if any(column.role == "category" for column in data.columns or ()):
        raise NotCovered("some columns hold categories")
    if len(rule.classes) > _MOST_CLASSES:
        raise NotCovered(f"the model has more than {_MOST_CLASSES} classes")
    if data.independent < _FEWEST_ROWS:
        raise NotCovered(f"it needs {_FEWEST_ROWS} distinct rows")
    scores = None if clean is None else clean.scores
    if scores is None:
        scores = torch.cat([function.forward(data.take(part)) for part in data.batches(function.width)])
    price += math.log(_KINDS) + natural_price(len(rule.classes) - 2) + _columns_price(data)
    with np.errstate(all="ignore"):
        try:
            return _bound(model, lipschitz, data, threat, scores, delta, clean, price)
        except np.linalg.LinAlgError as error:
            raise NotCovered("the features are too large or too small for float64") from error


def _columns_price(data: Dataset) -> float:
    """The price of reading only some of a table's columns. Their order does not change the bound."""
    others = len(data.other_columns)
    return natural_price(others) + math.log(math.comb(data.dim + others, others))


class _Split(NamedTuple):
    prior: NDArray[np.int64]
    searched: NDArray[np.int64]  # some of the other rows, on which the posterior is chosen
    counted: NDArray[np.bool_]  # the rows that are neither the prior's nor copies of those
    draws: NDArray[np.bool_]  # of those, the first of each set of copies


def _split(data: Dataset) -> _Split:
    """The split depends on the number of rows alone. It ignores --seed, so that no split can be picked."""
    distinct = (
        np.arange(len(data)) if data.originals is None else np.unique(data.originals, return_index=True)[1]
    )
    n = len(distinct)
    size = min(max(4, n // _PRIOR_SHARE), _MOST_PRIOR_ROWS)
    drawn = min(n, size + max(_SEARCHED_ROWS, n // 64))
    chosen = np.sort(distinct)[np.random.default_rng(0).choice(n, drawn, replace=False)]
    prior, counted, draws = chosen[:size], np.ones(len(data), bool), np.zeros(len(data), bool)
    counted[prior if data.originals is None else np.isin(data.originals, data.originals[prior])] = False
    draws[distinct] = True
    return _Split(prior, chosen[size:], counted, draws & counted)


def _bound(
    model: Classifier,
    lipschitz: LipschitzAnalysis,
    data: Dataset,
    threat: Threat,
    scores: Tensor,
    delta: float,
    clean: CleanPass | None,
    price: float,
) -> MarginTerms:
    function, rule, split = model.function, model.rule, _split(data)
    prior, searched = (data.take(torch.from_numpy(rows)).numpy() for rows in (split.prior, split.searched))
    features: FeatureMap
    if isinstance(function, KernelMachine):
        features = KernelMap(function, lipschitz, rule, threat, prior)
    else:
        assert isinstance(function, Network)
        features = LinearMap(function, rule, threat, prior, searched)
    box, box_price = _box(prior, searched)
    own_error, rounding = _rounding(rule, lipschitz, threat, box)
    row_length = math.sqrt(2) if isinstance(rule, ArgMax) else 1.0  # which the noise in a margin grows with
    fall = (features.fall + rounding) / row_length

    def margins(rows: Tensor | slice) -> Array:
        values = (rule.margins(scores[rows], data.y[rows]).numpy() - own_error) / row_length
        return values if rule.targets is None else np.where(rule.contested(data.y[rows]), values, math.inf)

    n = int(split.draws.sum())
    confidence = math.log(2 * math.sqrt(n) * BOUNDS_TRIED) - math.log(delta)
    geometry = _geometry(features, rule, scores[split.prior].numpy(), data.y[split.prior], own_error, fall)
    price += features.price + box_price
    near, lengths = margins(torch.from_numpy(split.searched)), np.sqrt(features.squares(searched))
    posterior, candidates = _search(geometry, near, lengths, price + confidence, n)

    losses, is_inside = np.empty(len(data)), clean is not None and max(-clean.low, clean.high) <= box.min()
    size = max(64, _NUMBERS_AT_ONCE // max(data.dim, function.out_size))
    for part in (slice(start, start + size) for start in range(0, len(data), size)):
        x, close = data.take(part).numpy(), margins(part)
        outside = False if is_inside or max(-x.min(), x.max()) <= box.min() else ~(np.abs(x) <= box).all(1)
        if (
            clean is not None
            and (clean.wrong[part].numpy() & (close.min(1) > fall) & ~np.asarray(outside)).any()
        ):
            raise NotCovered("the runtime errs on a row where its rounding should not allow that")
        losses[part] = np.where(outside, 1, posterior.losses(close, np.sqrt(features.squares(x))))

    # As in the held-out interval, copies are read both as weights and as accidents.
    empirical = min(1.0, float(max(losses[split.draws].mean(), losses[split.counted].mean())) * (1 + 1e-9))
    divergence, choices = float(posterior.divergence), price + float(posterior.price)
    if not 0 <= divergence + choices < math.inf:
        raise NotCovered("its terms are beyond float64")
    best = KlTerms(empirical, divergence + choices + confidence, float(ndtr(posterior.shift)))
    terms = empirical, divergence, choices, confidence, best.divisor, n, len(prior), rounding
    return MarginTerms(upper_limit(best, n), *terms, candidates=(best, *candidates))


def _box(prior: Array, searched: Array) -> tuple[Array, float]:
    """The half-widths of the box in which rounding is bounded, and its price. Outside it the loss is 1."""
    sizes = np.abs(prior).max(0)
    sizes = 4 * np.maximum(sizes, np.median(sizes[sizes > 0]) if sizes.any() else 1)
    excess = float((np.maximum(searched.max(0), -searched.min(0)) / sizes).max())
    if not excess < 1e100:
        raise NotCovered("the features are too large or too small for float64")
    level = math.ceil(math.log(max(excess, 1), 4))
    return sizes * 4.0**level, natural_price(level)


def _rounding(rule: Rule, lipschitz: LipschitzAnalysis, threat: Threat, box: Array) -> tuple[float, float]:
    """The error of our own margins, and the margin that is safe from the runtime's, in reach of the box."""
    half = torch.from_numpy(box) + threat.eps * threat.reach * (1 + SLACK)
    length, sensitivity, y = float(half.norm()), lipschitz.sensitivity, torch.arange(len(rule.classes))
    own_error = lipschitz.rounding_error[0] + lipschitz.rounding_error[1] * length
    values = sensitivity.values(torch.zeros_like(half)[None])
    radii = [reach[None] for reach in sensitivity.reach(half, length)]
    allowance = sensitivity.allowance(values, radii, y)
    middle, spread = values[-1][..., None], (allowance.scores + own_error + radii[-1])[..., None]
    gaps = replace(rule, targets=None).gaps(lambda rows: (rows @ middle - rows.abs() @ spread)[..., 0], y)
    rounding = float((allowance.margins + gaps.clamp(min=0)).max()) + 2 * own_error
    if not rounding < math.inf:
        raise NotCovered("the runtime may overflow or saturate on inputs like these")
    return own_error, rounding


def _geometry(
    features: FeatureMap, rule: Rule, scores: Array, y: Tensor, own_error: float, fall: float
) -> Geometry:
    """Fix the map's β, and describe the model under it, from its scores on the prior's rows."""
    scores, error = relative(rule, scores), 2 * own_error
    centre_square = np.square(np.abs(scores[: features.centre_rows].mean(0)) + error).sum()
    features.choose_bias(centre_square)
    fitted = min(len(y), features.fitted_rows)
    gram = features.gram(fitted)
    coefficients = prior_coefficients(gram, rule.rows(y[:fitted]).sum(1).numpy())
    usual, sizes = float(gram.diagonal().mean()), np.abs(coefficients).sum(0)
    gram_error = 1e-7 * features.mean_square * (sizes @ sizes)
    norm = np.sqrt((coefficients * (gram @ coefficients)).sum() + gram_error)
    along = float(((coefficients * scores[:fitted]).sum() - error * sizes.sum()) / norm)
    square = float(features.weight_square + centre_square / features.bias_square)
    return Geometry(square, along if math.isfinite(along) else 0.0, math.sqrt(usual), fall)


def _search(
    geometry: Geometry, margins: Array, lengths: Array, nats: float, n: int
) -> tuple[Posterior, list[KlTerms]]:
    """The best posterior on these rows, and all that were tried."""
    tried, empirical = geometry.tried(margins, lengths)
    total, divisors = tried.divergence + tried.price + nats, ndtr(SHIFTS)
    limits = np.nan_to_num(estimated_limits(empirical, total / n) / divisors, nan=math.inf)
    scale, shift = np.unravel_index(limits.argmin(), limits.shape)
    posterior = geometry.posteriors(np.asarray(tried.scale[scale, 0]), np.asarray(SHIFTS[shift]))
    table = np.stack(np.broadcast_arrays(empirical, total, divisors), -1).reshape(-1, 3)
    return posterior, list(map(KlTerms._make, table.tolist()))
