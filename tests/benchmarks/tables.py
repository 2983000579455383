"""The benchmark's table of loans, with text, gaps, whole numbers and a rare class, and estimators for it."""

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    OneHotEncoder,
    PowerTransformer,
    QuantileTransformer,
    StandardScaler,
)
from sklearn.svm import SVC

NUMBERS = ["age", "income", "debt", "accounts", "late", "years"]
TEXTS = {"job": 14, "region": 40, "purpose": 7, "home": 3}  # and the number of categories of each
THREAT = """
[default]
budget = 0
[features]
income = { budget = 20, min = 0, direction = "up" }
debt = { budget = 10, min = 0 }
accounts = { budget = 20, min = 0, integer = true }
years = { budget = 30, min = 0, max = 40, integer = true }
"""


def loans(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(18, 80, rows),
            "income": rng.lognormal(3.7, 0.6, rows),
            "debt": rng.exponential(12, rows),
            "accounts": rng.poisson(5, rows),
            "late": rng.poisson(0.5, rows),
            "years": rng.integers(0, 41, rows),
        }
    ).astype(np.float32)
    odds = table.eval("6 * debt / (income + 10) + late - years / 15 + abs(accounts - 5) / 3 - 4").to_numpy()
    for name, count in TEXTS.items():
        codes = rng.integers(count, size=rows)
        table[name] = pd.Series([f"{name} {at}" for at in range(count)]).take(codes).array
        odds = odds + np.sin(codes) / 2
    table.loc[rng.random(rows) < 0.03, "income"] = np.nan
    return table, np.where(odds > rng.logistic(size=rows), "default", "repaid")


def pipeline(name):
    numeric, classifier = {
        "onehot": (StandardScaler(), LogisticRegression()),
        "quantiles": (QuantileTransformer(n_quantiles=100), LogisticRegression()),
        "bins": (KBinsDiscretizer(encode="onehot-dense"), LogisticRegression()),
        "power": (PowerTransformer(), MLPClassifier((32,), max_iter=30, random_state=0)),
        "scaledrbf": (StandardScaler(), SVC()),
        "calibrated": (StandardScaler(), CalibratedClassifierCV(LogisticRegression(), cv=3)),
        "tuned": (StandardScaler(), FixedThresholdClassifier(LogisticRegression(), threshold=0.8)),
        "loanforest": (StandardScaler(), RandomForestClassifier(50, max_depth=10, random_state=0)),
        "loanboost": (StandardScaler(), HistGradientBoostingClassifier(random_state=0)),
    }[name]
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), numeric), NUMBERS),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), list(TEXTS)),
    )
    return make_pipeline(columns, classifier).fit(*loans(3000, 1))
