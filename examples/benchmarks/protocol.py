"""The train and test splits behind every held-out likelihood figure."""

from pathlib import Path

import numpy as np

LARGE_TABLE = 1000


def find(data_dir, name):
    """The file `data_dir/*/name.csv`, or `data_dir/name.csv`."""
    root = Path(data_dir)
    for path in (*sorted(root.glob(f"*/{name}.csv")), root / f"{name}.csv"):
        if path.is_file():
            return path
    raise SystemExit(
        f"There is no {name}.csv in {root} or its folders. Point --data at the tables."
    )


def read(path):
    """A numeric CSV file with a header, as an array."""
    return np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)


def _without_duplicates(table):
    _, first_seen = np.unique(table, axis=0, return_index=True)
    return table[np.sort(first_seen)]


def _rounding_steps(table):
    """Per column, the median gap between values if a tenth of rows repeat one, else 0."""
    steps = np.zeros(table.shape[1])
    for index, column in enumerate(table.T):
        gaps = np.diff(np.unique(column))
        if 1 < len(gaps) + 1 <= 0.9 * len(column):
            steps[index] = np.median(gaps)
    return steps


def splits(path, count):
    """Yield `count` seeded (train, test) pairs, in the training part's standard units.

    Duplicate rows are dropped and rounded values are spread over their rounding step, so that
    memorising gains nothing. Half of a table under 1,000 rows is held out, and a fifth of others.
    """
    table = _without_duplicates(read(path))
    steps = _rounding_steps(table)
    held = len(table) // 5 if len(table) >= LARGE_TABLE else len(table) // 2
    for rng in map(np.random.default_rng, range(count)):
        spread = table + steps * rng.uniform(-0.5, 0.5, table.shape)
        test, train = np.split(rng.permutation(spread), [held])
        centre, deviation = train.mean(axis=0), train.std(axis=0)
        yield (train - centre) / deviation, (test - centre) / deviation


def paper_splits(path, count=20, test_share=0.5):
    """Yield `count` seeded (train, test) pairs as in Arbel and Gretton (2018).

    The whole table is standardised, and duplicates and rounding are left in. The paper holds out
    half of each R table and a tenth of each UCI table.
    """
    table = read(path)
    table = (table - table.mean(axis=0)) / table.std(axis=0)
    for rng in map(np.random.default_rng, range(count)):
        test, train = np.split(rng.permutation(table), [int(test_share * len(table))])
        yield train, test
