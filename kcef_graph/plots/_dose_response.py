"""A dose-response curve with its band."""

import pandas as pd
from matplotlib.axes import Axes

from kcef_graph._common import drawing
from kcef_graph._common.errors import DataError


def dose_response(curve: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the mean outcome at each dose, with its pointwise 95% intervals.

    Args:
        curve: The result of `kg.dose_response`.
        ax: The axes to draw on; new ones by default.

    Returns:
        The axes.

    Raises:
        DataError: `curve` lacks the columns that `kg.dose_response` gives.

    >>> kg.plots.dose_response(kg.dose_response(table, [("x", "y")], "x", "y")).get_xlabel()
    'x'
    """
    if not {"dose", "value", "lower", "upper"} <= set(getattr(curve, "columns", ())):
        raise DataError("plots.dose_response draws the table that kg.dose_response returns.")
    axes, ordered = drawing.prepared(ax), curve.sort_values("dose")
    band = axes.fill_between(
        ordered["dose"],
        ordered["lower"],
        ordered["upper"],
        color=drawing.MODEL,
        alpha=0.2,
        linewidth=0,
    )
    (line,) = axes.plot(ordered["dose"], ordered["value"], color=drawing.MODEL, marker=".")
    drawing.legend(axes, [(line, "mean had everyone got the dose"), (band, "95% interval")])
    axes.set_xlabel(drawing.label(curve.attrs.get("treatment", "dose")))
    axes.set_ylabel(drawing.label(curve.attrs.get("outcome", "outcome")))
    return axes
