"""What the contracts of import-linter leave out: circles inside a folder, and imports that cost time."""

import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph("advaudit", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)  # or CycleError names them
    assert graph.find_modules_that_directly_import("advaudit") == set()


def test_a_small_audit_imports_nothing_that_only_other_models_and_formats_need():
    samples = Path(__file__).parents[1] / "sample_models"
    script = "import advaudit, sys; advaudit.audit(*sys.argv[1:], 0.1, limit=10); print(*sys.modules)"
    command = [sys.executable, "-c", script, samples / "mlp.onnx", samples / "digits.npz"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    slow = {"numba", "PIL", "pandas", "pyarrow", "sklearn", "scipy.optimize", "sympy", "torch._dynamo"}
    assert "onnxruntime" in loaded
    assert not loaded & {*slow, "advaudit.readers.onnx.executor"}
