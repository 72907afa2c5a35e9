"""Making room in a network for values between a column's numeric levels."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._data import cells
from kcef_graph._data.frames import as_frame
from kcef_graph._data.names import locate
from kcef_graph._data.schema import UNSEEN, Column
from kcef_graph._laws.network import Network
from kcef_graph._laws.numbered import giving_numbers
from kcef_graph._stating.assembly import assemble
from kcef_graph._stating.forms import Form, Placed


def has_other_numbers(column: Column, values: Any) -> bool:
    """Whether a value, or any of several, is a number that is not among the numeric levels."""
    if not column.is_spaced:
        return False
    series = pd.Series(np.ravel(np.array(values, dtype=object)), dtype=object)
    series = cells.blanked(series, column.missing)
    numbers = series[[cells.number(value) is not None for value in series]]
    return bool((column.level_codes(numbers) == UNSEEN).any())


def with_numbers(network: Network, nodes: Collection[int]) -> Network:
    """The same model, in which those of these nodes that have numeric levels give numbers."""
    forms: dict[Hashable, Form] = {}
    for index in nodes:
        if (node := network.nodes[index]).column.is_spaced:
            span = node.column.numbers(network.ranges[:, network.own[index]])
            forms[node.name] = Placed(giving_numbers(node), span)
    return assemble(network, forms, held=network.dag.nodes)


def open_to(network: Network, given: Any) -> Network:
    """The same model, ready for evidence between the levels of its roots.

    A root's own probability plays no part in what follows from it, as any other node's would.
    """
    given = as_frame(given) if hasattr(given, "columns") else given
    if not isinstance(given, Mapping | pd.Series | pd.DataFrame):
        return network
    names = list(given.keys())
    roots = [
        index
        for index, node in enumerate(network.nodes)
        if node.column.is_spaced and not node.parents
        for place in locate([node.name], names).values()
        if has_other_numbers(node.column, given[names[place]])
    ]
    return with_numbers(network, roots)
