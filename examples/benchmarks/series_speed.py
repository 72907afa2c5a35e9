"""The CPU time of paths beside that of independent rows, and of a fit as a series grows.

python examples/benchmarks/series_speed.py
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
from scipy import signal

import kcef_graph as kg


def simulate(rows):
    """A column that is steady, one that follows it through a bend, and one that wanders."""
    noise = np.random.default_rng(0).normal(size=(3, rows))
    a = signal.lfilter([1], [1, -0.7], noise[0])
    b = signal.lfilter([1], [1, -0.5], np.sin(a) + 0.5 * noise[1])
    c = (0.3 * b + noise[2]).cumsum()
    return pd.DataFrame({"t": np.arange(rows), "a": a, "b": b, "c": c})


def seconds(call, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[10**4, 10**5, 10**6])
    options = parser.parse_args()
    table = simulate(2000)
    ordered, independent = (
        kg.fit(table, time="t", n_jobs=1),
        kg.fit(table.drop(columns="t"), n_jobs=1),
    )
    paths = seconds(lambda: ordered.forecast(table, 100, 1000, rng=0, n_jobs=1), 3)
    rows = seconds(lambda: independent.sample(100_000, rng=0, n_jobs=1), 3)
    print(f"1,000 paths of 100 steps: {paths:.2f} s; 100,000 rows: {rows:.2f} s")
    for count in options.rows:
        fit = partial(kg.fit, simulate(count), time="t", n_jobs=1)
        print(f"a fit to {count:,} rows: {seconds(fit):.1f} s")


if __name__ == "__main__":
    main()
