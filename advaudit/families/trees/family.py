"""The analyses of a tree ensemble. numba is imported only when one is evaluated or searched."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.columns import InputColumn
from advaudit.core.function import ScoreFunction
from advaudit.core.preprocessing import Feature, Preprocessing
from advaudit.core.steps import Arithmetic
from advaudit.core.verdicts import Control
from advaudit.engine.context import StageContext
from advaudit.engine.family import Family
from advaudit.engine.stage import Stage, StagePlan
from advaudit.families.trees.model import TreeEnsemble
from advaudit.families.trees.ties import counting_ties
from advaudit.threats.threat import Threat

# Visits of nodes that one search may make at each level. A core makes about 10⁸ a second.
_ALLOWANCES = {"fast": [2e6], "standard": [2e6, 1e9], "thorough": [2e6, 1e9, 1e10, 1e11, 1e12]}
_FEWEST_IN_TASK = 500
_CURVE_DIVISOR = 10  # a sample's distance takes about so many searches


class TreeFamily(Family):
    why_no_lipschitz = "Not applicable: tree scores jump."
    needs_warm_up = True

    def __init__(self, model: Classifier) -> None:
        super().__init__(replace(model, rule=counting_ties(model.rule)))
        assert isinstance(model.function, TreeEnsemble)
        self._trees = model.function

    def stages(self, plan: StagePlan) -> Iterator[Stage]:
        """A short search decides nearly all samples, in large tasks. The rest get longer ones."""
        from advaudit.families.trees.stages import decide, measure

        for level, allowance in enumerate(_ALLOWANCES.get(plan.effort, ())):
            if plan.is_curve:
                run = partial(measure, allowance=allowance / _CURVE_DIVISOR if level else allowance)
            else:
                run = partial(decide, allowance=allowance)
            # Even the short search is slow on some models, so it is cut up enough for several cores.
            shared = max(_FEWEST_IN_TASK, plan.open_samples() // 8)
            size = 4 if level else min(plan.task_size(200 * plan.context.work), shared)
            yield Stage("branching", run, size, bisects=True, exhaustive=level > 0)

    def attacks(self, plan: StagePlan) -> Iterator[Stage]:
        """The exact search is also the strongest attack."""
        from advaudit.families.trees.stages import decide

        for level, allowance in enumerate(_ALLOWANCES["fast"] + [1e8]):
            run = partial(decide, allowance=allowance, proves=False)
            size = plan.task_size(200 * plan.context.work * 10**level)
            yield Stage("full attack", run, size, proves=False, bisects=True, completes_attack=level > 0)

    def typical_distances(self, context: StageContext, x: Tensor, y: Tensor, largest: float) -> Tensor:
        from advaudit.families.trees.stages import distances

        start = x.new_full((len(x),), largest / 2**10)
        return distances(context, x, y, start, _ALLOWANCES["fast"][0] / _CURVE_DIVISOR)[0]

    def warm_up(self, announce: Callable[[str], None]) -> None:
        """Compile the search or load it from the cache, by running it on no samples."""
        from advaudit.families.trees.jit import announcing
        from advaudit.families.trees.solver import solve

        x = torch.zeros(0, self._trees.in_size, dtype=torch.float64)
        with announcing(partial(announce, "Compiling the tree solver. This takes about ten seconds, once.")):
            self._trees.forward(x)
            solve(self.context(Threat("inf", 0, x.shape[1]), Control()), x, x[:, 0].long(), x[:, 0], 0)

    def facts(self) -> dict[str, int | float | str]:
        nodes = self._trees.nodes
        return {"trees": len(nodes.roots), "depth": nodes.depth, "leaves": int(nodes.is_leaf.sum())}

    def _normalised_function(self, function: ScoreFunction, mean: Tensor, std: Tensor) -> ScoreFunction:
        features = [
            Feature(column, (Arithmetic("subtract", centre), Arithmetic("divide", spread)))
            for column, (centre, spread) in enumerate(zip(mean.tolist(), std.tolist(), strict=True))
        ]
        return self._trees.behind(Preprocessing((InputColumn(),) * len(features), tuple(features)))
