"""Posteriors from 10,000 simulations, on four tasks of sbibm (Lueckmann and others, 2021).

    python examples/benchmarks/simulators.py --data DIR

DIR/sbibm holds the benchmark's observations, draws from their true posteriors, and its published
scores. The C2ST is the accuracy of a small network that tells our draws from those; 0.5 is best.
"""

import time
from itertools import islice

import common
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier

import kcef_graph as kg

SIMULATIONS = 10_000
OBSERVATIONS = 3
PAIRS = 4


def two_moons(theta, rng):
    angle = rng.uniform(-np.pi / 2, np.pi / 2, len(theta))
    arc = 0.25 + rng.normal(0.1, 0.01, len(theta)) * np.exp(1j * angle)
    first, second = theta.T / np.sqrt(2)
    return np.c_[arc.real - abs(first + second), arc.imag + second - first]


def gaussian_mixture(theta, rng):
    return rng.normal(theta, rng.choice([1, 0.1], (len(theta), 1)))


def slcp(theta, rng):
    """Four pairs, with two means, two deviations and a correlation."""
    own, other = rng.normal(size=(2, len(theta), PAIRS, 1))
    means, deviations, correlation = (
        theta[:, None, :2],
        theta[:, None, 2:4] ** 2,
        np.tanh(theta[:, None, 4:]),
    )
    mixed = correlation * own + np.sqrt(1 - correlation**2) * other
    return (means + deviations * np.dstack([own, mixed])).reshape(len(theta), -1)


def gaussian_linear_uniform(theta, rng):
    return rng.normal(theta, np.sqrt(0.1))


# The simulator, its parameters, the half-width of their prior, and the rows of one simulation.
TASKS = {
    "two_moons": (two_moons, 2, 1, 1),
    "gaussian_mixture": (gaussian_mixture, 2, 10, 1),
    "gaussian_linear_uniform": (gaussian_linear_uniform, 10, 1, 1),
    "slcp": (slcp, 5, 3, 1),
    "slcp_as_rows": (slcp, 5, 3, PAIRS),
}


def as_rows(outputs, rows):
    return pd.DataFrame(outputs.reshape(-1, outputs.shape[-1] // rows)).add_prefix("x")


def c2st(reference, draws, folds):
    """The benchmark's classifier, on so many of its five folds."""
    points = (np.vstack([reference, draws]) - reference.mean(axis=0)) / reference.std(axis=0)
    is_ours = np.arange(len(points)) >= len(reference)
    network = MLPClassifier([10 * points.shape[1]] * 2, max_iter=10_000, random_state=1)
    splits = list(islice(KFold(5, shuffle=True, random_state=1).split(points), folds))
    return cross_val_score(network, points.astype(np.float32), is_ours, cv=splits).mean()


def measure(folder, task, folds):
    simulator, width, reach, rows = TASKS[task]
    rng = np.random.default_rng(0)
    theta = rng.uniform(-reach, reach, (SIMULATIONS, width))
    table = pd.DataFrame(theta.repeat(rows, axis=0)).add_prefix("theta")
    names, start = list(table), time.process_time()
    priors = dict.fromkeys(names, stats.uniform(-reach, 2 * reach))
    model = kg.fit(table.join(as_rows(simulator(theta, rng), rows)), "full", nodes=priors)
    seconds, scores = time.process_time() - start, []
    truth = np.load(folder / f"{simulator.__name__}.npz")
    for number in range(1, OBSERVATIONS + 1):
        given, reference = as_rows(truth[f"observed_{number}"], rows), truth[f"posterior_{number}"]
        if rows == 1:
            draws = model.sample(len(reference), given=given.iloc[0].to_dict(), rng=0)
        else:
            draws = model.sample(len(reference), given=given, shared=names, rng=0).loc[0]
        scores.append(c2st(reference, draws[names].to_numpy(), folds))
    published = pd.read_csv(folder / "published.csv", index_col="task").loc[simulator.__name__]
    plain, sequential = published[["NPE", "NLE", "NRE"]], published[["SNPE", "SNLE", "SNRE"]]
    return task, np.mean(scores), plain.min(), sequential.min(), f"{seconds:.0f}"


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--folds", type=int, default=5, choices=range(1, 6))
    options = parser.parse_args()
    tasks = [(options.data / "sbibm", task, options.folds) for task in options.tasks]
    header = ["task", "C2ST", "best plain", "best sequential", "fit (s)"]
    common.print_table(header, common.run(measure, tasks, options.jobs), digits=3)
