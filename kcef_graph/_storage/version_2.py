"""The frozen reader of format 2, which release 0.2.0 wrote: its records as those of format 3.

It imports nothing from the package, so no later change there can alter what such a file means.
"""

from typing import Any

_IMPLIED: dict[str, dict[str, Any]] = {
    "model": {"roles": None},
    "clock": {"first_year": 1969},
}
"""The fields that format 3 adds, with the values that keep a file's meaning."""


def translate(tag: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    return tag, fields | _IMPLIED.get(tag, {})
