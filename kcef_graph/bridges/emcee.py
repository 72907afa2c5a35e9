"""A model's log-density in the form that emcee takes."""

from typing import cast

import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._data.types import ForeignFrame
from kcef_graph._model.model import Model, network_of, roles_of
from kcef_graph._queries.evidence import Given, parse_evidence
from kcef_graph._queries.sharing import Shared, require_plain_rows, shared_evidence
from kcef_graph._sampling.posterior.ensemble import LogProb

__all__ = ["log_prob_fn"]


def log_prob_fn(
    model: Model, given: Given | pd.DataFrame | ForeignFrame = None, *, shared: Shared = None
) -> LogProb:
    """The joint log-density as a picklable function of the columns that `given` does not fix.

    The function takes one point of shape (ndim,), or many of shape (n, ndim) for emcee's
    `vectorize=True`. Its `columns` name a point's coordinates, and `ndim` counts them. Outside
    the bounds or a given range it is -inf, and it is never NaN.

    Args:
        model: A model whose free columns are continuous, without atoms. A formula is not free:
            it follows from the others.
        given: A value or a `kg.Between` for any node. The result is then the log-posterior, up
            to a constant. With `shared` it may be a table.
        shared: Nodes that, with their ancestors, have one value for all rows of `given`. A row's
            own blank is free too if it has a known descendant, and is named (column, position).

    Raises:
        DataError: No column is free, a free one is not continuous, or `given` has the exact value
            of a continuous formula of free columns.

    >>> log_prob_fn(model, given={"y": 1.0}).ndim
    1
    """
    network = network_of(model)
    if shared is None:
        function = LogProb(network, parse_evidence(network, cast(Given, given)))
    else:
        require_plain_rows(network, roles_of(model), given)
        function = LogProb(*shared_evidence(network, None, given, shared))
    if not function.ndim:
        raise DataError("Every column is given or set, so none is left to sample. Use logpdf.")
    return function
