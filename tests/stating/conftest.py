import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kcef_graph as kg


@pytest.fixture(scope="package")
def table():
    rng = np.random.default_rng(0)
    dose, arm, flag = (
        rng.uniform(0, 6, 300),
        rng.choice(list("abc"), 300),
        rng.integers(2, size=300),
    )
    shift = pd.Series(arm).map({"a": 0, "b": 5, "c": 10})
    response = dose + shift + 3 * flag + rng.normal(0, 0.5, 300)
    return pd.DataFrame({"dose": dose, "arm": arm, "flag": flag, "response": response})


@pytest.fixture(scope="package")
def trial(table):
    return kg.fit(table, [(parent, "response") for parent in ("dose", "arm", "flag")])


@pytest.fixture(scope="package")
def nodes(trial):
    return {
        "age": stats.gamma(9, scale=5),
        "arm": {"c": 0.2, "a": 0.8},
        "flag": stats.bernoulli(0.3),
        "dose": kg.Law(lambda age: stats.lognorm(0.2, scale=age / 20)),
        "load": kg.Formula(lambda dose, age: dose / age),
        "response": trial["response"],
        "grade": kg.Formula(lambda response: np.where(response > 8, "high", "low")),
    }


@pytest.fixture(scope="package")
def mixed(nodes):
    return kg.define(nodes)
