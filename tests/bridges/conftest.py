import networkx as nx
import numpy as np
import pytest

import kcef_graph as kg
from tests.bridges.support import QUICK, curved_table, mixed_table


@pytest.fixture(scope="session")
def curved():
    return kg.fit(curved_table())


@pytest.fixture(scope="session")
def mixed():
    edges = [("arm", "share"), ("dose", "share")]
    edges += [("share", child) for child in ("visits", "grade", "cured", "cost")]
    kinds = {"share": kg.Continuous(0, 1), "cost": kg.Continuous(lower=0, atoms=[0])}
    return kg.fit(mixed_table(), edges, columns=kinds)


@pytest.fixture(scope="session")
def paired():
    graph = nx.DiGraph([("x", "pair")])
    graph.add_node("pair", columns=["y", "z"])
    return kg.fit(curved_table(40), graph, estimator=QUICK)


@pytest.fixture
def global_seed():
    """DoWhy and scikit-learn draw from NumPy's global state."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(0)  # noqa: NPY002
    yield lambda: np.random.seed(0)  # noqa: NPY002
    np.random.set_state(before)  # noqa: NPY002
