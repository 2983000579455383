"""What the Occam bound has to describe: the classifier as it runs, how it reads the data, and the threat."""

import math

from advaudit.bounds.uniform.code import Code, natural_bits
from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset, StreamedSamples
from advaudit.threats.threat import Threat


def description_bits(model: Classifier, data: Dataset, threat: Threat, excluded: frozenset[int]) -> int:
    """Raises NotCovered if some part cannot be described.

    The function includes the preprocessing, --mean, --std and the threshold, and the rule includes --classes.
    The threat is described too, since its budgets and ranges may have been measured on the data.
    """
    code = Code()
    decoding = data.stored.settings if isinstance(data.stored, StreamedSamples) else None
    reading = model.dtype, model.input_shape, model.columns, data.scale, decoding
    parts = model.function, model.rule, *reading, threat, sorted(excluded)
    # A model with names picks its inputs from the columns, and one for images picks their layout.
    others = len(data.other_columns)
    if others or model.feature_names or data.order is not None:
        order = natural_bits(others) + (
            math.lgamma(data.dim + others + 1) - math.lgamma(others + 1)
        ) / math.log(2)
    else:
        order = 0
    return math.ceil(sum(map(code.length, parts)) + 1 + order + 1e-6)
