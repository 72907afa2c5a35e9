"""Local search over DAGs, for any score that is a sum over nodes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from kcef_graph._structure.constraints import Constraints, Edge

Parents: TypeAlias = tuple[frozenset[int], ...]
Move: TypeAlias = tuple[tuple[int, frozenset[int]], ...]
"""New parents for some nodes."""

_LEAST_GAIN = 1e-6


def _applied(graph: Parents, move: Move) -> Parents:
    changed = list(graph)
    for child, parents in move:
        changed[child] = parents
    return tuple(changed)


def _ancestors(graph: Parents, node: int) -> set[int]:
    found, frontier = set(graph[node]), list(graph[node])
    while frontier:
        new = graph[frontier.pop()] - found
        found |= new
        frontier += new
    return found


@dataclass(frozen=True)
class Climber:
    """Hill climbing, restarted from each reversal of an edge of the best graph.

    Attributes:
        score: Gives the score of each (child, parents).
        candidates: The parents that each node may gain.
    """

    score: Callable[[Sequence[tuple[int, frozenset[int]]]], list[float]]
    candidates: Parents
    constraints: Constraints

    def best(self) -> Parents:
        """The parents of each node in the best graph found."""
        required = self.constraints.required
        nodes = range(len(self.candidates))
        graph = self._climb(tuple(frozenset(p for p, c in required if c == k) for k in nodes))
        while (better := self._sweep(graph)) != graph:
            graph = better
        return graph

    def _total(self, graph: Parents) -> float:
        return sum(self.score(list(enumerate(graph))))

    def _sweep(self, graph: Parents) -> Parents:
        """An early edge in the wrong direction attracts others, which no single move undoes."""
        for parent, child in [(p, c) for c, parents in enumerate(graph) for p in sorted(parents)]:
            start = self._forced(graph, parent, child) if parent in graph[child] else None
            if start is not None:
                trial = self._climb(self._climb(start, kept=(child, parent)))
                if self._total(trial) > self._total(graph) + _LEAST_GAIN:
                    graph = trial
        return graph

    def _forced(self, graph: Parents, parent: int, child: int) -> Parents | None:
        """The graph with this edge reversed, and other paths between its ends cut."""
        cut = {p for p in graph[child] if p == parent or parent in _ancestors(graph, p)}
        if any((p, child) in self.constraints.required for p in cut):
            return None
        if not self._may_add(graph, child, parent):
            return None
        return _applied(graph, ((child, graph[child] - cut), (parent, graph[parent] | {child})))

    def _may_add(self, graph: Parents, parent: int, child: int) -> bool:
        return parent in self.candidates[child] and len(graph[child]) < self.constraints.max_parents

    def _moves(self, graph: Parents, kept: Edge | None) -> Iterator[Move]:
        ancestors = [_ancestors(graph, node) for node in range(len(graph))]
        for child, parents in enumerate(graph):
            for parent in sorted(self.candidates[child] - parents):
                if self._may_add(graph, parent, child) and child not in ancestors[parent]:
                    yield ((child, parents | {parent}),)
            for parent in sorted(parents):
                if (parent, child) != kept and (parent, child) not in self.constraints.required:
                    removal = (child, parents - {parent})
                    yield (removal,)
                    detour = any(parent in ancestors[other] for other in parents)
                    if self._may_add(graph, child, parent) and not detour:
                        yield (removal, (parent, graph[parent] | {child}))

    def _climb(self, graph: Parents, kept: Edge | None = None) -> Parents:
        while moves := list(self._moves(graph, kept)):
            now = self.score(list(enumerate(graph)))
            scores = iter(self.score([family for move in moves for family in move]))
            gains = [sum(next(scores) - now[child] for child, _ in move) for move in moves]
            if max(gains) <= _LEAST_GAIN:
                break
            graph = _applied(graph, moves[gains.index(max(gains))])
        return graph
