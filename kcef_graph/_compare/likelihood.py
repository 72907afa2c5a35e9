"""Ranking models by held-out log-likelihood."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.names import name_index
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import Companions, PerRow, Table
from kcef_graph._fit.units import Units
from kcef_graph._model.model import Model, columns_in, frame_for, roles_of


def _atoms(model: Model) -> dict[Hashable, tuple[float, ...] | None]:
    """For each column, the values that have a probability; None if all have."""
    return {
        column.name: column.kind.atoms if isinstance(column.kind, Continuous) else None
        for column in columns_in(model).columns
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


def _recalled(said: Roles, models: Mapping[Any, Model], frame: pd.DataFrame) -> Roles:
    """All models are scored under the same roles: those said, or else those that any remembers."""
    recalled = [said.recalling(roles_of(m), frame.columns, ["groups"]) for m in models.values()]
    merged: dict[str, Any] = {}
    for roles in recalled:
        for role, given in roles.given():
            if getattr(said, role) is None and merged.setdefault(role, given) != given:
                raise DataError(
                    f"The models were fitted with {role}={merged[role]!r} and {role}={given!r}. "
                    f"Say which to score them by, with {role}=."
                )
    return replace(said, **merged)


def _companions(
    role: str, said: Companions, models: Mapping[Any, Model], frame: pd.DataFrame
) -> Companions:
    """The same for `events` or `entry`."""
    if said is not None:
        return said
    merged: dict[Hashable, object] = {}
    for model in models.values():
        recalled = Roles().recalling_columns(columns_in(model), frame.columns)
        for name, given in (getattr(recalled, role) or {}).items():
            if merged.setdefault(name, given) != given:
                raise DataError(
                    f"The models read the {role} of {name!r} from {merged[name]!r} and from "
                    f"{given!r}. Say which to score them by, with {role}=."
                )
    return merged or None


def _mean_and_error(values: Array, units: Units) -> tuple[Array, Array]:
    mean = units.share @ values
    return mean, np.sqrt(units.variance(values - mean))


def compare(
    models: Mapping[Any, Model],
    data: Table,
    *,
    weights: PerRow = None,
    counts: PerRow = None,
    groups: PerRow = None,
    events: Companions = None,
    entry: Companions = None,
    encoding: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Rank models of the same columns by their log-likelihood of held-out rows.

    Args:
        models: The models, by name.
        data: Rows that none was fitted to, in any form that `kg.fit` takes.
        weights: As in `kg.fit`; by default those that any of the models remembers. `False` says
            that this table has none.
        counts: Likewise.
        groups: Likewise, if the table has them. The errors allow for them.
        events: Likewise. A model that was not told of them is scored by them too.
        entry: Likewise.
        encoding: That of a text file, as in `kg.fit`.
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
    frame = frame_for(next(iter(models.values())), data, encoding)
    marks = _recalled(Roles(weights, counts, groups), models, frame).marks(frame)
    if not len(frame) or (units := Units.of(marks.weight, marks.group, marks.count)).size < 2:
        raise DataError(
            f"The table has {len(frame)} rows, and a standard error needs at least 2 that are "
            "independent."
        )
    events = _companions("events", events, models, frame)
    entry = _companions("entry", entry, models, frame)
    scores = [
        model.logpdf(frame, events=events, entry=entry, n_jobs=n_jobs, progress=progress)
        for model in models.values()
    ]
    logs = np.column_stack(scores)[marks.rows]
    with np.errstate(invalid="ignore"):
        means, errors = _mean_and_error(logs, units)
        order = np.argsort(-means, kind="stable")
        figures = (means, errors, *_mean_and_error(logs - logs[:, order[:1]], units))
    headings = ["log_likelihood", "standard_error", "difference", "difference_error"]
    table = pd.DataFrame(np.column_stack(figures), name_index(models, "model"), headings)
    return table.iloc[order]
