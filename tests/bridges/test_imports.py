import importlib
import subprocess
import sys

import pytest

from tests.bridges.support import require

HOSTS = ["dowhy", "numpyro", "pymc", "sklearn"]


def modules_after(code):
    command = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_the_package_loads_no_host():
    loaded = modules_after("import kcef_graph as kg, kcef_graph.bridges.emcee; kg.fit, kg.Emcee()")
    assert "kcef_graph" in loaded
    assert not loaded & {*HOSTS, "emcee", "pytensor", "arviz", "matplotlib"}


def test_fitting_and_sampling_load_no_slow_part_of_scipy():
    """Every worker would pay for it again."""
    loaded = modules_after(
        "import numpy, kcef_graph as kg;"
        "kg.fit(numpy.random.default_rng(0).normal(size=(40, 2))).sample(5)"
    )
    assert "scipy.linalg" in loaded
    assert not loaded & {"scipy.stats", "scipy.optimize", "scipy.interpolate"}


def hide(monkeypatch, host):
    for name in [host, *(name for name in sys.modules if name.startswith(f"{host}."))]:
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.parametrize("host", HOSTS)
def test_a_missing_host_names_its_extra(monkeypatch, host):
    hide(monkeypatch, host)
    monkeypatch.delitem(sys.modules, f"kcef_graph.bridges.{host}", raising=False)
    with pytest.raises(ModuleNotFoundError, match=rf"kcef-graph\[{host}\]"):
        importlib.import_module(f"kcef_graph.bridges.{host}")


def test_a_broken_host_keeps_its_own_error(monkeypatch, tmp_path):
    (tmp_path / "pymc.py").write_text("import its_missing_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("pymc", "kcef_graph.bridges.pymc"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.raises(ModuleNotFoundError, match="its_missing_dependency"):
        importlib.import_module("kcef_graph.bridges.pymc")


@pytest.mark.parametrize(
    ("setting", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)]
)
def test_a_missing_host_fails_in_ci_and_skips_elsewhere(monkeypatch, setting, outcome):
    hide(monkeypatch, "pymc")
    monkeypatch.setenv("CI", setting)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as caught:
        require("pymc")
    assert caught.type is outcome
