"""Race `--effort attack` against AutoAttack on one core.

    python tests/benchmarks/attacks.py MODEL DATA --eps 2/255 --scale 255 --limit 50 [--peer apgd|full]

DATA holds images, which lie in [0, 1] after `--scale`. Install pyautoattack by hand: it is no dependency.
It attacks the float32 function that advaudit reads from MODEL, so both sides use the same kernels until
advaudit switches to bfloat16. Prints the samples that each side breaks, and its CPU time without loading.
"""

import argparse
import time
from fractions import Fraction

import torch
from pyautoattack import AutoAttack

from advaudit.core.verdicts import Control
from advaudit.engine.decide import decide
from advaudit.engine.executors.allocator import keep_freed_memory
from advaudit.options import Options
from advaudit.workflows.prepare import prepare
from advaudit.workflows.timing import Stopwatch

PEERS = {
    "apgd": ["apgd-ce", "apgd-t"],
    "full": ["apgd-ce", "apgd-t", "fab-t", "square"],
    "square": ["square"],
}


class Logits(torch.autograd.Function):
    @staticmethod
    def forward(context, x, gradients):
        logits, context.pullback = gradients.linearise_logits(x)
        return logits.detach().clone()

    @staticmethod
    def backward(context, rows):
        return context.pullback(rows), None


class Module(torch.nn.Module):
    def __init__(self, gradients):
        super().__init__()
        self.gradients = gradients

    def forward(self, x):
        if x.requires_grad:
            return Logits.apply(x.flatten(1), self.gradients)
        return self.gradients.scores(x.flatten(1))


def autoattack(inputs, attacks, norm, eps):
    """Return which samples are wrong after the attacks, which have the settings of AutoAttack's standard."""
    model = inputs.family.model
    gradients = inputs.family.gradients(model, inputs.threat, torch.float32, "cpu")
    shape = model.input_shape if len(model.input_shape) == 3 else (1, *[round(inputs.data.dim**0.5)] * 2)
    x, y = inputs.data.take(slice(None)).float().view(-1, *shape), inputs.data.y
    peer = AutoAttack(
        Module(gradients), norm=f"L{norm}", eps=eps, version="custom", attacks=attacks, seed=0, device="cpu"
    )
    peer.apgd.n_restarts = peer.apgd_targeted.n_restarts = peer.fab.n_restarts = 1
    peer.apgd_targeted.n_target_classes = peer.fab.n_target_classes = min(9, len(model.rule.classes) - 1)
    if norm == "1":
        peer.apgd.use_largereps = peer.apgd_targeted.use_largereps = True
        peer.apgd.n_restarts, peer.apgd_targeted.n_target_classes = 5, min(5, len(model.rule.classes) - 1)
    return (peer.run_standard_evaluation(x, y, batch_size=250)[1] != y).numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--eps", type=lambda text: float(Fraction(text)), required=True)
    parser.add_argument("--norm", default="inf", choices=["inf", "2", "1"])
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--limit", type=int, default=50)
    parser.add_argument("--mean", type=float, nargs="+")
    parser.add_argument("--std", type=float, nargs="+")
    parser.add_argument("--peer", nargs="*", choices=PEERS, default=["apgd", "full"])
    settings = vars(parser.parse_args())
    model, data, peers = (settings.pop(name) for name in ("model", "data", "peer"))
    torch.set_num_threads(1)
    keep_freed_memory()

    given = {name: value for name, value in settings.items() if value is not None}
    options, control = Options.from_keywords(**given, clip=(0, 1)), Control("attack")
    inputs = prepare(model, data, options, control, Stopwatch(control))
    start = time.process_time()
    outcome = decide(inputs.family, inputs.data, inputs.threat, inputs.clean, control)
    ours, correct = time.process_time() - start, ~inputs.clean.wrong.numpy()
    print(f"advaudit: {outcome.counts.attacked} of {correct.sum()} broken in {ours:.2f} s", flush=True)
    for name in peers:
        start = time.process_time()
        broken = autoattack(inputs, PEERS[name], options.norm, options.eps) & correct
        theirs = time.process_time() - start
        print(
            f"{' + '.join(PEERS[name])}: {broken.sum()} in {theirs:.2f} s, {theirs / ours:.1f} times as long"
        )


if __name__ == "__main__":
    main()
