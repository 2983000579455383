"""Redraw docs/report.svg, the README's picture, from the top of a real report."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

DOCS = Path(__file__).parent
ARGUMENTS = "bound sample_models/mlp.onnx sample_models/digits.npz --eps 0.1 --max-risk 0.15"
COLUMNS = 80


def main() -> None:
    output = subprocess.check_output(
        [sys.executable, "-m", "advaudit", *ARGUMENTS.split()],
        cwd=DOCS.parent,
        env=os.environ | {"FORCE_COLOR": "1", "NO_COLOR": "", "TERM": "xterm", "COLUMNS": str(COLUMNS)},
        encoding="utf-8",
    )
    top = output[: output.index("\n\n", output.index("Theorem 1"))]
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    console.print(Text.from_ansi(top))
    picture = console.export_svg(title="advaudit bound", unique_id="report")
    (DOCS / "report.svg").write_text(re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL), "utf-8")


if __name__ == "__main__":
    main()
