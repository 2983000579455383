"""Which family analyses which kind of score function."""

from collections.abc import Callable

from advaudit.core.classifier import Classifier
from advaudit.core.function import ScoreFunction
from advaudit.engine.family import Family
from advaudit.families.calibrated.family import CalibratedFamily
from advaudit.families.calibrated.model import CalibratedEnsemble
from advaudit.families.kernel.family import KernelFamily
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.linear.family import LinearFamily
from advaudit.families.network.family import NetworkFamily
from advaudit.families.network.model import Network
from advaudit.families.opaque.family import OpaqueFamily
from advaudit.families.opaque.model import OpaqueFunction
from advaudit.families.pipeline.family import PipelineFamily
from advaudit.families.pipeline.model import PipelineFunction
from advaudit.families.trees.family import TreeFamily
from advaudit.families.trees.model import TreeEnsemble

FAMILIES: dict[type[ScoreFunction], Callable[[Classifier], Family]] = {
    Network: lambda model: LinearFamily(model) if model.kind == "linear" else NetworkFamily(model),
    KernelMachine: KernelFamily,
    PipelineFunction: lambda model: PipelineFamily(model, family_of),
    CalibratedEnsemble: lambda model: CalibratedFamily(model, family_of),
    TreeEnsemble: TreeFamily,
    OpaqueFunction: OpaqueFamily,
}


def family_of(model: Classifier) -> Family:
    """A new Family for the model. Keep it for the run, since it caches the Lipschitz analysis."""
    return FAMILIES[type(model.function)](model)
