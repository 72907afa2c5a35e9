"""Writing draws as a netCDF file for ArviZ."""

import io
import os
from collections.abc import Mapping

import h5netcdf
import xarray as xr

from kcef_graph._data.files.atomic import atomic_path


def write_netcdf(
    groups: Mapping[str, xr.Dataset] | xr.DataTree, path: str | os.PathLike[str]
) -> None:
    """Write the groups of an InferenceData or a DataTree, completely or not at all."""
    # HDF5 crashes the interpreter after a failed write, so it never sees the disk.
    content = io.BytesIO()
    with h5netcdf.File(content, "w") as file:
        for name, group in groups.items():
            data = xr.Dataset(group.data_vars, group.coords, group.attrs)
            packed = {key: {"zlib": True} for key in data if data[key].dtype.kind in "biuf"}
            data.dump_to_store(xr.backends.H5NetCDFStore(file, name, "w"), encoding=packed)
    with atomic_path(path) as temporary:
        temporary.write_bytes(content.getvalue())
