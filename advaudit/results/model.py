"""What a report says about the model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from advaudit.results.counts import (
    Label,
)
from advaudit.results.schema import Schema, Unbounded


@dataclass(frozen=True)
class LayerNorms:
    """One merged affine layer, without its bias, and the nonlinearities that follow it."""

    name: str
    """Its name in the model's file."""
    kind: str
    """dense, conv, pool, scale, identity, sum (of branches) or rbf."""
    spectral_norm: Unbounded
    """The operator norm; an upper bound for a convolution."""
    frobenius_norm: Unbounded
    """The Frobenius norm of the layer as a matrix."""
    inputs: int
    """Columns of that matrix."""
    outputs: int
    """Rows of that matrix, before any max-pooling."""
    activation: str | None
    """What follows the layer, such as relu or relu+max_pool."""
    rho: float
    """The activation's Lipschitz constant."""


@dataclass(frozen=True)
class ModelInfo:
    path: str | None
    """The file, as given; null for a live model."""
    sha256: str | None
    """The file's hash."""
    format: str
    """Such as onnx, pickle, joblib, skops or torch."""
    kind: str
    """linear, mlp, cnn, residual, trees or rbf_svm."""
    description: str
    """The kind in words."""
    input_shape: tuple[int, ...]
    """The shape of one sample."""
    classes: tuple[Label, ...]
    """The label of each class, in the model's order."""
    mean: tuple[float, ...] | None
    """`--mean` as given, which is built into the model."""
    std: tuple[float, ...] | None
    """`--std` as given, which is built into the model."""
    layers: tuple[LayerNorms, ...]
    """Merged affine layers, without their biases. Empty if lipschitz.reason is set."""
    notes: tuple[str, ...]
    """What was folded or stripped."""
    threshold: float | None = None
    """The decision threshold of a two-class model; null for more classes, or if it only compares scores."""
    threshold_on: Annotated[str, Schema(enum=("probability", "score"))] | None = None
    """What is compared with the threshold."""
    why_no_proofs: str | None = None
    """What keeps every proof away from this model; null if it has proofs."""
    preprocess: str | None = None
    """The SHA-256 of the file of `--preprocess`, or the type of such an object; null without that option."""


@dataclass(frozen=True)
class LipschitzBounds:
    lower: float | None
    """A slope that the margin really has."""
    upper: float | None
    """A proven upper bound; null on overflow."""
    product: float | None
    """Π ρ‖A‖σ over the layers; null for a kernel machine."""
    method: str | None
    """What gave the upper bound."""
    reason: str | None = None
    """Why norms and Lipschitz bounds were skipped; null if they were not."""
