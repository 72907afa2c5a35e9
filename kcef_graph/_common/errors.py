"""The exceptions and warnings that the package raises."""

import sys
import warnings
from numbers import Integral
from pathlib import Path


class DataError(ValueError):
    """A table, column or value cannot be used. The message names it and the remedy.

    >>> try:
    ...     model.logpdf(table[["x"]])
    ... except kg.DataError as error:
    ...     print(str(error).partition(",")[0])
    The table lacks 'y'
    """


class GraphError(ValueError):
    """A graph cannot be used. The message names the node or edge and the remedy.

    >>> try:
    ...     model["z"]
    ... except kg.GraphError as error:
    ...     print(str(error).partition(".")[0])
    The model has no node 'z'
    """


class ModelFileError(ValueError):
    """A saved model cannot be read or written. The message names the file and the remedy.

    >>> table.to_csv("rows.csv")
    >>> try:
    ...     kg.load("rows.csv")
    ... except kg.ModelFileError as error:
    ...     "rows.csv" in str(error)
    True
    """


class DataWarning(UserWarning):
    """Part of a table was left out, or a value lies outside what the model allows.

    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     _ = kg.fit({"x": table["x"], "blank": np.nan})
    >>> caught[0].category is kg.DataWarning
    True
    """


class SamplingWarning(UserWarning):
    """Draws or a Monte Carlo estimate failed an accuracy check and should not be trusted.

    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     _ = model.sample(500, sampler=kg.HMC(step_size=50, jumps=False), rng=0)
    >>> caught[0].category is kg.SamplingWarning
    True
    """


class ExtrapolationWarning(UserWarning):
    """Parents lie outside the training range, where the fit has no evidence.

    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     _ = model["y"].given({"x": 100})
    >>> caught[0].category is kg.ExtrapolationWarning
    True
    """


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the nearest line that is the caller's own code."""
    package = str(Path(__file__).parents[1])
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def check_count(name: str, value: object, least: int) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
