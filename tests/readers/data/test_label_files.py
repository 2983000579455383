import numpy as np
import pandas as pd
import pytest

from advaudit.errors import InputError

SHUFFLE = np.random.default_rng(0).permutation(12)
IDS = {
    "row numbers": np.arange(12),
    "numbers": np.arange(12)[::-1] * 7 + 100,
    "text": np.array([f"é{at}.png" for at in range(12)]),
}


@pytest.fixture
def features(x):
    return pd.DataFrame(x, columns=list("abcd"))


@pytest.fixture
def save(tmp_path):
    def run(frame, name, index=False):
        (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(tmp_path / name, index=index)
        return tmp_path / name

    return run


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize("ours, theirs", [("id", "id"), ("Sample ID", "sample_id"), ("id", "image_id")])
def test_labels_go_by_identifier(read, save, features, y, clean, suffix, kind, ours, theirs):
    data = save(features.assign(**{ours: IDS[kind]}), "data.csv")
    labels = save(pd.DataFrame({theirs: IDS[kind], "label": y}).iloc[SHUFFLE], f"labels.{suffix}")
    assert read(data, labels=labels) == clean


@pytest.mark.parametrize("options", [{"drop": ("PassengerId",)}, {"names": tuple("abcd")}])
def test_any_shared_column_that_is_no_feature_identifies(read, save, features, y, clean, options):
    data = save(features.assign(PassengerId=IDS["numbers"]), "data.csv")
    labels = pd.DataFrame({"PassengerId": IDS["numbers"], "Survived": y}).iloc[SHUFFLE]
    assert read(data, labels=save(labels, "labels.csv"), **options) == clean


def test_one_hot_labels_for_more_samples_than_the_data_has(read, save, features, x, y):
    labels = pd.get_dummies(y, dtype=int).add_prefix("is ").assign(id=IDS["text"]).iloc[SHUFFLE]
    data = features.assign(id=IDS["text"])[:5]
    found = read(data, model_classes=("is 0", "is 1", "is 2"), labels=save(labels, "labels.csv"))
    assert found == (x[:5].tolist(), y[:5].tolist())


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_labels_go_by_a_saved_index(read, save, features, y, clean, suffix):
    data = save(features.set_axis(IDS["numbers"]), f"data.{suffix}", index=True)
    labels = pd.DataFrame({"label": y}, IDS["numbers"]).iloc[SHUFFLE]
    assert read(data, labels=save(labels, f"labels.{suffix}", index=True)) == clean


def test_an_index_that_was_reset_identifies_nothing(read, save, features, y, clean):
    labels = save(pd.DataFrame({"label": y}, SHUFFLE * 3), "labels.csv", index=True)
    assert read(save(features, "data.csv", index=True), labels=labels) == clean


@pytest.mark.parametrize(
    "ids, message",
    [([*range(11), 99], "lacks 11"), ([*range(11), 3], "holds 3 more than once"), (range(1, 13), "lacks 0")],
)
def test_identifiers_that_do_not_match_are_refused(read, save, features, y, ids, message):
    labels = save(pd.DataFrame({"id": ids, "label": y}), "labels.csv")
    with pytest.raises(InputError, match=message):
        read(features.assign(id=range(12)), labels=labels)


@pytest.mark.parametrize("first", [0, 1])
def test_row_numbers_beside_data_without_any(read, save, x, y, clean, first):
    labels = pd.DataFrame({"id": np.arange(12) + first, "label": y})
    assert read(x, labels=save(labels, "labels.csv")) == clean
    with pytest.raises(InputError, match="by that number or by position"):
        read(x, labels=save(labels.iloc[SHUFFLE], "labels.csv"))


def test_identifiers_that_the_data_lacks_are_noted(load, save, x, y):
    _, data = load(x, labels=save(pd.DataFrame({"id": IDS["text"], "label": y}), "labels.csv"))
    assert data.y.tolist() == y.tolist() and "in row order" in data.notes[0]


@pytest.mark.parametrize("pair", [tuple, list])
@pytest.mark.parametrize("own", [None, np.zeros(12, int)])
def test_labels_replace_those_of_a_pair(read, tmp_path, x, y, clean, pair, own):
    np.save(tmp_path / "y.npy", y)
    assert read(pair([x, own]), labels=tmp_path / "y.npy") == clean


def test_an_empty_column_is_not_the_labels(read, text_file, features, y, clean):
    labels = text_file("id,,digit\n" + "".join(f"{at},,{y[at]}\n" for at in SHUFFLE))
    assert read(features.assign(id=range(12)), labels=labels) == clean


def test_identifiers_alone_are_not_labels(read, save, features):
    data = features.assign(id=range(12))[:3]
    with pytest.raises(InputError, match="identifiers and no labels"):
        read(data, labels=save(data[["id"]], "labels.csv"))
