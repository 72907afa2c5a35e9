"""What each part of the default buys: the nats lost when it alone is left out.

    python examples/benchmarks/ablation.py --data DIR

Tables use the first split, and laws the first seed.
"""

import warnings

import common
import known_laws
import numpy as np
import protocol
from laws import LAWS

import kcef_graph as kg

PROBLEMS = ("fork", "islands", "needle", "geyser", "mcycle", "BostonHousing", "energy", "concrete")
PRIVATE_PARTS = {
    "location": "the nonlinear location",
    "scale": "the varying scale",
    "bandwidths": "a bandwidth per parent",
    "tilt": "the tilt of the residuals",
    "response": "the KCEF on the response",
}
ESTIMATORS = {
    "nothing (the default's own figure)": kg.KCEF(),
    **{text: kg.KCEF(_without=frozenset([part])) for part, text in PRIVATE_PARTS.items()},
    "warps": kg.KCEF(warp=False),
    "likelihood refinement": kg.KCEF(objective="score"),
}


def loss(data, problem, estimator):
    warnings.simplefilter("ignore", kg.ExtrapolationWarning)
    if problem in LAWS:
        node, x, y, truth = known_laws.fit(problem, 0, estimator)
        return np.mean(truth - node.given(x).logpdf(y))
    train, test = next(protocol.splits(protocol.find(data, problem), 1))
    return -common.fit_last(train, estimator).given(test[:, :-1]).logpdf(test[:, -1]).mean()


if __name__ == "__main__":
    options = common.parser(__doc__).parse_args()
    tasks = [(options.data, name, each) for each in ESTIMATORS.values() for name in PROBLEMS]
    losses = np.reshape(common.run(loss, tasks, options.jobs), (len(ESTIMATORS), -1))
    losses[1:] -= losses[0]
    rows = [[label, *row] for label, row in zip(ESTIMATORS, losses, strict=True)]
    common.print_table(["left out", *PROBLEMS], rows, digits=3)
