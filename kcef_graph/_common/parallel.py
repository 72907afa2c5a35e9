"""An ordered parallel map with one BLAS thread per task, and its progress bar."""

import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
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

_SHARE_ROWS = 5000


def blocks(rows: int, size: int) -> Iterator[slice]:
    """Cut `rows` into slices of at most `size`; no rows give one empty slice."""
    return (slice(start, min(start + size, rows)) for start in range(0, max(rows, 1), size))


def shares(rows: int) -> list[slice]:
    """Blocks for workers. They depend on the rows alone, and an even number of them shares well."""
    count = 1 if rows <= _SHARE_ROWS // 2 else 2 * -(-rows // (2 * _SHARE_ROWS))
    return list(blocks(rows, max(1, -(-rows // count))))


def progress_bar(label: str, total: int | None, progress: bool | None) -> Any:
    """A bar on standard error. With `progress=None`, only a terminal or notebook shows it."""
    watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    shown = watched if progress is None else progress
    delay = 0.0 if progress else 1.0
    return tqdm(desc=label, total=total, disable=not shown, delay=delay, leave=False)


@cache
def _blas() -> Any:
    """NumPy's and SciPy's libraries. Finding them takes longer than scoring a row does."""
    return ThreadpoolController().select(user_api="blas")


class _OneThread:
    """Threads share BLAS's limit, so the last one to leave restores what the first one found."""

    def __init__(self) -> None:
        self._lock, self._callers = threading.Lock(), 0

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


def parallel_map(
    function: Callable[..., T],
    tasks: Sequence[tuple[Any, ...]],
    *,
    n_jobs: int | None = None,
    label: str = "",
    progress: bool | None = False,
    in_threads: bool = False,
) -> Iterator[T]:
    """Yield `function(*task)` for each task, in order. `n_jobs` follows joblib.

    Work that is mostly in the compiled core runs `in_threads`, and other work in processes. Bind a
    model to `function`: that is pickled once, and far faster than joblib does its arrays.
    """
    with progress_bar(label, len(tasks), progress) as bar:
        if len(tasks) < 2 or joblib.effective_n_jobs(n_jobs) == 1:
            results = (single_threaded(function, *task) for task in tasks)
        elif in_threads:
            pool = joblib.Parallel(n_jobs, backend="threading", return_as="generator", batch_size=1)
            results = pool(joblib.delayed(single_threaded)(function, *task) for task in tasks)
        else:
            lazy = joblib.parallel.get_active_backend()[0].supports_return_generator
            pool = joblib.Parallel(n_jobs, return_as="generator" if lazy else "list", batch_size=1)
            pickled = cloudpickle.dumps(function)
            results = pool(joblib.delayed(_unpickled)(pickled, *task) for task in tasks)
        for result in results:
            bar.update()
            yield result


def streams(rng: Seed, count: int) -> list[np.random.Generator]:
    """Independent generators. A generator passed in is advanced, as by any draw."""
    entropy = np.random.default_rng(rng).integers(2**63, size=2).tolist()
    return [np.random.default_rng(s) for s in np.random.SeedSequence(entropy).spawn(count)]
