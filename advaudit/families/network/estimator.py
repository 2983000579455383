from dataclasses import dataclass

from advaudit.core.classifier import Classifier


@dataclass(frozen=True, eq=False)
class Estimator(Classifier):  # SHIM
    follows_input_dtype: bool = True
