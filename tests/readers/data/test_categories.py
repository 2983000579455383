"""Tables with text, categories, unused columns and gaps."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from advaudit.core.columns import InputColumn
from advaudit.errors import InputError
from advaudit.options import DataOptions
from advaudit.readers import inputs
from advaudit.readers.data.hashing import identifying_parts
from advaudit.readers.data.statistics import feature_statistics
from advaudit.readers.threat import make_threat

from .conftest import linear_model

NAN = float("nan")
COLUMNS = {
    "job": InputColumn("category", ("clerk", "nurse"), accepts_unknown=True, accepts_missing=True),
    "age": InputColumn(accepts_missing=True),
    "note": InputColumn("unused"),
    "tier": InputColumn("category", (10, 20), accepts_missing=True),
    "owner": InputColumn("category", (False, True)),
}
TEXT = """age,job,note,owner,tier,label
30,nurse,a b,True,20.0,1
,clerk,,False,10.0,0
50,pilot,c,True,,1
40,NA,c,False,10.0,0
"""
CODES = [[1, 30, 0, 1, 1], [0, NAN, 1, 0, 0], [2, 50, 2, NAN, 1], [NAN, 40, 2, 0, 0]]


@pytest.fixture
def table(monkeypatch):
    def run(data, columns=COLUMNS, named=True, **options):
        model = linear_model((len(columns),), (0, 1), tuple(columns) if named else None)
        model = replace(model, columns=tuple(columns.values()))
        monkeypatch.setattr(inputs, "read_served", lambda *_, **__: model)
        return inputs.load(None, data, DataOptions(**options))[1]

    return run


@pytest.fixture
def frame():
    return pd.read_csv(io.StringIO(TEXT))


def rows(data):
    return data.take(slice(None)).numpy()


def test_every_source_gives_the_same_codes(table, frame, text_file, tmp_path):
    frame.to_parquet(tmp_path / "a.parquet")
    frame.astype({"job": "category", "tier": "Int64"}).to_parquet(tmp_path / "b.parquet")
    sources = [
        text_file(TEXT),
        text_file(TEXT.replace(",", ", "), "spaced.csv"),
        frame,
        frame.convert_dtypes(),
        frame.astype({"job": "category"}),
        tmp_path / "a.parquet",
        tmp_path / "b.parquet",
        (frame[list(COLUMNS)].to_numpy(), frame["label"]),
    ]
    for source in sources:
        data = table(source)
        np.testing.assert_array_equal(rows(data), CODES)
        assert data.y.tolist() == [1, 0, 1, 0]


def test_records_have_the_original_text_in_the_order_of_the_file(table, text_file):
    data = table(text_file(TEXT))
    assert data.records(rows(data))[2:] == [[50, "pilot", "c", True, None], [40, None, "c", False, 10]]
    assert "Column 'job' holds categories that the model does not know: 'pilot'." in data.notes


@pytest.mark.parametrize(
    ("categories", "cells", "codes"),
    [
        (("NA", "None", "?"), ["None", "?", "NA", "null"], [1, 2, 0, NAN]),
        ((" a", " b"), [" b", " a", "b", ""], [1, 0, 1, NAN]),
        (("01", "1", "2"), ["1", "01", "2", "2.0"], [1, 0, 2, 2]),
        (("caf\u00e9", "b"), ["cafe\u0301", "caf\u00e9", "b", "cafe"], [0, 0, 1, 2]),
        (("a", "b"), ["A", "none", "-", "b"], [2, 3, 4, 1]),
    ],
)
def test_a_cell_that_the_model_knows_is_no_gap(table, text_file, categories, cells, codes):
    columns = {"x": InputColumn(), "c": InputColumn("category", categories, True, True)}
    path = text_file("x,c,label\n" + "".join(f"1.5,{cell},0\n" for cell in cells))
    np.testing.assert_array_equal(rows(table(path, columns))[:, 1], codes)


def test_spaces_count_where_the_cells_are_typed(table, frame):
    assert rows(table(frame.assign(job=" nurse")))[0, 0] == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"job": InputColumn("category", ("clerk", "nurse"))},
            "row 2, column 'job', holds 'pilot', a category",
        ),
        ({"age": InputColumn()}, "row 1, column 'age', is NaN or missing"),
        ({"tier": InputColumn("category", (10, 20))}, "row 2, column 'tier', is NaN or missing"),
        ({"tier": InputColumn("code", (10,), accepts_missing=True)}, "row 0, column 'tier', holds 20, a cat"),
        ({"job": InputColumn()}, "row 0, column 'job', holds 'nurse'.*--preprocess"),
    ],
)
def test_a_cell_that_the_model_cannot_take_is_named(table, text_file, change, message):
    with pytest.raises(InputError, match=f"data.csv: {message}") as caught:
        table(text_file(TEXT), COLUMNS | change)
    assert "--drop" not in str(caught.value)


def test_only_a_column_that_the_model_does_not_read_can_be_left_out(table, frame):
    expected = np.array(CODES) * [1, 1, 0, 1, 1]
    np.testing.assert_array_equal(rows(table(frame, drop=("note",))), expected)
    np.testing.assert_array_equal(rows(table(frame.drop(columns="note"))), expected)
    with pytest.raises(InputError, match="the model reads column 'job'"):
        table(frame, drop=("job",))


def test_scale_clip_and_statistics_leave_codes_and_gaps_alone(table, frame):
    data = table(frame[::-1], scale=10.0)
    assert rows(data)[:, 1].tolist()[:2] == [4, 5]
    np.testing.assert_array_equal(rows(data)[:, 0], [NAN, 2, 0, 1])
    measured = feature_statistics(data)
    np.testing.assert_allclose(measured.std[:2], np.nanstd(rows(data), 0)[:2])
    np.testing.assert_allclose(measured.mean[:2], np.nanmean(rows(data), 0)[:2])
    make_threat(data, "inf", 0.1, clip=(3, 5))
    with pytest.raises(InputError, match="row 1 holds 5"):
        make_threat(data, "inf", 0.1, clip=(3, 4))


def test_the_digest_does_not_depend_on_the_models_codes(table, frame):
    other = COLUMNS | {"job": InputColumn("category", ("pilot", "nurse", "clerk"), accepts_missing=True)}
    other["tier"] = InputColumn(accepts_missing=True)
    first, second, changed = (
        b"".join(part.tobytes() for part in identifying_parts(data))
        for data in (table(frame), table(frame, other), table(frame.replace("pilot", "cook")))
    )
    assert first == second != changed


def test_features_lists_the_columns_in_the_models_order(table, frame):
    listed = tuple(name.upper() + "2" for name in COLUMNS)
    renamed = frame.rename(columns=dict(zip(COLUMNS, listed, strict=True)))
    with pytest.raises(InputError, match="--features"):
        table(renamed)
    for named in (True, False):
        data = table(renamed, named=named, features=listed)
        np.testing.assert_array_equal(rows(data), CODES)
        assert data.feature_names == listed
    with pytest.raises(InputError, match="names 2 columns, and the model takes 5"):
        table(renamed, features=listed[:2])
    with pytest.raises(InputError, match="named twice"):
        table(renamed, features=(*listed[:4], listed[0]))


@pytest.mark.parametrize(
    ("names", "row"),
    [
        (("f0", "f1"), [1.5, 2.5]),
        (("Column_0", "Column_1"), [1.5, 2.5]),
        (("net_pay", "age__y_"), [2.5, 1.5]),
    ],
)
def test_names_that_a_library_made_up_or_changed(read, text_file, names, row):
    assert read(text_file("age (y),net-pay,label\n1.5,2.5,1\n"), (2,), names=names) == ([row], [1])


def test_a_table_is_read_without_a_model_or_labels(frame):
    for source in (frame, frame.drop(columns="label")):
        data = inputs.load_features(source, DataOptions())
        assert data.feature_names == ("age", "job", "note", "owner", "tier")
        assert data.numbers.tolist() == [True, False, False, True, True]
        assert data.records(rows(data))[1] == [None, "clerk", None, 0, 10]


def test_the_other_columns_are_known_and_a_label_without_a_name_is_found(table, frame, text_file):
    assert table(frame.assign(town="Oslo")).other_columns == ("label", "town")
    path = text_file("1,0.5,2.5\n0,1.5,3.5\n1,2.5,4.5\n0,3.5,5.5\n")
    assert rows(inputs.load_features(path, DataOptions()))[0].tolist() == [0.5, 2.5]


def test_self_label_needs_no_labels(read, x, y, npz):
    for source in (x, npz(x=x), pd.DataFrame(x), pd.DataFrame(x).add_prefix("a").assign(kind=y)):
        assert read(source, self_label=True)[0] == x.tolist()
