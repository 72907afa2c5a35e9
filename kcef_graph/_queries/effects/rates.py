"""A count with an exposure, as a rate in rows that weigh as much as their exposure."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.names import locate
from kcef_graph._data.observation import EXPOSURE
from kcef_graph._data.roles import Roles


def as_rates(frame: pd.DataFrame, outcome: Hashable, roles: Roles) -> tuple[pd.DataFrame, Roles]:
    """The weighted mean of the rates is then the sum of the counts over that of the exposures."""
    for name, own in roles.observations(frame.columns).items():
        if own.exposure is not None and not locate([outcome], [name]):
            raise DataError(
                f"An effect takes an exposure only for its outcome. Divide {name!r} by "
                f"{own.exposure!r} first."
            )
    schema = infer_schema(frame, [outcome], None, roles.of_columns())
    counts = schema.encode(frame)[:, 0]
    exposures = schema.read(frame)[1][0][:, EXPOSURE]
    rates = frame.copy(deep=False)
    rates.isetitem(
        locate([outcome], frame.columns)[outcome], counts / np.where(exposures, exposures, 1.0)
    )
    unused = Roles(roles.weights, exposure=roles.exposure).named(frame.columns)
    weights = Roles(roles.weights).weight(frame) * exposures
    counted = roles.counts if roles.has("counts") else False
    return rates.drop(columns=unused), replace(
        roles, weights=weights, counts=counted, exposure=None
    )
