"""How a graph names a parent that lies in earlier rows."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from kcef_graph._common.errors import GraphError, check_count
from kcef_graph._data.names import locate

LONGEST_LAG = 100_000
_SPELLING = re.compile(r"(.+?)\s*\[\s*(?:([-+−]?)\s*(\d+)|(past))\s*\]")


@dataclass(frozen=True, repr=False)
class Lag:
    """A parent: a column's value some steps earlier in the same group. In text it is `y[-1]`.

    Args:
        column: The column's name.
        steps: How many steps earlier; or how many visits, where these are irregular.

    Raises:
        ValueError: `steps` is not a whole number from 1 to 100,000.

    >>> series = table.assign(day=range(300))
    >>> kg.fit(series, [(kg.Lag("x", 2), "y")], time="day")["y"].parents
    (x[-2],)
    """

    column: Hashable
    steps: int = 1

    def __post_init__(self) -> None:
        check_count("steps", self.steps, 1)
        if self.steps > LONGEST_LAG:
            raise ValueError(f"steps must be at most {LONGEST_LAG:,}, not {self.steps:,}.")
        object.__setattr__(self, "steps", int(self.steps))

    def __repr__(self) -> str:
        return f"{self.column}[-{self.steps}]"


@dataclass(frozen=True, repr=False)
class History:
    """A parent: summaries of all of a column's past in the same group. In text it is `y[past]`.

    The summaries are chosen on held-out rows, from a linear forecast with its trend and seasons,
    running means, and the recent spread.

    Args:
        column: The column's name.

    >>> series = table.assign(day=range(300))
    >>> list(kg.fit(series, [(kg.History("y"), "y")], time="day").graph.edges)
    [(y[past], 'y')]
    """

    column: Hashable

    def __repr__(self) -> str:
        return f"{self.column}[past]"


def spelled_past(name: Hashable, columns: Iterable[Hashable]) -> Lag | History | None:
    """The lag or history that a name stands for, unless a column has that very name."""
    columns = list(columns)
    if not isinstance(name, Lag | History):
        match = _SPELLING.fullmatch(name) if isinstance(name, str) else None
        if match is None or name in columns:
            return None
        column, sign, steps, is_history = match.groups()
        if not is_history and (sign in ("", "+") or int(steps) == 0):
            return None
        name = History(column) if is_history else Lag(column, int(steps))
    spelled = {str(column): column for column in columns}
    found = locate([name.column], columns)
    column = columns[found[name.column]] if found else spelled.get(str(name.column), name.column)
    return Lag(column, name.steps) if isinstance(name, Lag) else History(column)


def refuse_past(nodes: Iterable[Hashable], columns: Iterable[Hashable]) -> None:
    """For whatever takes rows as independent."""
    columns = list(columns)
    for node in nodes:
        if node not in columns and spelled_past(node, columns):
            raise GraphError(
                f"The graph has {node}, which lies in earlier rows. Name the column that orders "
                "them, as in kg.fit(data, time='week'). For an effect over time, call that model's "
                "forecast with do=."
            )
