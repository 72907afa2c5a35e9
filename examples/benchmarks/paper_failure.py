"""Score matching cannot see the weights of separated supports; three remedies are compared.

The response lies in [-3, -1] or [1, 3], and x moves the upper interval's weight from 0.1 to 0.9.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from common import fit_last, parser, print_table, run
from matplotlib.figure import Figure
from scipy import stats

import kcef_graph as kg

BUMP = stats.beta(4, 4, loc=1, scale=2)
ESTIMATORS = {
    "KCEF.paper()": kg.KCEF.paper(),
    "KCEF.paper(noise=0.3)": kg.KCEF.paper(noise=0.3),
    "the paper's fit, tuned by likelihood": replace(kg.KCEF.paper(), tuning="likelihood"),
    "KCEF()": kg.KCEF(),
}
SHOWN_X, GRID = -0.75, np.linspace(-4, 4, 401)


def upper_weight(x):
    return 0.5 + 0.4 * x


def true_pdf(x, y):
    return upper_weight(x) * BUMP.pdf(y) + (1 - upper_weight(x)) * BUMP.pdf(-y)


def draw(rng, n):
    x = rng.uniform(-1, 1, n)
    side = np.where(rng.random(n) < upper_weight(x), 1, -1)
    return np.column_stack([x, side * BUMP.rvs(n, random_state=rng)])


def measure(name, n, seed):
    """The mean error of the upper weight, the KL divergence, and the density to plot."""
    rng = np.random.default_rng(seed)
    node, (x, y) = fit_last(draw(rng, n), ESTIMATORS[name]), draw(rng, 2000).T
    fitted = node.given(x)
    weight_error = np.abs(fitted.sf(0.0) - upper_weight(x)).mean()
    divergence = np.mean(np.log(true_pdf(x, y)) - fitted.logpdf(y))
    return weight_error, divergence, node.given(SHOWN_X).pdf(GRID[:, None])[:, 0]


def plot(curves, path):
    figure = Figure(figsize=(8, 5), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True)
    for axes, (name, densities) in zip(panels.flat, curves.items(), strict=True):
        truth = axes.fill_between(GRID, true_pdf(SHOWN_X, GRID), color="0.85")
        lines = axes.plot(GRID, np.transpose(densities), color="C0", linewidth=1, alpha=0.8)
        axes.set(title=name, xlabel="y", ylabel=f"p(y | x = {SHOWN_X})")
        axes.label_outer()
    panels[1, 1].legend([truth, lines[0]], ["truth", "fits to different samples"], frameon=False)
    figure.savefig(path, dpi=100)


def main():
    options = parser(__doc__, data=None)
    options.add_argument("--rows", type=int, default=500)
    options.add_argument("--seeds", type=int, default=5)
    options.add_argument("--picture", type=Path, default=Path("failure.png"), metavar="FILE")
    options = options.parse_args()
    rows, curves = [], {}
    for name in ESTIMATORS:
        tasks = [(name, options.rows, seed) for seed in range(options.seeds)]
        errors, divergences, curves[name] = zip(*run(measure, tasks, options.jobs), strict=True)
        rows.append([name, np.mean(errors), np.mean(divergences)])
    print_table(["estimator", "error of the weight", "KL"], rows, digits=3)
    plot(curves, options.picture)


if __name__ == "__main__":
    main()
