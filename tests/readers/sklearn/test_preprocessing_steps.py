"""Each step on single columns against scikit-learn's own transform, at and beside its breakpoints."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from scipy import sparse, special
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.feature_selection import SelectKBest
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    KBinsDiscretizer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)

from advaudit.core.columns import InputColumn
from advaudit.families.pipeline.lines import relax
from advaudit.readers.preprocess import read_transformer

pytestmark = pytest.mark.filterwarnings("ignore")
RANDOM = np.random.default_rng(0)
X = np.stack([RANDOM.lognormal(size=90), RANDOM.integers(1, 5, 90) * 1.0, RANDOM.uniform(0.1, 9, 90)], 1)
Y = np.arange(90) % 3
TABLE = pd.DataFrame(
    {
        "amount": np.where(np.arange(90) % 7, X[:, 0], np.nan),
        "town": RANDOM.choice(["a", "b", "c", "rare", "rarer"], 90, p=[0.4, 0.3, 0.2, 0.06, 0.04]),
        "job": pd.Series(RANDOM.choice(["x", "y", "?"], 90)).where(np.arange(90) % 5 > 0),
        "code": RANDOM.choice([3, 10, 40], 90),
        "member": np.arange(90) % 2 == 0,
        "age": X[:, 2],
    }
)

NUMERIC = {
    "standard": StandardScaler(),
    "robust": RobustScaler(),
    "min_max": MinMaxScaler((-1, 2), clip=True),
    "max_abs": MaxAbsScaler(),
    **{
        f.__name__: FunctionTransformer(f) for f in (np.log1p, np.log, np.log10, np.sqrt, np.cbrt, np.arcsinh)
    },
    **{f.__name__: FunctionTransformer(f) for f in (np.exp, np.negative, np.tanh, special.expit)},
    "square": make_pipeline(StandardScaler(), FunctionTransformer(np.square)),
    "absolute": make_pipeline(StandardScaler(), FunctionTransformer(np.abs)),
    "yeo_johnson": make_pipeline(StandardScaler(), PowerTransformer()),
    "box_cox": PowerTransformer("box-cox", standardize=False),
    "uniform": QuantileTransformer(n_quantiles=12),
    "normal": QuantileTransformer(n_quantiles=12, output_distribution="normal"),
    "bins": KBinsDiscretizer(4, encode="ordinal", strategy="uniform"),
    "one_hot_bins": make_pipeline(KBinsDiscretizer(3), MaxAbsScaler()),
    "narrow_bins": KBinsDiscretizer(3, encode="onehot-dense", dtype=np.float32),
    "binarizer": Binarizer(threshold=2.0),
    "marker": SimpleImputer(missing_values=2, add_indicator=True),
    "union": make_pipeline(
        FeatureUnion(
            [("a", StandardScaler()), ("b", Binarizer(threshold=3))], transformer_weights={"b": 0.3}
        ),
        SelectKBest(k=4),
    ),
}


def _on(step, columns=("town", "job", "code", "member"), **settings):
    return ColumnTransformer([("step", step, list(columns))], **settings)


MIXED = {
    "one_hot": _on(OneHotEncoder(handle_unknown="ignore")),
    "drop_first": _on(OneHotEncoder(drop="first", handle_unknown="ignore", sparse_output=False)),
    "drop_binary": _on(OneHotEncoder(drop="if_binary", handle_unknown="ignore", dtype=np.float32)),
    "infrequent": _on(OneHotEncoder(min_frequency=12, handle_unknown="infrequent_if_exist", drop="first")),
    "warn": _on(OneHotEncoder(max_categories=3, handle_unknown="warn")),
    "ignored_infrequent": _on(OneHotEncoder(max_categories=3, handle_unknown="ignore")),
    "ordinal": _on(
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=9)
    ),
    "ordinal_infrequent": _on(
        OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=7, encoded_missing_value=-2, max_categories=2
        )
    ),
    "target": _on(TargetEncoder()),
    "text_imputer": _on(
        make_pipeline(
            SimpleImputer(strategy="constant", add_indicator=True), OneHotEncoder(handle_unknown="ignore")
        ),
        ["town", "job"],
    ),
    "question_mark": _on(
        make_pipeline(
            SimpleImputer(strategy="constant", fill_value="?"),
            SimpleImputer(missing_values="?", strategy="most_frequent"),
            OneHotEncoder(handle_unknown="ignore"),
        ),
        ["job"],
    ),
    "indicator": _on(MissingIndicator(features="all"), ["amount", "age"]),
    "scaled_first": _on(make_pipeline(RobustScaler(), SimpleImputer(add_indicator=True)), ["amount", "age"]),
    "selectors": make_pipeline(
        ColumnTransformer(
            [
                ("text", OneHotEncoder(handle_unknown="ignore"), make_column_selector("town|job")),
                ("gaps", SimpleImputer(strategy="median"), slice(0, 1)),
                ("gone", "drop", ["member"]),
            ],
            remainder="passthrough",
            sparse_threshold=1,
            transformer_weights={"gaps": 0.1},
        ),
        StandardScaler(with_mean=False),
    ),
    "pandas_output": make_pipeline(
        _on(SimpleImputer(strategy="most_frequent"), ["job"], remainder="passthrough"),
        ColumnTransformer(
            [
                ("text", OneHotEncoder(sparse_output=False, handle_unknown="ignore"), ["step__job"]),
                ("age", StandardScaler(), ["remainder__age"]),
            ]
        ),
    ).set_output(transform="pandas"),
}


def sources(step, folder):
    """The live object and each kind of file."""
    (folder / "a").write_bytes(pickle.dumps(step, protocol=2))
    joblib.dump(step, folder / "b")
    skops.io.dump(step, folder / "c")
    return step, *(folder / name for name in "abc")


def read(source):
    return read_transformer(source, 3, trust_pickle=False).front.preprocessing


def dense(result):
    return np.asarray(result.toarray() if sparse.issparse(result) else result, float)


def breakpoints(step):
    """Rows that hold every edge, quantile and training value, and the floats on either side."""
    first = step[0] if hasattr(step, "steps") else step
    edges = [np.concatenate(list(getattr(first, name, [[]]))) for name in ("bin_edges_", "quantiles_")]
    values = np.concatenate([*edges, X[:20].ravel(), [0.01, 2, 3, 30]])
    values = np.concatenate([values, np.nextafter(values, 0), np.nextafter(values, 99), values + 9e-8])
    return np.repeat(values[:, None], 3, 1)


@pytest.mark.parametrize("name", NUMERIC)
def test_numeric_steps_give_the_librarys_own_bits(name, tmp_path):
    step = NUMERIC[name].fit(X, Y)
    points = breakpoints(step)
    for source in sources(step, tmp_path):
        np.testing.assert_array_equal(
            read(source).forward(torch.tensor(points)), dense(step.transform(points))
        )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", NUMERIC)
def test_lines_and_ranges_hold_the_librarys_values(name, dtype):
    step, random = NUMERIC[name].fit(X, Y), np.random.default_rng(1)
    x = breakpoints(step)
    lower, upper = (x * 2.0 ** (side * random.choice([0, 1e-9, 0.01, 1], x.shape)) for side in (-1, 1))
    preprocessing = read(step).for_input(np.dtype(dtype))
    lines = [part.numpy() for part in relax(preprocessing, *map(torch.tensor, (x, lower, upper)))]
    low, high, height, slope, error = lines
    for points in (x, lower, upper, *(random.uniform(lower, upper) for _ in range(4))):
        theirs = dense(step.transform(points.astype(dtype)))
        assert ((low <= theirs) & (theirs <= high)).all()
        assert (np.abs(height + slope * (points - x)[:, preprocessing.sources] - theirs) <= error).all()


def encoded(table, columns):
    """The table as a Dataset holds it."""

    def cells(values, column):
        if column.role == "unused":
            return np.zeros(len(values))
        if column.role != "category":
            return values.to_numpy(float)
        position = {category: at for at, category in enumerate(column.categories)}
        return [np.nan if pd.isna(cell) else position.get(cell, len(position)) for cell in values]

    return torch.tensor(
        np.array([cells(table[name], column) for name, column in zip(table, columns, strict=True)]).T
    )


@pytest.mark.parametrize("name", MIXED)
def test_categories_and_gaps_give_the_librarys_own_bits(name, tmp_path):
    step, table = MIXED[name].fit(TABLE, Y), TABLE.copy()
    table.loc[:3, "town"], table.loc[2:5, "job"], table.loc[4:6, "code"] = "new", "new", 7
    table.loc[8, "town"] = np.nan
    for source in sources(step, tmp_path):
        preprocessing = read(source)
        ours = preprocessing.forward(encoded(table, preprocessing.columns))
        np.testing.assert_array_equal(ours, dense(step.transform(table)))


def test_columns_say_what_the_library_would_reject():
    steps = [("strict", OneHotEncoder(), ["town", "job", "code"]), ("gaps", SimpleImputer(), ["amount"])]
    step = ColumnTransformer([*steps, ("plain", StandardScaler(), ["age"])]).fit(TABLE)
    assert read(step).columns == (
        InputColumn(accepts_missing=True),
        InputColumn("category", ("a", "b", "c", "rare", "rarer")),
        InputColumn("category", ("?", "x", "y"), accepts_missing=True),
        InputColumn("code", (3, 10, 40)),
        InputColumn("unused", accepts_unknown=True, accepts_missing=True),
        InputColumn(),
    )
