"""Ranking models by held-out log-likelihood."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.frames import as_frame
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.names import name_index
from kcef_graph._data.types import Table
from kcef_graph._model.model import Model, network_of


def _atoms(model: Model) -> dict[Hashable, tuple[float, ...] | None]:
    """For each column, the values that have a probability; None if all have."""
    return {
        column.name: column.kind.atoms if isinstance(column.kind, Continuous) else None
        for column in network_of(model).schema.columns
    }


def _check_comparable(models: Mapping[Any, Model]) -> None:
    if not isinstance(models, Mapping) or not models:
        raise TypeError("Pass the models by name, as in compare({'full': a, 'markov': b}, data).")
    for name, model in models.items():
        if not isinstance(model, Model):
            raise TypeError(f"{name!r} is a {type(model).__name__}. Pass a model from kg.fit.")
    (first, reference), *others = ((name, _atoms(model)) for name, model in models.items())
    for name, atoms in others:
        for column in reference | atoms:
            if column not in reference or column not in atoms:
                raise DataError(
                    f"Only one of the models {first!r} and {name!r} has the column {column!r}, so "
                    "their likelihoods cannot be compared. Fit both to the same columns."
                )
            if atoms[column] != reference[column]:
                warn(
                    f"Models {first!r} and {name!r} differ in which values of {column!r} have a "
                    "probability and which a density, so their likelihoods are not on one scale. "
                    "Declare the same kind for both with columns=.",
                    DataWarning,
                )


def _mean_and_error(values: Array) -> tuple[Array, Array]:
    return values.mean(axis=1), values.std(axis=1, ddof=1) / np.sqrt(values.shape[1])


def compare(
    models: Mapping[Any, Model],
    data: Table,
    *,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Rank models of the same columns by their log-likelihood of held-out rows.

    Args:
        models: The models, by name.
        data: Rows that none was fitted to, in any form that `kg.fit` takes.
        n_jobs: How many processes score the rows, as in joblib.
        progress: Whether to show a bar; `None` shows one on a terminal or in a notebook.

    Returns:
        One row per model, best first: the mean `log_likelihood` per row with its `standard_error`,
        and the `difference` from the best with its `difference_error`. That error is paired by
        row, and is the one to judge a difference by. A model that gives any row probability zero
        has -inf, and no errors.

    Raises:
        DataError: The models differ in their columns, or the table has under two rows.
        TypeError: `models` is not a mapping of models.

    >>> kg.compare({"none": kg.fit(table, "independent"), "edge": model}, table).index[0]
    'edge'
    """
    _check_comparable(models)
    frame = as_frame(data)
    if len(frame) < 2:
        raise DataError(f"The table has {len(frame)} rows, and a standard error needs at least 2.")
    logs = np.array([m.logpdf(frame, n_jobs=n_jobs, progress=progress) for m in models.values()])
    order = np.argsort(-logs.mean(axis=1), kind="stable")
    with np.errstate(invalid="ignore"):
        figures = (*_mean_and_error(logs), *_mean_and_error(logs - logs[order[0]]))
    headings = ["log_likelihood", "standard_error", "difference", "difference_error"]
    table = pd.DataFrame(np.column_stack(figures), name_index(models, "model"), headings)
    return table.iloc[order]
