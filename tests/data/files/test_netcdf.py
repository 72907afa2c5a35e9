import numpy as np
import pandas as pd
import xarray as xr

import kcef_graph as kg
from kcef_graph._data.files.netcdf import write_netcdf


def test_every_group_reads_back_as_it_was(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=40), "größe": rng.choice(["a", "大"], 40)})
    table["flag"] = table["x"] > 0
    draws = kg.fit(table, "independent").sample_chains(10, chains=2, rng=0)
    write_netcdf(draws, tmp_path / "draws.nc")
    expected = xr.DataTree.from_dict(dict(draws.items()))
    with xr.open_datatree(tmp_path / "draws.nc", engine="h5netcdf") as found:
        assert {"posterior", "sample_stats"} <= set(found) == set(draws)
        for name, group in found.items():
            xr.testing.assert_identical(group.to_dataset(), expected[name].to_dataset())
