import ast
import json
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import langchain_context_budget

PACKAGE = Path(langchain_context_budget.__file__).parent
# Each layer may import itself and those before it.
LAYERS = ["core", "policies", "settings", "adapters", "middleware", "lab", "cli"]
# The same holds inside core.
CORE = [
    "errors digests background bisection request events prices",
    "conversation results",
    "estimator",
    "state",
    "view",
    "budget",
    "search",
    "compaction",
    "prompt spend",
    "config reporter recall fitter call",
]


def imports(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_inward(layer):
    used = {name.split(".")[1] for name in imports(layer) if name.startswith(f"{PACKAGE.name}.")}
    assert "core" in used
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])


def modules():
    """Each module's own imports of the package."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    graph = {}
    for name, path in paths.items():
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        used = [
            (n.module, f"{n.module}.{a.name}")
            for n in nodes
            if isinstance(n, ast.ImportFrom)
            for a in n.names
        ]
        graph[name] = {inner if inner in paths else outer for outer, inner in used} & paths.keys()
    return graph


def test_cores_folders_import_only_those_before_them():
    def place(module):
        name = module.split(".")[2]
        return next(n for n, names in enumerate(CORE) if name in names.split())

    core = {name: used for name, used in modules().items() if name.startswith(f"{PACKAGE.name}.core.")}
    assert [(name, own) for name, used in core.items() for own in used if place(own) > place(name)] == []


def test_there_is_no_import_cycle():
    graph = modules()
    assert len([*TopologicalSorter(graph).static_order()]) == len(graph)


def test_no_folder_holds_more_than_15_modules():
    sizes = Counter(path.parent for path in PACKAGE.rglob("*.py") if path.name != "__init__.py")
    assert max(sizes.values()) <= 15


def test_every_class_of_core_says_what_it_is():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in (PACKAGE / "core").rglob("*.py"))
    classes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    assert classes and [node.name for node in classes if not ast.get_docstring(node)] == []


def test_the_core_knows_no_graph_client_or_log():
    outside = {"langgraph", "langchain", "openai", "httpx", "logging", "os", "socket", "subprocess"}
    assert not outside & {name.split(".")[0] for name in imports("core")}


def modules_after(code):
    script = f"import atexit, json, sys\natexit.register(lambda: print(json.dumps([*sys.modules])))\n{code}"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    return {name.split(".")[0] for name in json.loads(output.splitlines()[-1])}


def test_help_starts_without_langgraph():
    loaded = modules_after(
        "sys.argv[1:] = ['--help']\nfrom langchain_context_budget.cli.app import main\nmain()"
    )
    assert "typer" in loaded
    assert not loaded & {"langgraph", "langchain", "langchain_core", "openai", "numpy"}


@pytest.mark.slow
def test_no_public_name_brings_in_tiktoken():
    loaded = modules_after("from langchain_context_budget import *")
    assert "langgraph" in loaded and "tiktoken" not in loaded
