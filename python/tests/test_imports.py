"""The package's modules import each other in no circle, even inside functions or for type checking."""

import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "gpuwrite"


def imports_within(package):
    """Maps each module of a package to the modules of that package that it imports anywhere."""
    paths = [*package.rglob("*.py"), *package.rglob("*.pyi")]
    parts = {path: path.relative_to(package.parent).with_suffix("").parts for path in paths}
    names = {path: ".".join(parts[path]).removesuffix(".__init__") for path in paths}
    modules = set(names.values())
    graph = {module: set() for module in modules}
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                graph[names[path]] |= {alias.name for alias in node.names} & modules
            elif isinstance(node, ast.ImportFrom):
                above = parts[path][: -node.level] if node.level else ()
                source = ".".join([*above, *filter(None, [node.module])])
                for alias in node.names:
                    member = f"{source}.{alias.name}"
                    graph[names[path]] |= {member if member in modules else source} & modules
    return graph


def test_the_modules_import_each_other_in_no_circle():
    graph = imports_within(PACKAGE)
    assert {"gpuwrite._dask.storing", "gpuwrite._arrays"} <= graph["gpuwrite._dataset"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "line",
    ["def f():\n from .. import a", "if TYPE_CHECKING:\n from ..a import X", "import package.a"],
)
def test_a_hidden_circle_is_found(tmp_path, line):
    (tmp_path / "package/inner").mkdir(parents=True)
    (tmp_path / "package/a.py").write_text("from .inner.b import Y")
    (tmp_path / "package/inner/b.py").write_text(line)
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports_within(tmp_path / "package")).prepare()
