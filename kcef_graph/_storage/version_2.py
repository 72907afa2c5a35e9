"""The frozen reader of format 2, which release 0.2.0 wrote: its records as those of format 3.

It imports nothing from the package, so no later change there can alter what such a file means.
"""

from typing import Any

import numpy as np

_IMPLIED: dict[str, dict[str, Any]] = {
    "model": {"roles": None},
    "multinomial": {"layers": None},
    "regression": {"layers": None},
    "clock": {"first_year": 1969},
    "column": {"lenient": False, "observation": None},
}
"""The fields that format 3 adds, with the values that keep a file's meaning."""


def translate(tag: str, fields: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """A record without a tag stays a mapping of its fields, for its owner to take apart."""
    if tag == "recoded":  # a node inside one whose parents have other codes, which edges now handle
        return None, fields
    if tag == "exact" and isinstance(fields["function"], dict):
        return None, fields["function"]
    if tag == "node" and isinstance(fields["law"], dict):
        inner = fields["law"]["node"]
        return tag, fields | {"parents": inner.predictors, "ranges": inner.ranges, "law": inner.law}
    if tag == "forest":
        # Its cuts were sharp, and met values that had been rounded to single precision.
        cuts = fields["cuts"]
        halfway = (cuts.astype(float) + np.nextafter(cuts, np.inf)) / 2
        return tag, fields | {"cuts": halfway, "ramps": np.zeros(len(cuts), np.float32)}
    return tag, fields | _IMPLIED.get(tag, {})
