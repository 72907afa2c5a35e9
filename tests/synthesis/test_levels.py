import numpy as np
import pytest

from kcef_graph._synthesis.levels import raked_draws


def test_counts_are_the_shares_and_each_row_keeps_its_chances():
    rng = np.random.default_rng(0)
    chances = np.tile([[0.7, 0.2, 0.1], [0.1, 0.9, 0.0]], (500, 1))
    draws = np.array([raked_draws(chances, chances.mean(axis=0), rng) for _ in range(20)])
    assert np.abs((draws == 0).sum(axis=1) - 400).max() <= 1
    for kind in (0, 1):
        shares = np.bincount(draws[:, kind::2].ravel(), minlength=3) / 10_000
        assert shares == pytest.approx(chances[kind], abs=0.015)
    assert (draws[:, 1::2] != 2).all()
