"""Fit a Parquet set on two local workers, each of which has less memory than the data needs.

python examples/benchmarks/cluster.py --rows 10000000
"""

import tempfile
from pathlib import Path

import common
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client
from isolated import timed
from laws import chain

import kcef_graph as kg

PARTITION_ROWS = 200_000


def main():
    parser = common.parser(__doc__, data=None)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--columns", type=int, default=8)
    parser.add_argument("--limit", type=float, default=0.9, help="as a share of the data's size")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    names, size = [f"x{k}" for k in range(options.columns)], 8 * options.rows * options.columns
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": int(options.limit * size)}
    with tempfile.TemporaryDirectory() as folder:
        for index in range(options.rows // PARTITION_ROWS):
            part = pd.DataFrame(chain(rng, PARTITION_ROWS, len(names))[0], columns=names)
            part.to_parquet(Path(folder, f"{index}.parquet"))
        with Client(host="127.0.0.1", dashboard_address=None, **workers):
            model, seconds = timed(kg.fit, dd.read_parquet(folder), "markov")
    test, truth = chain(rng, 50_000, len(names))
    error = np.mean(truth - model.logpdf(pd.DataFrame(test, columns=names)))
    row = [model.summary()["rows"].min(), size // 10**6, workers["memory_limit"] // 10**6]
    header = ["rows used", "data (MB)", "limit per worker (MB)", "fit (s)", "KL"]
    common.print_table(header, [[*row, round(seconds), error]], digits=4)


if __name__ == "__main__":
    main()
