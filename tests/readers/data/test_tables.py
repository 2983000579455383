import csv
import io

import numpy as np
import pandas as pd
import pytest

from advaudit.errors import InputError
from advaudit.options import DataOptions
from advaudit.readers.data import arrow, text
from advaudit.readers.inputs import load_training

NAMES = ("sepal length", "width", "Mass", "tilt")


@pytest.fixture
def frame(x, y):
    return pd.DataFrame(x, columns=NAMES).assign(label=y)


def saved(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def savetxt(frame, **options):
    stream = io.StringIO()
    np.savetxt(stream, frame.to_numpy(), **options)
    return stream.getvalue()


def with_line(frame, at, line):
    lines = saved(frame).splitlines()
    return "\n".join([*lines[:at], line, *lines[at:]])


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


WAYS = {
    "clean": saved,
    "tabs": lambda f: saved(f, sep="\t"),
    "semicolons": lambda f: saved(f, sep=";"),
    "decimal commas": lambda f: saved(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: saved(f, decimal=","),
    "thousands points": lambda f: saved(f, sep=";", float_format=german),
    "thousands commas": lambda f: saved(f, float_format="{:,.2f}".format),
    "byte-order mark": lambda f: "\ufeff" + saved(f),
    "windows": lambda f: saved(f, lineterminator="\r\n"),
    "carriage returns": lambda f: saved(f, lineterminator="\r"),
    "all quoted": lambda f: saved(f, quoting=csv.QUOTE_ALL),
    "spaces": lambda f: saved(f, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "minus sign": lambda f: saved(f).replace("-", "−"),
    "title": lambda f: "Measurements, spring 2024\n\n" + saved(f),
    "padded title": lambda f: "Exported,2024,,,\n,,,,\n" + saved(f),
    "title and no header": lambda f: "Measurements\n" + saved(f, header=False),
    "separator line": lambda f: "sep=;\n" + saved(f, sep=";"),
    "units": lambda f: with_line(f, 1, "cm,-,g,-,"),
    "blank rows": lambda f: with_line(f, 4, "\n,,,,\n  ") + "\n,,,,\n\n",
    "comment": lambda f: with_line(f, 4, "# second day"),
    "trailing delimiter": lambda f: saved(f).replace("\n", ",\n"),
    "trailing delimiter in rows": lambda f: saved(f).replace("\n", ",\n").replace("label,", "label"),
    "blank first column": lambda f: "".join(f",{line}\n" for line in saved(f).splitlines()),
    "index": lambda f: saved(f.set_axis(range(90, 30, -5)), index=True),
    "index saved twice": lambda f: saved(f.reset_index(names="Unnamed: 0"), index=True),
    "index and no header": lambda f: saved(f, index=True, header=False),
    "row names": lambda f: saved(f, index=True, index_label=False),
    "identifier": lambda f: saved(f.assign(ID=[f"s{at}" for at in range(12)])),
    "remarks": lambda f: saved(f.assign(remarks=["", 'two\nlines, "quoted"', ""] * 4)),
    "upper case": lambda f: saved(f.rename(columns=lambda name: name.upper().replace(" ", "_"))),
    "label first": lambda f: saved(f[["label", *NAMES]]),
    "label by values": lambda f: saved(f.rename(columns={"label": "cultivar"})),
    "no header": lambda f: saved(f, header=False),
    "no header, label first": lambda f: saved(f[["label", *NAMES]], header=False),
    "numbered columns": lambda f: saved(f, header=list("01234")),
    "numbered features": lambda f: saved(f, header=[*"0123", "kind"], index=True),
    "savetxt": savetxt,
    "savetxt with a header": lambda f: savetxt(f, delimiter=",", header=",".join(f.columns)),
    "aligned": lambda f: savetxt(f, fmt="%10.2f"),
}


@pytest.mark.parametrize("names", [None, NAMES])
@pytest.mark.parametrize("way", WAYS)
def test_a_csv_as_people_save_it(read, text_file, frame, clean, way, names):
    assert read(text_file(WAYS[way](frame)), names=names) == clean


@pytest.mark.parametrize("way", ["clean", "remarks", "blank rows", "decimal commas"])
def test_block_boundaries_lose_nothing(read, text_file, monkeypatch, frame, clean, way):
    monkeypatch.setattr(text, "LEAST_BLOCK_ROWS", 0)
    for size in range(1, 90, 11):
        monkeypatch.setattr(text, "BLOCK_CHARACTERS", size)
        assert read(text_file(WAYS[way](frame))) == clean


def test_storage_is_narrow_and_widens_without_loss(load, text_file, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 1)
    monkeypatch.setattr(text, "LEAST_BLOCK_ROWS", 0)
    values = []
    for value, dtype in ((7, "int16"), (0.5, "float32"), (2**24 + 1, "float64"), (3, "float64")):
        values.append(value)
        data = load(text_file("a,label\n" + "".join(f"{v},1\n" for v in values)), shape=(1,))[1]
        assert (data.stored.dtype, data.stored[:, 0].tolist()) == (dtype, values)


def test_columns_go_by_name(load, text_file, frame, x):
    path = text_file(saved(frame[["tilt", "label", *NAMES[:3]]].assign(extra=1.5)))
    data = load(path, names=NAMES)[1]
    assert (data.take(slice(None)).tolist(), data.feature_names) == (x.tolist(), NAMES)
    assert data.restore(x).tolist() == x[:, [3, 0, 1, 2]].tolist()
    with pytest.raises(InputError, match="lacks the features 'height'"):
        load(path, names=(*NAMES[:3], "height"))


def test_a_dataframe_goes_by_name(read, frame, y, clean):
    assert read((frame[list(NAMES[::-1])], y), names=NAMES) == clean


def test_an_unclear_label_needs_the_option(read, text_file):
    path = text_file("1,0.5,0\n0,0.25,1\n1,0.75,2\n")
    with pytest.raises(InputError, match=r"columns 0, 2.*--label"):
        read(path, shape=(2,))
    assert read(path, shape=(2,), label="0")[1] == [1, 0, 1]
    assert read(path, shape=(2,), label="-1")[1] == [0, 1, 2]


def test_a_stray_label_does_not_make_a_feature_the_label(read, text_file):
    with pytest.raises(InputError, match="--label"):
        read(text_file("1,0.5,0\n0,0.25,1\n9,0.75,1\n"), shape=(2,), model_classes=(0, 1))


def test_a_blank_corner_is_not_the_label(read, text_file):
    rows = "".join(f"{label},0.5,0\n" for label in [0] * 3000 + [1, 2])
    assert read(text_file(rows), shape=(2,))[1][-3:] == [0, 1, 2]


def test_y_beside_x_is_a_coordinate(read, text_file):
    assert read(text_file("x,y,class\n0.5,1,0\n0.25,0,1\n"), shape=(2,)) == ([[0.5, 1], [0.25, 0]], [0, 1])


def test_a_sample_that_counts_is_kept_below_a_header(read, text_file):
    assert read(text_file("a,b,c,label\n0,1,2,0\n4,4.5,4,1\n"), shape=(3,))[1] == [0, 1]


def test_words_as_labels_and_booleans_as_features(read, text_file):
    path = text_file("0.5,True,NA\n1.5,False,EU\n2.5,True,NA\n")
    assert read(path, shape=(2,), model_classes=("EU", "NA")) == ([[0.5, 1], [1.5, 0], [2.5, 1]], [1, 0, 1])


def test_surplus_numbers_need_drop(read, text_file, frame, clean):
    path = text_file(saved(frame.assign(weight=0.5)))
    with pytest.raises(InputError, match=r"'weight'.*4 features.*--drop"):
        read(path)
    assert read(path, drop=("Weight",)) == clean
    with pytest.raises(InputError, match="no column 'height'"):
        read(path, drop=("height",))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("a;b;label\n1,234;2;0\n5,678;3;1\n", "1,234 could have a decimal mark or a thousands"),
        ("a;b;label\n1.234;2;0\n567;3;1\n", "1.234 could have"),
        ("a;b;label\n1,5;2;0\n2.5;3;1\n", "mixes decimal points"),
        ("a;b;label\n1,5;2;0\n2.500;3;1\n", r"row 1, column 'a', holds '2\.500'"),
        ("a,b,label\n1,2,0\n3,,1\n5,6,1\n", "row 1, column 'b', is NaN or missing"),
        ("a,b,label\n,,0\n3,4,1\n5,6,1\n", "row 0, column 'a', is NaN or missing"),
        ("a,b,label\n1,2,0\nnan,nan,nan\n5,6,1\n", "row 1"),
        ("1,oops,0\n3.5,4,1\n5,6,1\n", "row 0, column 1, holds 'oops'"),
        ("a,b,label\n1,2,0\n3,4,\n5,6,1\n", "row 1 has no label"),
        ("a,b,label\n1,2,0\n3,4,1\n3,4,1\n3,4,1\n5,6", "line 6.*truncated"),
        ("a,b,label\n1,2\n3,4,1\n3,4,1\n", "line 2"),
        ('a,b,label,note\n1,2,0,"open\n3,4,1,shut\n5,6,1,shut\n', "quotes"),
        ("a,b,label,target\n1,2,0,1\n", "'label', 'target'.*--label"),
        ("a,b\n1.5,2\n", "--labels"),
        ("0,1,2\n5,7,1\n8,9,0\n", "header or a sample"),
        ("a,b,label\n", "no rows"),
        ("\n\n", "blank"),
    ],
)
def test_what_is_unclear_is_named(read, text_file, contents, message):
    with pytest.raises(InputError, match=rf"data\.csv: .*{message}"):
        read(text_file(contents), shape=(2,))


def test_training_finds_the_label_without_a_model(text_file, frame, x):
    data, classes = load_training(text_file(saved(frame, index=True, header=False)), DataOptions())
    assert (data.stored.tolist(), classes) == (x.tolist(), (0, 1, 2))


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f,
        lambda f: f.set_axis(pd.Index(np.arange(12) ** 2, name="patient")),
        lambda f: f.astype({"label": "category", "width": str}),
        lambda f: f.astype({"label": str}).rename(columns={"label": "kind"}),
        lambda f: pd.DataFrame({"features": list(f[list(NAMES)].to_numpy()), "label": f.label}),
    ],
)
def test_parquet(read, tmp_path, monkeypatch, frame, clean, change):
    monkeypatch.setattr(arrow, "COLUMNS_A_PASS", 3)
    monkeypatch.setattr(arrow, "BATCH_ROWS", 5)
    change(frame).to_parquet(tmp_path / "data.parquet", row_group_size=7)
    assert read(tmp_path / "data.parquet") == clean


def test_parquet_widens_in_a_later_pass_and_names_a_null(load, tmp_path, monkeypatch, frame):
    monkeypatch.setattr(arrow, "COLUMNS_A_PASS", 2)
    monkeypatch.setattr(arrow, "BATCH_ROWS", 5)
    frame = frame.round().astype("float32")
    frame.loc[8, "tilt"] = 0.25
    frame.to_parquet(tmp_path / "data.parquet")
    data = load(tmp_path / "data.parquet")[1]
    assert (data.stored.dtype, data.stored.tolist()) == ("float32", frame[list(NAMES)].to_numpy().tolist())
    frame.loc[7, "Mass"] = None
    frame.to_parquet(tmp_path / "data.parquet")
    with pytest.raises(InputError, match="row 7, column 'Mass'"):
        load(tmp_path / "data.parquet")


def test_uint8_columns_are_pixels(load, tmp_path):
    pd.DataFrame({"a": np.uint8([3, 16]), "label": [0, 1]}).to_parquet(tmp_path / "data.parquet")
    with pytest.raises(InputError, match="--scale 255"):
        load(tmp_path / "data.parquet", shape=(1,))


@pytest.mark.parametrize(("header", "names", "noted"), [(True, None, 1), (False, NAMES, 1), (True, NAMES, 0)])
def test_matching_by_position_is_reported(load, text_file, frame, header, names, noted):
    notes = load(text_file(saved(frame, header=header)), names=names)[1].notes
    assert sum("column order" in note for note in notes) == noted
