"""Time the tree search against a MILP on pruned trees, in CPU seconds on the same rows.

python -m tests.benchmarks.trees MODEL DATA.npz NORM EPS ROWS [SECONDS_FOR_EACH_PROGRAM]
"""

import sys
import time

import numpy as np

import advaudit
from advaudit.readers.models import read_model
from tests.families.trees.milp import has_error


def main(model, data, norm, eps, rows, cap="10"):
    arrays = np.load(data)
    x, y, eps = arrays["x"][: int(rows)], arrays["y"][: int(rows)], float(eps)
    started = time.process_time()
    report = advaudit.audit(model, (x, y), eps, norm=norm)
    seconds = report.run.seconds
    ours = (time.process_time() - started) * seconds["decide"] / seconds["total"]
    names = [report.evidence.verdicts.verdict_names[at] for at in report.evidence.verdicts.verdict]

    trees, started, theirs = read_model(model).function, time.process_time(), []
    for row, label, name in zip(x.astype(float), y, names, strict=True):
        found = name != "misclassified" and has_error(trees, row, label, eps, float(norm), seconds=float(cap))
        theirs.append("undecided" if found is None else "attacked" if found else "certified")
        assert name in ("misclassified", "undecided", theirs[-1]) or found is None
    spent = time.process_time() - started
    print(f"advaudit: {names.count('undecided')} undecided, {ours:.3f} s")
    print(f"MILP: {theirs.count('undecided')} undecided, {spent:.3f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
