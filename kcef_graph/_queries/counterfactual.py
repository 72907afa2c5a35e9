"""What each row would have been under an intervention, with every node's conditional rank kept."""

from collections.abc import Hashable, Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.frames import aligned
from kcef_graph._data.names import listing
from kcef_graph._data.schema import Schema
from kcef_graph._laws.network import BLOCK_ROWS, Network
from kcef_graph._laws.protocol import EDGE, random_rank
from kcef_graph._laws.reader import translated
from kcef_graph._queries.interventions import (
    Do,
    Policy,
    encode_setting,
    per_row,
    sort_effects,
)
from kcef_graph._stating.assembly import graph_of
from kcef_graph._stating.factors import draws_of, factor_for
from kcef_graph._stating.forms import Form, parents_of


def _same_rank(
    network: Network, index: int, factual: Array, altered: Array, rng: np.random.Generator
) -> Array:
    """The node's values under the altered parents, at the ranks they had under the real ones."""
    if not network.is_scalar(index):
        raise DataError(
            f"Node {network.nodes[index].name!r} is vector-valued and has no rank, so it has no "
            "counterfactual. Give each of its columns a node."
        )
    rows = np.arange(len(factual))
    ranks = random_rank(network.batch(index, factual), network.values(index, factual), rows, rng)
    values = network.batch(index, altered).quantile(np.clip(ranks, EDGE, 1 - EDGE), rows)
    network.nodes[index].require_values(values)
    return values


def _order(network: Network, effects: dict[int, Any], forms: dict[Hashable, Form]) -> list[int]:
    """Parents first. A policy may read a node that used to follow it."""
    shapes = {}
    for index, node in enumerate(network.nodes):
        is_set = index in effects and not callable(effects[index])
        parents = parents_of(forms[node.name]) if node.name in forms else node.parents
        shapes[node.name] = node.columns, () if is_set else parents
    position = {name: index for index, name in enumerate(shapes)}
    order = nx.lexicographical_topological_sort(graph_of(shapes), key=position.__getitem__)
    return [position[name] for name in order]


def _by_policy(
    network: Network, index: int, form: Form, altered: Array, rng: np.random.Generator
) -> Array:
    """A fresh draw, since a new policy's chance has no part in what really happened."""
    node, inputs = network.nodes[index], [*map(network.schema.index, parents_of(form))]
    parents, codes = Schema(tuple(network.schema.columns[k] for k in inputs)), altered[:, inputs]
    held = None if node.column.is_spaced else node.column
    policy = factor_for(node.name, form, parents, network.ranges[:, inputs], codes, held)
    policy = policy.offered(parents.columns)
    parts = [draws_of(policy, codes[block], rng) for block in blocks(len(codes), BLOCK_ROWS)]
    values = np.concatenate(parts)
    for k, (source, target) in enumerate(
        zip(policy.response.columns, node.response.columns, strict=True)
    ):
        if (unknown := np.isnan(found := translated(values[:, k], source, target))).any():
            example = listing(source.decode(values[unknown, k][:1]))
            raise DataError(
                f"The policy for {node.name!r} gives {example}, which that node cannot be. "
                "Use the node's own values."
            )
        values[:, k] = found
    return values


def counterfactual(
    network: Network, factual: Array, labels: pd.Index, do: Do, rng: np.random.Generator
) -> Array:
    """`factual` is complete. A value in `do` may also be one per row."""
    (effects, forms), altered = sort_effects(network, do), factual.copy()
    for index in _order(network, effects, forms):
        node, own, inputs = network.nodes[index], network.own[index], network.inputs[index]
        if node.name in forms and len(altered):
            altered[:, own] = _by_policy(network, index, forms[node.name], altered, rng)
            continue
        if index in effects and not callable(effects[index]):
            value = effects[index]
            if isinstance(value, Mapping):
                value = {k: aligned(v, labels, f"do[{k!r}]") for k, v in value.items()}
            value = aligned(value, labels, f"do[{node.name!r}]")
            codes = encode_setting(node.name, node.response, value)
            altered[:, own] = per_row(node.name, codes, len(factual))
            continue
        changed = np.flatnonzero((altered[:, inputs] != factual[:, inputs]).any(axis=1))
        for block in blocks(len(changed), BLOCK_ROWS) if changed.size else ():
            rows = changed[block]
            altered[rows, own[0]] = _same_rank(network, index, factual[rows], altered[rows], rng)
        if index in effects:
            policy = Policy(node.name, node.response, effects[index])
            altered[:, own] = policy(altered[:, own], labels)
    acted = [*effects, *map(network.index, forms)]
    network.warn_extrapolation(acted, np.where(altered == factual, np.nan, altered))
    return altered
