"""The norms and Lipschitz constants of a model, for the families that have them."""

from dataclasses import dataclass, field

from torch import Tensor

from advaudit.results.model import LayerNorms


@dataclass(frozen=True)
class Lipschitz:
    """Proven ℓ2 Lipschitz constants of the margin rows."""

    layers: tuple[LayerNorms, ...]
    product: float | None  # Π ρ_i ‖A_i‖_σ, with branches added. None for a kernel machine, or on overflow
    upper: float | None  # L_m, the largest of `rows`. None on overflow
    method: str  # what gave `upper`: "exact" (an affine model), "product", "lipsdp" or "kernel"
    rows: Tensor = field(repr=False, compare=False)  # (classes, rivals) float64; inf on overflow
    log_upper: float = field(repr=False, compare=False)  # ln L_m, or −inf for 0; it survives overflow
    is_quick: bool = field(default=False, kw_only=True)  # the model is large, and tighter bounds were skipped
