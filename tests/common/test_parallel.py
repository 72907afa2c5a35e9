import os
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from kcef_graph._common import parallel
from kcef_graph._common.parallel import free_cores, parallel_map, single_threaded


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def two_threads():
    """Set from a thread that ends, since threadpoolctl gives a living one sole control."""
    with ThreadPoolExecutor(1) as pool:
        limit = pool.submit(threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limit.restore_original_limits).result()


@pytest.mark.usefixtures("two_threads")
def test_blas_is_restored_when_the_first_thread_in_is_the_first_out():
    first_in, second_in = Event(), Event()

    def first():
        first_in.set()
        assert second_in.wait(60)

    def second(earlier):
        second_in.set()
        earlier.result()
        return blas_threads()

    with ThreadPoolExecutor(1) as pool:
        before, earlier = blas_threads(), pool.submit(single_threaded, first)
        assert first_in.wait(60)
        assert single_threaded(second, earlier) <= {1}
        assert blas_threads() == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["multiprocessing", "threading", "sequential"])
def test_every_joblib_back_end_keeps_the_order(backend):
    with joblib.parallel_config(backend=backend):
        squares = parallel_map(lambda k: k * k, [(k,) for k in range(5)], n_jobs=2)
        assert list(squares) == [0, 1, 4, 9, 16]


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 4)
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)


@pytest.mark.usefixtures("four_cores")
def test_the_default_takes_the_cores_that_the_environment_allows(monkeypatch):
    together = Barrier(4, timeout=60)
    assert sorted(parallel_map(together.wait, [()] * 4, in_threads=True)) == [0, 1, 2, 3]
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert free_cores() == 3


@pytest.mark.usefixtures("four_cores")
def test_a_call_inside_a_worker_takes_one_core():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(free_cores).result() == 1
    assert set(parallel_map(free_cores, [(), ()], n_jobs=2)) == {1}


@pytest.mark.usefixtures("four_cores")
def test_processes_start_unasked_only_for_long_work(monkeypatch):
    assert set(parallel_map(os.getpid, [()] * 3)) == {os.getpid()}
    monkeypatch.setattr(parallel, "_WORTHWHILE_SECONDS", 0.0)
    first, *others = parallel_map(os.getpid, [()] * 3)
    assert first == os.getpid() not in others
    with joblib.parallel_config(n_jobs=1):
        assert set(parallel_map(os.getpid, [()] * 3)) == {os.getpid()}
