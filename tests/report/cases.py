"""Small audits, and names that would be markup if nobody escaped them."""

from dataclasses import replace
from functools import cache

import numpy as np
from sklearn.svm import LinearSVC

import advaudit
from tests.conftest import ROOT

SVM, DIGITS = ROOT / "sample_models/svm.pkl", ROOT / "sample_models/digits.npz"
NAMES = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "a|b\\|c\\",
    "`one` ``two``",
    "[red]x[/red] [link](target) ![image](target)",
    "**bold** _slanted_ ~~struck~~",
    "$\\frac$ &amp; ]]> {{ 7 * 7 }}",
    "line\n# heading\r\n</details>",
    "bell\x07\x00\x1b[31m\ufffe\udc80",
    "=SUM(A1) @team :smile: 模型",
]


@cache
def digits_report(**options):
    return advaudit.audit(SVM, DIGITS, **{"eps": 0.3, "effort": "fast"} | options)


def renamed(report, name):
    """The report with `name` wherever a user's text can be."""
    evidence = report.evidence
    layers = tuple(replace(layer, name=name) for layer in report.model.layers)
    rows = [
        replace(e, label=name, original=e.original[:5], adversarial=e.original[:5] + 1)
        for e in evidence.examples
    ]
    return replace(
        report,
        model=replace(report.model, path=name, layers=layers, input_shape=(5,), notes=(name,)),
        data=replace(report.data, path=name, notes=(f"The labels are column {name}.",)),
        per_class=tuple(replace(counts, label=name) for counts in report.per_class),
        warnings=(name,),
        run=replace(report.run, config=name),
        evidence=replace(evidence, examples=tuple(rows), input_shape=(5,), feature_names=(name,) * 5),
    )


def linear_case(n=400, seed=0):
    """A two-class linear model, held-out data, and each sample's exact ℓ2 distance to an error."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n + 100, 3))
    y = (x[:, 0] + 0.1 * rng.normal(size=len(x)) > 0).astype(int)
    model = LinearSVC().fit(x[n:], y[n:])
    distance = np.maximum(0, model.decision_function(x[:n]) * (2 * y[:n] - 1)) / np.linalg.norm(model.coef_)
    return model, (x[:n], y[:n]), distance
