"""What each part of the default buys: the nats lost when it alone is left out.

    python examples/benchmarks/ablation.py --data DIR

Tables use the first split, and laws the first seed.
"""

import warnings
from contextlib import nullcontext
from unittest import mock

import common
import known_laws
import numpy as np
import protocol
from laws import LAWS

import kcef_graph as kg
from kcef_graph._fit.constants import RESIDUAL
from kcef_graph._fit.default.estimator import Average
from kcef_graph._laws.design import design_groups

PROBLEMS = ("fork", "islands", "needle", "geyser", "mcycle", "BostonHousing", "energy", "concrete")
DEFAULT = "kcef_graph._fit.default"


def no_process(sample, design, line, sketch, rng):
    return line


def one_bandwidth(parents):
    parent, indicator = design_groups(parents)
    return np.zeros_like(parent), indicator


def without_response(parts, folds, of=Average.of):
    return of([part for part in parts if "response" not in part.name], folds)


# What is left out: the estimator's options, and what stands in for a private name meanwhile.
TRIALS = {
    "nothing (the default's own figure)": ({}, None),
    "the nonlinear location": (
        {"forest": False},
        (f"{DEFAULT}.estimator.tune_process", no_process),
    ),
    "the parents' own effects": ({}, ("kcef_graph._fit.constants.OWN_EVIDENCE", np.inf)),
    "the varying scale": ({}, ("kcef_graph._fit.constants.SCALE_PENALTIES", (1e5,))),
    "a bandwidth per parent": ({}, ("kcef_graph._fit.node.design_groups", one_bandwidth)),
    "the tilt of the residuals": (
        {},
        ("kcef_graph._fit.constants.RESIDUAL", RESIDUAL._replace(penalties=())),
    ),
    "the KCEF on the response": ({}, (f"{DEFAULT}.estimator.Average.of", without_response)),
    "warps": ({"warp": False}, None),
    "likelihood, for score matching": ({"objective": "score"}, None),
}


def loss(data, problem, trial):
    warnings.simplefilter("ignore", kg.ExtrapolationWarning)
    options, swap = TRIALS[trial]
    with mock.patch(*swap) if swap else nullcontext():
        if problem in LAWS:
            node, x, y, truth = known_laws.fit(problem, 0, kg.KCEF(**options))
            return np.mean(truth - node.given(x).logpdf(y))
        train, test = next(protocol.splits(protocol.find(data, problem), 1))
        node = common.fit_last(train, kg.KCEF(**options))
    return -node.given(test[:, :-1]).logpdf(test[:, -1]).mean()


if __name__ == "__main__":
    options = common.parser(__doc__).parse_args()
    tasks = [(options.data, name, each) for each in TRIALS for name in PROBLEMS]
    losses = np.reshape(common.run(loss, tasks, options.jobs), (len(TRIALS), -1))
    losses[1:] -= losses[0]
    rows = [[label, *row] for label, row in zip(TRIALS, losses, strict=True)]
    common.print_table(["left out", *PROBLEMS], rows, digits=3)
