"""From the user's table to a schema and training rows."""

from collections.abc import Hashable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from kcef_graph._common.errors import DataError, GraphError
from kcef_graph._data.frames import as_frame
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.names import locate
from kcef_graph._data.partitions import is_partitioned
from kcef_graph._data.roles import NO_WEIGHT, Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Kinds, Table
from kcef_graph._fit.copies import with_copies_together
from kcef_graph._fit.partitions import survey
from kcef_graph._fit.rows import Rows, Sample


def training_rows(
    data: Table,
    names: Sequence[Hashable] | None,
    kinds: Kinds,
    roles: Roles,
    rng: np.random.Generator,
) -> tuple[Schema, Rows]:
    """The named columns, or every usable one. `rng` must be an unused generator from `streams`."""
    frame: Any = data if is_partitioned(data) else as_frame(data)
    columns = list(frame.columns)
    for name in locate(names or (), reserved := roles.named(columns)):
        raise GraphError(
            f"Column {name!r} gives weights or groups, and so is no node. Pass a copy of it."
        )
    codes, salt = (
        roles.codes(columns),
        int(deepcopy(rng).integers(2**63)),
    )
    if is_partitioned(frame):
        schema, rows = survey(frame, names, kinds, roles, salt, rng)
    else:
        frame = roles.blanked(frame)
        keys = rng.random(len(frame))
        weight, group = roles.weight(frame), roles.group(frame, salt)
        if len(frame) and not weight.any():
            raise DataError(NO_WEIGHT)
        kept = slice(None) if weight.all() else weight > 0
        frame = frame.iloc[kept, [k for k, name in enumerate(columns) if name not in reserved]]
        schema = infer_schema(frame, names, kinds)
        recorded = Sample(
            schema.encode(frame), weight[kept], (keys if group is None else group)[kept], keys[kept]
        )
        together = with_copies_together(schema, recorded, group is not None, rng)
        changed = together.values is not recorded.values or together.group is not recorded.group
        rows = replace(Rows.of(together), recorded=Rows.of(recorded) if changed else None)
    if len(rows.held.starts) < 2 and roles.groups is not None:
        raise DataError(
            "All rows are in one group, so none can be held out. Give at least two groups, or none."
        )
    found = locate(schema.names, columns)
    return Schema(
        tuple(replace(c, missing=codes.get(columns[found[c.name]], ())) for c in schema.columns)
    ), rows
