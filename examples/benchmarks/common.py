"""What the benchmark scripts share: options, a parallel map, column types and printed tables."""

import argparse
from pathlib import Path

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

import kcef_graph as kg


def parser(description, data="required"):
    """A parser with `--jobs`, and `--data DIR` that is "required", "optional" or None."""
    result = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if data is not None:
        result.add_argument(
            "--data",
            type=Path,
            metavar="DIR",
            required=data == "required",
            help="the folder that holds the tables, as DIR/*/NAME.csv",
        )
    result.add_argument("--jobs", type=int, default=1, help="processes to use (default: 1)")
    return result


def _on_one_thread(function, task):
    with threadpool_limits(1):
        return function(*task)


def run(function, tasks, jobs=1):
    """The list of `function(*task)` for each task, computed in `jobs` processes."""
    return joblib.Parallel(jobs)(joblib.delayed(_on_one_thread)(function, task) for task in tasks)


def continuous(array):
    """`columns=` for an array, so that no figure gains from inferred atoms, integers or bounds."""
    return dict.fromkeys(range(np.shape(array)[1]), kg.Continuous())


def fit_last(train, estimator=None, rng=0):
    """The node of an array's last column given the others, all plainly continuous."""
    parents = train[:, :-1]
    columns = {**continuous(parents), "y": kg.Continuous()}
    return kg.fit_conditional(parents, train[:, -1], columns=columns, estimator=estimator, rng=rng)


def print_table(header, rows, digits=2):
    """Print a Markdown table. Floats are rounded, and None is an empty cell."""

    def text(cell):
        if isinstance(cell, float | np.floating):
            return f"{cell:.{digits}f}"
        return "" if cell is None else str(cell)

    print("| " + " | ".join(map(text, header)) + " |")
    print("|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(text, row)) + " |", flush=True)
    print()
