"""The frozen reader of format 1, which release 0.1.0 wrote: its records as those of format 2.

It imports nothing from the package, so no later change there can alter what such a file means.
"""

from typing import Any

import numpy as np

_TAGS = {
    "network": "model",
    "dag": "graph",
    "schema": "columns",
    "fixed": "point_mass",
    "spiked": "inflated",
    "levels": "multinomial",
    "view": "regression",
}
_FIELDS = {
    "network": {"schema": "columns", "dag": "graph"},
    "node": {f"_{name}": name for name in ("columns", "parents", "ranges", "law", "report")},
    "report": {"missing": "incomplete"},
    "mixture": {"views": "regressions"},
    "component": {"view": "regression"},
}
_IMPLIED: dict[str, dict[str, Any]] = {
    # Whether a kind was declared is not recorded, and a refit must not drop a bound that was.
    "column": {"declared": True, "missing": (), "knots": None, "clock": None},
    "component": {"log_scale_range": (-15.0, 5.0), "reach": 3.0},
    "features": {"limit": 4.0},
    "levels": {"farthest": 1e12, "poll": None},
    "location": {"least_count": 0.01},
    "node": {"estimator": None, "stated": False},
    "report": {"completed": 0},
    "rounded": {"edges": np.zeros(0), "cuts": np.zeros(0)},
    "view": {"farthest": 1e12, "correction": None},
}
"""What 0.1.0 kept in its code, and not in the file."""


def translate(tag: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    names = _FIELDS.get(tag, {})
    renamed = {names.get(name, name): value for name, value in fields.items()}
    if tag == "network":
        del renamed["policies"]  # always empty
    return _TAGS.get(tag, tag), renamed | _IMPLIED.get(tag, {})
