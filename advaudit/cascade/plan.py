"""The stages of each effort. Every effort begins with all stages of the one below, so it loses no verdict."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch

from advaudit.attack.search import PASSES
from advaudit.cascade import attacks, networks, proofs
from advaudit.cascade.bench import Batch, Bench
from advaudit.model import KernelMachine, Votes

EFFORTS = ("theory", "fast", "standard", "thorough")

# Work, in the multiplications that advaudit.work counts. One core does about 10¹¹ a second.
_TASK = 3 * 10**10
_MOST_RELAXATION = 4 * 10**12  # for one sample, if no neuron were stable
_MOST_ATTACK = 3 * 10**11  # for one sample
_SHARED_BRANCHING = 5 * 10**10  # divided among the open samples, on top of their own budgets
_BRANCHING = 96  # subproblems a sample
_MOST_BRANCHING = 2**24
_FEW_FEATURES = 16


class Stage(NamedTuple):
    name: str
    run: Callable[[Batch], None]
    proves: bool  # its purpose; either kind may also find the other verdict
    size: int  # samples in a task
    cheap: bool  # part of the fast effort
    last_resort: bool = False  # a sample that is stuck here is tried in float64, then left


class Plan:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.function = bench, bench.model.function
        self.skipped: list[str] = []
        self._cheap = True

    def stages(self, still_open: Callable[[], int]) -> Iterator[Stage]:
        """Each is made when the one before has finished."""
        effort, bench = EFFORTS.index(self.bench.control.effort), self.bench
        rivals, kernel = len(bench.model.rule.classes) - 1, isinstance(self.function, KernelMachine)
        if self.function.is_affine:
            yield self._stage("closed form", proofs.closed_form, True, 4 * rivals)
        exact = self.function.is_affine and not isinstance(bench.model.rule, Votes)
        if exact or effort == 0 or not still_open():
            return

        network = not (kernel or self.function.is_affine)
        relaxation = 2 * rivals + (
            bench.graph(torch.float32).relaxation_work // bench.work // 4 if network else 0
        )
        provable = 4 * relaxation * bench.work <= _MOST_RELAXATION
        if not provable:
            self.skipped.append(
                f"Linear relaxation was skipped: it would take up to {4 * relaxation * bench.work:.0e} "
                f"multiplications for each sample, and the limit is {_MOST_RELAXATION:.0e}."
            )
        gradients = max(4, _MOST_ATTACK // (2 * bench.work))
        steps = min(gradients // 4, 10, 3 + relaxation // 100)
        yield self._stage(
            "short attack", partial(attacks.short_attack, steps=max(2, steps)), False, 3 * steps
        )
        if provable and network:
            yield self._stage(
                "relaxation", partial(networks.relax_once, attack_steps=steps), True, relaxation
            )
        elif provable and kernel:
            yield self._stage("relaxation", partial(proofs.bound_kernel, passes=1), True, relaxation)
        if effort == 1:
            return

        self._cheap = False
        if provable and kernel:
            yield self._stage(
                "optimised relaxation", partial(proofs.bound_kernel, passes=5), True, 5 * relaxation
            )
        passes = min(gradients, PASSES)
        attack = self._stage("full attack", partial(attacks.full_attack, passes=passes), False, passes)
        yield attack
        if not provable:
            return
        budget = _BRANCHING + min(4096, _SHARED_BRANCHING // (_node_work(bench) * max(1, still_open())))
        yield from self._branching(network, budget, relaxation, 0)
        level = 0
        while effort == 3 and still_open() and budget < _MOST_BRANCHING:
            budget, level = 4 * budget, level + 1
            yield from self._branching(network, budget, relaxation, level)
            yield attack

    def _branching(self, network: bool, budget: int, relaxation: int, level: int) -> Iterator[Stage]:
        few = self.function.in_size <= _FEW_FEATURES
        node = _node_work(self.bench) // self.bench.work
        if few or not network:
            boxes = max(8, budget * node // relaxation) * (4 if few else 1)
            run = partial(proofs.branch_on_inputs, budget=boxes)
            yield self._stage("input splitting", run, True, boxes * relaxation // 4)._replace(
                last_resort=not network
            )
        if network:
            run = partial(networks.refine, budget=budget, tightening=3 + min(level, 3))
            yield self._stage("branching", run, True, 4 * relaxation + budget * node // 8)._replace(
                last_resort=True
            )

    def _stage(self, name: str, run: Callable[[Batch], None], proves: bool, passes: int) -> Stage:
        """A stage that takes about so many passes through the model for each sample."""
        task = _TASK * (1 if self.bench.control.device == "cpu" else 64)
        return Stage(
            name,
            run,
            proves,
            max(1, min(task // (max(1, passes) * self.bench.work), 2**20 // self.function.in_size, 2**14)),
            self._cheap,
        )


def _node_work(bench: Bench) -> int:
    """Of one subproblem. Tiny models cost more than their multiplications."""
    return 20 * max(bench.work, 50_000)
