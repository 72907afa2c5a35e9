"""The look that the plots share, and users' text made safe for Matplotlib."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from kcef_graph._common.text import visible

INK, GREY, MODEL, DATA = "#22303c", "#9aa5b1", "#2b7bba", "#d95f0e"
# After Okabe and Ito's palette, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7a5195", "#22303c")
MOST_NODES, MOST_EDGES, DEFAULT_COLUMNS = 100, 1000, 6
_KEY_WIDTH = 64
"""How many characters of a legend fit above a small plot."""


def label(value: object, most: int = 32) -> str:
    """Text that Matplotlib shows as it is, where a pair of dollar signs would start a formula."""
    text = visible(value, most)
    return text.replace("$", r"\$") if mpl.rcParams["text.parse_math"] else text


def new_axes(size: tuple[float, float], rows: int = 1, columns: int = 1) -> Any:
    """A grid of axes on a new figure. pyplot picks a back end, so it loads only when needed."""
    import matplotlib.pyplot as plt

    return plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)[1]


def prepared(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    """The given axes or new ones, with a light frame."""
    axes: Axes = new_axes(size)[0, 0] if ax is None else ax
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(color=GREY, labelsize="small")
    return axes


def dot(colour: str) -> Line2D:
    """A legend's mark for points."""
    return Line2D([], [], linestyle="", marker="o", markersize=4, color=colour)


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]], **options: Any) -> None:
    """A key, by default above the axes, where it hides nothing."""
    widths = [5 + len(text) for _, text in entries]
    columns = len(entries) if sum(widths) <= _KEY_WIDTH else max(1, _KEY_WIDTH // max(widths))
    above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": columns, "borderaxespad": 0}
    spacing = {"handlelength": 1.2, "handletextpad": 0.5, "columnspacing": 1.1}
    handles = [handle for handle, _ in entries]
    options = (options or above) | spacing
    key = ax.legend(handles, [""] * len(entries), frameon=False, fontsize="small", **options)
    # Matplotlib would drop an entry whose label starts with an underscore.
    for shown, (_, text) in zip(key.get_texts(), entries, strict=True):
        shown.set_text(text)


def points(ax: Axes, x: Any, y: Any, colour: str, size: float = 10.0) -> None:
    """A scatter whose marks get lighter as they get more."""
    weight = min(1.0, (150 / max(len(x), 1)) ** 0.3)
    options: dict[str, Any] = {"linewidths": 0, "rasterized": True, "zorder": 3}
    ax.scatter(x, y, s=size * weight, color=colour, alpha=0.35 + 0.5 * weight, **options)
