"""Measuring time and memory in a process of its own."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from functools import partial

import psutil
from joblib.externals import loky

THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def timed(function, *arguments, clock=time.perf_counter, **options):
    """The result, and the seconds that it took."""
    start = clock()
    return function(*arguments, **options), clock() - start


cpu_timed = partial(timed, clock=time.process_time)


def _then_stop_workers(function, arguments):
    try:
        return function(*arguments)
    finally:
        loky.get_reusable_executor().shutdown()


def isolated(function, *arguments, threads=1):
    """The result of a call in a new process, and the peak GiB of that process and its workers."""
    os.environ.update(dict.fromkeys(THREAD_SETTINGS, str(threads)))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process, peak = psutil.Process(pool.submit(os.getpid).result()), 0
        future = pool.submit(_then_stop_workers, function, arguments)
        while not wait([future], timeout=0.2).done:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
        return future.result(), peak / 2**30
