"""In a deep network the allowances for float32 add up, and float64 has to make up for them."""

import torch

import advaudit
from advaudit.families.network import stages


def test_float64_certifies_near_misses_of_a_deep_network(monkeypatch):
    torch.manual_seed(0)
    layers = [part for _ in range(10) for part in (torch.nn.Linear(96, 96), torch.nn.ReLU())]
    for layer in layers[::2]:
        torch.nn.init.kaiming_normal_(layer.weight)
    network, x = torch.nn.Sequential(*layers, torch.nn.Linear(96, 3)).eval(), torch.randn(60, 96)

    def certified():
        report = advaudit.audit(network, (x, network(x).argmax(1)), 0.004, norm="inf", effort="fast")
        return report.evidence.verdicts.verdict == report.evidence.verdicts.verdict_names.index("certified")

    both = certified()
    monkeypatch.setattr(stages, "_settle_rounding", lambda bounds: None)
    assert (both >= certified()).all() and both.sum() > certified().sum()
