"""CPU milliseconds of `logpdf` for tables of a few rows, on one thread.

    python examples/benchmarks/small_batches.py --data DIR

It uses only the public interface, so it runs against any release.
"""

import time
import timeit
from functools import partial

import common
import pandas as pd
import protocol
from networks import network

import kcef_graph as kg

SIZES = (1, 32, 500)


def milliseconds(name, table, graph):
    model = kg.fit(table, graph)
    calls = [partial(model.logpdf, table[:size].copy()) for size in SIZES]
    timers = [timeit.Timer(call, timer=time.process_time) for call in calls]
    return [name, *(1e3 * min(timer.repeat(30, 1)) for timer in timers)]


def main():
    options = common.parser(__doc__).parse_args()
    wine = pd.read_csv(protocol.find(options.data, "red_wine"))
    tasks = [("red_wine, full graph", wine, "full"), ("30 nodes, curved", *network(30, True))]
    header = ["model", *(f"{size} rows" for size in SIZES)]
    common.print_table(header, common.run(milliseconds, tasks), digits=1)


if __name__ == "__main__":
    main()
