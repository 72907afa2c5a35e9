"""The examples in docstrings run, with the names that the reference sets up."""

import doctest
import importlib
import os
from importlib.util import find_spec
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import kcef_graph
from tests.bridges.support import require

HOSTS = ("dowhy", "emcee", "numpyro", "pymc", "sklearn")
ROOT = Path(kcef_graph.__file__).parent
MODULES = [
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
    for path in sorted(ROOT.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
PAGE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
SETUP, *BRIDGE_SETUPS = (part.split("```")[0] for part in PAGE.split("```python")[1:])


@pytest.fixture(scope="module")
def names():
    found = {}
    exec(SETUP, found)
    plt.switch_backend("agg")
    yield found
    plt.close("all")


@pytest.mark.parametrize("module", MODULES)
def test_the_examples_run(module, names, tmp_path, monkeypatch):
    if (host := module.removeprefix("kcef_graph.bridges.")) in HOSTS:
        require(host)
    names = dict(names)
    for setup in BRIDGE_SETUPS:
        if f"from {module} import" in setup:
            exec(setup, names)
    monkeypatch.chdir(tmp_path)
    runner, finder = doctest.DocTestRunner(verbose=False), doctest.DocTestFinder()
    for test in finder.find(importlib.import_module(module), extraglobs=names):
        if "sample_partitions" not in test.name or find_spec("dask") or os.environ.get("CI"):
            runner.run(test)
    assert runner.tries
    assert not runner.failures
