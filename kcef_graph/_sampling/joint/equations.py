"""Evidence on a formula: solve it for one unknown, and weigh the roots by their Jacobians."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, cast

import networkx as nx
import numpy as np
from scipy import special

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous, Integer
from kcef_graph._laws.network import Network
from kcef_graph._laws.point_mass import Exact
from kcef_graph._laws.protocol import Batch, choose
from kcef_graph._sampling.weights import normalised

_KNOTS, _BETWEEN = special.ndtr([-7.0, -4.5, -3, -1.5, 0, 1.5, 3, 4.5, 7]), 8
"""Roots are sought between these quantiles of the unknown, with this many steps between each."""
_STRIDES, _APPROACHES = np.array([0.5, 3, 30]), np.array([1e-3, 1e-9])
"""Further out come strides, in units of that whole range, or ever nearer approaches to a bound."""
_INNER = slice(len(_STRIDES), -len(_STRIDES))
_CENTRAL = slice(len(_STRIDES) + 2 * _BETWEEN, -len(_STRIDES) - 2 * _BETWEEN)
_MOST_TURNS = 6


Barred = frozenset[tuple[int, int]]
"""Formulas, each with an unknown that it is not to be solved for."""


class Equation(NamedTuple):
    """An observed `formula`, the node that it is solved for, and the unobserved nodes that it
    reads: `others` with laws, through the formulas `between`."""

    formula: int
    unknown: int
    others: list[int]
    between: list[int]


class Unsuited(Exception):
    """Solving this equation for its unknown would miss some roots. Another unknown may serve."""


def is_exact(network: Network, index: int) -> bool:
    return network.nodes[index].law.formula is not None


def _formula(network: Network, index: int) -> Exact:
    return cast(Exact, network.nodes[index].law.formula)


def _sources(network: Network, index: int, latent: Array) -> tuple[list[int], list[int]]:
    """The unobserved nodes with laws that a formula reads, and the formulas on the way."""
    laws, formulas, pending = set(), set(), [index]
    while pending:
        index = pending.pop()
        inputs = network.inputs[index][network.nodes[index].operands]
        for parent in network.owner[inputs[latent[inputs]]].tolist():
            if not is_exact(network, parent):
                laws.add(parent)
            elif parent not in formulas:
                formulas.add(parent)
                pending.append(parent)
    return sorted(laws), sorted(formulas)


def _is_dense(network: Network, index: int) -> bool:
    return isinstance(network.nodes[index].column.kind, Continuous)


def plan(
    network: Network, observed: Array, latent: Array, unsolved: frozenset[int], barred: Barred
) -> tuple[list[int], list[Equation]]:
    """An order for the nodes, and the equations to solve on the way, for one row's pattern.

    A formula without an equation only accepts or rejects. That is right where its value has a
    probability; elsewhere it rejects every particle, which `require_solved` notices.
    """
    graph, equations = nx.DiGraph(), list[Equation]()
    graph.add_nodes_from(range(len(network.nodes)))
    for index, inputs in enumerate(network.inputs):
        graph.add_edges_from((p, index) for p in network.owner[inputs[latent[inputs]]].tolist())
    acted = dict(network.policies)
    waiting = [
        (index, *_sources(network, index, latent))
        for index, node in enumerate(network.nodes)
        if is_exact(network, index) and observed[network.own[index][0]]
        if index not in unsolved and not node.column.levels
    ]
    for formula, sources, between in sorted(waiting, key=lambda entry: len(entry[1])):
        taken = {equation.unknown for equation in equations}
        dense = [k for k in sources if _is_dense(network, k) and k not in taken]
        whole = [k for k in sources if isinstance(network.nodes[k].column.kind, Integer)]
        # An unknown's point masses would be missed, unless nothing else could make up for them.
        smooth = [
            k
            for k in dense
            if len(dense) == 1 or not getattr(network.nodes[k].column.kind, "atoms", ())
        ]
        for unknown in reversed(smooth if dense else whole):
            others = [k for k in sources if k != unknown]
            plain = network.is_scalar(unknown) and not acted.keys() & {unknown, *between}
            if (
                plain
                and unknown not in taken
                and (formula, unknown) not in barred
                and not nx.descendants(graph, unknown) & set(others)
            ):
                graph.add_edges_from((other, unknown) for other in others)
                equations.append(Equation(formula, unknown, others, between))
                break
    return list(nx.lexicographical_topological_sort(graph)), equations


def _value(network: Network, equation: Equation, matrix: Array) -> Array:
    """The formula's unrounded value. The matrix is overwritten."""
    with np.errstate(all="ignore"):
        for index in (*equation.between, equation.formula):
            value = _formula(network, index).function(network.parents(index, matrix))
            matrix[:, network.own[index][0]] = value
    return np.asarray(value)


def _others_matter(network: Network, equation: Equation, matrix: Array) -> bool:
    """In these rows the unknown has no say. If another number has, roots in it would be missed."""
    nudged = matrix.copy()
    for other in equation.others:
        if isinstance(kind := network.nodes[other].column.kind, Continuous):
            values = nudged[:, network.own[other]]
            nudged[:, network.own[other]] *= np.where(
                np.isin(values, kind.atoms), 1, 1 + 1e-6 * (1 + other**0.5)
            )
    moved = _value(network, equation, nudged) - _value(network, equation, matrix)
    return bool((np.abs(moved) > 0).any())


def _grid(batch: Batch, kind: Continuous | Integer) -> Array:
    """For each row of the batch, the points between which roots are sought."""
    knots = batch.quantile(np.tile(_KNOTS, batch.size), np.arange(batch.size).repeat(len(_KNOTS)))
    places = np.linspace(0, len(_KNOTS) - 1, _BETWEEN * (len(_KNOTS) - 1) + 1)
    spline = np.maximum(1 - np.abs(places - np.arange(len(_KNOTS))[:, None]), 0)
    grid = knots.reshape(batch.size, -1) @ spline
    span = np.ptp(grid, axis=1, keepdims=True)

    def beyond(end: Array, bound: float | None, side: int) -> Array:
        if bound is None:
            return np.asarray(end + side * span * _STRIDES)
        # A root may be the bound itself, and so the last point is just past it.
        return np.hstack([bound + (end - bound) * _APPROACHES, bound + side * 1e-12 * span])

    below, above = beyond(grid[:, :1], kind.lower, -1), beyond(grid[:, -1:], kind.upper, 1)
    return np.sort(np.hstack([below, grid, above]), axis=1)


def _plateaus(rises: Array, widths: Array) -> Array:
    """The steps that are flat by the formula's design, and not because a float has run out of
    digits. Those are central, or end in a kink."""
    level = (rises == 0) & (widths > 1e-9 * widths[:, _CENTRAL].sum(axis=1, keepdims=True))
    steep = np.abs(rises) > 1e-3 * np.abs(rises[:, _CENTRAL]).max(axis=1, keepdims=True)
    real = np.zeros(level.shape, dtype=bool)
    real[:, _CENTRAL] = True
    real[:, _INNER] |= (np.roll(steep, 2, axis=1) | np.roll(steep, -2, axis=1))[:, _INNER]
    return np.asarray(level & real)


def _oscillates(rises: Array) -> Array:
    """Whether each row turns so often that roots may hide between the grid's points."""
    signs = np.sign(rises) * (np.abs(rises) > 1e-9 * np.abs(rises).max(axis=1, keepdims=True))
    return np.asarray((signs[:, 1:] * signs[:, :-1] < 0).sum(axis=1) > _MOST_TURNS)


def require_solved(network: Network, formula: int, latent: Array, matrix: Array) -> None:
    """Refuse a formula that rejected all of one case's rows only because it has a density."""
    if not any(_is_dense(network, k) for k in _sources(network, formula, latent)[0]):
        return
    with np.errstate(all="ignore"):
        law = _formula(network, formula)
        values = np.sort(law.function(network.parents(formula, matrix)))
    if len(values) > 4 and np.mean(np.diff(values) > 2 * law.tolerance(values[1:])) > 0.8:
        raise DataError(
            f"The formula {network.nodes[formula].name!r} cannot be solved for its unknown "
            "parents: it shares them with another formula, reads each only some of the time, or "
            "has too many roots. Give more of them, or a kg.Between for it."
        )


Miss = Callable[[Array, Array], Array]


def _on_grid(miss: Miss, grid: Array) -> Array:
    """NaN at the far points where a user's function does not hold, as it need not."""

    def at(columns: slice) -> Array:
        some = grid[:, columns]
        return miss(some.ravel(), np.arange(len(grid)).repeat(some.shape[1])).reshape(some.shape)

    with suppress(DataError):
        return at(slice(None))
    misses = np.full(grid.shape, np.nan)
    misses[:, _INNER] = at(_INNER)
    for far in np.delete(np.arange(grid.shape[1]), _INNER):
        with suppress(DataError):
            misses[:, [far]] = at(slice(far, far + 1))
    return misses


def _roots(miss: Miss, grid: Array, misses: Array) -> tuple[Array, Array]:
    """Every root in each row's grid, with its row."""
    from scipy.optimize import elementwise

    # Two roots may lie between neighbours. Moving the nearest point to the turn parts them.
    signs, sizes = np.sign(misses), np.abs(misses)
    alike = (signs[:, :-2] == signs[:, 1:-1]) & (signs[:, 2:] == signs[:, 1:-1])
    alike &= (grid[:, :-2] < grid[:, 1:-1]) & (grid[:, 1:-1] < grid[:, 2:])
    alike &= np.isfinite(sizes[:, :-2] + sizes[:, 2:])
    rows, at = np.nonzero(
        alike & (sizes[:, 1:-1] < sizes[:, :-2]) & (sizes[:, 1:-1] <= sizes[:, 2:])
    )
    if rows.size:
        bracket, extra = [grid[rows, at + k] for k in range(3)], (rows, signs[rows, at])
        turn = elementwise.find_minimum(
            lambda x, r, s: s * miss(x, r), bracket, args=extra, maxiter=40
        )
        grid[rows, at + 1], misses[rows, at + 1] = turn.x, turn.f_x * extra[1]
    below = misses < 0
    rows, at = np.nonzero((below[:, 1:] != below[:, :-1]) & np.isfinite(np.diff(misses)))
    if not rows.size:
        return np.empty(0), rows
    found = elementwise.find_root(
        miss, (grid[rows, at], grid[rows, at + 1]), args=(rows,), maxiter=80
    )
    return np.where(np.isnan(found.x), grid[rows, at], found.x), rows


def solve(
    network: Network,
    equation: Equation,
    batch: Batch,
    rows: Array,
    matrix: Array,
    scores: Array,
) -> tuple[Array, Array, Array]:
    """The unknown, the log-weight, and whether a whole stretch of values satisfies the formula.

    The two columns of `scores` choose among roots, and a place within the formula's rounding.
    """
    law = _formula(network, equation.formula)
    column = network.nodes[equation.unknown].column
    position, dense = network.own[equation.unknown][0], _is_dense(network, equation.unknown)
    recorded = matrix[:, network.own[equation.formula][0]]
    target = recorded + dense * law.step * (special.ndtr(scores[:, 1]) - 0.5)

    def filled(values: Array, which: Array) -> Array:
        some = matrix[which.astype(np.intp)]
        some[:, position] = values
        return some

    def miss(values: Array, which: Array) -> Array:
        found = _value(network, equation, filled(values, which))
        return np.asarray(found - target[which.astype(np.intp)])

    def satisfies(values: Array, which: Array) -> Array:
        gaps = miss(values, which) + (target - recorded)[which]
        return np.asarray(np.abs(gaps) <= law.tolerance(recorded[which]))

    kind = cast(Continuous | Integer, column.kind)
    grid = _grid(batch, kind)[rows]
    misses = _on_grid(miss, grid)
    with np.errstate(invalid="ignore"):
        rises, widths = np.diff(misses), np.diff(grid)
    rises[~np.isfinite(rises)] = np.finfo(float).tiny

    on = np.abs(misses + (target - recorded)[:, None]) <= law.tolerance(recorded)[:, None]
    scale = widths[:, _CENTRAL].sum(axis=1)
    inside = (rises == 0) & (widths > 1e-9 * scale[:, None]) & on[:, 1:]
    stretch = inside.any(axis=1)
    stretch |= _oscillates(rises[:, _INNER]) & (not dense)
    if dense and not stretch.any():
        level = _plateaus(rises, widths)
        middles = filled((grid[:, :-1] + widths / 2)[level], np.nonzero(level)[0])
        if _oscillates(rises[:, _INNER]).any() or (
            level.any() and _others_matter(network, equation, middles)
        ):
            raise Unsuited(equation)

    misses[stretch] = np.nan  # these rows will be drawn again
    with np.errstate(all="ignore"):
        roots, which = _roots(miss, grid, misses)
    if not roots.size:
        return grid[:, _INNER][:, 0], np.full(len(grid), -np.inf), stretch
    if dense:
        nudge = 1e-6 * (scale[which] / 2 + 1e-3 * np.abs(roots))
        for bound in {kind.lower, kind.upper} - {None}:
            room = np.abs(roots - bound)
            nudge = np.minimum(nudge, np.where(room > 1e-6 * nudge, 1e-3 * room, np.inf))
        nudge += 1e-300
        slope = np.abs(miss(roots + nudge, which) - miss(roots - nudge, which)) / (2 * nudge)
        for atom in getattr(column.kind, "atoms", ()):
            roots[satisfies(np.full(len(roots), atom), which)] = atom
        with np.errstate(divide="ignore"):
            jacobian = np.where(
                batch.support.has_mass(roots), 0.0, np.log((law.step or 1.0) / slope)
            )
    else:
        roots, jacobian = np.round(roots) + 0.0, np.zeros(len(roots))
        stretch[which[satisfies(roots - 1, which) | satisfies(roots + 1, which)]] = True
    sound = satisfies(roots, which)
    stretch[which[sound & np.isinf(jacobian)]] = True
    place = np.arange(len(which)) - np.searchsorted(which, which)
    sound[1:] &= (place[1:] == 0) | (np.diff(roots) != 0)
    logs, values = np.full((2, len(grid), place.max() + 1), -np.inf)
    with np.errstate(invalid="ignore"):
        weights = batch.logpdf(roots, rows[which]) + jacobian
    logs[which, place], values[which, place] = (
        np.where(sound & (weights < np.inf), weights, -np.inf),
        roots,
    )
    chosen = choose(normalised(logs)[0], np.clip(special.ndtr(scores[:, 0]), 1e-300, 1 - 1e-13))
    return values[np.arange(len(grid)), chosen], np.logaddexp.reduce(logs, axis=1), stretch
