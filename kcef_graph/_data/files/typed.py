"""Files that store their columns' types: those that are read, and those that are only named."""

import io
import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kcef_graph._common.errors import DataError
from kcef_graph._data.files.source import check_size

_LOAD = "Load it with {}, and pass the frame or save it as CSV or Parquet.".format
# How each kind of file starts, what it is, and the remedy.
_UNREAD = (
    (rb"\xd0\xcf\x11\xe0", "an xls or password-protected workbook", "Save it as plain xlsx."),
    (rb"PK.{28}mimetype", "an OpenDocument workbook", "Save it as xlsx."),
    (rb"\$FL[23]", "an SPSS file", _LOAD("pandas.read_spss")),
    (rb"(?i:(?>\s*%[^\n]*\n)*\s*@relation\s)", "an ARFF file", _LOAD("scipy.io.arff.loadarff")),
    (rb"HEADER RECORD\*{7}LIBV8", "SAS transport, version 8", _LOAD("pyreadstat.read_xport")),
    (rb"ARROW1\0|FEA1", "a Feather file", _LOAD("pandas.read_feather")),
    (rb"\x89HDF", "an HDF5 or netCDF file", _LOAD("pandas.read_hdf or xarray.open_dataset")),
    (rb"SQLite format 3", "an SQLite database", _LOAD("pandas.read_sql")),
    (rb"\x93NUMPY", "a NumPy array", _LOAD("numpy.load")),
    (rb"MATLAB \d.\d MAT", "a MATLAB file", _LOAD("scipy.io.loadmat")),
    (rb"\x80[\x02-\x05]", "a pickle", _LOAD("pandas.read_pickle, if you trust it")),
    (rb"RD[XA]\d\n|X\n\0\0\0", "an R data file", _LOAD("pyreadr.read_r")),
    (
        rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
        "compressed",
        "Unpack it, or end its name in .gz if it is gzip. R's data files need pyreadr.read_r.",
    ),
    (rb"%PDF-", "a PDF document", "Export the table as CSV."),
)


def read_typed(content: bytes, suffix: str, encoding: str | None) -> pd.DataFrame | None:
    """Read Parquet, Stata or SAS, refuse another known format, and give None for the rest."""
    for start, what, remedy in _UNREAD:
        if re.match(start, content, re.DOTALL):
            raise DataError(f"The file is {what}. {remedy}")
    sas = partial(_sas, "sas7bdat", encoding or "infer")
    transport = partial(_sas, "xport", encoding or "utf-8")
    readers: tuple[tuple[str, bytes, str, Callable[[bytes], pd.DataFrame]], ...] = (
        ("Parquet", rb"PAR1\x15", ".parquet", _parquet),
        ("Stata", rb"<stata_dta>|[f-s][\x01\x02]\x01", "", _stata),
        ("SAS", rb"\0{12}\xc2\xea\x81\x60", ".sas7bdat", sas),
        ("SAS transport", rb"HEADER RECORD\*{7}LIB", ".xpt", transport),
    )
    for name, start, ending, read in readers:
        if re.match(start, content) or (ending and suffix == ending):
            try:
                return read(content)
            except (DataError, MemoryError):
                raise
            except Exception as error:  # damaged bytes can stop these readers anywhere
                cause = " ".join(str(error).split())
                raise DataError(
                    f"The file is not readable {name} ({cause}). Export it again."
                ) from error
    return None


def _parquet(content: bytes) -> pd.DataFrame:
    file = pq.ParquetFile(pa.BufferReader(content))
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_size(sum(group.total_byte_size for group in groups))
    frame = file.read().to_pandas()
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.reset_index(named) if named else frame


def _stata(content: bytes) -> pd.DataFrame:
    # Stata's value labels say nothing of order.
    frame = pd.read_stata(io.BytesIO(content), order_categoricals=False, preserve_dtypes=False)
    for name, column in frame.select_dtypes("category").items():
        # A measurement may have labels for a few codes, such as "refused", and is no category.
        if not all(isinstance(label, str) for label in column.cat.categories):
            frame[name] = column.astype(object)
    return frame.mask(frame.isin([""]))


def _sas(form: str, encoding: str, content: bytes) -> pd.DataFrame:
    frame = pd.read_sas(io.BytesIO(content), format=form, encoding=encoding)
    # pandas reads a transport file's zero as the least number of its format.
    numbers = frame.select_dtypes("float")
    frame[numbers.columns] = np.where(numbers == 16.0**-65, 0.0, numbers)
    return frame.mask(frame.isin([""]))
