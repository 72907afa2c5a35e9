"""Which columns an effect needs, as its graph and its table settle them."""

from collections.abc import Hashable
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, GraphError
from kcef_graph._data.infer import infer_schema, unusable_reason
from kcef_graph._data.kinds import Categorical, Declared
from kcef_graph._data.names import listing, locate, suggest
from kcef_graph._data.observation import exact_codes
from kcef_graph._data.roles import Roles
from kcef_graph._data.support import FEW_VALUES
from kcef_graph._data.types import Graph, Kinds
from kcef_graph._fit.intake import observed_graph
from kcef_graph._queries.effects.adjustment import adjustment_set

LEAST_UNITS = 3
"""Of each arm. With two, the jackknife's one would have no spread."""
_AUXILIARY_ROWS = 20


@dataclass(frozen=True, eq=False)
class Question:
    """The user's own words.

    Attributes:
        is_dose: Whether the treatment is a number, and not a few levels.
        level: The outcome's level whose probability is wanted.
        by: The column of the subgroups.
        horizon: The value that the outcome is to pass.
        is_quantile: Whether a quantile of the outcome is wanted.
    """

    graph: Graph
    treatment: Hashable
    outcome: Hashable
    kinds: Kinds
    is_dose: bool
    level: Hashable | None
    by: Hashable | None = None
    horizon: Hashable | None = None
    is_quantile: bool = False

    def check_summary(self, exposure: Hashable) -> None:
        """Each of these says what to make of the outcome, and only a level has quantiles."""
        said = {"horizon": self.horizon, "exposure": exposure, "level": self.level}
        names = [name for name, value in said.items() if value is not None]
        names += ["quantile"] * (self.is_quantile and self.level is None)
        if len(names) > 1:
            raise ValueError(f"{names[0]}= and {names[1]}= ask for different things. Drop one.")

    def declared(self, rows: pd.DataFrame) -> dict[Hashable, Declared]:
        """The user's kinds, and those that the question implies."""
        kinds = dict(self.kinds or {})
        self._check_treatment(rows)
        if not self.is_dose:
            kinds[self.treatment] = Categorical()
        if self.level is not None:
            kinds[self.outcome] = Categorical()
        return kinds

    def _check_treatment(self, rows: pd.DataFrame) -> None:
        name = self.treatment
        own = {name: self.kinds[name]} if self.kinds and name in self.kinds else None
        column = infer_schema(rows, [name], own).columns[0]
        codes = exact_codes(column.notes(_cells(rows, name)))
        count = len(np.unique(codes[~np.isnan(codes)]))
        if count < 2:
            raise DataError(
                f"The treatment {name!r} has one value only, so nothing can be compared."
            )
        if not self.is_dose and not column.levels and count > FEW_VALUES:
            raise DataError(
                f"The treatment {name!r} has {count:,} values. Use kg.dose_response, or group them."
            )
        if self.is_dose and column.levels:
            raise DataError(
                f"The treatment {name!r} has the levels {listing(column.levels)}. Use kg.effect."
            )

    def columns(self, frame: pd.DataFrame, roles: Roles) -> tuple[list[Hashable], list[Hashable]]:
        """Those to adjust for, and the graph's others if there are gaps for them to help fill."""
        graph, observed = observed_graph(frame, self.graph, self.kinds, roles)
        if self.by is not None:
            self._check_by(frame, roles)
            graph.add_node(self.by)
        groups = list(locate(observed, roles.named(frame.columns)))
        covariates = self._adjustment(graph, observed)
        if groups and groups[0] in covariates:
            covariates = self._about_groups(graph, observed, frame, groups[0])
        needed = [*covariates, self.treatment, self.outcome]
        if not any(_cells(frame, name).hasnans for name in locate(needed, frame.columns)):
            return covariates, []
        others = [name for name in observed if name not in (*needed, *groups)]
        return covariates, [name for name in others if self._can_help(_cells(frame, name), name)]

    def _adjustment(self, graph: nx.DiGraph, observed: list[Hashable]) -> list[Hashable]:
        return adjustment_set(graph, self.treatment, self.outcome, observed, self.by)

    def _check_by(self, frame: pd.DataFrame, roles: Roles) -> None:
        if not locate([self.by], frame.columns):
            hint = suggest(self.by, frame.columns)
            raise DataError(f"by= names {self.by!r}, which the table lacks. {hint}")
        if locate([self.by], roles.named(frame.columns)):
            raise DataError(
                f"by= names {self.by!r}, which gives the weights, counts, groups or events. Name "
                "a column whose levels each hold several groups or rows."
            )

    def _about_groups(
        self, graph: nx.DiGraph, observed: list[Hashable], frame: pd.DataFrame, groups: Hashable
    ) -> list[Hashable]:
        """Groups are adjusted for if most hold both treatments, or else only if they must be."""
        if not locate([self.treatment], frame.columns):
            return self._adjustment(graph, observed)
        labels = _cells(frame, groups).to_numpy()
        is_mixed = _cells(frame, self.treatment).groupby(labels).nunique() > 1
        if is_mixed.mean() <= 0.5:
            try:
                return self._adjustment(graph, [name for name in observed if name != groups])
            except GraphError:
                if is_mixed.sum() < LEAST_UNITS:
                    raise DataError(
                        f"The graph makes {groups!r} a confounder, but {self.treatment!r} varies "
                        f"within only {is_mixed.sum()} of its levels, so the two cannot be told "
                        f"apart. If whole groups were treated at random, drop the edge {groups} -> "
                        f"{self.treatment}. Otherwise name the traits of a group that decided it."
                    ) from None
        return self._adjustment(graph, observed)

    def _can_help(self, cells: pd.Series, name: Hashable) -> bool:
        is_usable = name in (self.kinds or ()) or not unusable_reason(name, cells)
        return bool(is_usable and cells.count() >= min(_AUXILIARY_ROWS, len(cells)))


def _cells(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    return frame.iloc[:, locate([name], frame.columns)[name]]
