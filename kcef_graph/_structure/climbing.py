"""Local search over DAGs, for any score that is a sum over nodes."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Protocol, TypeAlias

from kcef_graph._structure.constraints import Constraints, Edge

Parents: TypeAlias = tuple[frozenset[int], ...]


class Change(NamedTuple):
    child: int
    old: frozenset[int]
    new: frozenset[int]


Move: TypeAlias = tuple[Change, ...]

_LEAST_GAIN = 1e-6
_CLEAR = 20.0
"""The nats by which one direction must beat the other for the matter to be closed."""
_TRIED = 3
"""How many of a node's most promising new parents are scored in full at each step."""


class Judge(Protocol):
    def gains(self, moves: Sequence[Move]) -> list[float]:
        """By how much each move would raise the score."""
        ...

    def promising(self, child: int, parents: frozenset[int]) -> Sequence[int]:
        """The further parents that may be worth their cost, best first."""
        ...


def _applied(graph: Parents, move: Move) -> Parents:
    changed = list(graph)
    for change in move:
        changed[change.child] = change.new
    return tuple(changed)


def _ancestors(graph: Parents) -> dict[int, int]:
    """Each node's ancestors, as the bits of a number."""
    found: dict[int, int] = {}
    waiting = list(range(len(graph)))
    while waiting:
        node = waiting.pop()
        if node in found:
            continue
        if unknown := [parent for parent in graph[node] if parent not in found]:
            waiting += [node, *unknown]
            continue
        found[node] = 0
        for parent in graph[node]:
            found[node] |= found[parent] | 1 << parent
    return found


class Climber:
    """Hill climbing, restarted from each reversal of an edge of the best graph."""

    def __init__(self, judge: Judge, nodes: int, constraints: Constraints) -> None:
        self._judge, self._nodes, self._constraints = judge, nodes, constraints
        self._forced_before: set[tuple[Edge, frozenset[int], frozenset[int]]] = set()

    def best(self) -> Parents:
        """The parents of each node in the best graph found."""
        required, nodes = self._constraints.required, range(self._nodes)
        graph = self._climb(tuple(frozenset(p for p, c in required if c == k) for k in nodes))
        for widely in (False, True):
            self._forced_before.clear()
            while (better := self._sweep(graph, widely)) != graph:
                graph = better
        return graph

    def _sweep(self, graph: Parents, widely: bool) -> Parents:
        """An early edge in the wrong direction attracts others, which no single move undoes.

        Most such knots come apart by turning and dropping edges. To join new pairs as well is slow,
        so it is tried only `widely`, and only for edges that could point either way.
        """
        for parent, child in [(p, c) for c, parents in enumerate(graph) for p in sorted(parents)]:
            setting = ((parent, child), graph[parent], graph[child])
            if parent not in graph[child] or setting in self._forced_before:
                continue
            self._forced_before.add(setting)
            start, joined = self._forced(graph, parent, child), None if widely else graph
            if start is None or (widely and not self._is_open(graph, parent, child)):
                continue
            trial = self._climb(self._climb(start, joined, kept=(child, parent)), joined)
            changes = map(Change, range(self._nodes), graph, trial)
            move = tuple(change for change in changes if change.old != change.new)
            if move and self._judge.gains([move])[0] > _LEAST_GAIN:
                graph = self._climb(trial)
        return graph

    def _is_open(self, graph: Parents, parent: int, child: int) -> bool:
        """Whether both directions fit about alike: alone, and given the parents of both ends."""

        def turned(others: frozenset[int]) -> float:
            removal = Change(child, others | {parent}, others)
            return self._judge.gains([(removal, Change(parent, others, others | {child}))])[0]

        shared = (graph[parent] | graph[child]) - {parent}
        return all(turned(others) > -_CLEAR for others in (frozenset(), shared))

    def _forced(self, graph: Parents, parent: int, child: int) -> Parents | None:
        """The graph with this edge reversed, and other paths between its ends cut."""
        ancestors = _ancestors(graph)
        cut = {p for p in graph[child] if p == parent or ancestors[p] >> parent & 1}
        if any((p, child) in self._constraints.required for p in cut):
            return None
        if not self._may_add(graph, child, parent):
            return None
        removal = Change(child, graph[child], graph[child] - cut)
        return _applied(graph, (removal, Change(parent, graph[parent], graph[parent] | {child})))

    def _may_add(self, graph: Parents, parent: int, child: int) -> bool:
        has_room = len(graph[child]) < self._constraints.max_parents
        return has_room and (parent, child) not in self._constraints.forbidden

    def _moves(self, graph: Parents, joined: Parents | None, kept: Edge | None) -> Iterator[Move]:
        ancestors = _ancestors(graph)
        promising = [*map(self._judge.promising, range(self._nodes), graph)]
        for child, parents in enumerate(graph):
            allowed = (
                parent
                for parent in promising[child]
                if (joined is None or parent in joined[child] or child in joined[parent])
                and not ancestors[parent] >> child & 1
                and self._may_add(graph, parent, child)
            )
            for parent in islice(allowed, _TRIED):
                yield (Change(child, parents, parents | {parent}),)
            for parent in sorted(parents):
                if (parent, child) == kept or (parent, child) in self._constraints.required:
                    continue
                yield (removal := Change(child, parents, parents - {parent}),)
                if (
                    child in promising[parent]
                    and self._may_add(graph, child, parent)
                    and not any(ancestors[other] >> parent & 1 for other in parents)
                ):
                    yield (removal, Change(parent, graph[parent], graph[parent] | {child}))

    def _climb(
        self, graph: Parents, joined: Parents | None = None, kept: Edge | None = None
    ) -> Parents:
        """To a local optimum that has the edge `kept`, and joins only pairs that `joined` does."""
        # Moves that are judged on different rows of a table with gaps can lead in a circle.
        visited = set()
        while graph not in visited and (moves := list(self._moves(graph, joined, kept))):
            visited.add(graph)
            gains = self._judge.gains(moves)
            if max(gains) > _LEAST_GAIN:
                graph = _applied(graph, moves[gains.index(max(gains))])
        return graph
