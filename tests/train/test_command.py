import json
import shlex
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

from advaudit.cli.group import cli
from advaudit.readers.models import read_model
from advaudit.train import descent

SAMPLES = Path(__file__).parents[2] / "sample_models"
DIGITS = SAMPLES / "digits_train.npz"
QUICK = "--eps 0.3 --eta 0.1 --gamma 1 --limit 200 --steps 30"


def run(line, *paths, status=0):
    result = CliRunner().invoke(cli, [*shlex.split(line), *map(str, paths)])
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_search_picks_the_most_certified_and_prints_a_command_that_runs():
    rng = np.random.default_rng(0)
    for name in ("train.csv", "test.csv"):
        rows = [
            f"{at},{rng.normal(100 + 30 * (at % 2), 5):.3f},{rng.normal():.3f},{['[b]cat', 'dög'][at % 2]}"
            for at in range(60)
        ]
        Path(name).write_text("\n".join(["row id,size,noise,kind", *rows]), encoding="utf-8")
    options = "--eps 7/2 --norm inf --clip -9 200 --label kind --drop 'row id' --kind svm"
    shown = run(f"train train.csv {options} -o 'my model.onnx' --json out.json").stdout
    found = json.loads(Path("out.json").read_text())
    assert found["chosen"]["certified_accuracy"] == max(t["certified_accuracy"] for t in found["trials"])
    assert {0, 0.01, 0.1, 1} <= {trial["eta"] for trial in found["trials"]}
    assert all(heading in shown for heading in ("η", "clean", "λ⁺", "T1 + T2", "certified"))
    assert shown.splitlines()[-1].strip() == found["command"]

    command = found["command"].removeprefix("advaudit").replace("UNSEEN_DATA", "test.csv")
    report = json.loads(run(f"{command} --json -").stdout)
    assert (report["threat"]["norm"], report["threat"]["eps"], report["threat"]["clip"]) == (
        "inf",
        3.5,
        [-9, 200],
    )
    assert report["theorem1"]["corollary"] == 1
    assert report["samples"]["certified"] >= 54
    assert read_model("my model.onnx").rule.classes == ("[b]cat", "dög")

    swapped = (line.split(",") for line in Path("test.csv").read_text(encoding="utf-8").splitlines())
    Path("test.csv").write_text("\n".join(",".join(reversed(cells)) for cells in swapped), encoding="utf-8")
    assert json.loads(run(f"{command} --json -").stdout)["samples"] == report["samples"]


def test_runs_repeat_with_their_seed():
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        run(f"train {QUICK} --hidden 8,6 --seed {seed} -o {name}.onnx", DIGITS)
    a, b, c = (Path(f"{name}.onnx").read_bytes() for name in "abc")
    assert a == b != c
    assert [len(layer.bias) for layer in read_model("a.onnx").function.layers] == [8, 6, 10]


def test_fine_tuning_starts_from_the_model_and_builds_in_its_normalisation():
    options = "--eps 0.3 --eta 0 --gamma 1 --limit 50 --steps 1 --mean 0.1 --std 2 --json - -o m.onnx"
    found = json.loads(run(f"train {options} --init", SAMPLES / "mlp.pkl", DIGITS).stdout)
    x = np.load(SAMPLES / "digits.npz")["x"]
    original = onnxruntime.InferenceSession(SAMPLES / "mlp.onnx").run(None, {"X": (x - 0.1) / 2})[0]
    tuned = onnxruntime.InferenceSession("m.onnx").run(None, {"x": x})[0].argmax(1)
    assert (tuned == original).mean() > 0.97
    assert found["model"]["sizes"] == [64, 32, 10]
    assert "--mean 0 --std 1" in found["command"]


def test_colour_images_keep_their_axes():
    rng = np.random.default_rng(0)
    np.savez("images.npz", x=rng.integers(256, size=(30, 6, 5, 3), dtype=np.uint8), y=np.arange(30) % 3 + 7)
    run(f"train images.npz {QUICK} --scale 255 --kind svm -o m.onnx")
    model = read_model("m.onnx")
    assert (model.input_shape, model.rule.classes, model.kind) == ((6, 5, 3), (7, 8, 9), "linear")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--eta 2", "from 0 to 1"),
        ("--hidden 8,x", "layer widths"),
        ("--kind svm --hidden 8", "no hidden layers"),
        ("--init a.onnx --hidden 8", "Leave out --hidden"),
        ("--init m.onnx", "overwrite"),
        ("-o -", "binary"),
        ("-o missing/m.onnx", "no folder"),
        ("--clip 0 0.5", "outside --clip"),
        ("--limit 1", "no sample is left"),
        ("--gamma 1e-60", "overflowed"),
    ],
)
def test_bad_input_leaves_the_old_model(options, message):
    Path("m.onnx").write_text("old")
    assert message in run(f"train {QUICK} -o m.onnx {options}", DIGITS, status=2).stderr
    assert Path("m.onnx").read_text() == "old"


def test_an_interrupt_writes_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(descent, "descend", interrupt)
    run(f"train {QUICK} -o m.onnx", DIGITS, status=130)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("name", "status"), [("mlp.onnx", 1), ("mlp_trained.onnx", 0)])
def test_the_plain_sample_fails_the_gate_that_the_trained_one_passes(name, status):
    run(
        "bound --eps 0.3 --clip 0 1 --max-risk 0.2",
        SAMPLES / name,
        SAMPLES / "digits.npz",
        status=status,
    )
