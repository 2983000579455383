"""Time each command and the Python API across models, formats, norms, options, exports and sizes.

    python -m tests.benchmarks.wide FOLDER [PATTERN [SECONDS]]

Inputs are made in FOLDER (about 3 GB) and kept. Prints a Markdown row for each case that matches PATTERN:
wall time, CPU time, the largest process's peak memory, and the share of samples left undecided. A case is
stopped after SECONDS (180), and the exit status is 1 if any was stopped or failed. Linux only.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

from tests.benchmarks.cases import cases

ROOT = Path(__file__).resolve().parents[2]
INPUT = re.compile(r"(?<![\w.])(?!out\.|saved\.|\S+\.labels)[a-z]\w+(?:-\d+)?\.[a-z]{2,}(?:\.gz)?")
STOPPED = 124  # the exit status of `timeout`
API = """
import advaudit, json, numpy, os, pandas, pickle, time, torch
model, data = {model!r}, {data!r}
if model.endswith(".pt"):
    model = torch.load(model, weights_only=False)
elif model.endswith(".pkl"):
    model = pickle.load(open(model, "rb"))
if data.endswith(".npz"):
    x, y = numpy.load(data).values()
else:
    x = pandas.read_parquet(data)
    y = x.pop("label")
advaudit.audit(model, (x[:10], y[:10]), {options})
start, cpu = time.perf_counter(), sum(os.times()[:4])
report = advaudit.audit(model, (x, y), {options})
json.dump([time.perf_counter() - start, sum(os.times()[:4]) - cpu], open("out.seconds", "w"))
json.dump(report.to_dict(), open("out.json", "w"))
"""


def measure(command, limit):
    """The cells of a row, and whether the case ended as it should."""
    words = shlex.split(command)
    for leftover in Path().glob("out.*"):
        leftover.unlink()
    if words[0] == "api":
        words = ["python", "-c", API.format(model=words[1], data=words[2], options=words[3])]
    elif re.search("advaudit bound .* --eps", command) and "--json" not in words:
        words += ["--json", "out.json"]
    start = time.perf_counter()
    with open("out.log", "w") as log:
        process = subprocess.Popen(["timeout", limit, *words], stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    if Path("out.seconds").exists():
        seconds, cpu = json.loads(Path("out.seconds").read_text())
    status, outcome = os.waitstatus_to_exitcode(status), ""
    failed = status != 2 * ("--no-such-option" in words)
    if failed:
        outcome = "stopped" if status == STOPPED else f"exit {status}"
        print(Path("out.log").read_text()[-500:], file=sys.stderr)
    elif Path("out.json").exists():
        report = json.loads(Path("out.json").read_text())
        outcome = f"{report['samples']['undecided'] / report['data']['n']:.1%}"
    return (f"{seconds:.2f} s", f"{cpu:.2f} CPU s", f"{usage.ru_maxrss / 1024:.0f} MB", outcome), not failed


def main(folder, pattern="", limit="180"):
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    chosen = [(group, command) for group, command in cases() if re.search(pattern, f"{group} {command}")]
    names = {name for _, command in chosen for name in INPUT.findall(command)}
    if missing := sorted(str(folder / name) for name in names if not Path(name).exists()):
        subprocess.run([sys.executable, "-m", "tests.benchmarks.inputs", *missing], check=True, cwd=ROOT)
    passed = True
    for group, command in chosen:
        cells, ended = measure(command, limit)
        passed &= ended
        print("", group, f"`{command}`", *cells, "", sep=" | ", flush=True)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
