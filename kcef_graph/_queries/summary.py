"""The table that describes a fitted network."""

from dataclasses import replace
from typing import Any

import pandas as pd

from kcef_graph._data.names import name_index
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import Network


def describe(node: Factor) -> dict[str, Any]:
    """One node's row."""
    column, report = node.column, node.report
    widths = zip(node.parents, report.bandwidths, strict=False)
    kind = column.describe() if len(node.columns) == 1 else f"vector of {len(node.columns)}"
    if column.clock:
        report = replace(report, settings=f"steps of {column.clock.resolution}; {report.settings}")
    return {
        "type": "formula" if node.is_formula else kind,
        "lower": getattr(column.kind, "lower", None),
        "upper": getattr(column.kind, "upper", None),
        "atoms": getattr(column.kind, "atoms", ()),
        "levels": column.levels,
        "parents": node.parents,
        "rows": report.rows,
        "incomplete_rows": report.missing,
        "gain": report.gain,
        "bandwidths": {name: float(f"{width:.3g}") for name, width in widths},
        "settings": report.settings,
        "completed_rows": report.completed,
        "seen_from": column.observation.seen_from,
        "seen_to": column.observation.seen_to,
    }


def summarise(network: Network) -> pd.DataFrame:
    table = pd.DataFrame(map(describe, network.nodes), index=name_index(network.dag.nodes, "node"))
    return table.astype(dict.fromkeys(["lower", "upper", "seen_from", "seen_to"], float))
