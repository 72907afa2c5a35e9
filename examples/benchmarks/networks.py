"""Random networks with known mechanisms, their evidence, and hidden cells."""

import numpy as np
import pandas as pd


def network(nodes, curved, rows=1500, seed=0):
    """A standardised table and its edges. A node has up to two parents, and acts on them linearly
    with Gaussian noise, or else through a saturating curve with Gumbel noise."""
    rng, table, edges = np.random.default_rng(seed), {}, []
    for child in range(nodes):
        total = np.zeros(rows)
        for parent in rng.choice(child, min(child, 2), replace=False) if child else ():
            x = table[f"x{parent}"]
            slope = rng.choice([-1, 1]) * rng.uniform(0.5, 1)
            total += slope * (np.tanh(1.5 * x) + 0.3 * x if curved else x)
            edges.append((f"x{parent}", f"x{child}"))
        total += 0.4 * rng.gumbel(size=rows) if curved else 0.6 * rng.normal(size=rows)
        table[f"x{child}"] = (total - total.mean()) / total.std()
    return pd.DataFrame(table), edges


def evidence(table):
    """The first row's values on the last quarter of the nodes."""
    count = max(3, table.shape[1] // 4 + 1)
    return dict(table.iloc[0].tail(count).items())


def hide(table, share, seed=0):
    """The table with this share of its cells blanked, completely at random."""
    return table.where(np.random.default_rng(seed).random(table.shape) >= share)
