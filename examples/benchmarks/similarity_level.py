"""How often the relative-similarity test rejects, at the 5% level, with unequal sample sizes.

In a boundary null the two samples are mirror images about the data's law, and so equally far from
it. Such a null should be rejected 5% of the time.
"""

import numpy as np
from common import parser, print_table, run

import kcef_graph as kg


def shifted(rng, n, side):
    return rng.normal(size=(n, 3)) + np.array([0.5 * side, 0, 0])


def correlated(rng, n, side):
    x, noise = rng.standard_t(5, size=(2, n))
    return np.column_stack([x, 0.8 * side * x + np.sqrt(1 - (0.8 * side) ** 2) * noise])


def mixed(rng, n, side):
    levels = rng.choice(["a", "b", "c"], n, p=[0.35 + 0.2 * side, 0.35 - 0.2 * side, 0.3])
    return {"level": levels, "count": rng.poisson(3, n), "size": rng.gamma(2, size=n)}


CASES = {
    "boundary: shifted normals": (shifted, 1, -1, (300, 200, 500)),
    "boundary: opposite correlations": (correlated, 1, -1, (200, 600, 300)),
    "boundary: levels, counts and sizes": (mixed, 1, -1, (500, 300, 200)),
    "both samples from the data's law": (shifted, 0, 0, (300, 200, 500)),
    "b shifted half as far as a": (shifted, 1, 0.5, (300, 200, 500)),
}


def rejects(case, seed):
    law, side_a, side_b, sizes = CASES[case]
    rng = np.random.default_rng(seed)
    samples = [law(rng, n, side) for n, side in zip(sizes, (0, side_a, side_b), strict=True)]
    return kg.relative_similarity(*samples).pvalue < 0.05


def main():
    options = parser(__doc__, data=None)
    options.add_argument("--trials", type=int, default=1000)
    options = options.parse_args()
    rows = []
    for case, (*_, sizes) in CASES.items():
        rate = np.mean(run(rejects, [(case, k) for k in range(options.trials)], options.jobs))
        error = np.sqrt(rate * (1 - rate) / options.trials)
        rows.append([case, ", ".join(map(str, sizes)), 100 * rate, 100 * error])
    print_table(["case", "rows of data, a, b", "rejected, %", "standard error"], rows, digits=1)


if __name__ == "__main__":
    main()
