"""The forms of a conditional plot. `data` holds the observed (parent, response) codes."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from kcef_graph._common import drawing as style
from kcef_graph._common.types import Array
from kcef_graph.plots._profile import Profile
from kcef_graph.plots._scale import Scale, thinned

GRID = 120
_CELLS = 200
_REGIONS, _SHADES = (0.5, 0.8, 0.95), ("#5ba3d9", "#a3cbea", "#dcebf7")
_ATOM = "#7a5195"

Entries = list[tuple[Artist, str]]


def heights(profile: Profile, y: Scale) -> tuple[Array, Array]:
    """Points, and one distribution's density or probabilities there, without its atoms."""
    edges = y.edges(_CELLS)
    masses = profile.probabilities(y.levels) if y.labelled else profile.masses(edges, y.atoms)
    return (edges[1:] + edges[:-1]) / 2, masses[:, 0] / np.diff(edges)


def curve(ax: Axes, profile: Profile, y: Scale, colour: str) -> Line2D:
    return ax.plot(*heights(profile, y), "o" if y.coarse else "-", color=colour, linewidth=2)[0]


def marginal(ax: Axes, profile: Profile, y: Scale, values: Array) -> Entries:
    """A root's density or probabilities, over a histogram of its values."""
    entries: Entries = [(curve(ax, profile, y, style.MODEL), "model")]
    atoms = y.atoms
    if len(values):
        bins = y.edges(26 if y.coarse else int(np.clip(2 * len(values) ** 0.5, 10, 50)))
        shares = np.histogram(values[~np.isin(values, atoms)], bins)[0] / len(values)
        width = bins[1] - bins[0]
        drawn = width * (0.8 if y.coarse else 1.0)
        ax.bar(bins[1:] - width / 2, shares / width, drawn, color=style.DATA, alpha=0.3)
        entries.append((Patch(color=style.DATA, alpha=0.3, linewidth=0), "data"))
        entries += strays(ax, y, None, values[:, None])
    for atom, mass in zip(atoms, profile.probabilities(atoms)[:, 0], strict=True):
        seen = f" (data {np.mean(values == atom):.0%})" if len(values) else ""
        entries.append((ax.axvline(atom, color=_ATOM), f"{mass:.0%} at {atom:.4g}{seen}"))
    ax.update_datalim([(y.low, 0.0)])
    ax.set(ylim=(0, None), ylabel="probability" if y.discrete else "density")
    y.frame(ax.xaxis)
    return entries


def _shade(ax: Axes, x: Scale, y: Scale, levels: Array) -> None:
    grid, edges, bounds = x.grid(GRID), y.edges(_CELLS), (-1.0, *_REGIONS)
    if not (x.coarse or y.coarse):
        # The outer rows carry the bands up to a bound, past the centres of the last cells.
        rows = np.r_[edges[0], (edges[1:] + edges[:-1]) / 2, edges[-1]]
        ax.contourf(grid, rows, np.pad(levels, [(1, 1), (0, 0)], "edge"), bounds, colors=_SHADES)
        return
    shown = np.where(levels < _REGIONS[-1], levels, np.nan)
    if x.coarse:
        sides = (grid[:, None] + [-0.4, 0.4]).ravel()
        shown = np.insert(shown, np.arange(1, len(grid)), np.nan, axis=1)
    else:
        sides = np.r_[grid[0], (grid[1:] + grid[:-1]) / 2, grid[-1]]
    colours, norm = ListedColormap(_SHADES), BoundaryNorm(bounds, len(_SHADES))
    ax.pcolormesh(sides, edges, shown, cmap=colours, norm=norm, rasterized=True)


def _ribbon(ax: Axes, x: Scale, atom: float, half_widths: Array) -> None:
    grid = x.grid(GRID)
    if x.coarse:
        ax.bar(grid, 2 * half_widths, 0.8, atom - half_widths, color=_ATOM, alpha=0.5)
    else:
        ax.fill_between(grid, atom - half_widths, atom + half_widths, color=_ATOM, alpha=0.5, lw=0)


def strays(ax: Axes, x: Scale, y: Scale | None, data: Array) -> Entries:
    """Triangles at the edge that point to the rows beyond it, on the floor if there is no `y`."""
    across, up = data[:, 0], data[:, 1] if y else np.zeros(len(data))
    low, high = (y.low, y.high) if y else (0.0, 0.0)
    sides = [across < x.low, across > x.high, up < low, up > high]
    markers = np.select(sides, list("<>v^"), "")
    places = np.column_stack([across.clip(x.low, x.high), up.clip(low, high)])
    look: dict[str, Any] = {"linestyle": "", "color": style.DATA, "markersize": 5}
    for marker in sorted(set(markers) - {""}):
        ax.plot(*places[markers == marker].T, marker=marker, clip_on=False, zorder=5, **look)
    count = np.count_nonzero(markers)
    return [(Line2D([], [], marker="^", **look), f"{count:,} off the scale")] if count else []


def points(ax: Axes, x: Scale, y: Scale, data: Array, rng: np.random.Generator) -> Entries:
    if not len(data):
        return []
    some = thinned(data, rng)
    style.points(ax, x.jittered(some[:, 0], rng), y.jittered(some[:, 1], rng), style.DATA)
    return [(style.dot(style.DATA), "data"), *strays(ax, x, y, data)]


def formula(
    ax: Axes,
    profile: Profile,
    x: Scale,
    y: Scale,
    data: Array,
    averaged: bool,
    rng: np.random.Generator,
) -> Entries:
    """An exact node's value, or its mean if other parents are `averaged` over."""
    values = profile.weights @ profile.distribution.mean()
    values[~profile.weights.any(axis=1)] = np.nan
    [line] = ax.plot(x.grid(GRID), values, "o" if x.coarse else "-", color=style.MODEL, linewidth=2)
    entries = [
        (line, "mean of the formula" if averaged else "formula"),
        *points(ax, x, y, data, rng),
    ]
    x.frame(ax.xaxis, 0.01)
    y.frame(ax.yaxis, 0.01)
    return entries


def regions(
    ax: Axes, profile: Profile, x: Scale, y: Scale, data: Array, rng: np.random.Generator
) -> Entries:
    """A numeric node's highest-density regions, and ribbons as thick as its atoms are likely."""
    atoms = y.atoms
    _shade(ax, x, y, profile.region_levels(y.edges(_CELLS), atoms))
    entries: Entries = [
        (Patch(color=c), f"{r:.0%}") for c, r in zip(_SHADES, _REGIONS, strict=True)
    ]
    for atom, masses in zip(atoms, profile.probabilities(atoms), strict=True):
        _ribbon(ax, x, atom, 0.04 * (y.high - y.low) * masses)
    if atoms:
        entries.append((Patch(color=_ATOM, alpha=0.5, linewidth=0), "atom"))
    entries += points(ax, x, y, data, rng)
    x.frame(ax.xaxis, 0.01)
    y.frame(ax.yaxis, 0.05 if atoms else 0.01)
    return entries


def _observed_shares(x: Scale, data: Array, code: float) -> Array:
    """The position and the level's share, in each group of rows with similar parent values."""
    data = data[x.shows(data[:, 0])]
    values, hits = data[:, 0], data[:, 1] == code
    cuts = np.quantile(values, np.linspace(0, 1, int(np.clip(len(values) // 25, 2, 12)) + 1)[1:-1])
    _, group = np.unique(values if x.coarse else np.searchsorted(cuts, values), return_inverse=True)
    return np.array([np.bincount(group, v) / np.bincount(group) for v in (values, hits)])


def likeliest(table: Array, x: Scale) -> list[tuple[int, str, float]]:
    """The levels to show, each with its colour and how far aside its bars stand."""
    chosen = np.sort(np.argsort(-np.nansum(table, axis=1), kind="stable")[: len(style.PALETTE)])
    shifts = ((np.arange(len(chosen)) + 0.5) * 0.8 / len(chosen) - 0.4) * x.labelled
    return list(zip(chosen.tolist(), style.PALETTE, shifts.tolist(), strict=False))


def shares(ax: Axes, profile: Profile, x: Scale, y: Scale, data: Array) -> Entries:
    """The probabilities of a node's likeliest levels, with the observed shares."""
    grid, table = x.grid(GRID), profile.probabilities(y.levels)
    table[:, ~profile.weights.any(axis=1)] = np.nan
    chosen = likeliest(table, x)
    width, entries = 0.8 / len(chosen), Entries()
    for level, colour, shift in chosen:
        if x.labelled:
            ax.bar(grid + shift, table[level], 0.9 * width, color=colour, alpha=0.55)
        else:
            ax.plot(grid, table[level], color=colour, linewidth=2)
        if len(data):
            where, share = _observed_shares(x, data, y.low + level)
            ax.scatter(where + shift, share, 24, colour, edgecolors="w", linewidths=0.6, zorder=3)
        entries.append((Line2D([], [], color=colour, lw=3), style.label(y.levels[level], 18)))
    entries += [(style.dot(style.GREY), "data")] * bool(len(data))
    entries += strays(ax, x, None, data)
    top = 1.03 if len(chosen) == len(table) else None
    ax.set(ylim=(-0.03 * bool(top), top), ylabel=f"P({style.label(y.column.name)})")
    x.frame(ax.xaxis)
    return entries
