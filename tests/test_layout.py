"""The import graph of `ltr_cli`: packages are layered, and modules form no cycle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = """
    core io data evaluation rankers export clicks click_logs debiasing learners online_learning
    personalisation weak_supervision specs runs experiments sweeps report cli api
""".split()  # noqa: SIM905


def read_import_graph():
    """Maps each module to those it imports, lazily and for type checking included."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "ltr_cli").rglob("*.py")
    }
    del paths["ltr_cli"]
    return {
        module: {
            name if (name := f"{node.module}.{alias.name}") in paths else node.module
            for node in ast.walk(ast.parse(path.read_bytes()))
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ltr_cli.")
            for alias in node.names
        }
        for module, path in paths.items()
    }


def get_layer_index(module):
    return LAYERS.index(module.split(".")[1])


def test_packages_import_only_from_earlier_layers():
    graph = read_import_graph()
    assert {module.split(".")[1] for module in graph} == set(LAYERS)
    violations = [
        (module, imported)
        for module, imports in graph.items()
        for imported in imports
        if get_layer_index(imported) > get_layer_index(module)
    ]
    assert violations == []


def test_modules_have_no_import_cycle():
    graph = read_import_graph()
    assert set(TopologicalSorter(graph).static_order()) == graph.keys()
