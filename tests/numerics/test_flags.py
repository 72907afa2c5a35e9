import warnings

import numpy as np
import pytest

from kcef_graph._numerics.flags import trusting_matmul


def test_only_matmul_is_silenced():
    infinite, zero = np.full((2, 2), np.inf), np.zeros((2, 2))
    with trusting_matmul():
        with warnings.catch_warnings(action="error"):
            assert np.isnan(infinite @ zero).all()
        with pytest.warns(RuntimeWarning, match="^invalid value encountered in multiply$"):
            infinite * zero


def test_the_users_own_setting_stands():
    with np.errstate(invalid="raise"), trusting_matmul(), pytest.raises(FloatingPointError):
        np.sqrt(-np.ones(1))
