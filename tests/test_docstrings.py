"""The examples in docstrings run, with the names that the reference sets up."""

import doctest
import importlib
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import kcef_graph
from tests.bridges.support import require

HOSTS = ("dowhy", "emcee", "pymc", "sklearn")
ROOT = Path(kcef_graph.__file__).parent
MODULES = [
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
    for path in sorted(ROOT.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.fixture(scope="module")
def names():
    page = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
    found = {}
    exec(page.split("```python")[1].split("```")[0], found)
    plt.switch_backend("agg")
    yield found
    plt.close("all")


@pytest.mark.parametrize("module", MODULES)
def test_the_examples_run(module, names, tmp_path, monkeypatch):
    if (host := module.removeprefix("kcef_graph.bridges.")) in HOSTS:
        require(host)
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(importlib.import_module(module), extraglobs=names, verbose=False)
    assert result.attempted
    assert not result.failed
