import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg


def mixed_table(seed, rows):
    rng = np.random.default_rng(seed)
    group = rng.choice(["north", "south"], rows, p=[0.7, 0.3])
    dose = rng.gamma(4, np.where(group == "north", 0.5, 1.0))
    visits = rng.poisson(1 + dose)
    cost = np.where(rng.random(rows) < 0.4, 0, rng.lognormal(0.2 * visits, 0.3))
    return pd.DataFrame({"group": group, "dose": dose, "visits": visits, "cost": cost})


@pytest.fixture(scope="session")
def mixed():
    """A chain of a label, a positive number, a count and a column with zeros."""
    return kg.fit(mixed_table(0, 900), "markov")


@pytest.fixture
def held_out():
    return mixed_table(1, 400).set_axis(np.arange(400)[::-1] * 10)
