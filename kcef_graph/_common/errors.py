"""The exceptions and warnings that the package raises."""

import sys
import warnings
from numbers import Integral
from pathlib import Path


class DataError(ValueError):
    """A table, column or value cannot be used. The message names it and the remedy."""


class GraphError(ValueError):
    """A graph cannot be used. The message names the node or edge and the remedy."""


class ModelFileError(ValueError):
    """A saved model cannot be read or written. The message names the file and the remedy."""


class DataWarning(UserWarning):
    """Part of a table was left out, or a value lies outside what the model allows."""


class SamplingWarning(UserWarning):
    """Draws or a Monte Carlo estimate failed an accuracy check and should not be trusted."""


class ExtrapolationWarning(UserWarning):
    """Parents lie outside the training range, where the fit has no evidence."""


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
