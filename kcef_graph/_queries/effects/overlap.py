"""Saying which rows had almost no chance of a treatment."""

import numpy as np

from kcef_graph._common.errors import DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.schema import Column
from kcef_graph._queries.effects.study import Study

_POOR_SHARE = 0.02


def warn_of_overlap(study: Study, poor: Array, values: Array, what: str) -> None:
    if study.units.share @ poor <= _POOR_SHARE:
        return
    schema = study.schema
    places = [_place(schema[n], values[:, schema.index(n)], poor) for n in study.adjusted_for]
    where = f", most of all where {max(places)[1]}" if places and not poor.all() else ""
    count = np.ones(len(poor)) if study.sample.count is None else study.sample.count
    warn(
        f"Overlap is poor: {count @ poor:,.0f} of {count.sum():,.0f} rows had almost no chance of "
        f"{what}{where}. The estimate rests on extrapolation there, and its interval may be too "
        "short. Leave out the rows that could not have had either treatment.",
        DataWarning,
    )


def _place(column: Column, codes: Array, poor: Array) -> tuple[float, str]:
    """The one level, or side of a cut, that best tells the poor rows from the others."""
    if column.levels:
        sides = [(codes == code, f"is {level!r}") for code, level in enumerate(column.levels)]
    else:
        cuts = np.unique(np.quantile(codes, np.linspace(0.02, 0.98, 25), method="nearest"))
        texts = column.decode(cuts).map(
            lambda cut: f"{cut:.4g}" if isinstance(cut, float) else str(cut)
        )
        sides = [
            (codes >= cut, f"is at least {text}") for cut, text in zip(cuts, texts, strict=True)
        ]
        sides += [
            (codes <= cut, f"is at most {text}") for cut, text in zip(cuts, texts, strict=True)
        ]
    return max(
        (2 * (inside & poor).sum() / (inside.sum() + poor.sum()), f"{column.name!r} {text}")
        for inside, text in sides
    )
