"""The class that users hold: its parts, and the models that can be made from it."""

import os
from collections.abc import Hashable, Iterable, Iterator

import networkx as nx
import pandas as pd

from kcef_graph._common.errors import DataError, check_count
from kcef_graph._common.types import Seed
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Companions, PerRow, Table
from kcef_graph._laws.network import Network
from kcef_graph._model import training
from kcef_graph._model.asking import Asking
from kcef_graph._model.display import model_html
from kcef_graph._model.node import Node
from kcef_graph._model.rowwise import Rowwise, frame_of
from kcef_graph._queries.interventions import Do, intervene
from kcef_graph._queries.summary import summarise
from kcef_graph._sampling.samplers import NodeSampler
from kcef_graph._stating.assembly import assemble
from kcef_graph._stating.forms import Nodes, forms_of


class Model(Asking, Rowwise):
    """A density on a DAG, from `kg.fit`, `kg.define` or `kg.load`. It is immutable and picklable.

    Its methods share these arguments:

    - `data` is a table in a form that `kg.fit` takes, with columns matched by name.
    - `encoding` is that of a text file. By default it is Unicode, or else as in the fit.
    - `do` maps a node to a value, to an elementwise function of the values it would have had, or
      to a policy: a node in any form that `kg.define` takes.
    - `given` maps a node to a value, a `kg.Between` or a `kg.OneOf`.
    - `shared` names nodes that, with their ancestors, have one value for all rows of a table in
      `given`. Any other blank is an unknown of its own row.
    - `weights`, `counts`, `groups`, `events`, `entry` and `exposure` are as in `kg.fit`. By default
      they are the columns that the model was fitted with. `False` says that this table has none.
    - `do` and `given` may also name an exposure, which is 1 otherwise.
    - `sampler` is `kg.HMC()`, `kg.InverseCDF()` or `kg.Emcee()`.
    - `rng` is a seed or a NumPy generator. `n_jobs` follows joblib and never changes a result;
      by default long work takes the cores that the environment allows.
    - `progress` says whether to show a bar; `None` shows one on a terminal or in a notebook.

    A model that was fitted with `time=` takes each row given the rows before it. It draws with
    `forecast`, and refuses the methods that would take rows as independent.

    They raise `GraphError` for an unknown node, `DataError` for an absent column, a value that
    cannot be used or impossible evidence, and `ValueError` for a count that is too small.

    >>> model.columns, list(model.graph.edges), model["y"].parents
    (('x', 'y'), [('x', 'y')], ('x',))
    """

    __slots__ = ("_network", "_roles")

    def __init__(self, network: Network, roles: Roles) -> None:
        self._network = network
        self._roles = roles

    @property
    def _schema(self) -> Schema:
        return self._network.schema

    @property
    def graph(self) -> nx.DiGraph:
        """The graph, frozen."""
        return self._network.dag.to_networkx()

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The modelled columns, in the table's order."""
        return self._schema.names

    def __getitem__(self, node: Hashable) -> Node:
        """The node of this name."""
        network, index = self._network, self._network.index(node)
        return Node(network.nodes[index], network.ranges[:, network.own[index]])

    def __iter__(self) -> Iterator[Hashable]:
        """The node names, parents first."""
        return iter(self._network.dag.nodes)

    def __repr__(self) -> str:
        nodes = self._network.nodes
        lines = [f"  {node.describe()}" for node in nodes[:20]]
        lines += [f"  and {len(nodes) - 20} more"] * (len(nodes) > 20)
        edges = sum(map(len, self._network.dag.parents))
        return "\n".join([f"<Model of {len(nodes)} nodes and {edges} edges", *lines]) + ">"

    def _repr_html_(self) -> str:
        return model_html(self._network)

    def summary(self) -> pd.DataFrame:
        """One row per node: its type, bounds and parents, the rows used, and what was chosen.

        `gain` is the held-out log-likelihood per row above a linear Gaussian model, or above the
        levels' frequencies for a categorical node. `bandwidths` are in standard deviations of
        each parent; a large one means that the parent matters little, or only linearly.
        An exact relation has the type `formula`, its expression under `settings`, and no gain.
        Nor has a censored column, whose cells were only ranges beyond `seen_from` and `seen_to`.

        >>> list(model.summary().index)
        ['x', 'y']
        """
        return summarise(self._network)

    def intervene(self, do: Do) -> "Model":
        """The model under an intervention. One made with a bare function can only be sampled.

        >>> model.intervene({"x": 1}).sample(2, rng=0)["x"].tolist()
        [1.0, 1.0]
        """
        return Model(intervene(self._network, do), self._roles)

    def replace(self, nodes: Nodes) -> "Model":
        """A new model with some nodes swapped or added.

        Args:
            nodes: Names and nodes, as in `kg.define`. Each brings its own parents.

        Raises:
            GraphError: A parent is unknown, or the edges form a cycle.
            DataError: As in `kg.define`.

        >>> model.replace({"gap": kg.Formula(lambda x, y: y - x)}).columns
        ('x', 'y', 'gap')
        """
        return Model(assemble(self._network, forms_of(nodes)), self._roles)

    def refit(
        self,
        data: Table,
        nodes: Iterable[Hashable] | None = None,
        *,
        weights: PerRow = None,
        counts: PerRow = None,
        groups: PerRow = None,
        events: Companions = None,
        entry: Companions = None,
        exposure: Companions = None,
        encoding: str | None = None,
        rng: Seed = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "Model":
        """A new model in which fitted nodes are tuned and fitted again, on other rows.

        Each keeps its parents, its `kg.KCEF` and any kind that was declared for it.

        Args:
            data: A table with these nodes and their parents.
            nodes: The names of the nodes; all fitted ones by default.

        Raises:
            GraphError: A name is not that of a fitted node, or the table lacks a column.
            DataError: A value is outside declared bounds, or no row has some level of a parent.

        >>> model.refit(table[:50], ["y"])["y"]
        <Node y | x: continuous, 50 rows>
        """
        roles = Roles(
            weights,
            counts,
            groups,
            encoding=encoding,
            events=events,
            entry=entry,
            exposure=exposure,
        )
        return self._refitted(data, nodes, roles, rng, n_jobs, progress)

    def _refitted(
        self,
        data: Table,
        nodes: Iterable[Hashable] | None,
        roles: Roles,
        rng: Seed,
        n_jobs: int | None,
        progress: bool | None,
    ) -> "Model":
        trained = training.refit(
            self._network, self._roles, data, nodes, roles, rng, n_jobs, progress
        )
        return Model(trained.network, trained.plan.roles)

    def bootstrap(
        self,
        data: Table,
        count: int,
        *,
        weights: PerRow = None,
        counts: PerRow = None,
        groups: PerRow = None,
        events: Companions = None,
        entry: Companions = None,
        exposure: Companions = None,
        encoding: str | None = None,
        rng: Seed = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> list["Model"]:
        """Refits under random weights. The spread of an answer over them is its uncertainty.

        Each group gets one random weight. Stated nodes stay as they are.

        Args:
            data: The table that the model was fitted to.
            count: How many models to return.

        Raises:
            DataError: The model has no fitted node, or the table cannot be used.

        >>> medians = [m["x"].given().median()[0] for m in model.bootstrap(table, 3)]
        >>> len(set(medians))
        3
        """
        check_count("count", count, 1)
        roles = Roles(
            weights,
            counts,
            groups,
            encoding=encoding,
            events=events,
            entry=entry,
            exposure=exposure,
        )
        return self._replicates(data, count, roles, rng, n_jobs, progress)

    def _replicates(
        self,
        data: Table,
        count: int,
        roles: Roles,
        rng: Seed,
        n_jobs: int | None,
        progress: bool | None,
    ) -> list["Model"]:
        networks, roles = training.bootstrap(
            self._network, self._roles, data, count, roles, rng, n_jobs, progress
        )
        return [Model(network, roles) for network in networks]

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
        """Whole paths of a model that was fitted with `time=`; by default, by ancestral HMC.

        Args:
            history: The rows so far. Each group goes on from its last. With `None`, a new group
                goes from its start.
            steps: How many rows each path has.
            draws: How many paths each group gets.
            do: It acts at every step. A value may also be a list with one for each step, in which
                a blank leaves the node alone. A policy may have a `kg.Lag` among its parents.
            given: Future values that are known: a table with the time, and perhaps the groups; or
                a mapping like `do`'s. Where visits are irregular, its times are the next visits.

        Returns:
            The model's columns, indexed by (group, draw, time), or by (draw, time) without groups.

        Raises:
            DataError: The model has no time, a time repeats, or no path has the given values.

        >>> series = table.assign(day=range(300))
        >>> walk = kg.fit(series, "x -> y; y[-1] -> y", time="day")
        >>> paths = walk.forecast(series, 2, do={"x": [1, -1]}, rng=0)
        >>> paths["y"].groupby("day").mean().round().to_dict()
        {300: 2.0, 301: -2.0}
        """
        raise DataError(
            "The model takes its rows as independent, and so has nothing to forecast. Name the "
            "column that orders them, as in kg.fit(data, time='week')."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one pickle-free file that `kg.load` opens.

        It holds no training row, but it does hold every label, and is not formally private.
        Functions are left out, and `kg.load` asks for those nodes.
        Raises `ModelFileError` if `path` cannot be written.

        >>> model.save("model.kcef")
        """
        from kcef_graph._storage.archive import save

        save(self._network, self._roles, path)


def _checked(model: object) -> Model:
    if not isinstance(model, Model):
        raise TypeError(
            f"model must be a kg.Model, as from kg.fit or kg.load, not a {type(model).__name__}."
        )
    return model


def network_of(model: object) -> Network:
    """What a model holds, for the rest of the package. One with a time refuses."""
    return _checked(model)._network


def columns_in(model: Model) -> Schema:
    """The kinds of a model's columns, for the rest of the package."""
    return model._schema


def roles_of(model: Model) -> Roles:
    """How a model's rows were collected, for the rest of the package."""
    return model._roles


def frame_for(model: Model, data: Table, encoding: str | None) -> pd.DataFrame:
    """A table as the model's own methods would read it, for the rest of the package."""
    return frame_of(_checked(model), data, encoding)
