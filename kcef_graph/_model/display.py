"""Models and nodes as a notebook shows them."""

import re
from collections.abc import Hashable
from html import escape

import numpy as np
import pandas as pd

from kcef_graph._common.text import cell, text_columns, visible
from kcef_graph._common.types import Array
from kcef_graph._data.names import name_index
from kcef_graph._data.schema import Column
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import Network
from kcef_graph._queries.summary import describe
from kcef_graph._stating.forms import Placed

_MOST_ROWS, _MOST_LETTERS = 40, 120
_GAIN = "gain: held-out nats per row above a linear Gaussian model, or above the levels' shares."


def model_html(network: Network) -> str:
    edges = sum(map(len, network.dag.parents))
    pairs = zip(network.nodes, network.own, strict=True)
    nodes = [Placed(node, network.ranges[:, own]) for node, own in pairs]
    return nodes_html(f"Model of {len(nodes):,} nodes and {edges:,} edges", nodes)


def nodes_html(title: str, nodes: list[Placed]) -> str:
    """A line for each node."""
    shown = {node.name: _facts(node, span) for node, span in nodes[:_MOST_ROWS]}
    notes = []
    if len(shown) < len(nodes):
        notes.append(f"Only the first {_MOST_ROWS} nodes are shown; see summary().")
    if any(np.isfinite(node.report.gain) for node, _ in nodes):
        notes.append(_GAIN)
    return _page(title, [_table(shown, "node")], notes)


def node_html(node: Factor, ranges: Array | None) -> str:
    """The node's own line, and the values of each parent for which it has evidence."""
    tables = [_table({node.name: _facts(node, ranges)}, "node")]
    parents: dict[Hashable, dict[str, object]] = {
        column.name: {"type": column.describe(), "values": _values(column, ends)}
        for column, ends in zip(node.predictors.columns, node.ranges.T, strict=True)
    }
    tables += [_table(parents, "parent")] if parents else []
    notes = [_GAIN] if np.isfinite(node.report.gain) else []
    return _page(f"Node {node.name}", tables, notes)


def _facts(node: Factor, ranges: Array | None) -> dict[str, object]:
    row, exact = describe(node), node.stated or node.is_formula
    ends = np.full(2, np.nan) if ranges is None or node.stated else ranges[:, 0]
    rows = row["rows"] + row["completed_rows"]
    return {
        "type": row["type"],
        "values": node.columns if node.columns[1:] else _values(node.column, ends),
        "parents": node.parents,
        "law": row["settings"] if exact else "",
        "rows": f"{rows:,}" if rows else "",
        "gain": row["gain"],
    }


def _values(column: Column, ends: Array) -> str:
    if column.levels:
        return cell(column.levels)
    parts = [f"{ends[0]:.5g} to {ends[1]:.5g}"] if np.isfinite(ends).all() else []
    atoms = getattr(column.kind, "atoms", ())
    return "; ".join(parts + [f"mass at {cell(atoms)}"] * bool(atoms))


def _text(tag: str, content: object, right: bool = False) -> str:
    # Notebooks typeset whatever lies between dollar signs within one element.
    text = re.sub(r"[$\\]", r"<span>\g<0></span>", escape(visible(content, _MOST_LETTERS)))
    return f'<{tag} style="text-align: {"right" if right else "left"}">{text}</{tag}>'


def _table(rows: dict[Hashable, dict[str, object]], corner: str) -> str:
    columns = text_columns(pd.DataFrame(list(rows.values()), index=name_index(rows, corner)))
    head = "".join(_text("th", heading, right) for heading, _, right in columns)
    lines = ("".join(_text("td", c[k], right) for _, c, right in columns) for k in range(len(rows)))
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _page(title: str, tables: list[str], notes: list[str]) -> str:
    parts = [_text("strong", title), *tables, *(f"<p>{_text('small', note)}</p>" for note in notes)]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
