"""The convergence of the exact solver on a law that lies in its own family.

With λ ∝ n^-α and 1/4 ≤ α < 1/2, Arbel and Gretton (2018) bound the error ‖T - T0‖ in the kernel's
norm by O(n^(α - 1/2)). Here λ = 0.1 n^-α, both bandwidths are 1, and T0 is a sum of four kernels.
"""

import numpy as np
from common import parser, print_table, run
from scipy.spatial.distance import cdist

import kcef_graph as kg
from kcef_graph._fit.paper.exact import solve_exact
from kcef_graph._fit.score import Family

FAMILY = Family(kg.GaussianKernel(), np.ones(1), kg.GaussianKernel(), np.ones(1), kg.NormalBase(2))
CENTRES = np.array([[-1.0, -1.0], [-1.0, 1.0], [1.0, -0.5], [1.0, 1.5]])
WEIGHTS = np.array([2.0, -1.0, -1.0, 2.0])
EXPONENTS = {"1/4": 1 / 4, "1/3": 1 / 3, "0.45": 0.45}


def true_tilt(points):
    return np.exp(-cdist(points, CENTRES, "sqeuclidean") / 2) @ WEIGHTS


def draw(rng, n):
    """Rejection from the base, run for each x until it accepts."""
    rows, waiting = np.column_stack([rng.uniform(-2, 2, n), np.zeros(n)]), np.arange(n)
    while waiting.size:
        rows[waiting, 1] = rng.normal(0, 2, waiting.size)
        chance = np.exp(true_tilt(rows[waiting]) - WEIGHTS.clip(0).sum())
        waiting = waiting[rng.random(waiting.size) > chance]
    return np.hsplit(rows, 2)


def error(exponent, n, seed):
    """‖T - T0‖, from ‖T‖² - 2⟨T, T0⟩ + ‖T0‖²."""
    x, y = draw(np.random.default_rng([n, seed]), n)
    penalty = 0.1 * n**-exponent
    (fit,) = solve_exact(FAMILY, x, y, np.array([penalty]))
    weights = fit.weights(x)
    slope = fit.shapes.gradient(y, weights)[:, 0]
    curvature = np.vecdot(fit.shapes.laplacian(y), weights)
    # At the minimum, the objective does not change as T is rescaled, which gives ‖T‖².
    own = -np.mean(slope * (slope + FAMILY.base.grad_logpdf(y[:, 0])) + curvature) / penalty
    cross = np.vecdot(fit.weights(CENTRES[:, :1]), fit.shapes(CENTRES[:, 1:])) @ WEIGHTS
    return np.sqrt(own - 2 * cross + true_tilt(CENTRES) @ WEIGHTS)


def main():
    options = parser(__doc__, data=None)
    options.add_argument("--rows", type=int, nargs="+", default=[125, 250, 500, 1000, 2000])
    options.add_argument("--seeds", type=int, default=5)
    options = options.parse_args()
    rows = []
    for name, exponent in EXPONENTS.items():
        tasks = [(exponent, n, seed) for n in options.rows for seed in range(options.seeds)]
        errors = np.reshape(run(error, tasks, options.jobs), (-1, options.seeds)).mean(axis=1)
        slope = np.polyfit(np.log(options.rows), np.log(errors), 1)[0]
        rows.append([name, *errors, slope, exponent - 0.5])
    print_table(["α", *(f"n = {n}" for n in options.rows), "fitted exponent", "bound"], rows)


if __name__ == "__main__":
    main()
