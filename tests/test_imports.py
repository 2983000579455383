"""What the contracts of import-linter leave out: imports between a folder's `__init__` and its modules."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph("advaudit", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)  # or CycleError names them
    assert graph.find_modules_that_directly_import("advaudit") == set()
