"""What each row would have been under an intervention, with every node's conditional rank kept."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.frames import aligned
from kcef_graph._laws.network import BLOCK_ROWS, Network
from kcef_graph._laws.protocol import random_rank
from kcef_graph._queries.interventions import (
    Do,
    Policy,
    check_mapping,
    encode_setting,
    per_row,
)
from kcef_graph._sampling.samplers import EDGE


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
    ranks = random_rank(
        network.scalar_batch(index, factual), network.values(index, factual), rows, rng
    )
    return network.scalar_batch(index, altered).ppf(np.clip(ranks, EDGE, 1 - EDGE), rows)


def counterfactual(
    network: Network, factual: Array, labels: pd.Index, do: Do, rng: np.random.Generator
) -> Array:
    """`factual` is complete. A value in `do` may also be one per row."""
    effects: dict[int, Any] = {network.index(k): v for k, v in check_mapping("do", do).items()}
    altered = factual.copy()
    for index, (node, own, inputs) in enumerate(
        zip(network.nodes, network.own, network.inputs, strict=True)
    ):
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
    network.warn_extrapolation(list(effects), np.where(altered == factual, np.nan, altered))
    return altered
