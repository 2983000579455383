"""Training on the bound, beside no penalty and beside weight decay. Prints the table of docs/training.md.

python tests/benchmarks/training.py TRAIN.npz TEST.npz --eps 0.5 --scale 255
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from advaudit import audit
from advaudit.options import Options
from advaudit.train import run
from advaudit.train.objective import Objective
from advaudit.train.settings import TrainingSettings


class WeightDecay(Objective):
    """The same loss plus (η/100) Σ ‖A_i‖_F², so that the same search covers 10⁻⁴ to 10⁻²."""

    def __call__(self, net, scores, y, norms):
        loss = Objective.__call__(replace(self, eta=0), net, scores, y, norms)
        return loss + self.eta / 100 * sum(weight.square().sum() for weight in net.weights)


METHODS = {
    "default": (Objective, {}),
    "corollary": (Objective, {"penalty": "corollary"}),
    "none": (Objective, {"eta": 0.0}),
    "decay": (WeightDecay, {"penalty": "norm"}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--eps", type=float, required=True)
    parser.add_argument("--scale", type=float)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    threat = {"eps": arguments.eps, "scale": arguments.scale}

    print("| method | η | γ | clean | certified | undecided |\n|---|---|---|---|---|---|")
    for name in arguments.methods:
        objective, fixed = METHODS[name]
        with patch.object(run, "Objective", objective), tempfile.TemporaryDirectory() as folder:
            training, content = run.run_training(
                arguments.train, TrainingSettings(Options.from_keywords(**threat), balance=False, **fixed)
            )
            (model := Path(folder, "model.onnx")).write_bytes(content)
            counts = audit(model, arguments.test, effort="fast", **threat).to_dict()["samples"]
        n = sum(counts[key] for key in ("misclassified", "attacked", "certified", "undecided"))
        shares = (n - counts["misclassified"], counts["certified"], counts["undecided"])
        cells = " | ".join(f"{share / n:.1%}" for share in shares)
        print(f"| {name} | {training.chosen.eta:g} | {training.chosen.gamma:g} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
