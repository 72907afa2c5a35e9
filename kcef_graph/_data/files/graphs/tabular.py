"""Graphs as tables: edge lists and adjacency matrices."""

import re
from collections.abc import Collection, Hashable, Sequence

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import GraphError
from kcef_graph._data.cells import TRUTH, number
from kcef_graph._data.files import delimited
from kcef_graph._data.names import listing

_HEADERS = {"source": "target", "from": "to", "parent": "child", "cause": "effect"}
_HEADERS |= {"src": "dst", "tail": "head"}


def parse(text: str, known: Collection[str]) -> nx.DiGraph:
    """Read delimited text."""
    # networkx ends each edge with a dict of its attributes.
    text = re.sub(r"(?m)^#( .*)?$|[ ,;\t]\{('.*)?\}$", "", text)
    separator = next((mark for mark in "\t;,|" if mark in text), " ")
    rows = {line: [c.strip() for c in cells] for line, cells in delimited.split(text, separator)}
    first, *below = rows.values() or [[]]
    widths = set(map(len, below))
    # R writes no heading over the row names, which count the edges or repeat the columns.
    row_names = {cells[0] for cells in below}
    counted = row_names == {str(k + 1) for k in range(len(below))}
    if widths == {len(first) + 1} and len(first) > 1 and (counted or row_names == set(first)):
        first = ["", *first]
    header = None if all(cell in known for cell in first) else _header(first)
    square = len(first) > 2 and widths == {len(first)} and len(first) - len(below) in (0, 1)
    if square and header is None and all(_weight(c) is not None for r in below for c in r[1:]):
        return from_frame(pd.DataFrame(below, columns=first))
    graph = nx.DiGraph()
    for line, cells in list(rows.items())[1 if header else 0 :]:
        if header is None and any(cells[2:]):
            raise GraphError(
                f"Line {line} has {len(cells)} cells. Write parent,child on each line, or add a "
                "header with the columns source and target."
            )
        nx.add_path(graph, [cells[k] for k in header or (0, 1) if k < len(cells) and cells[k]])
    return graph


def from_frame(frame: pd.DataFrame) -> nx.DiGraph:
    """Read a frame of edges, or an adjacency matrix in which a row is a parent."""
    if len(frame.columns) == len(frame) + 1 and set(frame.iloc[:, 0]) == set(frame.columns[1:]):
        frame = frame.iloc[:, 1:].set_axis(list(frame.iloc[:, 0]))
    parents, children = list(frame.index), list(frame.columns)
    if set(parents) != set(children):
        if header := _header(children):
            edges = frame.iloc[:, list(header)].itertuples(index=False, name=None)
            return nx.DiGraph(list(edges))
        if parents == list(range(len(children))):
            parents = children
    if set(parents) != set(children) or not len(parents) == len(children) == len(set(children)):
        raise GraphError(
            f"An adjacency matrix needs the same names on its rows ({listing(parents, 4)}) and "
            f"its columns ({listing(children, 4)}), each once. A table of edges needs the columns "
            "source and target."
        )
    graph = nx.empty_graph(children, nx.DiGraph)
    for parent, cells in zip(parents, frame.to_numpy(object), strict=True):
        for child, cell in zip(children, cells, strict=True):
            if (weight := _weight(cell)) is None:
                raise GraphError(
                    f"The adjacency matrix has {cell!r} in row {parent!r}, column {child!r}. "
                    "Write 1 where the row is a parent of the column, and 0 elsewhere."
                )
            if weight and not np.isnan(weight):
                graph.add_edge(parent, child)
    return graph


def _weight(cell: object) -> float | None:
    return number(TRUTH.get(str(cell).casefold(), cell))


def _header(cells: Sequence[Hashable]) -> tuple[int, int] | None:
    """Give the positions of parent and child, if the cells name them."""
    words = [str(cell).casefold() for cell in cells]
    for parent, child in _HEADERS.items():
        if parent in words and child in words:
            return words.index(parent), words.index(child)
    return None
