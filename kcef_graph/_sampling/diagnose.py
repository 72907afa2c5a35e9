"""A verdict on each node, from the InferenceData of `sample_chains`."""

import ast
import json
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.names import name_index
from kcef_graph._numerics.mixing import mixing
from kcef_graph._sampling.checks import rank_faults, transition_faults, uniformity
from kcef_graph._sampling.export import DIMS
from kcef_graph._sampling.posterior.choice import TOLERATED_UNREACHED

if TYPE_CHECKING:
    from arviz import InferenceData

_STATISTICS = ("cdf", "acceptance_rate", "diverging", "step_size")
_LEVEL = 0.005
"""The chance that the cdf check flags any node of a sound run."""
_WORST_R_HAT, _LEAST_ESS = 1.1, 40.0
_WORST_POSTERIOR_R_HAT, _LEAST_POSTERIOR_ESS = 1.05, 100.0
_MOST_POSTERIOR_DIVERGENT = 0.5
"""A path that leaves a law's support diverges too, so a sound posterior may have many."""


def _name(text: str, label: str) -> Hashable:
    try:
        name: Hashable = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return label
    return name


def _by_chain(variable: Any) -> Array:
    """With chains and draws as its first axes, even if a selection has dropped one."""
    absent = [dimension for dimension in DIMS if dimension not in variable.dims]
    if not absent:
        return np.asarray(variable.variable.transpose(*DIMS, ...).values)
    return _by_chain(variable.expand_dims(absent))


def _chains(idata: Any, draws: dict[str, Array], label: str, node: dict[str, Any]) -> list[Array]:
    """The real chains behind a node. Ancestral draws are independent, and so prove nothing."""
    if node["method"] == "chain":
        cells = (np.atleast_3d(draws[name]) for name in node["columns"])
        return [chains for own in cells for chains in np.moveaxis(own, 2, 0)]
    if not hasattr(idata, "fixed_parents"):
        return []
    sites = idata["fixed_parents"]
    return list(np.moveaxis(sites["value"].values, 2, 0)[sites["node"].values == label])


def _statistics(stats: Any, labels: list[str]) -> Array:
    """For each node, each of `_STATISTICS` at every draw. Selecting from xarray is slow."""
    places = {label: k for k, label in enumerate(stats["node"].values.tolist())}
    arrays = [stats[f"node_{name}"].variable.transpose("node", ...).values for name in _STATISTICS]
    return np.stack(arrays, axis=1)[[places[label] for label in labels]].reshape(
        len(labels), len(arrays), -1
    )


def _row(
    node: dict[str, Any], statistics: Array, mixed: Sequence[float], parents: Array, level: float
) -> dict[str, Any]:
    ranks, acceptance, diverging, step_size = statistics
    uniform = uniformity(ranks, parents.reshape(-1, len(ranks)).T, node["cdf_error"])
    faults = rank_faults(uniform, level)
    r_hat, ess = mixed
    if node["method"] == "chain":
        if r_hat > _WORST_POSTERIOR_R_HAT or ess < _LEAST_POSTERIOR_ESS:
            faults.append(
                f"its chains mix poorly or are too short (R-hat {r_hat:.2f}, ESS {ess:.0f})"
            )
        if (unreached := node.get("unreached", 0.0)) > TOLERATED_UNREACHED:
            faults.append(f"its chains' proposal misses about {unreached:.0%} of the posterior")
        if (share := np.mean(diverging > 0)) > _MOST_POSTERIOR_DIVERGENT:
            faults.append(f"{share:.0%} of draws had a divergence")
    else:
        faults += transition_faults(acceptance, diverging)
        if r_hat > _WORST_R_HAT or ess < _LEAST_ESS:
            faults.append(f"chains at fixed parents do not mix (R-hat {r_hat:.2f}, ESS {ess:.0f})")
    return {
        "ok": not faults,
        "reason": "; ".join(faults),
        "method": node["method"],
        "cdf_distance": uniform.distance,
        "cdf_pvalue": uniform.pvalue,
        "r_hat": r_hat,
        "ess": ess,
        "acceptance_rate": pd.Series(acceptance).mean(),
        "step_size": pd.Series(step_size).mean(),
        "divergences": int(np.nansum(diverging)),
    }


def diagnose(idata: "InferenceData") -> pd.DataFrame:
    """Judge the draws of `Model.sample_chains`, node by node.

    Args:
        idata: The result of `sample_chains`, a selection of its draws, or one read from a file.

    Returns:
        A table indexed by node, with a boolean `ok`, the `reason` if not, and the figures behind
        them: the distance of the draws' cdf values from uniform and its p-value, R-hat and ESS
        of real chains, and HMC's acceptance rate, step size and divergences.

    Raises:
        DataError: `idata` is from another source, or holds no draws.

    >>> kg.diagnose(model.sample_chains(200, rng=0))["ok"].to_dict()
    {'x': True, 'y': True}
    """
    described = getattr(getattr(idata, "sample_stats", None), "attrs", {}).get("nodes")
    if described is None:
        raise DataError("diagnose needs the InferenceData that model.sample_chains returns.")
    if not idata["sample_stats"]["lp"].size:
        raise DataError("The InferenceData holds no draws. Select some that it has.")
    nodes = json.loads(described)
    draws = {name: _by_chain(array) for name, array in idata["posterior"].data_vars.items()}
    statistics, rows = _statistics(idata["sample_stats"], list(nodes)), []
    for (label, node), own in zip(nodes.items(), statistics, strict=True):
        parents = np.array([draws[name].ravel() for name in node["parents"]])
        mixed = node.get("mixing") or mixing(_chains(idata, draws, label, node))
        rows.append(_row(node, own, mixed, parents, _LEVEL / len(nodes)))
    names = [_name(node["name"], label) for label, node in nodes.items()]
    return pd.DataFrame(rows, index=name_index(names, "node"))
