"""Tables and models as matrices of codes over one set of columns."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, DataWarning, check_count, warn
from kcef_graph._common.parallel import streams
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.files.reading import Reading
from kcef_graph._data.frames import as_frame, from_columns
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._data.names import locate, suggest
from kcef_graph._data.reading import refuse_companions
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Kinds
from kcef_graph._model.model import Model, network_of

_LEAST_DRAWS = 1000


def as_tables(
    inputs: Mapping[str, Any], draws: int | None, encoding: str | None, rng: Seed
) -> dict[str, pd.DataFrame]:
    """Each input as a frame. A model is sampled, by default to the size of the largest table."""
    reading = Reading(encoding)
    tables = {role: as_frame(x, reading) for role, x in inputs.items() if not isinstance(x, Model)}
    for model in (source for source in inputs.values() if isinstance(source, Model)):
        for table in tables.values():
            refuse_companions(network_of(model).schema, table, "kg.compare or model.check")
    if draws is None:
        draws = max([_LEAST_DRAWS, *map(len, tables.values())])
    check_count("draws", draws, MIN_ROWS)
    return {
        role: tables[role] if role in tables else source.sample(draws, rng=stream)
        for (role, source), stream in zip(inputs.items(), streams(rng, len(inputs)), strict=True)
    }


def encode(tables: Mapping[str, pd.DataFrame], declared: Kinds) -> tuple[Schema, list[Array]]:
    """The complete rows of each table, in the columns of the narrowest."""
    for role, table in tables.items():
        _check_rows(role, len(table), "rows")
    narrowest = min(tables, key=lambda role: tables[role].shape[1])
    sizes = [len(table) for table in tables.values()]
    pooled = from_columns(
        {name: _pooled(tables, name, narrowest) for name in tables[narrowest].columns},
        pd.RangeIndex(sum(sizes)),
    )
    # Inferring types from all rows together gives a level that only one table has its own code.
    schema = infer_schema(pooled, None, declared)
    parts = np.split(schema.encode(pooled), np.cumsum(sizes)[:-1])
    return schema, [_complete(role, part) for role, part in zip(tables, parts, strict=True)]


def _pooled(tables: Mapping[str, pd.DataFrame], name: Hashable, owner: str) -> pd.Series:
    parts = []
    for role, table in tables.items():
        position = locate([name], table.columns).get(name)
        if position is None:
            position = locate([str(name)], map(str, table.columns)).get(str(name))
        if position is None:
            raise DataError(
                f"`{role}` lacks the column {name!r}, which `{owner}` has; add, drop or rename it. "
                + suggest(name, table.columns)
            )
        parts.append(table.iloc[:, position])
    if len({part.dtype.kind == "b" for part in parts}) > 1:
        parts = [part.astype(object) for part in parts]
    return pd.concat(parts, ignore_index=True)


def _complete(role: str, codes: Array) -> Array:
    kept = codes[~np.isnan(codes).any(axis=1)]
    _check_rows(role, len(kept), "complete rows")
    if len(kept) < len(codes):
        warn(
            f"Left out {len(codes) - len(kept):,} of the {len(codes):,} rows of `{role}`, which "
            "have missing cells. To keep them, fill the cells or drop those columns.",
            DataWarning,
        )
    return np.asarray(kept)


def _check_rows(role: str, count: int, noun: str) -> None:
    if count < MIN_ROWS:
        raise DataError(f"`{role}` has {count} {noun}, and a comparison needs at least {MIN_ROWS}.")
