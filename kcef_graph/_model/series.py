"""The model that `kg.fit` gives with `time=`."""

import os
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, check_count
from kcef_graph._common.parallel import single_threaded
from kcef_graph._common.types import Seed
from kcef_graph._data.names import name_index
from kcef_graph._data.reading import model_frame
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Companions, PerRow, Table
from kcef_graph._laws.network import Network
from kcef_graph._model import series_training
from kcef_graph._model.display import nodes_html
from kcef_graph._model.model import Model
from kcef_graph._model.node import Node
from kcef_graph._queries.calibration import calibration_table
from kcef_graph._queries.interventions import Do
from kcef_graph._queries.series import rows
from kcef_graph._queries.series.forecast import forecast
from kcef_graph._queries.series.future import column_named
from kcef_graph._queries.summary import summarise
from kcef_graph._sampling.samplers import NodeSampler, node_sampler
from kcef_graph._series.process import Process
from kcef_graph._series.training import check_roles
from kcef_graph._stating.forms import Nodes, forms_of, held_by

_MOST_SHOWN = 20


class SeriesModel(Model):
    """A `kg.Model` whose rows are ordered in time. `kg.Model` documents its methods.

    It has no network of independent rows, so whatever would ignore its lags is refused.
    """

    __slots__ = ("_process",)

    def __init__(self, process: Process, roles: Roles) -> None:
        self._process = process
        self._roles = roles

    def __reduce__(self) -> tuple[type, tuple[Process, Roles]]:
        return SeriesModel, (self._process, self._roles)

    @property
    def _network(self) -> Network:  # type: ignore[override]
        raise DataError(
            f"The model was fitted with time={self._process.timeline.name!r}, and this would take "
            "its rows as independent. Draw whole paths with model.forecast, which takes do= and "
            "given=, and history=None for new groups. logpdf, check, explain and impute take "
            "whole series."
        )

    @property
    def graph(self) -> nx.DiGraph:
        return self._process.graph()

    @property
    def _schema(self) -> Schema:
        return self._process.schema

    def __getitem__(self, node: Hashable) -> Node:
        network = self._process.network
        index = network.index(self.columns[column_named(self._process, node)])
        return Node(network.nodes[index], network.ranges[:, network.own[index]])

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._process.nodes)

    @property
    def _title(self) -> str:
        timeline, groups = self._process.timeline, self._process.groups
        within = "" if groups is None else f" within {groups}"
        order = f"ordered by {timeline.name}{within} in {timeline.describe()}"
        return f"Model of {len(self.columns):,} nodes, {order}"

    def __repr__(self) -> str:
        lines = [f"  {held_by(self[name]).factor.describe()}" for name in list(self)[:_MOST_SHOWN]]
        if len(self.columns) > _MOST_SHOWN:
            lines.append(f"  and {len(self.columns) - _MOST_SHOWN} more")
        return "\n".join([f"<{self._title}", *lines]) + ">"

    def _repr_html_(self) -> str:
        return nodes_html(self._title, [held_by(self[name]) for name in self])

    def summary(self) -> pd.DataFrame:
        network = self._process.network
        table = summarise(network).iloc[[*map(network.index, self)]]
        return table.set_axis(name_index(self, "node"))

    def replace(self, nodes: Nodes) -> Model:
        return SeriesModel(self._process.replaced(forms_of(nodes)), self._roles)

    def _frame(self, data: Table, encoding: str | None) -> pd.DataFrame:
        frame = model_frame(data, self._process.schema, self._roles, encoding)
        return series_training.with_stated_formulas(self._process, frame)

    def forecast(
        self,
        history: Table | None,
        steps: int,
        draws: int = 1000,
        *,
        do: Do = None,
        given: Table | None = None,
        sampler: NodeSampler | None = None,
        encoding: str | None = None,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        check_count("steps", steps, 1)
        check_count("draws", draws, 1)
        frame = None if history is None else self._frame(history, encoding)
        if isinstance(given, str | os.PathLike):
            given = model_frame(given, self._schema, self._roles, encoding)
        question = (self._process, frame, steps, draws, do, given, node_sampler(sampler))
        return single_threaded(forecast, *question, np.random.default_rng(rng), n_jobs, progress)

    def logpdf(
        self,
        data: Table,
        *,
        by_node: bool = False,
        events: Companions = None,
        entry: Companions = None,
        encoding: str | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Any:
        frame = self._frame(data, encoding)
        process = self._observed(Roles(events=events, entry=entry), frame)
        terms = rows.logpdf(process, frame, n_jobs, progress)
        if by_node:
            return pd.DataFrame(terms, index=frame.index, columns=name_index(self))
        return terms.sum(axis=1)

    def _observed(self, said: Roles, frame: pd.DataFrame) -> Process:
        check_roles(said, self._process.timeline.name)
        return rows.observed_in(self._process, said.of_columns(), frame)

    def impute(
        self,
        data: Table,
        *,
        effort: int = 1,
        encoding: str | None = None,
        rng: Seed = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        check_count("effort", effort, 1)
        arguments = (self._frame(data, encoding), np.random.default_rng(rng), progress, effort)
        return single_threaded(rows.impute, self._process, *arguments)

    def explain(self, data: Table, *, encoding: str | None = None) -> pd.DataFrame:
        return rows.explain(self._process, self._frame(data, encoding))

    def check(
        self,
        data: Table,
        *,
        weights: PerRow = None,
        counts: PerRow = None,
        groups: PerRow = None,
        events: Companions = None,
        entry: Companions = None,
        encoding: str | None = None,
        rng: Seed = 0,
    ) -> pd.DataFrame:
        frame = self._frame(data, encoding)
        said = Roles(weights, counts, groups, events=events, entry=entry)
        process = series_training.regrouped(self._observed(said, frame), groups)
        marks = said.recalling(self._roles, frame.columns).marks(frame)
        found = rows.ranks_and_logs(process, frame, np.random.default_rng(rng))[:, marks.rows]
        return calibration_table(process.nodes, found[0], found[1], marks)

    def _refitted(
        self,
        data: Table,
        nodes: Iterable[Hashable] | None,
        roles: Roles,
        rng: Seed,
        n_jobs: int | None,
        progress: bool | None,
    ) -> Model:
        arguments = (self._process, self._roles, data, nodes, roles, rng, n_jobs, progress)
        training = series_training.refit(*arguments)
        return SeriesModel(training.process, training.table.roles)

    def _replicates(
        self,
        data: Table,
        count: int,
        roles: Roles,
        rng: Seed,
        n_jobs: int | None,
        progress: bool | None,
    ) -> list[Model]:
        arguments = (self._process, self._roles, data, count, roles, rng, n_jobs, progress)
        processes, roles = series_training.bootstrap(*arguments)
        return [SeriesModel(process, roles) for process in processes]

    def save(self, path: str | os.PathLike[str]) -> None:
        from kcef_graph._storage.archive import save

        save(self._process, self._roles, path)


def process_of(model: object) -> Process | None:
    """What a model with `time=` holds, for the rest of the package."""
    return model._process if isinstance(model, SeriesModel) else None
