import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kcef_graph as kg


@pytest.fixture(scope="session")
def autoregression():
    """y = 0.8 y[-1] + N(0, 1)."""
    noise = np.random.default_rng(0).normal(size=1500)
    y = np.zeros(len(noise))
    for t in range(1, len(y)):
        y[t] = 0.8 * y[t - 1] + noise[t]
    return pd.DataFrame({"t": np.arange(len(y)), "y": y})


@pytest.fixture(scope="session")
def learned(autoregression):
    return kg.fit(autoregression[:1000], time="t")


@pytest.fixture(scope="session")
def stated(autoregression):
    """The true law, so that answers can be checked exactly."""
    law = kg.Law(lambda last: stats.norm(0.8 * last), [kg.Lag("y")])
    return kg.fit(autoregression[:100], nodes={"y": law}, time="t")


@pytest.fixture(scope="session")
def visits():
    """High pressure leads to a dose, which lowers the next pressure by 1."""
    rng = np.random.default_rng(1)
    count, weeks = 300, []
    pressure, dose = rng.normal(size=count), np.zeros(count)
    sex = rng.choice(["f", "m"], count)
    for week in range(6):
        if week:
            pressure = 0.6 * pressure - dose + 0.5 * (sex == "m") + 0.5 * rng.normal(size=count)
        dose = (pressure + rng.logistic(size=count) * 0.7 > 0) * 1
        columns = {"sex": sex, "pressure": pressure, "dose": dose}
        names = [f"patient {k}" for k in range(count)]
        weeks.append(pd.DataFrame({"patient": names, "week": week, **columns}))
    return pd.concat(weeks, ignore_index=True)


@pytest.fixture(scope="session")
def graph():
    return "dose[-1] -> pressure; pressure[-1] -> pressure; sex -> pressure; pressure -> dose"


@pytest.fixture(scope="session")
def panel(visits, graph):
    return kg.fit(visits, graph, time="week", groups="patient")
