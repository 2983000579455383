import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import advaudit

TABLE = pd.DataFrame({"amount": np.r_[np.linspace(10, 30, 99), 5000], "town": list("xy") * 50})
LABELS = (TABLE.amount > 20).to_numpy(int)
COLUMNS = make_column_transformer((OneHotEncoder(), ["town"]), remainder=FunctionTransformer(np.log1p))
MODEL = make_pipeline(COLUMNS, LogisticRegression(C=100)).fit(TABLE, LABELS)


def test_a_curve_behind_a_curved_step_spans_the_distances_to_the_boundary():
    curve = advaudit.risk_curve(MODEL, (TABLE, LABELS), norm="inf", effort="fast")
    assert 5 <= curve.points[-1].eps <= 15


def test_the_stated_range_leaves_out_the_codes_of_categories():
    report = advaudit.audit(MODEL, (TABLE, LABELS), 1, effort="fast")
    assert report.assumptions[0].startswith("Features run from 10 to 5,000")
