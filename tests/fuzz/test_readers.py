"""A damaged file is audited, or refused with its cause. FUZZ_ROUNDS=1000 searches further."""

import io
import os
import random
import struct
from pathlib import Path

import pyarrow as pa
import pytest
import xgboost
from PIL import Image
from pyarrow import feather

from advaudit import InputError
from advaudit.readers.data.feather import read_feather
from advaudit.readers.data.sources import reading
from advaudit.readers.models import read_model
from tests.fuzz import mutations
from tests.fuzz.samples import CODED, SAMPLES, Y

pytestmark = pytest.mark.filterwarnings("ignore")
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 6))


@pytest.fixture
def refusal(run):
    """Audit a sample with these contents, and return the error's message or None."""

    def audit(sample, contents):
        Path(sample.path).write_bytes(contents)
        result = run("bound", *sample.arguments, "--eps", 0.3, "--effort", "fast", "--json", "report.json")
        if result.exit_code == 0:
            return None
        assert result.exit_code == 2 and "Error: " in result.output
        assert "unexpectedly" not in result.output and "Out of memory" not in result.output
        return " ".join(result.output.split())

    return audit


@pytest.mark.parametrize("kind", SAMPLES)
def test_mutated_files(kind, refusal):
    sample = SAMPLES[kind]()
    assert refusal(sample, sample.contents) is None
    for seed in range(ROUNDS):
        rng = random.Random(f"{kind} {seed}")
        refusal(sample, (mutations.raw if rng.random() < 0.2 else sample.mutate)(sample.contents, rng))


def test_no_offset_in_a_feather_file_leads_outside_it(tmp_path):
    """Each four bytes in turn become a large number. Unchecked, Arrow ends the process."""
    columns = {"text": ["aa", "b", None], "list": [[1.0, 2.0]] * 3, "gap": [1.0, None, 2.0]}
    feather.write_feather(pa.table(columns), stream := io.BytesIO(), compression="uncompressed")
    contents, refused = stream.getvalue(), 0
    for at in range(0, len(contents), 4):
        (path := tmp_path / f"{at}").write_bytes(
            contents[:at] + struct.pack("<i", 10**9) + contents[at + 4 :]
        )
        try:
            with reading("table"):
                table = read_feather(path)
                assert len(table.whole(range(table.width))) == table.width
        except InputError:
            refused += 1
    assert 0 < refused < len(contents) // 4


@pytest.mark.parametrize(
    ("kind", "contents", "cause"),
    [
        ("class index", b"[" * 10**5, "list of classes"),
        ("class index", b'{"id2label": []}', "list of classes"),
        ("mlflow", b"  data: " + b"x" * 5000, "names no"),
    ],
    ids=["nested", "no table", "long name"],
)
def test_extreme_files(kind, contents, cause, refusal):
    assert cause in refusal(SAMPLES[kind](), contents)


def test_a_thin_image_is_not_enlarged_without_limit(refusal):
    Image.new("RGB", (1, 2**24)).save(stream := io.BytesIO(), "PPM")
    assert "67,108,864 × 4 pixels" in refusal(SAMPLES["png"](), stream.getvalue())


def test_xgboost_never_gives_a_category_a_garbled_name(tmp_path):
    table = CODED.assign(town=CODED.town.cat.rename_categories({"Ayr": "Århus"}))
    xgboost.XGBClassifier(n_estimators=2, enable_categorical=True).fit(table, Y).save_model(
        tmp_path / "m.json"
    )
    if xgboost.__version__ < "3.4":
        with pytest.raises(InputError, match="not ASCII"):
            read_model(tmp_path / "m.json")
    else:
        assert read_model(tmp_path / "m.json").columns[3].categories == ("Århus", "Bath", "Ely")
