"""An ordered parallel map with one BLAS thread per task, and its progress bar."""

import multiprocessing
import os
import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import closing, nullcontext
from functools import cache
from typing import Any, TypeVar

import cloudpickle
import joblib
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the thread limit reaches it)
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from kcef_graph._common.types import Seed

T = TypeVar("T")

Tasks = Sequence[tuple[Any, ...]]
Results = Generator[T, None, None]

_SHARE_ROWS = 5000
_THREAD_LIMITS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_WAKING_SECONDS = 0.1
_WORTHWHILE_SECONDS = 8.0
"""Worker processes take about 3 s to start, and the first tasks tend to be the longest."""


def blocks(rows: int, size: int) -> Iterator[slice]:
    """Cut `rows` into slices of at most `size`; no rows give one empty slice."""
    return (slice(start, min(start + size, rows)) for start in range(0, max(rows, 1), size))


def shares(rows: int) -> list[slice]:
    """Blocks for workers. They depend on the rows alone, and an even number of them shares well."""
    count = 1 if rows <= _SHARE_ROWS // 2 else 2 * -(-rows // (2 * _SHARE_ROWS))
    return list(blocks(rows, max(1, -(-rows // count))))


class _NoBar:
    """Even a hidden tqdm takes a lock, which a forked child could find held for good."""

    def update(self, count: int = 1) -> None:
        pass


def progress_bar(label: str, total: int | None, progress: bool | None) -> Any:
    """A bar on standard error. With `progress=None`, only a terminal or notebook shows it."""
    watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    if not (watched if progress is None else progress):
        return nullcontext(_NoBar())
    return tqdm(desc=label, total=total, delay=0.0 if progress else 1.0, leave=False)


@cache
def _blas() -> Any:
    """NumPy's and SciPy's libraries. Finding them takes longer than scoring a row does."""
    return ThreadpoolController().select(user_api="blas")


def lock_that_forks() -> "threading.Lock":
    """A fork waits for it. Otherwise a child could find it held by a thread that it lacks."""
    lock = threading.Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


class _OneThread:
    """Threads share BLAS's limit, so the last one to leave restores what the first one found."""

    def __init__(self) -> None:
        self._lock = lock_that_forks()
        self._callers = 0

    def __enter__(self) -> None:
        with self._lock:
            limit = _blas().limit(limits=1)
            if not self._callers:
                self._first = limit
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._first.restore_original_limits()
            # threadpoolctl 3.8 ignores other threads until the one that set a limit ends a block.
            with _blas().limit():
                pass


_ONE_THREAD = _OneThread()


def single_threaded(function: Callable[..., T], *arguments: Any) -> T:
    """Call with one BLAS thread, so that rounding does not depend on the number of cores."""
    with _ONE_THREAD:
        return function(*arguments)


def _unpickled(function: bytes, *arguments: Any) -> Any:
    return single_threaded(pickle.loads(function), *arguments)


def free_cores() -> int:
    """Those that a call may take unasked: one inside another library's worker, which has its share.

    joblib's count heeds a container's quota and the process's affinity.
    """
    if multiprocessing.parent_process() or threading.current_thread() != threading.main_thread():
        return 1
    limits = [os.environ.get(name, "") for name in _THREAD_LIMITS]
    return max(1, min([joblib.cpu_count(), *map(int, filter(str.isdecimal, limits))]))


class _Worker(threading.local):
    abandoned: threading.Event | None = None


_WORKER = _Worker()


def stop_if_abandoned() -> None:
    """End a thread's task if its map has ended, since Ctrl-C reaches only the main thread."""
    if _WORKER.abandoned is not None and _WORKER.abandoned.is_set():
        raise CancelledError


def _in_threads(function: Callable[..., T], tasks: Tasks, count: int) -> Results[T]:
    abandoned = threading.Event()

    def work(task: tuple[Any, ...]) -> T:
        _WORKER.abandoned = abandoned
        return single_threaded(function, *task)

    with ThreadPoolExecutor(count) as pool:
        try:
            futures = deque(pool.submit(work, task) for task in tasks)
            while futures:
                # A signal that reaches another thread, or any on Windows, ends no wait.
                if wait([futures[0]], _WAKING_SECONDS).done:
                    yield futures.popleft().result()
        finally:
            abandoned.set()
            pool.shutdown(cancel_futures=True)


def _in_processes(function: Callable[..., T], tasks: Tasks, count: int) -> Results[T]:
    lazy = joblib.parallel.get_active_backend()[0].supports_return_generator
    pool = joblib.Parallel(count, return_as="generator" if lazy else "list", batch_size=1)
    pickled = cloudpickle.dumps(function)
    yield from pool(joblib.delayed(_unpickled)(pickled, *task) for task in tasks)


def _here_until_long(function: Callable[..., T], tasks: Tasks, count: int) -> Results[T]:
    """In this process, until the tasks that are left seem worth the start of others."""
    spent = 0.0
    for done, task in enumerate(tasks):
        left = len(tasks) - done
        if left > 1 and spent * left > _WORTHWHILE_SECONDS * done:
            yield from _in_processes(function, tasks[done:], min(count, left))
            return
        start = time.thread_time()
        result = single_threaded(function, *task)
        spent += time.thread_time() - start
        yield result


def parallel_map(
    function: Callable[..., T],
    tasks: Tasks,
    *,
    n_jobs: int | None = None,
    label: str = "",
    progress: bool | None = False,
    in_threads: bool = False,
) -> Iterator[T]:
    """Yield `function(*task)` for each task, in order.

    `n_jobs` follows joblib, but if nothing sets it the `free_cores` are used where they pay.
    Work that is mostly in the compiled core runs `in_threads`, and other work in processes. Bind a
    model to `function`: that is pickled once, and far faster than joblib does its arrays.
    """
    is_unset = n_jobs is None and joblib.parallel.get_active_backend()[1] is None
    count = 1
    if len(tasks) > 1:
        count = free_cores() if is_unset else joblib.effective_n_jobs(n_jobs)
    results: Results[T]
    if count == 1:
        results = (single_threaded(function, *task) for task in tasks)
    elif in_threads:
        results = _in_threads(function, tasks, count)
    else:
        results = (_here_until_long if is_unset else _in_processes)(function, tasks, count)
    with progress_bar(label, len(tasks), progress) as bar, closing(results):
        for result in results:
            bar.update()
            yield result


def streams(rng: Seed, count: int) -> list[np.random.Generator]:
    """Independent generators. A generator passed in is advanced, as by any draw."""
    entropy = np.random.default_rng(rng).integers(2**63, size=2).tolist()
    return [np.random.default_rng(s) for s in np.random.SeedSequence(entropy).spawn(count)]
