import os

import numpy as np
import pytest
from hypothesis import settings
from laws import LAWS

import kcef_graph as kg

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")

ERRORS_IN_CI = (RuntimeWarning, DeprecationWarning, PendingDeprecationWarning, FutureWarning)


def pytest_configure(config):
    """A dependency's new warning fails CI, which can mend it, and not a user's own run."""
    if os.environ.get("CI"):
        for category in ERRORS_IN_CI:
            config.addinivalue_line("filterwarnings", f"error::{category.__name__}:kcef_graph")


@pytest.fixture(scope="session")
def known_law():
    """Fits a model of "y" on its parents to 1,500 rows of a known law, once for each name."""
    models = {}

    def fitted(name):
        if name not in models:
            x, y, _ = LAWS[name](np.random.default_rng(0), 1500)
            if x.shape[1] > 1:
                models[name] = {"y": kg.fit_conditional(x, y)}
            else:
                models[name] = kg.fit({0: x[:, 0], "y": y})
        return models[name]

    return fitted
