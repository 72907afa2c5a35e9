import importlib
import os
import threading

import numpy as np
import pandas as pd
import pytest
from laws import fork

import kcef_graph as kg
from kcef_graph._fit.constants import Growth

require = importlib.import_module if os.environ.get("CI") else pytest.importorskip
dd, distributed = require("dask.dataframe"), require("distributed")

ROWS, PARTITIONS = 12_000, 8
EDGES = [("x", "y")]


def table(seed, rows):
    x, y, _ = fork(np.random.default_rng(seed), rows)
    return pd.DataFrame({"x": x[:, 0], "y": y})


@pytest.fixture(scope="module", autouse=True)
def few_tuning_rows():
    """Makes a small table count as large, so that most of its rows enter through the passes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kcef_graph._fit.constants.TUNING_ROWS", Growth(800, 3200, 800, 204_800))
        patch.setattr("kcef_graph._fit.constants.FOREST_ROWS", 1000)
        yield


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    """Sorted by the parent, so that no partition is like the whole."""
    folder = tmp_path_factory.mktemp("parquet")
    rows = table(0, ROWS).sort_values("x", ignore_index=True)
    dd.from_pandas(rows, PARTITIONS).to_parquet(folder)
    return folder


@pytest.fixture(scope="module")
def in_memory(parquet):
    return kg.fit(pd.read_parquet(parquet), EDGES)


@pytest.fixture(scope="module")
def partitioned(parquet):
    return kg.fit(dd.read_parquet(parquet), EDGES)


def test_the_fit_matches_the_one_in_memory(in_memory, partitioned):
    """Sums round differently by partition, so the optimiser stops at a slightly other point."""
    test = table(1, 1000)
    gaps = partitioned.logpdf(test) - in_memory.logpdf(test)
    assert abs(gaps.mean()) < 1e-4
    assert np.abs(gaps).max() < 0.01
    assert partitioned.summary()["rows"].tolist() == [ROWS, ROWS]


def test_the_rows_beyond_the_sample_are_used(parquet, partitioned):
    test, sample = table(1, 20_000), pd.read_parquet(parquet).sample(1600, random_state=0)
    assert partitioned.logpdf(test).mean() > kg.fit(sample, EDGES).logpdf(test).mean() + 0.005


def test_losing_a_worker_changes_nothing(parquet, partitioned):
    options = {
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "threads_per_worker": 1,
    }
    with distributed.LocalCluster(2, processes=False, **options) as cluster, cluster.get_client():
        finished, stopped = [], threading.Event()

        class Stopper(distributed.SchedulerPlugin):
            """Closes a worker in the middle of the first pass that sums over the rows."""

            def transition(self, key, start, finish, *arguments, **details):
                finished.extend([key] * (finish == "memory" and "apply" in str(key)))
                if len(finished) == PARTITIONS + 3 and not stopped.is_set():
                    stopped.set()
                    cluster.loop.add_callback(cluster.workers[0].close, executor_wait=False)

        cluster.scheduler.add_plugin(Stopper())
        model = kg.fit(dd.read_parquet(parquet), EDGES)
        assert len(cluster.scheduler.workers) == 1
    test = table(1, 1000)
    np.testing.assert_allclose(model.logpdf(test), partitioned.logpdf(test), atol=1e-6)


def test_rare_cells_in_any_partition_shape_the_schema():
    rows = pd.DataFrame({"label": ["a", "b"] * 15_000, "size": np.arange(30_000) % 2000 + 0.0})
    rows.loc[29_000], rows.loc[:99, "label"] = ("rare", -0.5), None
    model = kg.fit(dd.from_pandas(rows, 5), "independent")
    summary = model.summary()
    assert summary.loc["label", ["levels", "incomplete_rows"]].tolist() == [("a", "b", "rare"), 100]
    assert summary.loc["size", "type"] == "continuous"
    assert np.isfinite(model.logpdf(rows[29_000:29_001])).all()


def test_a_node_without_a_column_is_named(parquet):
    with pytest.raises(kg.GraphError, match="'z'"):
        kg.fit(dd.read_parquet(parquet), [("x", "z")])


def test_scoring_maps_over_partitions(in_memory):
    rows = table(2, 900)
    lazy = dd.from_pandas(rows, 3)
    scores = in_memory.logpdf(lazy)
    assert scores.npartitions == 3
    np.testing.assert_allclose(scores.compute(), in_memory.logpdf(rows))
    pd.testing.assert_frame_equal(
        in_memory.logpdf(lazy, by_node=True).compute(), in_memory.logpdf(rows, by_node=True)
    )


def test_samples_come_as_partitions(in_memory):
    lazy = in_memory.sample_partitions(1000, partition_rows=400, do={"x": 1.0}, rng=0)
    draws = lazy.compute()
    assert lazy.npartitions == 3
    assert draws.index.tolist() == list(range(1000))
    assert draws.y.is_unique
    assert draws.y.abs().mean() == pytest.approx(1.5, abs=0.1)
    pd.testing.assert_frame_equal(lazy.compute(), draws)


def with_categories(lists, ordered):
    def part(levels):
        return pd.DataFrame({"code": pd.Categorical((levels or [None]) * 30, levels, ordered)})

    return dd.from_map(part, lists)


@pytest.mark.parametrize(
    ("lists", "ordered", "expected"),
    [
        ([[12, 13, 14], [], [10, 11, 12]], False, [10, 11, 12, 13, 14]),
        ([["mid", "high"], ["low", "mid"]], True, ["low", "mid", "high"]),
    ],
)
def test_partitions_may_differ_in_their_categories(lists, ordered, expected):
    dtype = kg.fit(with_categories(lists, ordered)).sample(5, rng=0)["code"].dtype
    assert (list(dtype.categories), dtype.ordered) == (expected, ordered)


@pytest.mark.parametrize("second", [["c", "d"], ["b", "a"]])
def test_an_order_that_the_partitions_leave_open_is_refused(second):
    with pytest.raises(kg.DataError, match=r"order.*'code'.*set_categories"):
        kg.fit(with_categories([["a", "b"], second], True))


def test_drawn_partitions_keep_the_values_of_object_columns(tmp_path):
    levels = {"flag": [True, False], "text": ["1", "b"], "mixed": [1, "b"]}
    rows = pd.DataFrame({name: pair * 20 for name, pair in levels.items()}, dtype=object)
    lazy = kg.fit(rows, "independent").sample_partitions(100, partition_rows=60, rng=0)
    assert {name: set(column) for name, column in lazy.compute().items()} == {
        name: set(pair) for name, pair in levels.items()
    }
    lazy[["flag", "text"]].to_parquet(tmp_path)
    assert pd.read_parquet(tmp_path)["flag"].dtype == bool


@pytest.mark.parametrize("rows", [600, 4000])
def test_counts_and_groups_that_are_a_node(rows):
    rng = np.random.default_rng(0)
    site = rng.integers(8, size=rows)
    y = site + rng.normal(size=rows)
    frame = pd.DataFrame({"site": site, "y": y, "n": np.where(y > site, 3, 1)})
    lazy = dd.from_pandas(frame, 3)
    model = kg.fit(lazy, "site -> y", counts="n", groups="site").refit(lazy)
    assert model.summary().rows.tolist() == [frame.n.sum()] * 2
    means = model["y"].given({"site": range(8)}).mean()
    assert np.mean(means - np.arange(8)) == pytest.approx(0.4, abs=0.1)


def test_booleans_with_gaps_stay_booleans():
    frame = dd.from_pandas(pd.DataFrame({"b": [True, False, True, None] * 10}), 2)
    assert set(kg.fit(frame).sample(30, rng=0)["b"]) == {True, False}
