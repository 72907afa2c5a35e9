"""What the tests of the bridges share."""

import os
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg

QUICK = kg.KCEF.paper(3.0, 1.0, 0.01)
"""An estimator with nothing to tune, for tests that fit many times."""

slow = pytest.mark.skipif(not os.environ.get("KCEF_SLOW_TESTS"), reason="set KCEF_SLOW_TESTS=1")


def require(host):
    """Skip where a host is not installed, but fail in CI, which must install them all."""
    if find_spec(host) is None:
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(f"CI must install {host}.", pytrace=False)
        pytest.skip(f"{host} is not installed", allow_module_level=True)


def curved_table(rows=80):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    y = np.tanh(x) + 0.6 * rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": y, "z": 0.5 * x + y + 0.8 * rng.normal(size=rows)})


def mixed_table(rows=90):
    """One column of each kind."""
    rng = np.random.default_rng(1)
    arm, dose = rng.integers(3, size=rows), rng.choice([1.0, 2.5], rows)
    share = rng.beta(2 + 2 * arm, 2 * dose)
    return pd.DataFrame(
        {
            "arm": np.array(["a", "b", "c"])[arm],
            "dose": dose,
            "share": share,
            "visits": rng.poisson(1 + 4 * share),
            "grade": pd.cut(
                share + 0.1 * rng.normal(size=rows),
                [-1, 0.4, 0.7, 2],
                labels=["low", "mid", "high"],
            ),
            "cured": rng.random(rows) < share,
            "cost": rng.gamma(3, share) * (rng.random(rows) < 0.6),
        }
    )
