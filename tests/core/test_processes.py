"""The compiled core in threads, in forked children, under Ctrl-C and where nothing can be written.

A test that compiles it afresh takes half a minute, and runs only with KCEF_SLOW_TESTS=1.
"""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg
from kcef_graph._common import parallel
from tests.bridges.support import require, slow

FIRST_USE = """
import multiprocessing, signal, threading
from concurrent.futures import ThreadPoolExecutor
from numba.core import event
import kcef_graph as kg

def score():
    return float(kg.load("model.kcef").logpdf({"x": 0.5, "y": 1.0})[0])
"""
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
on_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    return pd.DataFrame({"x": x, "y": rng.normal(np.sin(2 * x), 0.3)})


@pytest.fixture(scope="module")
def model(table):
    return kg.fit(table)


@pytest.fixture
def run_afresh(model, tmp_path):
    """Runs a script beside the saved model and a copy of the package that was never compiled."""
    model.save(tmp_path / "model.kcef")
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(kg.__file__).parent, tmp_path / "kcef_graph", ignore=ignored)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}

    def run(script, **variables):
        done = subprocess.run(
            [sys.executable, "-c", FIRST_USE + script],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=environment | variables,
            timeout=200,
        )
        assert done.returncode == 0, done.stderr
        scores = set(map(float, done.stdout.split()))
        assert scores == {model.logpdf({"x": 0.5, "y": 1.0})[0]}
        return done.stderr

    return run


def test_dask_s_threads_share_a_model(model, table):
    require("dask")
    import dask.dataframe as dd

    rows = table.sample(20_000, replace=True, random_state=0, ignore_index=True)
    scores = model.logpdf(dd.from_pandas(rows, 16)).compute(scheduler="threads", num_workers=4)
    np.testing.assert_array_equal(scores, model.logpdf(rows))


@on_posix
def test_a_child_that_is_forked_while_a_thread_sets_the_blas_limit(model, table, monkeypatch):
    is_inside, blas = threading.Event(), parallel._blas

    def slowly():
        if not is_inside.is_set():
            is_inside.set()
            time.sleep(0.3)
        return blas()

    def draw():
        os._exit(not model.sample(50, rng=0).equals(expected))

    expected = model.sample(50, rng=0)
    monkeypatch.setattr(parallel, "_blas", slowly)
    thread = threading.Thread(target=parallel.single_threaded, args=[int])
    thread.start()
    assert is_inside.wait(60)
    child = multiprocessing.get_context("fork").Process(target=draw)
    child.start()
    child.join(20)
    status = child.exitcode
    child.kill()
    thread.join()
    assert status == 0


@on_posix
@pytest.mark.parametrize(
    "call",
    [
        lambda model: model["y"].given({"x": np.linspace(-2, 2, 3_000_000)}).ppf(0.3),
        lambda model: model.sample(5000, sampler=kg.HMC(transitions=50_000)),
        lambda model: model.sample(5000, sampler=kg.HMC(steps=50_000, step_size=0.01)),
        lambda model: model.sample(20_000, sampler=kg.HMC(transitions=5000), n_jobs=2),
    ],
    ids=["rows", "transitions", "steps", "threads"],
)
def test_ctrl_c_ends_a_long_call_and_leaves_the_model_whole(model, table, call):
    before = model.logpdf(table)
    threads = set(threading.enumerate())
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    start = time.process_time()
    try:
        signal.setitimer(signal.ITIMER_PROF, 0.3)
        with pytest.raises(KeyboardInterrupt):
            call(model)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
    for thread in set(threading.enumerate()) - threads:
        thread.join(5)
    assert time.process_time() - start < 2
    np.testing.assert_array_equal(model.logpdf(table), before)


@slow
@on_posix
def test_a_read_only_installation_that_threads_and_a_child_meet_at_once(run_afresh, tmp_path):
    """Files stand where the folders for a cache would be, since root may write anywhere."""
    for blocked in (tmp_path / "kcef_graph" / "_core" / "__pycache__", tmp_path / "home"):
        blocked.touch()
    script = """
class Watcher(event.Listener):
    def on_start(self, _):
        is_compiling.set()

    def on_end(self, _):
        pass

is_compiling = threading.Event()
event.register("numba:compile", Watcher())
with ThreadPoolExecutor(4) as pool:
    scores = [pool.submit(score) for _ in range(4)]
    assert is_compiling.wait(60)
    with multiprocessing.get_context("fork").Pool(1) as children:
        print(children.apply_async(score).get(60), *(own.result() for own in scores))
"""
    home = str(tmp_path / "home")
    said = run_afresh(script, HOME=home, XDG_CACHE_HOME=home)
    assert said.count("compiling the core") == 1
    assert "NUMBA_CACHE_DIR" in said


@slow
@on_posix
def test_a_compilation_goes_on_after_ctrl_c_and_is_kept(run_afresh):
    """The signal comes inside a callback from C, as it does while LLVM is at work."""
    script = """
import ctypes

class Interrupter(event.Listener):
    count = 0

    def on_start(self, _):
        self.count += 1
        if self.count == 5:
            ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()

    def on_end(self, _):
        pass

signal.signal(signal.SIGINT, signal.default_int_handler)
event.register("numba:compile", Interrupter())
try:
    score()
except KeyboardInterrupt:
    print(score())
"""
    assert "once for this installation" in run_afresh(script)
    assert "compiling" not in run_afresh("print(score())")
