"""Kantchelian et al.'s mixed-integer program on pruned trees. It shares no code with the search."""

from itertools import pairwise

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array


class Program:
    """For one sample: a binary variable for each cut in reach, which is 1 if the feature crosses it."""

    def __init__(self, trees, x, eps, order):
        self.trees, self.x, self.order = trees, x.tolist(), order
        self.budget = eps if order == np.inf else eps**order
        nodes = trees.nodes
        self.feature, self.left, self.right = (
            nodes.feature.tolist(),
            nodes.left.tolist(),
            nodes.right.tolist(),
        )
        self.cuts, self.starts = nodes.cuts.tolist(), nodes.starts.tolist()

    def cost(self, feature, cut):
        return abs(cut - self.x[feature]) ** (1 if self.order == np.inf else self.order)

    def leaves(self, node, paid, gain):
        """Add the rows of the subtree, and return the variables of its leaves."""
        feature = self.feature[node]
        if feature < 0:
            self.gains.append(gain(node))
            return [len(self.gains) - 1]
        cut, near, far = self.cuts[self.starts[node]], self.left[node], self.right[node]
        if self.x[feature] > cut:
            near, far = far, near
        further = paid | {feature: max(self.cost(feature, cut), paid.get(feature, 0))}
        if (max if self.order == np.inf else sum)(further.values()) > self.budget:
            return self.leaves(near, paid, gain)
        if (feature, cut) not in self.crossed:
            self.crossed[feature, cut] = len(self.gains)
            self.gains.append(0.0)
        crossing = self.crossed[feature, cut]
        near, far = self.leaves(near, paid, gain), self.leaves(far, further, gain)
        self.rows.append((dict.fromkeys([*near, crossing], 1), -np.inf, 1))
        self.rows.append((dict.fromkeys(far, 1) | {crossing: -1}, -np.inf, 0))
        return near + far

    def can_win(self, rival, opponents, seconds=np.inf):
        """Whether the rival can lead all opponents at once. None if the time runs out."""
        self.gains, self.rows, self.crossed = [], [], {}
        trees, leads = self.trees, []
        width = trees.values.shape[1]
        for opponent in opponents:
            signs = np.zeros(max(trees.out_size, 2))
            signs[rival], signs[opponent] = 1, -1
            signs, lead = signs[-trees.out_size :], {}
            fixed = signs @ trees.base
            for root, output in zip(trees.nodes.roots.tolist(), trees.outputs.tolist(), strict=True):
                if (own := signs[output : output + width]).any():
                    found = self.leaves(root, {}, lambda leaf, own=own: trees.values[leaf] @ own)
                    if len(found) == 1:
                        fixed += self.gains.pop()
                    else:
                        self.rows.append((dict.fromkeys(found, 1), 1, 1))
                        lead |= {leaf: self.gains[leaf] for leaf in found}
                        leads.append(max(self.gains[leaf] for leaf in found))
            if fixed + sum(leads) < 0:
                return False
            leads.clear()
            self.rows.append((lead, -fixed, np.inf))
        if not self.gains:
            return True
        self._order_crossings()
        entries = [(at, *entry) for at, (row, _, _) in enumerate(self.rows) for entry in row.items()]
        rows, columns, values = zip(*entries, strict=True)
        matrix = coo_array((values, np.int32([rows, columns])), shape=(len(self.rows), len(self.gains)))
        whole = np.zeros(len(self.gains))
        whole[list(self.crossed.values())] = 1
        limits = LinearConstraint(matrix, [row[1] for row in self.rows], [row[2] for row in self.rows])
        # Any feasible point answers the question, so the objective only steers the search.
        options = {"time_limit": seconds, "mip_rel_gap": np.inf}
        result = milp(
            -np.array(self.gains), constraints=limits, integrality=whole, bounds=Bounds(0, 1), options=options
        )
        return True if result.x is not None else False if result.status == 2 else None

    def _order_crossings(self):
        """A feature crosses nearer cuts first, moves one way only, and pays for each further stretch."""
        ladders, spending = {}, {}
        for feature, cut in sorted(self.crossed, key=lambda key: self.cost(*key)):
            ladders.setdefault((feature, self.x[feature] <= cut), []).append(cut)
        for (feature, rises), cuts in ladders.items():
            variables = [self.crossed[feature, cut] for cut in cuts]
            costs = np.diff([0, *(self.cost(feature, cut) for cut in cuts)])
            spending |= dict(zip(variables, costs / self.budget, strict=True))
            self.rows += [({a: 1, b: -1}, 0, np.inf) for a, b in pairwise(variables)]
            if rises and (feature, False) in ladders:
                self.rows.append(
                    ({variables[0]: 1, self.crossed[feature, ladders[feature, False][0]]: 1}, 0, 1)
                )
        if self.order != np.inf:
            self.rows.append((spending, 0, 1))


def has_error(trees, x, label, eps, order, targets=None, seconds=np.inf):
    """Whether a point within ε of x gets a wrong class, or one of the targets. None if that stays open."""
    classes, program, answers = range(max(trees.out_size, 2)), Program(trees, x, eps, order), []
    errors = [one for one in classes if one != label] if targets is None else targets
    for rival in errors:
        answers.append(program.can_win(rival, [one for one in classes if one not in errors], seconds))
        if answers[-1]:
            return True
    return None if None in answers else False
