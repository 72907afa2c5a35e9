"""Whole new subjects."""

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg

ORDER = {"time": "week", "groups": "patient"}


def test_new_subjects_keep_the_dynamics_and_the_way_of_recording(visits, graph):
    real = visits.round(1)
    real["pressure"] = real["pressure"].mask(np.arange(len(real)) % 11 == 0)
    made = kg.synthesize(real, graph=graph, **ORDER)
    assert made.dtypes.equals(real.dtypes)
    assert not made["patient"].isin(real["patient"]).any()
    assert made["week"].tolist() == [*range(6)] * 300
    assert (made.groupby("patient")["sex"].nunique() == 1).all()
    assert made["pressure"].equals(made["pressure"].round(1))
    assert made["pressure"].isna().mean() == pytest.approx(1 / 11, abs=0.03)
    before = made.groupby("patient")[["pressure", "dose"]].shift()
    rows = pd.concat([made["pressure"], made["sex"] == "m", before], axis=1).dropna()
    y, *x = rows.to_numpy(dtype=float).T
    slopes = np.linalg.lstsq(np.column_stack([*x, np.ones(len(y))]), y)[0]
    np.testing.assert_allclose(slopes, [0.5, 0.6, -1, 0], atol=0.15)


def test_new_subjects_leave_for_the_reasons_that_real_ones_do():
    """A patient is seen until the first week in which the marker passes 1."""
    marker = np.random.default_rng(0).normal(size=(300, 6))
    is_seen = np.cumsum(marker > 1, axis=1) - (marker > 1) == 0
    patient, week = np.nonzero(is_seen)
    real = pd.DataFrame({"patient": patient, "week": week, "marker": marker[is_seen]})
    made = kg.synthesize(real, graph="marker[-1] -> marker", **ORDER)
    is_last = ~made["patient"].duplicated(keep="last")
    assert (made["marker"][~is_last] > 1).mean() < 0.04
    assert (made["marker"][is_last & (made["week"] < 5)] > 1).mean() > 0.8


def test_a_new_run_of_a_wandering_series_stays_near_the_real_one():
    """It ends where it began, as few runs of its model do."""
    walk = np.random.default_rng(0).normal(size=200).cumsum()
    real = pd.DataFrame({"t": range(200), "y": walk - np.linspace(0, walk[-1], 200)})
    for seed in range(3):
        made = kg.synthesize(real, graph="y[-1] -> y", time="t", rng=seed)["y"]
        assert made.between(real["y"].min(), real["y"].max()).mean() > 0.97


def test_what_cannot_be_kept_is_refused(visits):
    with pytest.raises(kg.DataError, match="takes none of where="):
        kg.synthesize(visits, where=lambda rows: rows["dose"] > 0, **ORDER)
