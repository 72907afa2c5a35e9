"""What a learned graph must and must not contain."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import networkx as nx

from kcef_graph._common.errors import GraphError, check_count
from kcef_graph._data.dag import directed_graph, refuse_hidden_causes
from kcef_graph._data.lags import refuse_past
from kcef_graph._data.names import locate, suggest

Edge: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class Constraints:
    """Edges are (parent, child) positions of columns."""

    required: frozenset[Edge]
    forbidden: frozenset[Edge]
    max_parents: int


def parse(
    names: Sequence[Hashable], required: Any, forbidden: Any, max_parents: int | None
) -> Constraints:
    """Match the constraints to the columns, and refuse any that no DAG can meet."""
    if max_parents is not None:
        check_count("max_parents", max_parents, 0)
    constraints = Constraints(
        _positions(required, "required", names),
        _positions(forbidden, "forbidden", names),
        len(names) if max_parents is None else int(max_parents),
    )
    _check(constraints, names)
    return constraints


def _positions(edges: Any, role: str, names: Sequence[Hashable]) -> frozenset[Edge]:
    try:
        graph = directed_graph(() if edges is None else edges, names)
        refuse_hidden_causes(graph)
    except GraphError as error:
        raise GraphError(f"{role}= is not a list of directed edges. {error}") from None
    refuse_past(graph, names)
    pairs = list(graph.edges())
    found = locate((name for pair in pairs for name in pair), names)
    for pair in pairs:
        for name in pair:
            if name not in found:
                raise GraphError(
                    f"The {role} edge {pair[0]!r} -> {pair[1]!r} names {name!r}, which is not "
                    f"among the modelled columns. {suggest(name, names)}"
                )
    return frozenset((found[parent], found[child]) for parent, child in pairs)


def _check(constraints: Constraints, names: Sequence[Hashable]) -> None:
    if both := constraints.required & constraints.forbidden:
        parent, child = min(both)
        raise GraphError(
            f"The edge {names[parent]!r} -> {names[child]!r} is both required and forbidden. "
            "Remove it from one list."
        )
    graph = nx.DiGraph(sorted(constraints.required))
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [names[edge[0]] for edge in nx.find_cycle(graph)]
        path = " -> ".join(map(str, [*cycle, cycle[0]]))
        raise GraphError(f"The required edges have a cycle: {path}. Remove or reverse one of them.")
    for child, count in graph.in_degree:
        if count > constraints.max_parents:
            raise GraphError(
                f"Node {names[child]!r} has {count} required parents, but max_parents is "
                f"{constraints.max_parents}. Raise it, or require fewer edges."
            )
