"""The demonstration: a generated table that no Gaussian network could fit, and its picture."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from kcef_graph import plots
from kcef_graph._common import drawing as style
from kcef_graph._model.model import Model

EDGES = (("drive", "state"), ("state", "signal"))


def make_table(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """`state` splits into two modes as `drive` rises, and the spread of `signal` grows with it."""
    drive = rng.uniform(-2, 3, rows)
    branch = rng.choice([-1.0, 1.0], rows)
    state = branch * 1.2 * np.sqrt(np.logaddexp(0, 5 * drive) / 5) + rng.normal(0, 0.22, rows)
    spread = 0.12 + 0.55 / (1 + np.exp(-2.5 * state + 1.5))
    signal = 0.7 * state + np.sin(2 * state) + spread * rng.normal(size=rows)
    return pd.DataFrame({"drive": drive, "state": state, "signal": signal})


def picture(model: Model, table: pd.DataFrame, idata: xr.DataTree) -> Figure:
    """The two fitted conditionals, and the draws of the whole chain."""
    figure = Figure(figsize=(12, 3.9), layout="constrained")
    first, second, third = figure.subplots(1, 3)
    for ax, (parent, child) in zip((first, second), EDGES, strict=True):
        plots.conditional(model[child], parent, table, ax=ax)
        ax.set_title(f"Fitted p({child} | {parent})", loc="left", pad=22)
    draws = [np.ravel(idata["posterior"][name])[: len(table)] for name in ("drive", "signal")]
    style.points(style.prepared(third), table["drive"], table["signal"], style.DATA)
    style.points(third, draws[0], draws[1], style.MODEL)
    style.legend(third, [(style.dot(style.MODEL), "draws"), (style.dot(style.DATA), "data")])
    third.set(xlabel="drive", ylabel="signal", ylim=second.get_ylim())
    third.set_title("HMC draws of drive → state → signal", loc="left", pad=22)
    return figure
