"""No module reads another's private attribute."""

import ast
from pathlib import Path

import kcef_graph

# Documented by Dask, SciPy, Numba and Python, despite the underscore.
DOCUMENTED = {"_meta", "_ppf", "_getvalue", "_replace", "_asdict", "_fields", "_getframe"}


def foreign_reads(source):
    nodes = list(ast.walk(ast.parse(source)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    own |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return [
        ast.unparse(node)
        for node in attributes
        if node.attr.startswith("_")
        and not node.attr.endswith("__")
        and node.attr not in own | DOCUMENTED
        and ast.unparse(node.value) not in ("self", "cls")
    ]


def test_the_scan_finds_a_foreign_read():
    assert foreign_reads("self._a = other._a + self._b + model._network") == ["model._network"]


def test_no_module_reads_a_private_attribute_of_another():
    paths = Path(kcef_graph.__file__).parent.rglob("*.py")
    found = {str(path): foreign_reads(path.read_text(encoding="utf-8")) for path in paths}
    assert not {path: reads for path, reads in found.items() if reads}
