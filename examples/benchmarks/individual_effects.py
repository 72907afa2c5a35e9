"""The root mean squared error of effects per row on IHDP and ACIC 2016, beside two peers.

    python examples/benchmarks/individual_effects.py --data DIR [--ihdp 10] [--acic 10]

BART is stochtree's default, with the treatment as a column. ACIC 2016 comes with causallib.
"""

import time
import warnings

import common
import numpy as np
import pandas as pd
import protocol

import kcef_graph as kg


def ihdp(data, k):
    table = pd.read_csv(protocol.find(data, "ihdp"))
    return table.filter(regex=r"^x\d"), table["t"], table[f"y_{k}"], table[f"effect_{k}"]


def acic(data, k):
    from causallib.datasets import load_acic16

    study = load_acic16(instance=k)
    return study.X.astype(float), study.a, study.y, study.po["1"] - study.po["0"]


def ours(x, t, y):
    edges = [(name, child) for name in x for child in "ty"] + [("t", "y")]
    return kg.effect(x.assign(t=t, y=y), edges, "t", "y").individual


def bart(x, t, y):
    from stochtree import BARTModel

    model = BARTModel()
    both = np.vstack([x.assign(t=arm) for arm in (0, 1)])
    model.sample(
        x.assign(t=t).to_numpy(), y.to_numpy(), X_test=both, general_params={"random_seed": 0}
    )
    return np.diff(model.y_hat_test.mean(axis=1).reshape(2, -1), axis=0)[0]


def x_learner(x, t, y):
    from econml.metalearners import XLearner
    from sklearn.ensemble import HistGradientBoostingRegressor

    learner = XLearner(models=HistGradientBoostingRegressor(random_state=0))
    return learner.fit(y, t, X=x).effect(x)


def measure(load, data, k, method):
    warnings.simplefilter("ignore")
    *study, truth = load(data, k)
    start = time.process_time()
    error = np.sqrt(np.mean((np.ravel(method(*study)) - truth.to_numpy()) ** 2))
    return error, time.process_time() - start


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--ihdp", type=int, default=10, help="realisations")
    parser.add_argument("--acic", type=int, default=10, help="realisations")
    options = parser.parse_args()
    for load in (ihdp, acic):
        rows, count = [], getattr(options, load.__name__)
        for method in (ours, bart, x_learner) if count else ():
            tasks = [(load, options.data, k + 1, method) for k in range(count)]
            rows.append(
                [method.__name__, *np.mean(common.run(measure, tasks, options.jobs), axis=0)]
            )
        common.print_table([load.__name__, "error", "seconds"], rows)
