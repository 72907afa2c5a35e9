"""A table as a frame, with a file read in the light of what a fit or a model knows of it."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._data.files.reading import Reading
from kcef_graph._data.frames import as_frame
from kcef_graph._data.kinds import Categorical
from kcef_graph._data.names import locate
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Kinds


def training_frame(data: Any, roles: Roles, kinds: Kinds, *, whole: bool = False) -> pd.DataFrame:
    """`whole` says that every column without a role is to be modelled."""
    declared = kinds.items() if isinstance(kinds, Mapping) else ()
    labels = {str(name): () for name, kind in declared if isinstance(kind, Categorical)}
    spare = roles.columns if whole else None
    return as_frame(data, Reading(roles.encoding, labels=labels, spare=spare))


def model_reading(schema: Schema, memory: Roles, encoding: str | None) -> Reading:
    """The model's labels stay labels, and columns that it lacks lose no distinction."""
    labels = {
        str(column.name): {level for level in column.levels if isinstance(level, str)}
        for column in schema.columns
    }
    worded = {name: own for name, own in labels.items() if own}
    return Reading(encoding, memory.encoding, worded, numeric=labels.keys() - worded.keys())


def model_frame(data: Any, schema: Schema, memory: Roles, encoding: str | None) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return as_frame(data)
    return as_frame(data, model_reading(schema, memory, encoding))


def refuse_companions(schema: Schema, frame: pd.DataFrame, remedy: str) -> None:
    """For what sets a table's cells beside a model's draws, which have no censoring or exposure."""
    for column in schema.columns:
        observation = column.observation
        if not (observation.columns and locate([column.name], frame.columns)):
            continue
        found = locate(observation.columns, frame.columns)
        if observation.events in found:
            Schema((column,)).encode(frame)
        for name in (name for name in (observation.entry, observation.exposure) if name in found):
            raise DataError(
                f"The table's {column.name!r} depends on {name!r} and the model's draws do not, so "
                f"they cannot be set side by side. Use {remedy}."
            )
