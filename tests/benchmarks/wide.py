"""Time each command and the Python API across models, formats, norms, exports and sizes.

    python tests/benchmarks/wide.py FOLDER [PATTERN]

Inputs are made in FOLDER (about 2 GB) and kept. Prints a Markdown row for each case that matches PATTERN:
wall time, the largest process's peak memory, and the share of samples left undecided. Linux only.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

BIN = Path(sys.executable).parent
INPUT = re.compile(r"\b\w+(?:-\d+)?\.(?:onnx|pkl|joblib|skops|pt|npz|npy|csv|parquet)\b")
THREATS = {"2": "--eps 0.1", "inf": "--norm inf --eps 0.015 --clip 0 1", "1": "--norm 1 --eps 0.3 --clip 0 1"}
MODELS = {
    "table": ["linear.pkl", "rbf.pkl"],
    "classes": ["votes.pkl", "relu.onnx", "tanh.onnx", "gelu.onnx"],
    "images": ["cnn.onnx", "pooled.onnx", "residual.onnx"],
}
API = """
import advaudit, numpy, time
data = numpy.load({data!r}); x, y = data["x"], data["y"]
advaudit.audit({model!r}, (x[:10], y[:10]), eps=0.1)
start = time.perf_counter()
report = advaudit.audit({model!r}, (x, y), eps=0.1)
open("out.seconds", "w").write(str(time.perf_counter() - start))
"""


def cases():
    """(group, command line). A leading `api` calls advaudit.audit() in a warm process instead."""
    yield "start", "python -c 'import torch, onnx'"
    yield "start", "advaudit --help"
    yield "start", "advaudit bound --no-such-option"
    yield "start", "advaudit bound relu.onnx classes-100.npz --eps 0.1"
    for task, models in MODELS.items():
        for model in models:
            for threat in THREATS.values():
                yield "models", f"advaudit bound {model} {task}-1000.npz {threat}"
            yield "api", f"api {model} {task}-100.npz"
            yield "api", f"api {model} {task}-10000.npz"
    for model in ("mlp.pkl", "mlp.joblib", "mlp.skops", "relu.pt"):
        yield "model files", f"advaudit bound {model} classes-100.npz --eps 0.1"
    for rows in (100, 1_000_000):
        for suffix in ("npz", "npy", "parquet", "csv"):
            labels = f" --labels table-{rows}.labels.npy" * (suffix == "npy")
            yield "data files", f"advaudit bound linear.pkl table-{rows}.{suffix} --eps 0.1{labels}"
    for threat in list(THREATS.values())[1:]:
        yield "rows", f"advaudit bound linear.pkl table-1000000.npz {threat}"
    for rows in (10_000, 100_000, 1_000_000):
        yield "rows", f"advaudit bound relu.onnx classes-{rows}.npz --eps 0.1 --effort fast"
    for option in (
        "markdown out.md",
        "junit out.xml",
        "html out.html",
        "samples out.csv",
        "adversarial out.npz",
    ):
        yield "exports", f"advaudit bound relu.onnx classes-100.npz --eps 0.1 --{option}"
        yield "exports", f"advaudit bound linear.pkl table-1000000.npz --eps 0.1 --{option}"
    for cores in ("0", "0,1"):
        yield "cores", f"taskset -c {cores} advaudit bound residual.onnx images-10000.npz --eps 0.1"
    yield "commands", "advaudit inspect residual.onnx"
    for rows in (100, 10_000):
        yield "commands", f"advaudit bound relu.onnx classes-{rows}.npz --eps 0.2"
        yield "commands", f"advaudit curve relu.onnx classes-{rows}.npz"
        yield "commands", f"advaudit train classes-{rows}.npz --eps 0.1 -o out.onnx"
    yield "commands", "advaudit curve relu.onnx classes-100.npz --plot out.png"
    yield "commands", "advaudit bound relu.onnx classes-1000.npz --eps 0.1 --json old.json"
    yield "commands", "advaudit compare old.json old.json"
    yield "imagenet", "advaudit inspect resnet18.onnx"
    yield "imagenet", "advaudit bound resnet18.onnx photos-100.npz --scale 255 --eps 0.1"


def measure(command):
    """Seconds, megabytes and the share undecided."""
    words = shlex.split(command)
    for leftover in Path().glob("out.*"):
        leftover.unlink()
    if words[0] == "api":
        words = ["python", "-c", API.format(model=words[1], data=words[2])]
    elif "--eps" in words and "bound" in words and "--json" not in words:
        words += ["--json", "out.json"]
    start = time.perf_counter()
    with open("out.log", "w+") as log:
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status and "--no-such-option" not in words:
        sys.exit(f"{command} failed:\n{Path('out.log').read_text()}")
    if Path("out.seconds").exists():
        seconds = float(Path("out.seconds").read_text())
    report = json.loads(Path("out.json").read_text()) if Path("out.json").exists() else None
    undecided = f"{report['samples']['undecided'] / report['data']['n']:.1%}" if report else ""
    return f"{seconds:.2f} s", f"{usage.ru_maxrss / 1024:.0f} MB", undecided


def main(folder, pattern=""):
    maker = Path(__file__).resolve().with_name("inputs.py")
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    chosen = [(group, command) for group, command in cases() if re.search(pattern, f"{group} {command}")]
    names = {name for _, command in chosen for name in INPUT.findall(command)}
    missing = [name for name in names if not (name.startswith(("out.", "labels.")) or Path(name).exists())]
    subprocess.run([sys.executable, maker, *sorted(missing)], check=True)
    for group, command in chosen:
        print("", group, f"`{command}`", *measure(command), "", sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
