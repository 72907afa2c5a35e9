"""Counterfactual error on a model whose spread depends on its parent, against additive noise.

python examples/benchmarks/counterfactuals.py
"""

import common
import numpy as np

import kcef_graph as kg


def mechanism(x, noise):
    return np.sin(1.5 * x) + 0.3 * np.exp(0.6 * x) * noise


def errors(seed, rows=2000):
    """Mean absolute errors of our counterfactuals, and of additive noise about the true mean."""
    rng = np.random.default_rng(seed)
    (x, seen, wished), (noise, own) = rng.uniform(-2, 2, (3, rows)), rng.gumbel(size=(2, rows))
    model = kg.fit({"x": x, "y": mechanism(x, noise)})
    y, wished = mechanism(seen, own), wished.clip(x.min(), x.max())
    ours = model.counterfactual({"x": seen, "y": y}, {"x": wished}).y
    additive = y - mechanism(seen, np.euler_gamma) + mechanism(wished, np.euler_gamma)
    return [np.abs(guess - mechanism(wished, own)).mean() for guess in (ours, additive)]


if __name__ == "__main__":
    common.parser(__doc__, data=None).parse_args()
    results = np.mean([errors(seed) for seed in range(3)], axis=0)
    common.print_table(["kcef-graph", "additive noise"], [results], digits=3)
