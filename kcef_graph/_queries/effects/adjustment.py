"""What to adjust for, as the graph tells it."""

from collections.abc import Collection, Hashable
from itertools import islice, pairwise

import networkx as nx

from kcef_graph._common.errors import GraphError
from kcef_graph._data.names import suggest

_MOST_PATHS = 2000


def _open_path(graph: nx.DiGraph, start: Hashable, end: Hashable, given: set[Hashable]) -> str:
    """A shortest path that `given` leaves open, as text."""
    opened = given.union(*(nx.ancestors(graph, node) for node in given))
    for path in islice(nx.shortest_simple_paths(graph.to_undirected(), start, end), _MOST_PATHS):
        forward = [graph.has_edge(*pair) for pair in pairwise(path)]
        turns = zip(path[1:-1], forward, forward[1:], strict=False)
        if all(
            node in opened if into and not out else node not in given for node, into, out in turns
        ):
            steps = (
                f" {'->' if ahead else '<-'} {node}"
                for ahead, node in zip(forward, path[1:], strict=True)
            )
            return f"the path {start}{''.join(steps)}"
    return "a back-door path"


def adjustment_set(
    graph: nx.DiGraph,
    treatment: Hashable,
    outcome: Hashable,
    observed: Collection[Hashable],
    by: Hashable | None = None,
) -> list[Hashable]:
    """Observed nodes that block every back door, and that each tell something of the outcome.

    If any set will do, the observed ancestors of both nodes that the treatment does not affect
    will (van der Zander, Liśkiewicz and Textor, UAI 2014). The column `by` is among them.
    """
    for role, name in (("treatment", treatment), ("outcome", outcome)):
        if name not in graph:
            raise GraphError(
                f"The {role} {name!r} is not in the graph. {suggest(name, graph, 'nodes')}"
            )
    affected = nx.descendants(graph, treatment)
    if outcome not in affected:
        raise GraphError(
            f"The graph has no path from {treatment!r} to {outcome!r}, and so says that there is "
            "no effect. Add the edge to estimate one."
        )
    if by == treatment or by in affected:
        raise GraphError(
            f"by= names {by!r}, which the treatment {treatment!r} decides or changes. Name a "
            "column that was settled before it."
        )
    kept = set() if by is None else {by}
    ends = {outcome, *kept}
    back = nx.DiGraph(graph.subgraph(ends.union(*(nx.ancestors(graph, end) for end in ends))))
    back.remove_edges_from(list(back.out_edges(treatment)))
    chosen = {node for node in back if node in observed} - affected - {treatment} | kept
    if not nx.is_d_separator(back, {treatment}, {outcome}, chosen):
        within = "" if by is None else f" within the levels of {by!r}"
        raise GraphError(
            f"No columns of the table block {_open_path(back, treatment, outcome, chosen)}, so the "
            f"effect of {treatment!r} cannot be told from confounding{within}. Add a column for a "
            "node on that path, if you have one."
        )
    # What bears on the outcome only through the treatment or the others would only cost overlap.
    for node in [node for node in graph if node in chosen - kept]:
        if nx.is_d_separator(graph, {node}, {outcome}, chosen - {node} | {treatment}):
            chosen.remove(node)
    return [node for node in graph if node in chosen]
